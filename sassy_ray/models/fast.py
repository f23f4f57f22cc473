"""Faster forms of the built-in modules. They give the plain ones' outputs and gradients."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import nn

from sassy_ray.models.pruned_resnet import PrunedConv, prune
from sassy_ray.models.resnet import PerceptualResNet18, ReasoningResNet18, ResNet18


def accelerate(plain: nn.Sequential) -> nn.Module:
    """The network to train in place of `plain`. It may share parameters with it."""
    # Only a reasoner that stands alone is sure to be given 10x19 tables.
    if len(plain) == 1 and _is_stock(plain[0], ReasoningResNet18, lambda m: (m.fc.out_features,)):
        fast = deepcopy(plain).to(memory_format=torch.channels_last)
        prune(fast[0])
        return fast
    for module in plain.modules():
        if type(module) in (ResNet18, PerceptualResNet18):
            module.to(memory_format=torch.channels_last)
    return plain


@torch.no_grad()
def write_back(fast: nn.Module, plain: nn.Sequential) -> None:
    """Put what `fast` has learned into `plain`."""
    state = fast.state_dict()
    for name, module in fast.named_modules():
        if isinstance(module, PrunedConv):
            state[f"{name}.weight"] = whole = plain.get_parameter(f"{name}.weight").cpu().clone()
            whole[module.live] = module.weight.cpu()
    plain.load_state_dict(state)


def _is_stock(module: nn.Module, kind: type[nn.Module], arguments: Callable) -> bool:
    """Whether `module` is just as `kind` builds it, the values of its weights aside."""
    if type(module) is not kind:
        return False
    try:
        with torch.device("meta"):
            return _build(module) == _build(kind(*arguments(module)))
    except AttributeError:
        return False


def _build(module: nn.Module) -> list[object]:
    """Its layers with their settings and hooks, and its parameters' shapes."""
    contents = ("_modules", "_parameters", "_buffers", "training")
    layers = [
        (name, type(layer), {key: value for key, value in vars(layer).items() if key not in contents})
        for name, layer in module.named_modules()
    ]
    return [layers, [(name, p.shape, p.requires_grad) for name, p in module.named_parameters()]]
