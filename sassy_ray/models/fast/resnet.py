"""ResNet18 with less arithmetic: cheaper convolutions, and none of the weights that only meet padding."""

import torch
from torch import Tensor, nn

from sassy_ray.clevr.scenes.objects import FEATURES, SLOTS
from sassy_ray.models.fast.tap_products import Shape, TapProducts, windows
from sassy_ray.models.fast.winograd import TILE, Winograd
from sassy_ray.models.resnet import ReasoningResNet18, ResNet18

SMALL_MAP = 64  # cells; beyond this, PyTorch's own convolution beats products of taps


class FastConv(nn.Module):
    """A convolution without bias that picks the CPU's quickest method for the size of its input."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.stride, self.padding = plain.weight, plain.stride, tuple(map(int, plain.padding))
        self.live = [slice(None)] * 4  # the part of the plain weight that this one is

    def prune(self, size: Shape) -> None:
        """Keep only the taps that meet data in maps of this size."""
        padding = list(self.padding)
        for axis in (0, 1):
            used = list(windows(size[axis], self.weight.shape[2 + axis], self.stride[axis], padding[axis]))
            (_, first), (_, last) = used[0], used[-1]
            self.live[2 + axis] = slice(last.start, first.stop)
            padding[axis] -= last.start
        self.weight = nn.Parameter(self.weight.detach()[*self.live].clone())
        self.padding = tuple(padding)

    def forward(self, maps: Tensor) -> Tensor:
        if maps.is_cpu and not torch.is_autocast_enabled("cpu"):
            height, width = maps.shape[2:]
            is_3x3 = self.weight.shape[2:] == (3, 3) and self.stride == self.padding == (1, 1)
            if is_3x3 and height % TILE == width % TILE == 0:
                return Winograd.apply(maps, self.weight)
            if height * width <= SMALL_MAP:
                return TapProducts.apply(maps, self.weight, self.stride, self.padding)
        return torch.conv2d(maps, self.weight, None, self.stride, self.padding)


def speed_up(resnet: ResNet18) -> None:
    """Change `resnet` in place. It takes the same inputs as before, and keeps its state dict."""
    for name, module in list(resnet.named_modules()):
        if isinstance(module, nn.Conv2d) and module is not resnet.conv1:
            resnet.set_submodule(name, FastConv(module))
    # The two commute, and pooling first leaves the ReLU a quarter of the network's largest map.
    resnet.relu, resnet.maxpool = nn.Identity(), nn.Sequential(resnet.maxpool, resnet.relu)
    resnet.to(memory_format=torch.channels_last)


@torch.no_grad()
def prune(resnet: ReasoningResNet18) -> None:
    """After `speed_up`, drop the taps that a 10x19 table never meets. It then takes no other size.

    The four stages are 3x5, 2x3, 1x2 and 1x1, so three quarters of the weights lie outside the map. Their
    gradient is zero, and without weight decay Adam never moves them.
    """
    hooks = [
        module.register_forward_pre_hook(lambda convolution, inputs: convolution.prune(inputs[0].shape[2:]))
        for module in resnet.modules()
        if isinstance(module, FastConv)
    ]
    training = resnet.training
    resnet.eval()(resnet.fc.weight.new_zeros(1, SLOTS, FEATURES))
    for hook in hooks:
        hook.remove()
    resnet.train(training).to(memory_format=torch.channels_last)
