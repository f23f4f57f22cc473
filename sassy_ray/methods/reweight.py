"""Each group weighs the same in the loss, or each class if there are no groups."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sassy_ray.methods.base import Method, cross_entropy, lack_of_groups
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch
    from sassy_ray.study.spec import TrialSpec
    from sassy_ray.training.loop import Trainer


@dataclass(frozen=True)
class Reweight(Method):
    name, title = "reweight", "reweighting"
    power: float = 1.0  # of a group's size, that its images' weights are divided by. 0 is plain training.
    space: ClassVar[Space] = {"power": Range(0.5, 1.5, log=False)}

    def __post_init__(self) -> None:
        self.require(power=(0, 4))

    def begin(self, trainer: Trainer) -> None:
        groups = trainer.feeds["train"].groups
        weights = groups.bincount().clamp(min=1).float() ** -self.power
        trainer.memory["weights"] = weights / weights[groups].mean()

    def loss(self, logits: Tensor, batch: Batch, trainer: Trainer) -> Tensor:
        return (trainer.memory["weights"][batch.groups] * cross_entropy(logits, batch.labels)).mean()

    def told(self, spec: TrialSpec) -> str:
        return "" if lack_of_groups(spec, "train") else "the groups of train"


METHOD = Reweight()
