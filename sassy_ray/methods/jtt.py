"""Just Train Twice (Liu et al. 2021): train briefly, then afresh with that model's mistakes weighted up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from sassy_ray.methods.base import Method, cross_entropy, lack_of_groups
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch
    from sassy_ray.study.settings import Training
    from sassy_ray.study.spec import TrialSpec
    from sassy_ray.training.loop import Trainer


@dataclass(frozen=True)
class JTT(Method):
    name, title = "jtt", "JTT"
    weight: float = 10.0  # of a mistake. 1 is plain training.
    first: float = 0.5  # the first stage's share of the epochs
    space: ClassVar[Space] = {"weight": Range(2, 100), "first": Range(0.03, 0.7)}

    def __post_init__(self) -> None:
        self.require(weight=(1, 10_000), first=(0, 1))

    def stages(self, training: Training) -> list[int]:
        return [max(1, round(self.first * training.epochs)), training.epochs]

    def hand_over(self, trainer: Trainer) -> None:
        feed = trainer.feeds["train"]
        weights = 1 + (self.weight - 1) * (trainer.score(feed).argmax(1) != feed.labels)
        trainer.memory["weights"] = weights.new_zeros(trainer.spec.dataset.counts["train"])
        trainer.memory["weights"][feed.rows] = weights / weights.mean()

    def loss(self, logits: Tensor, batch: Batch, trainer: Trainer) -> Tensor:
        weights = trainer.memory["weights"][batch.rows] if trainer.stage else 1
        return (weights * cross_entropy(logits, batch.labels)).mean()

    def refusal(self, spec: TrialSpec) -> str:
        return lack_of_groups(spec, "val")  # by which alone one can tell whether it helped

    def told(self, spec: TrialSpec) -> str:
        return "val's groups, to pick the epoch" * (spec.selections[0] == "best-val-worst-group")


METHOD = JTT()
