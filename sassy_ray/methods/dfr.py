"""Deep feature reweighting (Kirichenko et al. 2023): train plainly, then refit the last layer on val.

It starts from the last epoch, and reports only the part of val that it was not fitted on.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from sassy_ray.common.seeding import stream
from sassy_ray.methods.base import Method, TrainerView, lack_of_groups, register
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from sassy_ray.study.settings import Training
    from sassy_ray.study.setup import TrialSetup


@dataclass(frozen=True)
class DFR(Method):
    """Stage 0 trains plainly and ends with the refit. Stage 1 is one epoch that only scores the result."""

    name = "dfr"
    title = "DFR"
    begins_plainly = True
    space: ClassVar[Space] = {"l1": Range(0.01, 10)}
    unsearched = ("share",)  # or a search's samples would be judged on different images

    l1: float = 0.1  # the penalty on the weights of standardised features, added to the sum of the losses
    share: float = 0.75  # of each group of val, to fit on. 0 leaves the plain model's last epoch.

    def __post_init__(self) -> None:
        self.require(l1=(1e-6, 1e6), share=(0, 0.9))

    def stages(self, training: Training) -> list[int]:
        return [training.epochs, 1]

    def begin(self, trainer: TrainerView) -> None:
        if trainer.stage == 1:
            trainer.network.load_state_dict(trainer.memory)

    def order(self, rng: np.random.Generator, trainer: TrainerView) -> np.ndarray:
        if trainer.stage == 1:
            return np.zeros(0, np.int64)
        return super().order(rng, trainer)

    def validation(self, trainer: TrainerView) -> np.ndarray:
        return np.flatnonzero(~self.fitted(trainer))

    def fitted(self, trainer: TrainerView) -> np.ndarray:
        """Return the mask of the val images to fit on. A group of two or more keeps one to report."""
        groups = trainer.feeds["val"].groups.cpu().numpy()
        rng = stream(trainer.spec.trial.seed, "dfr")
        mask = np.zeros(len(groups), bool)
        for group in np.unique(groups):
            members = rng.permutation(np.flatnonzero(groups == group))
            count = min(round(self.share * len(members)), max(1, len(members) - 1))
            mask[members[:count]] = True
        return mask

    def hand_over(self, trainer: TrainerView) -> None:
        fitted = self.fitted(trainer)
        if fitted.any():
            self._refit(trainer, fitted)
        for name, value in trainer.network.state_dict().items():
            trainer.memory[name] = value.clone()

    def _refit(self, trainer: TrainerView, fitted: np.ndarray) -> None:
        """Refit the last layer on the val images in the mask `fitted`. Every group weighs the same."""
        from sassy_ray.models.last_layer import refit_last_layer

        feed = trainer.feeds["val"]
        groups = feed.groups.cpu().numpy()[fitted]
        weights = np.zeros(len(feed))
        weights[fitted] = 1 / np.bincount(groups)[groups]
        labels = feed.labels.cpu().numpy()
        refit_last_layer(trainer.network, lambda: trainer.score(feed), labels, weights, self.l1)

    def refusal(self, spec: TrialSetup) -> str:
        val = spec.chosen("val")
        if len(np.unique(val.labels)) < val.classes or np.bincount(val.groups).max() < 2:
            return "val is too small to fit every class and still leave some images to report"
        return lack_of_groups(spec, "val")

    def told(self, spec: TrialSetup) -> str:
        return f"{self.share:.0%} of val, with its groups"


register(DFR())
