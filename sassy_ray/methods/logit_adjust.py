"""Logit adjustment (Menon et al. 2021): training adds the classes' priors, so the model need not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sassy_ray.methods.base import Method, TrainerView, cross_entropy, cross_entropy_gradient, register
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch


@dataclass(frozen=True)
class LogitAdjust(Method):
    """Adds `tau` times the logarithm of each class's share of train to its logit, in the loss only."""

    name = "logit_adjust"
    title = "logit adjustment"
    space: ClassVar[Space] = {"tau": Range(0.25, 2, log=False)}

    tau: float = 1.0  # 0 is plain training

    def __post_init__(self) -> None:
        self.require(tau=(0, 10))

    def begin(self, trainer: TrainerView) -> None:
        labels = trainer.feeds["train"].labels
        counts = labels.bincount(minlength=trainer.spec.dataset.classes).clamp(min=1)
        trainer.memory["priors"] = counts / len(labels)

    def loss(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        adjusted = logits + self.tau * trainer.memory["priors"].log()
        return cross_entropy(adjusted, batch.labels, "mean")

    def logit_gradient(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        adjusted = logits + self.tau * trainer.memory["priors"].log()
        return cross_entropy_gradient(adjusted.log_softmax(1), batch.labels, 1 / len(logits))


register(LogitAdjust())
