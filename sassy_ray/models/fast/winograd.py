"""3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray 2016): 36 products for a tile in place of 144.

They are five sixths of ResNet18's arithmetic, and PyTorch's CPU kernels compute them directly.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.models.fast.tap_products import plain_gradients

TILE = 4  # cells along each side of a square that is computed at once
WINDOW = TILE + 2  # and of the square that it reads
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # and infinity; they round less than the usual 0, ±1, ±2
TILES_AT_ONCE = 256  # few enough to stay in the processor's cache


class Winograd(torch.autograd.Function):
    """`conv2d(maps, weight, padding=1)`, for maps whose sides are multiples of 4."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        return convolve(maps, transformed_kernels(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        """Convolve with the flipped kernel for the maps' gradient, and reuse that work for the weight's."""
        maps, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return plain_gradients(gradients[0], maps, weight, (1, 1), (1, 1))

        flipped = _transforms(maps.dtype).kernel.flip(1)
        kernels = _kernels(weight, flipped)
        maps_gradient = _empty(maps, maps.shape[1])
        kernels_gradient = torch.empty_like(kernels)
        chunks = _chunks(gradients[0], maps, maps_gradient)
        for index, (outputs_gradient, some_maps, their_gradient) in enumerate(chunks):
            windows = _windows(outputs_gradient)
            _write_tiles(windows @ kernels, their_gradient)
            beta = 0 if index == 0 else 1  # the first chunk overwrites the sum, and the others add to it
            kernels_gradient.baddbmm_(windows.mT, _tiles(some_maps), beta=beta)
        weight_gradient = flipped.T @ kernels_gradient.transpose(0, 1)
        return maps_gradient, weight_gradient.unflatten(1, (3, 3)).permute(0, 3, 1, 2)


def transformed_kernels(weight: Tensor) -> Tensor:
    """Return a convolution's weight as `convolve` takes it: (36, inputs, outputs)."""
    return _kernels(weight, _transforms(weight.dtype).kernel).mT


def convolve(maps: Tensor, kernels: Tensor) -> Tensor:
    """Convolve maps whose sides are multiples of 4. Nothing is kept for a gradient."""
    outputs = _empty(maps, kernels.shape[2])
    for some_maps, their_outputs in _chunks(maps, outputs):
        _write_tiles(_windows(some_maps) @ kernels, their_outputs)
    return outputs


class _Transforms(NamedTuple):
    """The matrices that take windows, kernels and tiles to where a convolution is a product."""

    window: Tensor  # (6, 6), applied along each axis in turn
    kernel: Tensor  # (36, 9)
    tile: Tensor  # (36, 16)


@cache
def _transforms(dtype: torch.dtype) -> _Transforms:
    """Build Toom-Cook's matrices, which evaluate two polynomials at six points and interpolate back."""

    def evaluate(terms: int) -> Tensor:
        finite = torch.vander(torch.tensor(POINTS, dtype=torch.float64), terms, increasing=True)
        return torch.cat([finite, torch.eye(terms)[-1:]])

    return _Transforms(
        window=evaluate(WINDOW).inverse().T.to(dtype),
        kernel=torch.kron(evaluate(3), evaluate(3)).to(dtype),
        tile=torch.kron(evaluate(TILE), evaluate(TILE)).to(dtype),
    )


def _chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield the same few images of each tensor at a time, as (images, height, width, channels)."""
    images = max(1, TILES_AT_ONCE * TILE**2 // tensors[0].shape[2:].numel())
    return zip(*(tensor.permute(0, 2, 3, 1).split(images) for tensor in tensors), strict=True)


def _kernels(weight: Tensor, transform: Tensor) -> Tensor:
    """Transform the kernels, giving (36, outputs, inputs)."""
    return (transform @ weight.permute(0, 2, 3, 1).flatten(1, 2)).transpose(0, 1)


def _patches(maps: Tensor, side: int) -> Tensor:
    """View the square at each tile: (side, side, images, tiles down, tiles across, channels)."""
    return maps.unfold(1, side, TILE).unfold(2, side, TILE).permute(4, 5, 0, 1, 2, 3)


def _windows(maps: Tensor) -> Tensor:
    """Transform each tile with the cells around it, giving (36, tiles, channels)."""
    transform = _transforms(maps.dtype).window
    patches = _patches(F.pad(maps, (0, 0, 1, 1, 1, 1)), WINDOW).reshape(WINDOW, -1)
    down = (transform @ patches).view(WINDOW, WINDOW, -1)
    return (transform @ down).view(WINDOW**2, -1, maps.shape[3])


def _tiles(maps: Tensor) -> Tensor:
    """Apply the transpose of `_write_tiles`, giving (36, tiles, channels)."""
    patches = _patches(maps, TILE).reshape(TILE**2, -1)
    return (_transforms(maps.dtype).tile @ patches).view(WINDOW**2, -1, maps.shape[3])


def _write_tiles(products: Tensor, maps: Tensor) -> None:
    """Transform the products back into tiles, and write those into the maps."""
    patches = _patches(maps, TILE)
    patches.copy_((_transforms(maps.dtype).tile.T @ products.flatten(1)).view(patches.shape))


def _empty(like: Tensor, channels: int) -> Tensor:
    """Allocate channels-last maps with another number of channels."""
    return like.new_empty(len(like), *like.shape[2:], channels).permute(0, 3, 1, 2)
