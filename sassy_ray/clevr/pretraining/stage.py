"""One stretch of pre-training, with its own weights, optimisers and schedule."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sassy_ray.clevr.models.slot_attention import SlotAttention


class Stage(nn.Module, ABC):
    """A fixed number of training steps, which can stop after any of them and continue exactly.

    For that, all that a step changes must be in this module or its optimisers, and all its random numbers
    must come from `rng`. A checkpoint stores the module's tensors under their attributes' names.
    """

    name: str  # of its checkpoint and its TensorBoard log
    optimizers: list[Optimizer]

    def __init__(self, steps: int, device: torch.device) -> None:
        super().__init__()
        self.steps = steps
        self.device = device

    @abstractmethod
    def learning_rate(self, step: int) -> float:
        """Return the learning rate of a step, for all the optimisers."""

    @abstractmethod
    def compute_gradients(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Compute one batch's gradients, and return the parts of its loss by name."""

    @abstractmethod
    def result(self) -> SlotAttention:
        """Return the model as it has been trained so far."""

    def take_step(self, step: int, rng: np.random.Generator) -> dict[str, float]:
        """Train on one batch, and return the parts of its loss by name."""
        self.zero_grad()
        losses = self.compute_gradients(step, rng)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.learning_rate(step)
            optimizer.step()
        return {name: loss.item() for name, loss in losses.items()}
