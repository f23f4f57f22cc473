"""Reweighting: each group weighs the same in the loss, or each class if there are no groups."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sassy_ray.methods.base import (
    Method,
    TrainerView,
    cross_entropy,
    cross_entropy_gradient,
    lack_of_groups,
    register,
)
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch
    from sassy_ray.study.setup import TrialSetup


@dataclass(frozen=True)
class Reweight(Method):
    """Weighs an image by 1 / (its group's size ** `power`), scaled so that the mean weight is 1."""

    name = "reweight"
    title = "reweighting"
    space: ClassVar[Space] = {"power": Range(0.5, 1.5, log=False)}

    power: float = 1.0  # 0 is plain training

    def __post_init__(self) -> None:
        self.require(power=(0, 4))

    def begin(self, trainer: TrainerView) -> None:
        groups = trainer.feeds["train"].groups
        weights = groups.bincount().clamp(min=1).float() ** -self.power
        trainer.memory["weights"] = weights / weights[groups].mean()

    def loss(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        weights = trainer.memory["weights"][batch.groups]
        return (weights * cross_entropy(logits, batch.labels)).mean()

    def logit_gradient(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        weights = trainer.memory["weights"][batch.groups].unsqueeze(1)
        return cross_entropy_gradient(logits.log_softmax(1), batch.labels, weights * (1 / len(logits)))

    def told(self, spec: TrialSetup) -> str:
        return "" if lack_of_groups(spec, "train") else "the groups of train"


register(Reweight())
