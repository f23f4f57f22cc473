"""An optimiser's state as named tensors, for a checkpoint. `key` is a format for a parameter's index."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim import Optimizer


def moments(optimizer: Optimizer, key: str) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {key.format(index) + name: value for index in state for name, value in state[index].items()}


def load_moments(optimizer: Optimizer, key: str, tensors: Mapping[str, Tensor]) -> None:
    """Fused Adam walks memory in order, so each moment is laid out like its parameter, as no file is."""
    state: dict[int, dict[str, Tensor]] = {}
    for index, like in enumerate(p for group in optimizer.param_groups for p in group["params"]):
        for name, value in under(key.format(index), tensors).items():
            is_moment = value.shape == like.shape and value.ndim
            state.setdefault(index, {})[name] = torch.empty_like(like).copy_(value) if is_moment else value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
