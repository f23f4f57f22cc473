"""The mask recipe's optimisers: Muon (Jordan et al. 2024) for hidden weights, Adam for the rest.

`torch.optim.Muon` refuses convolutions, and works in bfloat16, which most CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

MOMENTUM = 0.95
WARM_UP_STEPS = 100
NARROWEST = 32  # thinner matrices are inputs or outputs, whose directions should not be equalised


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring a matrix's singular values near 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        x = torch.addmm(x, polynomial, x, beta=3.4445)
    return x


class Muon(Optimizer):
    """Orthogonalised momentum. Updates have Adam's usual size, so one learning rate serves both."""

    def __init__(self, weights: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                gradient = weight.grad.flatten(1)
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(gradient)
                momentum = self.state[weight]["momentum"].lerp_(gradient, 1 - MOMENTUM)
                nesterov = gradient.lerp(momentum, MOMENTUM)
                update = orthogonalise(nesterov).reshape(weight.shape)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=group["lr"] * 0.2 * max(gradient.shape) ** 0.5)


def muon_and_adam(module: nn.Module, lr: float, weight_decay: float) -> list[Optimizer]:
    """Return Muon for a module's hidden matrices, and Adam for its other trainable weights."""
    hidden: list[nn.Parameter] = []
    rest: list[nn.Parameter] = []
    for weight in module.parameters():
        if not weight.requires_grad:
            continue
        if weight.ndim > 1 and min(weight.flatten(1).shape) >= NARROWEST:
            hidden.append(weight)
        else:
            rest.append(weight)
    return [Muon(hidden, lr, weight_decay), Adam(rest, lr, betas=(0.9, 0.99), fused=True)]


def warm_up(step: int) -> float:
    """Return the share of the learning rate to use, which is low while the optimisers' averages are rough."""
    return min((step + 1) / WARM_UP_STEPS, 1)
