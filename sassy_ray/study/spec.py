"""All that decides one trial's numbers, resolved once. Nothing that takes a spec sees a preset or option."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sassy_ray.data.dataset import Dataset
from sassy_ray.models.weights import Pretrained, Weights
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import Condition
from sassy_ray.study.settings import Training
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import Trial

if TYPE_CHECKING:
    from sassy_ray.training.methods.base import Method


@dataclass(frozen=True)
class TrialSpec:
    """It is small and holds no path, so it works on any node whose cache has its `files`."""

    trial: Trial
    architecture: Architecture
    method: "Method"
    condition: Condition
    training: Training
    precision: str
    dataset: Dataset
    weights: Mapping[Pretrained, Weights]  # those that the model has a place for
    edits: str  # names what the condition does to images under this seed, for the cache
    draws: int  # of a random perception, for each training image
    prepared_on_gpu: bool = False

    def chosen(self, split: str) -> TrainingSet:
        """A split as the trial gets it. Complications touch the training split only."""
        labels, classes = self.dataset.split(split).labels, self.dataset.classes
        if split != "train":
            return TrainingSet.whole(labels, classes)
        return self.condition.training_set(labels, classes, self.trial.seed)

    def files(self) -> list[Path]:
        """The cache files that the trial reads, besides `dataset.files(None)`."""
        return self.architecture.input.files(self) + [f for each in self.weights.values() for f in each.files]
