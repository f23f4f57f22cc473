"""ResNet18 for object tables, less the weights that only ever meet padding.

On a 10x19 table the four stages are 3x5, 2x3, 1x2 and 1x1, so most taps of the later kernels lie outside the
map. Their gradient is zero, and without weight decay Adam never moves them.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from sassy_ray.models.resnet import ReasoningResNet18
from sassy_ray.objects import FEATURES, SLOTS

Pair = tuple[int, ...]  # (height, width)


class PrunedConv(nn.Module):
    """A convolution without bias, for maps of one size, that keeps only the taps that meet data."""

    def __init__(self, plain: nn.Conv2d, size: Pair) -> None:
        super().__init__()
        self.stride = plain.stride
        live, padding = [], []
        for axis in zip(size, plain.kernel_size, plain.stride, map(int, plain.padding), strict=True):
            taps = [taps for _, taps in _windows(*axis)]
            live.append(slice(taps[-1].start, taps[0].stop))
            padding.append(axis[-1] - taps[-1].start)
        self.live, self.padding = (..., *live), tuple(padding)
        self.weight = nn.Parameter(plain.weight.detach()[self.live].clone(memory_format=torch.channels_last))

    def forward(self, maps: Tensor) -> Tensor:
        if maps.is_cpu and not torch.is_autocast_enabled("cpu"):
            return _Products.apply(maps, self.weight, self.stride, self.padding)
        return torch.conv2d(maps, self.weight, None, self.stride, self.padding)


@torch.no_grad()
def prune(resnet: ReasoningResNet18) -> None:
    """Replace the convolutions of the four stages, which ties the network to 10x19 tables."""
    sizes: dict[nn.Module, Pair] = {}
    convolutions = {n: m for n, m in resnet.named_modules() if isinstance(m, nn.Conv2d) and n != "conv1"}
    for convolution in convolutions.values():  # the hooks go when their convolutions do
        convolution.register_forward_pre_hook(lambda m, inputs: sizes.update({m: inputs[0].shape[2:]}))
    training = resnet.training
    resnet.eval()(resnet.fc.weight.new_zeros(1, SLOTS, FEATURES))
    for name, convolution in convolutions.items():
        resnet.set_submodule(name, PrunedConv(convolution, sizes[convolution]))
    resnet.train(training)


class _Products(torch.autograd.Function):
    """A convolution as a matrix product for each output cell and kernel row, none of it with padding.

    Channels-last, a run of cells in a row of the map is a (batch, cells * channels) matrix, and a run of taps
    in a row of the kernel is an (outputs, taps * channels) one, so nothing is copied.
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: Pair, padding: Pair) -> Tensor:
        maps, weight = (t.contiguous(memory_format=torch.channels_last) for t in (maps, weight))
        size, ctx.plan = _plan(maps.shape[1:], weight.shape, stride, padding)
        ctx.save_for_backward(maps, weight)
        outputs = _zeros((len(maps), len(weight), *size), maps)
        x, w, y = map(_matrix, (maps, weight, outputs))
        for cells, taps, cell in ctx.plan:
            y[:, cell].addmm_(x[:, cells], w[:, taps].T)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        of_maps, of_weight = _zeros(maps.shape, maps), _zeros(weight.shape, weight)
        x, w, dx, dw, dy = map(_matrix, (maps, weight, of_maps, of_weight, gradients[0]))
        for cells, taps, cell in ctx.plan:
            dx[:, cells].addmm_(dy[:, cell], w[:, taps])
            dw[:, taps].addmm_(dy[:, cell].T, x[:, cells])
        return of_maps, of_weight, None, None


def _windows(size: int, kernel: int, stride: int, padding: int) -> Iterator[tuple[range, range]]:
    """Along one axis, for each output: the cells that it reads, and the taps that it reads them with."""
    for start in range(-padding, size + padding - kernel + 1, stride):
        cells = range(max(start, 0), min(start + kernel, size))
        yield cells, range(cells.start - start, cells.stop - start)


@cache
def _plan(maps: Pair, weight: Pair, stride: Pair, padding: Pair) -> tuple[Pair, list[tuple[slice, ...]]]:
    """The output's size, and each product's columns in the matrices of the input, weight and output."""
    (inputs, _, width), (outputs, _, _, kernel_width) = maps, weight
    down, across = (list(_windows(*axis)) for axis in zip(maps[1:], weight[2:], stride, padding, strict=True))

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


def _zeros(shape: Pair, like: Tensor) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last).zero_()
