"""Group DRO (Sagawa et al. 2020): the groups with the highest losses come to weigh the most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from sassy_ray.methods.base import Method, cross_entropy, lack_of_groups
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch
    from sassy_ray.study.spec import TrialSpec
    from sassy_ray.training.loop import Trainer


@dataclass(frozen=True)
class GroupDRO(Method):
    name, title = "group_dro", "group DRO"
    eta: float = 0.01  # how fast the weights move
    space: ClassVar[Space] = {"eta": Range(1e-3, 1)}

    def __post_init__(self) -> None:
        self.require(eta=(0, 100))

    def begin(self, trainer: Trainer) -> None:
        trainer.memory["log q"] = (trainer.feeds["train"].groups.bincount() > 0).float().log()

    def order(self, rng: np.random.Generator, trainer: Trainer) -> np.ndarray:
        """As many of each group: a small one goes round again, and a large one is cut short."""
        places = super().order(rng, trainer)
        groups = trainer.feeds["train"].groups.cpu().numpy()[places]
        present, sizes = np.unique(groups, return_counts=True)
        even = np.concatenate([np.resize(places[groups == group], round(sizes.mean())) for group in present])
        return rng.permutation(even) if np.ptp(sizes) else places

    def loss(self, logits: Tensor, batch: Batch, trainer: Trainer) -> Tensor:
        from torch.nn import functional as F

        members = F.one_hot(batch.groups, len(trainer.memory["log q"])).float()
        losses = cross_entropy(logits, batch.labels) @ members / members.sum(0).clamp(min=1)
        trainer.memory["log q"] = (trainer.memory["log q"] + self.eta * losses.detach()).log_softmax(0)
        return trainer.memory["log q"].exp() @ losses

    def refusal(self, spec: TrialSpec) -> str:
        return lack_of_groups(spec, "train")

    def told(self, spec: TrialSpec) -> str:
        return "the groups of train"


METHOD = GroupDRO()
