"""Swaps built-in networks for faster forms, which give the plain ones' outputs and derivatives.

A network that has a fast form enters it in `FAST_FORMS`, at the foot of the file that defines it. A fast
network's state dict is the same on every device, so a checkpoint moves between a CPU and a GPU.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import nn

from sassy_ray.models.fast.convolution import FastConv
from sassy_ray.models.standardised_head import StandardisedHead


class FastForm(NamedTuple):
    """How to make one class of network faster. Its last child must be a linear layer."""

    build: Callable[[int], nn.Module]  # a plain one with so many outputs, to tell whether another is altered
    speed_up: Callable[[Any], None]  # changes one in place
    # Changes it further, to take only its usual size of input. That is safe if no other part trains with it.
    specialise: Callable[[Any], None] | None = None


FAST_FORMS: dict[type[nn.Module], FastForm] = {}  # by exact class, so that a user's subclass has none


def accelerate(plain: nn.Sequential) -> nn.Module:
    """Return the network to train in place of `plain`: built-in parts as fast copies, the others shared."""
    parts = []
    for part in plain:
        form = FAST_FORMS.get(type(part))
        if form is None or _is_altered(part, form):
            parts.append(part)
            continue
        fast = deepcopy(part)
        form.speed_up(fast)
        if form.specialise and len(plain) == 1:
            form.specialise(fast)
        parts.append(fast)
    return nn.Sequential(*parts)


def write_back(fast: nn.Module, plain: nn.Sequential) -> None:
    """Put what `fast` has learned into `plain`. Weights that `fast` leaves out keep their values."""
    if isinstance(fast, StandardisedHead):
        plain[-1].load_state_dict(fast.plain_state())
        return
    state = fast.state_dict()
    for name, module in fast.named_modules():
        if isinstance(module, FastConv):
            whole = plain.get_parameter(f"{name}.weight").detach().clone()
            whole[*module.live].copy_(module.weight.detach())
            state[f"{name}.weight"] = whole
    plain.load_state_dict(state)


def _is_altered(module: nn.Module, form: FastForm) -> bool:
    """Tell whether a module differs from what its class builds, by a hook, a setting or a changed layer."""
    children = list(module.children())
    if not children or not isinstance(children[-1], nn.Linear):
        return True
    # Drawing normal values on the meta device would load PyTorch's compiler, which takes seconds.
    with torch.device("meta"), mock.patch.object(nn.init, "kaiming_normal_"):
        as_built = form.build(children[-1].out_features)
    return _structure(module) != _structure(as_built)


def _structure(module: nn.Module) -> list[object]:
    """Describe all but a module's values: its layers with their settings and hooks, and its parameters."""
    ignored = ("_modules", "_parameters", "_buffers", "training")
    structure: list[object] = []
    for name, layer in module.named_modules():
        settings = {key: value for key, value in vars(layer).items() if key not in ignored}
        structure.append((name, type(layer), settings))
    for name, parameter in module.named_parameters():
        structure.append((name, parameter.shape, parameter.requires_grad))
    return structure
