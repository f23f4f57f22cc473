"""Convolutions of small maps as matrix products, none of them spent on padding.

Channels-last, a run of cells in a row of the map is a (batch, cells * channels) matrix, and a run of taps in
a row of the kernel is an (outputs, taps * channels) one, so nothing is copied.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

Shape = tuple[int, ...]


class TapProducts(torch.autograd.Function):
    """`conv2d(maps, weight, None, stride, padding)`, as one product for each output cell and kernel row."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: Shape, padding: Shape) -> Tensor:
        size, ctx.plan = _plan(maps.shape[1:], weight.shape, stride, padding)
        ctx.save_for_backward(maps, weight)
        ctx.settings = stride, padding
        outputs = _zeros((len(maps), len(weight), *size), maps)
        x, w, y = map(_matrix, (maps, weight, outputs))
        for cells, taps, cell in ctx.plan:
            y[:, cell].addmm_(x[:, cells], w[:, taps].T)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *plain_gradients(gradients[0], maps, weight, *ctx.settings), None, None
        of_maps, of_weight = _zeros(maps.shape, maps), _zeros(weight.shape, weight)
        x, w, dx, dw, dy = map(_matrix, (maps, weight, of_maps, of_weight, gradients[0]))
        for cells, taps, cell in ctx.plan:
            dx[:, cells].addmm_(dy[:, cell], w[:, taps])
            dw[:, taps].addmm_(dy[:, cell].T, x[:, cells])
        return of_maps, of_weight, None, None


def plain_gradients(gradient: Tensor, maps: Tensor, weight: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    """PyTorch's own, for a backward pass that must itself be differentiated, as for a gradient penalty."""
    of_maps = conv2d_input(maps.shape, weight, gradient, *settings)
    return of_maps, conv2d_weight(maps, weight.shape, gradient, *settings)


def windows(size: int, kernel: int, stride: int, padding: int) -> Iterator[tuple[range, range]]:
    """Along one axis, for each output: the cells that it reads, and the taps that it reads them with."""
    for start in range(-padding, size + padding - kernel + 1, stride):
        cells = range(max(start, 0), min(start + kernel, size))
        yield cells, range(cells.start - start, cells.stop - start)


@cache
def _plan(maps: Shape, weight: Shape, stride: Shape, padding: Shape) -> tuple[Shape, list[tuple[slice, ...]]]:
    """The output's size, and each product's columns in the matrices of the input, weight and output."""
    (inputs, _, width), (outputs, _, _, kernel_width) = maps, weight
    down, across = (list(windows(*axis)) for axis in zip(maps[1:], weight[2:], stride, padding, strict=True))

    def run(start: int, cells: range) -> slice:
        return slice((start + cells.start) * inputs, (start + cells.stop) * inputs)

    return (len(down), len(across)), [
        (run(row * width, cells), run(tap * kernel_width, taps), slice(cell * outputs, (cell + 1) * outputs))
        for cell, (rows, (cells, taps)) in enumerate(product(down, across))
        for row, tap in zip(*rows, strict=True)
    ]


def _matrix(tensor: Tensor) -> Tensor:
    """(n, channels, height, width) -> (n, height * width * channels), a view if it is channels-last."""
    return tensor.permute(0, 2, 3, 1).flatten(1)


def _zeros(shape: Shape, like: Tensor) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last).zero_()
