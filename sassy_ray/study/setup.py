"""What a trial trains on and with which settings: all that inputs and methods are told of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sassy_ray.common.cache import digest
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.models import imagenet
from sassy_ray.models.weights import BACKBONE, Weights
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import Condition
from sassy_ray.study.judging import Judging
from sassy_ray.study.selection import SELECTIONS, Criterion
from sassy_ray.study.settings import Settings, Training
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import Trial


@dataclass(frozen=True, kw_only=True)
class TrialSetup:
    """One trial's data, model and settings. A `TrialSpec` adds the input and the method that act on them.

    It is small and holds no path, so it works on any node whose cache has the files that it names.
    """

    trial: Trial
    architecture: Architecture
    condition: Condition
    training: Training
    settings: Settings
    dataset: Dataset  # under --folds, the trial's own fold
    weights: Mapping[str, Weights]  # that the model starts from, by their option's name or BACKBONE
    edits: str  # a cache key for what the condition does to images under this seed
    draws: int  # how many times a perception with random noise looks at each training image
    combined_draws: int = 1  # how many such looks the reasoner gets at once, in every split
    selections: tuple[str, ...] = SELECTIONS  # the rules that it keeps answers under, the run's own first
    judging: Judging = field(default_factory=Judging)
    rules: list[dict[str, Any]] = field(default_factory=list)  # the classes' known rules, as in a rule file
    splits: tuple[str, ...] = SPLITS  # a search's samples are not given test
    prepared_on_gpu: bool = False  # a GPU rounds differently, so the cache keeps its results apart
    features: tuple[int, ...] = ()  # the shape that the backbone gives for one image
    backbone_key: str = ""  # a cache key for a frozen backbone's code, weights and behaviour
    backbone_behaviour: tuple[float, ...] = ()  # that a user's frozen module had when it was recorded
    backbone_cost: float = 1  # of one image's features, relative to other backbones

    @property
    def backbone(self) -> Weights | None:
        """The weights of its timm model or its frozen module, if it has one."""
        return self.weights.get(BACKBONE)

    @property
    def search_criterion(self) -> Criterion:
        """The validation score by which a search compares its samples."""
        return self.judging.search_criterion(self.selections[0], self.chosen("val"))

    def chosen(self, split: str) -> TrainingSet:
        """Return a split as the trial gets it, after the complication."""
        assert split in self.splits
        labels = self.dataset.split(split).labels
        return self.condition.training_set(labels, self.dataset.classes, self.trial.seed, self.dataset, split)

    def edits_key(self, split: str) -> str:
        """Return a cache key for what `chosen` does to the images of a split."""
        fixes = self.dataset.fixes
        # Fixes change the classes, and with them the marks and the random draws that images get.
        if split == "train" and fixes and fixes.digest and not self.condition.ignores_seed:
            return digest(self.edits, fixes.digest)
        return self.edits

    def weight_files(self) -> list[Path]:
        """List the cache files of all the weights that the trial loads."""
        needed = list(self.weights.values())
        if self.condition.attacks:
            needed.append(imagenet.ATTACKED)
        return [file for weights in needed for file in weights.files]
