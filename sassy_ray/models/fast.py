"""Faster forms of the built-in modules. They give the plain ones' outputs and gradients."""

import torch
from torch import nn

from sassy_ray.models.resnet import ResNet18


def accelerate(plain: nn.Sequential) -> nn.Module:
    """The network to train in place of `plain`. It may share parameters with it."""
    for module in plain.modules():
        if isinstance(module, ResNet18):
            module.to(memory_format=torch.channels_last)
    return plain


def write_back(fast: nn.Module, plain: nn.Sequential) -> None:
    """Put what `fast` has learned into `plain`."""
