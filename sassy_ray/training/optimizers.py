"""Turns an optimizer's state into named tensors for a checkpoint, and back."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim import Optimizer


def moments(optimizer: Optimizer, key: str) -> dict[str, Tensor]:
    """Return an optimizer's state. Each name starts with `key`, formatted with its parameter's index."""
    tensors = {}
    for index, state in optimizer.state_dict()["state"].items():
        for name, value in state.items():
            tensors[key.format(index) + name] = value
    return tensors


def load_moments(optimizer: Optimizer, key: str, tensors: Mapping[str, Tensor]) -> None:
    """Give an optimizer the state that `moments` returned."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for index, parameter in enumerate(parameters):
        for name, value in under(key.format(index), tensors).items():
            if value.ndim and value.shape == parameter.shape:
                # Fused Adam walks memory in order, so a moment must be laid out like its parameter.
                value = torch.empty_like(parameter).copy_(value)
            state.setdefault(index, {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names start with a prefix, by the rest of their names."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
