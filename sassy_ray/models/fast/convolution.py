"""A convolution that picks the CPU's quickest method for its input."""

import torch
from torch import Tensor, nn

from sassy_ray.models.fast.tap_products import Shape, TapProducts, windows
from sassy_ray.models.fast.winograd import TILE, Winograd

SMALL_MAP = 64  # cells; beyond this, PyTorch's own convolution beats products of taps
# Only an x86 CPU reports this capability.
EMULATES_BFLOAT16 = not torch.cpu.get_capabilities().get("avx512_bf16", True)


class FastConv(nn.Module):
    """Stands in for a convolution without bias, and shares its weight until it is pruned."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.weight = plain.weight
        self.stride = plain.stride
        self.padding = tuple(map(int, plain.padding))
        self.live = [slice(None)] * 4  # the part of the plain weight that this one holds

    def prune(self, size: Shape) -> None:
        """Keep only the kernel's taps that meet data, and not just padding, in maps of this size."""
        padding = list(self.padding)
        for axis in (0, 1):
            along = list(windows(size[axis], self.weight.shape[2 + axis], self.stride[axis], padding[axis]))
            # The last window hangs over the far edge, so it uses the lowest taps. The first uses the highest.
            lowest = along[-1].taps.start
            self.live[2 + axis] = slice(lowest, along[0].taps.stop)
            padding[axis] -= lowest
        self.weight = nn.Parameter(self.weight.detach()[*self.live].clone())
        self.padding = tuple(padding)

    def forward(self, maps: Tensor) -> Tensor:
        if maps.is_cpu and not torch.is_autocast_enabled("cpu"):
            height, width = maps.shape[2:]
            is_plain_3x3 = self.weight.shape[2:] == (3, 3) and self.stride == self.padding == (1, 1)
            if is_plain_3x3 and height % TILE == 0 and width % TILE == 0:
                return Winograd.apply(maps, self.weight)
            if height * width <= SMALL_MAP:
                return TapProducts.apply(maps, self.weight, self.stride, self.padding)
        elif maps.is_cpu and EMULATES_BFLOAT16 and maps.dtype == torch.bfloat16:
            return self._bfloat16_on_float32_kernel(maps)
        return torch.conv2d(maps, self.weight, None, self.stride, self.padding)

    def _bfloat16_on_float32_kernel(self, maps: Tensor) -> Tensor:
        """Give what a bfloat16 kernel gives, which also sums in float32, sooner than PyTorch's emulation."""
        weight = self.weight.bfloat16().float()
        with torch.autocast("cpu", enabled=False):
            return torch.conv2d(maps.float(), weight, None, self.stride, self.padding).bfloat16()
