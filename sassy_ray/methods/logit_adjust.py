"""Logit adjustment (Menon et al. 2021): training adds the classes' priors, so the model need not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sassy_ray.methods.base import Method, cross_entropy
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch
    from sassy_ray.training.loop import Trainer


@dataclass(frozen=True)
class LogitAdjust(Method):
    name, title = "logit_adjust", "logit adjustment"
    tau: float = 1.0  # 0 is plain training
    space: ClassVar[Space] = {"tau": Range(0.25, 2, log=False)}

    def __post_init__(self) -> None:
        self.require(tau=(0, 10))

    def begin(self, trainer: Trainer) -> None:
        labels = trainer.feeds["train"].labels
        trainer.memory["priors"] = labels.bincount(minlength=trainer.spec.dataset.classes).clamp(min=1) / len(
            labels
        )

    def loss(self, logits: Tensor, batch: Batch, trainer: Trainer) -> Tensor:
        return cross_entropy(logits + self.tau * trainer.memory["priors"].log(), batch.labels, "mean")


METHOD = LogitAdjust()
