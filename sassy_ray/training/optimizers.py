"""An Adam that starts and steps quickly, and any optimizer's state as named tensors for a checkpoint."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer


class LeanAdam(Optimizer):
    """PyTorch's fused Adam or AdamW on a CPU, with the same kernel, defaults and state, and so the same bits.

    `Optimizer`'s own methods import the compiler, which costs each worker seconds, and their hooks take
    longer than a small model's whole step. So this class calls none of them, not even `__init__`.
    """

    def __init__(
        self, parameters: list[nn.Parameter], lr: float, weight_decay: float, decoupled: bool
    ) -> None:
        """`decoupled` makes it AdamW."""
        self.param_groups = [{"params": parameters, "lr": lr, "weight_decay": weight_decay}]
        self._parameters = parameters
        self._kernel = torch._fused_adamw_ if decoupled else torch._fused_adam_
        self._state: dict[int, dict[str, Tensor]] = {}  # by index, of each parameter that has had a gradient

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:  # type: ignore[override]
        parameters: list[Tensor] = []
        gradients = []
        states = []
        for index, parameter in enumerate(self._parameters):
            if parameter.grad is None:
                continue
            if index not in self._state:
                self._state[index] = {
                    "step": torch.zeros((), dtype=torch.float32),
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                }
            parameters.append(parameter)
            gradients.append(_in_memory_order(parameter.grad))
            states.append(self._state[index])
        if not states:
            return

        steps = [state["step"] for state in states]
        torch._foreach_add_(steps, 1)
        with torch.no_grad():
            self._kernel(
                parameters,
                gradients,
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],  # AMSGrad's maxima
                steps,
                lr=self.param_groups[0]["lr"],
                weight_decay=self.param_groups[0]["weight_decay"],
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state = deepcopy(state_dict["state"])


def _in_memory_order(gradient: Tensor) -> Tensor:
    """View a channels-last gradient as contiguous, or the fused kernel makes a copy that it never reads."""
    if gradient.is_contiguous():
        return gradient
    return gradient.as_strided((gradient.numel(),), (1,))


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
