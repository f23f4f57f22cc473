"""Faster forms of the built-in modules. They give the plain ones' outputs and derivatives.

A fast network's state dict is the same on every device, so a checkpoint moves between a CPU and a GPU.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import nn

from sassy_ray.clevr.models import fast_set_transformer as set_transformer
from sassy_ray.clevr.models.set_transformer import SetTransformer
from sassy_ray.models.fast import resnet
from sassy_ray.models.resnet import PerceptualResNet18, ReasoningResNet18, ResNet18


def accelerate(plain: nn.Sequential) -> nn.Module:
    """The network to train in place of `plain`: its built-in parts as fast copies, and any others shared."""
    parts = []
    for part in plain:
        if _is_built_in(part):
            part = deepcopy(part)
            if isinstance(part, ResNet18):
                resnet.speed_up(part)
            if isinstance(part, SetTransformer):
                set_transformer.speed_up(part)
            # A trained perception before it might give tables of any size.
            if isinstance(part, ReasoningResNet18) and len(plain) == 1:
                resnet.prune(part)
        parts.append(part)
    return nn.Sequential(*parts)


def write_back(fast: nn.Module, plain: nn.Sequential) -> None:
    """Put what `fast` has learned into `plain`."""
    state = fast.state_dict()
    for name, module in fast.named_modules():
        if isinstance(module, resnet.FastConv):
            state[f"{name}.weight"] = whole = plain.get_parameter(f"{name}.weight").detach().clone()
            whole[*module.live].copy_(module.weight.detach())
    plain.load_state_dict(state)


def _is_built_in(module: nn.Module) -> bool:
    """Whether `module` is one of ours just as its class builds it: no subclass, hook, or changed layer."""
    kind: Any = type(module)
    last = [None, *module.children()][-1]
    if kind not in (ResNet18, PerceptualResNet18, ReasoningResNet18, SetTransformer):
        return False
    if not isinstance(last, nn.Linear):
        return False
    with torch.device("meta"):
        built = kind() if kind is PerceptualResNet18 else kind(last.out_features)
    return _construction(module) == _construction(built)


def _construction(module: nn.Module) -> list[object]:
    """All but the values: the layers with their settings and hooks, and the parameters' shapes."""
    ignored = ("_modules", "_parameters", "_buffers", "training")
    layers = [
        (name, type(layer), {key: value for key, value in vars(layer).items() if key not in ignored})
        for name, layer in module.named_modules()
    ]
    return [layers, [(name, p.shape, p.requires_grad) for name, p in module.named_parameters()]]
