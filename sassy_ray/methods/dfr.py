"""Deep feature reweighting (Kirichenko et al. 2023): train plainly, then refit the last layer on val.

It starts from the last epoch and reports only the rest of val, so what it fits selects nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from sassy_ray.common.seeding import stream
from sassy_ray.methods.base import Method, lack_of_groups
from sassy_ray.study.spaces import Range, Space

if TYPE_CHECKING:
    from sassy_ray.study.settings import Training
    from sassy_ray.study.spec import TrialSpec
    from sassy_ray.training.loop import Trainer


@dataclass(frozen=True)
class DFR(Method):
    name, title, begins_plainly = "dfr", "DFR", True
    l1: float = 0.1  # the penalty on standardised features' weights, beside the sum of the losses
    share: float = 0.75  # of each group of val, to fit. 0 leaves the plain model's last epoch.
    unsearched = ("share",)  # or draws would be judged on different images
    space: ClassVar[Space] = {"l1": Range(0.01, 10)}

    def __post_init__(self) -> None:
        self.require(l1=(1e-6, 1e6), share=(0, 0.9))

    def stages(self, training: Training) -> list[int]:
        return [training.epochs, 1]

    def begin(self, trainer: Trainer) -> None:
        if trainer.stage:
            trainer.network.load_state_dict(trainer.memory)

    def order(self, rng: np.random.Generator, trainer: Trainer) -> np.ndarray:
        return np.zeros(0, np.int64) if trainer.stage else super().order(rng, trainer)

    def validation(self, trainer: Trainer) -> np.ndarray:
        return np.flatnonzero(~self.fitted(trainer))

    def fitted(self, trainer: Trainer) -> np.ndarray:
        groups = trainer.feeds["val"].groups.cpu().numpy()
        rng, mask = stream(trainer.spec.trial.seed, "dfr"), np.zeros(len(groups), bool)
        for group in np.unique(groups):
            members = rng.permutation(np.flatnonzero(groups == group))
            mask[members[: min(round(self.share * len(members)), max(1, len(members) - 1))]] = True
        return mask

    def hand_over(self, trainer: Trainer) -> None:
        from sassy_ray.methods.last_layer import refit_last_layer

        if (fitted := self.fitted(trainer)).any():
            refit_last_layer(trainer, fitted, self.l1)
        trainer.memory |= {name: value.clone() for name, value in trainer.network.state_dict().items()}

    def refusal(self, spec: TrialSpec) -> str:
        val = spec.chosen("val")
        if len(np.unique(val.labels)) < val.classes or np.bincount(val.groups).max() < 2:
            return "val is too small to fit every class and still leave some images to report"
        return lack_of_groups(spec, "val")

    def told(self, spec: TrialSpec) -> str:
        return f"{self.share:.0%} of val, with its groups"


METHOD = DFR()
