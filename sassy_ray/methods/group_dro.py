"""Group DRO (Sagawa et al. 2020): the groups with the highest losses come to weigh the most."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from sassy_ray.methods.base import Method, TrainerView, cross_entropy, lack_of_groups, register
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.inputs.base import Batch
    from sassy_ray.study.setup import TrialSetup


@dataclass(frozen=True)
class GroupDRO(Method):
    """Keeps the logarithm of each group's weight in the memory, as "log q", and updates it in every step."""

    name = "group_dro"
    title = "group DRO"
    space: ClassVar[Space] = {"eta": Range(1e-3, 1)}

    eta: float = 0.01  # how fast the groups' weights move

    def __post_init__(self) -> None:
        self.require(eta=(0, 100))

    def begin(self, trainer: TrainerView) -> None:
        has_images = trainer.feeds["train"].groups.bincount() > 0
        trainer.memory["log q"] = has_images.float().log()

    def order(self, rng: np.random.Generator, trainer: TrainerView) -> np.ndarray:
        """Visit as many images of each group: a small group goes round again, and a large one is cut."""
        indices = super().order(rng, trainer)
        groups = trainer.feeds["train"].groups.cpu().numpy()[indices]
        present, sizes = np.unique(groups, return_counts=True)
        if sizes.min() == sizes.max():
            return indices
        mean_size = round(sizes.mean())
        balanced = [np.resize(indices[groups == group], mean_size) for group in present]
        return rng.permutation(np.concatenate(balanced))

    def loss(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        from torch.nn import functional as F

        log_weights = trainer.memory["log q"]
        members = F.one_hot(batch.groups, len(log_weights)).float()  # (images, groups)
        group_losses = cross_entropy(logits, batch.labels) @ members / members.sum(0).clamp(min=1)
        log_weights = (log_weights + self.eta * group_losses.detach()).log_softmax(0)
        trainer.memory["log q"] = log_weights
        return log_weights.exp() @ group_losses

    def refusal(self, spec: TrialSetup) -> str:
        return lack_of_groups(spec, "train")

    def told(self, spec: TrialSetup) -> str:
        return "the groups of train"


register(GroupDRO())
