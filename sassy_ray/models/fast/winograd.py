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

TILE = 4
WINDOW = TILE + 2
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)  # and infinity; they round less than the usual 0, ±1, ±2
TILES_AT_ONCE = 256  # few enough to stay in the processor's cache


class Winograd(torch.autograd.Function):
    """`conv2d(maps, weight, padding=1)`, for maps whose sides are multiples of 4."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        outputs = _empty(maps, len(weight))
        kernels = _kernels(weight, _transforms(maps.dtype).kernel)
        for part, into in _parts(maps, outputs):
            _write_tiles(_windows(part) @ kernels.mT, into)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        """The maps' gradient is a convolution with the kernel turned round; the weight's reuses its work."""
        maps, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return plain_gradients(gradients[0], maps, weight, (1, 1), (1, 1))
        turned = _transforms(maps.dtype).kernel.flip(1)
        kernels = _kernels(weight, turned)
        of_maps, of_kernels = _empty(maps, maps.shape[1]), torch.empty_like(kernels)
        for index, (gradient, part, into) in enumerate(_parts(gradients[0], maps, of_maps)):
            windows = _windows(gradient)
            _write_tiles(windows @ kernels, into)
            of_kernels.baddbmm_(windows.mT, _tiles(part), beta=min(index, 1))
        of_weight = turned.T @ of_kernels.transpose(0, 1)
        return of_maps, of_weight.unflatten(1, (3, 3)).permute(0, 3, 1, 2)


class _Transforms(NamedTuple):
    window: Tensor  # (6, 6), applied along each axis in turn
    kernel: Tensor  # (36, 9)
    tile: Tensor  # (36, 16)


@cache
def _transforms(dtype: torch.dtype) -> _Transforms:
    """Toom-Cook: evaluate two polynomials at six points, multiply there, and interpolate."""

    def evaluate(terms: int) -> Tensor:
        finite = torch.vander(torch.tensor(POINTS, dtype=torch.float64), terms, increasing=True)
        return torch.cat([finite, torch.eye(terms)[-1:]])

    kernel, tile = (torch.kron(evaluate(terms), evaluate(terms)) for terms in (3, TILE))
    return _Transforms(*(matrix.to(dtype) for matrix in (evaluate(WINDOW).inverse().T, kernel, tile)))


def _parts(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The same few images of each tensor, as (images, height, width, channels)."""
    images = max(1, TILES_AT_ONCE * TILE**2 // tensors[0].shape[2:].numel())
    return zip(*(tensor.permute(0, 2, 3, 1).split(images) for tensor in tensors), strict=True)


def _kernels(weight: Tensor, transform: Tensor) -> Tensor:
    """(36, outputs, inputs)"""
    return (transform @ weight.permute(0, 2, 3, 1).flatten(1, 2)).transpose(0, 1)


def _patches(maps: Tensor, side: int) -> Tensor:
    """A view of the square at each tile: (side, side, images, tiles down, tiles across, channels)."""
    return maps.unfold(1, side, TILE).unfold(2, side, TILE).permute(4, 5, 0, 1, 2, 3)


def _windows(maps: Tensor) -> Tensor:
    """Each tile with the cells around it, transformed: (36, tiles, channels)."""
    transform = _transforms(maps.dtype).window
    patches = _patches(F.pad(maps, (0, 0, 1, 1, 1, 1)), WINDOW).reshape(WINDOW, -1)
    down = (transform @ patches).view(WINDOW, WINDOW, -1)
    return (transform @ down).view(WINDOW**2, -1, maps.shape[3])


def _tiles(maps: Tensor) -> Tensor:
    """The transpose of `_write_tiles`: (36, tiles, channels)."""
    patches = _patches(maps, TILE).reshape(TILE**2, -1)
    return (_transforms(maps.dtype).tile @ patches).view(WINDOW**2, -1, maps.shape[3])


def _write_tiles(products: Tensor, maps: Tensor) -> None:
    patches = _patches(maps, TILE)
    patches.copy_((_transforms(maps.dtype).tile.T @ products.flatten(1)).view(patches.shape))


def _empty(like: Tensor, channels: int) -> Tensor:
    return like.new_empty(len(like), *like.shape[2:], channels).permute(0, 3, 1, 2)
