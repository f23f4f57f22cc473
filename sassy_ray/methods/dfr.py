"""Deep feature reweighting (Kirichenko et al. 2023): train plainly, then refit the last layer on val.

It starts from the last epoch, and reports only the part of val that it was not fitted on. Complications spoil
the other part as they do train.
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
    from sassy_ray.study.training_set import TrainingSet


@dataclass(frozen=True)
class DFR(Method):
    """Stage 0 trains plainly and ends with the refit. Stage 1 is one epoch that only scores the result."""

    name = "dfr"
    title = "DFR"
    begins_plainly = True
    space: ClassVar[Space] = {"l2": Range(1, 10_000)}
    unsearched = ("share",)  # or a search's samples would be judged on different images
    algorithm_version = 2  # 1 fitted unspoiled images, with an L1 penalty and a solver that stopped early

    l2: float = 100.0  # the penalty on the weights of standardised features: scikit-learn's 1 / C
    share: float = 0.75  # of each group of val, to fit on. 0 leaves the plain model's last epoch.

    def __post_init__(self) -> None:
        self.require(l2=(1e-3, 1e6), share=(0, 0.9))

    def stages(self, training: Training) -> list[int]:
        return [training.epochs, 1]

    def begin(self, trainer: TrainerView) -> None:
        if trainer.stage == 1:
            trainer.network.load_state_dict(trainer.memory)

    def order(self, rng: np.random.Generator, trainer: TrainerView) -> np.ndarray:
        if trainer.stage == 1:
            return np.zeros(0, np.int64)
        return super().order(rng, trainer)

    def trains_on_val(self, val: TrainingSet, seed: int) -> np.ndarray:
        """Take a share of each group. A group of two or more keeps one image to report."""
        groups = val.told_groups()
        rng = stream(seed, "dfr")
        mask = np.zeros(len(groups), bool)
        for group in np.unique(groups):
            members = rng.permutation(np.flatnonzero(groups == group))
            count = min(round(self.share * len(members)), max(1, len(members) - 1))
            mask[members[:count]] = True
        return mask

    def hand_over(self, trainer: TrainerView) -> None:
        if self.share > 0:
            self._refit(trainer)
        for name, value in trainer.network.state_dict().items():
            trainer.memory[name] = value.clone()

    def _refit(self, trainer: TrainerView) -> None:
        """Refit the last layer on what the complication left of the fitted images. Groups weigh the same."""
        from sassy_ray.models.last_layer import refit_last_layer

        feed = trainer.feeds["val"]
        val = feed.chosen
        is_fitted = val.is_fitted
        groups = val.told_groups()[is_fitted]
        weights = np.zeros(len(val))
        weights[is_fitted] = 1 / np.bincount(groups)[groups]
        refit_last_layer(trainer.network, lambda: trainer.score(feed), val.labels, weights, self.l2)

    def refusal(self, spec: TrialSetup) -> str:
        val = spec.chosen("val")
        has_every_class = len(np.unique(spec.dataset.split("val").labels)) == val.classes
        has_classes_to_fit = self.share == 0 or len(np.unique(val.labels[val.is_fitted])) > 1
        if not has_every_class or not has_classes_to_fit or val.is_fitted.all():
            return "val is too small to fit every class and still leave some images to report"
        return lack_of_groups(spec, "val")

    def told(self, spec: TrialSetup) -> str:
        return f"{self.share:.0%} of val, with its groups"


register(DFR())
