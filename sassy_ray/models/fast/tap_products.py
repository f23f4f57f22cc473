"""Convolutions of small maps as matrix products, none of them spent on padding.

A cell is one position in a map, and a tap is one position in a kernel. In the channels-last layout, a run of
cells in a row of the map is a (batch, cells * channels) matrix, and a run of taps in a row of the kernel is
an (outputs, taps * channels) one, so nothing is copied.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

Shape = tuple[int, ...]


class TapProducts(torch.autograd.Function):
    """`conv2d(maps, weight, None, stride, padding)`, as one product for each output cell and kernel row."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: Shape, padding: Shape) -> Tensor:
        output_size, products = _plan(maps.shape[1:], weight.shape, stride, padding)
        ctx.save_for_backward(maps, weight)
        ctx.products = products
        ctx.stride = stride
        ctx.padding = padding

        outputs = _zeros((len(maps), len(weight), *output_size), maps)
        x, w, y = map(_matrix, (maps, weight, outputs))
        for cells, taps, output_cell in products:
            y[:, output_cell].addmm_(x[:, cells], w[:, taps].T)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *plain_gradients(gradients[0], maps, weight, ctx.stride, ctx.padding), None, None

        maps_gradient = _zeros(maps.shape, maps)
        weight_gradient = _zeros(weight.shape, weight)
        x, w = map(_matrix, (maps, weight))
        dx, dw, dy = map(_matrix, (maps_gradient, weight_gradient, gradients[0]))
        for cells, taps, output_cell in ctx.products:
            dx[:, cells].addmm_(dy[:, output_cell], w[:, taps])
            dw[:, taps].addmm_(dy[:, output_cell].T, x[:, cells])
        return maps_gradient, weight_gradient, None, None


def plain_gradients(
    gradient: Tensor, maps: Tensor, weight: Tensor, stride: Shape, padding: Shape
) -> tuple[Tensor, Tensor]:
    """Return PyTorch's own gradients of the maps and the weight, which can be differentiated again.

    A gradient penalty needs that.
    """
    maps_gradient = conv2d_input(maps.shape, weight, gradient, stride, padding)
    weight_gradient = conv2d_weight(maps, weight.shape, gradient, stride, padding)
    return maps_gradient, weight_gradient


class Window(NamedTuple):
    """Along one axis, the cells that one output reads, and the taps that it reads them with."""

    cells: range
    taps: range


def windows(size: int, kernel: int, stride: int, padding: int) -> Iterator[Window]:
    """Yield each output's window along one axis, less any part that lies in the padding."""
    for start in range(-padding, size + padding - kernel + 1, stride):
        cells = range(max(start, 0), min(start + kernel, size))
        yield Window(cells, taps=range(cells.start - start, cells.stop - start))


class _Product(NamedTuple):
    """One matrix product, as its columns in the matrices of the maps, the weight and the outputs."""

    cells: slice
    taps: slice
    output_cell: slice


@cache
def _plan(maps: Shape, weight: Shape, stride: Shape, padding: Shape) -> tuple[Shape, list[_Product]]:
    """Return the output's height and width, and the products that fill it."""
    channels, height, width = maps
    outputs, _, kernel_height, kernel_width = weight
    down = list(windows(height, kernel_height, stride[0], padding[0]))
    across = list(windows(width, kernel_width, stride[1], padding[1]))

    def columns(row_start: int, run: range) -> slice:
        return slice((row_start + run.start) * channels, (row_start + run.stop) * channels)

    products = []
    for index, (vertical, horizontal) in enumerate(product(down, across)):
        output_cell = slice(index * outputs, (index + 1) * outputs)
        for map_row, kernel_row in zip(vertical.cells, vertical.taps, strict=True):
            cells = columns(map_row * width, horizontal.cells)
            taps = columns(kernel_row * kernel_width, horizontal.taps)
            products.append(_Product(cells, taps, output_cell))
    return (len(down), len(across)), products


def _matrix(tensor: Tensor) -> Tensor:
    """Flatten (n, channels, height, width) to (n, height * width * channels): a view, if channels-last."""
    return tensor.permute(0, 2, 3, 1).flatten(1)


def _zeros(shape: Shape, like: Tensor) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last).zero_()
