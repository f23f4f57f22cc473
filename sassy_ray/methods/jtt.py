"""Just Train Twice (Liu et al. 2021): train briefly, then afresh with that model's mistakes weighted up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from sassy_ray.methods.base import Method, TrainerView, cross_entropy, register
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch
    from sassy_ray.study.settings import Training


@dataclass(frozen=True)
class JTT(Method):
    """Stage 0 finds the mistakes. The memory then holds each training image's weight for stage 1."""

    name = "jtt"
    title = "JTT"
    space: ClassVar[Space] = {"weight": Range(2, 100), "first": Range(0.03, 0.7)}

    weight: float = 10.0  # of a mistake, where other images weigh 1. So 1 is plain training.
    first: float = 0.5  # the first stage's length, as a share of the epochs

    def __post_init__(self) -> None:
        self.require(weight=(1, 10_000), first=(0, 1))

    def stages(self, training: Training) -> list[int]:
        return [max(1, round(self.first * training.epochs)), training.epochs]

    def hand_over(self, trainer: TrainerView) -> None:
        feed = trainer.feeds["train"]
        is_mistake = trainer.score(feed).argmax(1) != feed.labels
        weights = 1 + (self.weight - 1) * is_mistake
        weights_by_row = weights.new_zeros(trainer.spec.dataset.counts["train"])
        weights_by_row[feed.rows] = weights / weights.mean()
        trainer.memory["weights"] = weights_by_row

    def loss(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        losses = cross_entropy(logits, batch.labels)
        if trainer.stage == 1:
            losses = trainer.memory["weights"][batch.rows] * losses
        return losses.mean()

    def recorded_facts(self, trainer: TrainerView) -> dict[str, Any]:
        """Count the images that weigh more than others. With none, the second stage was plain training."""
        weights = trainer.memory["weights"][trainer.feeds["train"].rows]
        return {"upweighted_images": int((weights > weights.min()).sum())}


register(JTT())
