"""Puts the state from a checkpoint back into an optimiser."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim import Optimizer

Moments = Mapping[int, Mapping[str, Tensor]]  # by the index of the parameter, then by name


def load_moments(optimizer: Optimizer, moments: Moments) -> None:
    """Fused Adam walks memory in order, so each moment is laid out like its parameter, as no file is."""
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]

    def laid_out(value: Tensor, like: Tensor) -> Tensor:
        return torch.empty_like(like).copy_(value) if value.shape == like.shape and value.ndim else value

    state = {
        index: {name: laid_out(value, parameters[index]) for name, value in values.items()}
        for index, values in moments.items()
    }
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
