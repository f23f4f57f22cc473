"""All that decides one trial's numbers, resolved once. Nothing that takes a spec sees a preset or option."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sassy_ray.clevr.scenes.rules import Rules
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.models import weights
from sassy_ray.models.weights import BACKBONE, Pretrained, Weights
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import Condition
from sassy_ray.study.settings import Training
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import FIRST_SELECTIONS, Trial

if TYPE_CHECKING:
    from sassy_ray.methods.base import Method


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
    weights: Mapping[Pretrained | str, Weights]  # those that the model has a place for
    edits: str  # names what the condition does to images under this seed, for the cache
    draws: int  # of a random perception, for each training image
    prepared_on_gpu: bool = False
    selections: tuple[str, ...] = FIRST_SELECTIONS  # whose answers it keeps. The first decides its weights.
    features: tuple[int, ...] = ()  # the shape that its backbone gives for an image
    backbone_key: str = ""  # names a frozen backbone's code and weights, for the cache
    rules: Rules | None = None  # as the user gave them, or those of CLEVR-Hans3 if its scenes keep them
    hands_on: bool = False  # whether another trial can start from its last weights
    backbone_cost: float = 1  # of one image, beside other backbones'
    splits: tuple[str, ...] = SPLITS  # a search's draws lack test
    replays: bool = False  # on a GPU, its steps come from a CUDA graph

    @property
    def backbone(self) -> Weights | None:
        return self.weights.get(BACKBONE)

    def chosen(self, split: str) -> TrainingSet:
        """A split as the trial gets it."""
        data = self.dataset
        assert split in self.splits
        return self.condition.training_set(
            data.split(split).labels, data.classes, self.trial.seed, data, split
        )

    def weight_files(self) -> list[Path]:
        held = [*self.weights.values(), *[weights.ATTACKED] * self.condition.attacks]
        return [file for each in held for file in each.files]

    def files(self) -> list[Path]:
        """The cache files that the trial reads, besides `dataset.files(None)`."""
        return self.architecture.input.files(self) + self.weight_files()
