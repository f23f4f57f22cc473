"""What a kind of input must say for itself, so that no other file asks which kind a model takes.

To add one, write a file here that ends in `INPUT = ...`, and add its name to `PERCEPTIONS`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sassy_ray.clevr.scenes.objects import FEATURES, IMAGE_SIZE, SLOTS
from sassy_ray.common.cache import atomic
from sassy_ray.data.dataset import Dataset
from sassy_ray.models.weights import Pretrained, Weights
from sassy_ray.study.spec import TrialSpec

if TYPE_CHECKING:
    from torch import Tensor, device, nn


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor  # as the complication left them
    groups: Tensor  # the label crossed with a table's group columns, or with whether a confounder holds
    rows: Tensor  # each image's place in the dataset's split


class Feed(ABC):
    """One split of one trial on the training device. Indexed by places within it, it gives a Batch."""

    scoring_batch = 256

    def __init__(self, spec: TrialSpec, split: str, device: device) -> None:
        self.spec, self.split, self.device, self.chosen = spec, split, device, spec.chosen(split)
        chosen = self.chosen
        self.labels, self.groups, self.rows = map(
            self.put, (chosen.labels, chosen.told_groups(), chosen.rows)
        )
        self.load()
        self.start_epoch(0)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, places: Tensor) -> Batch:
        return Batch(self.augmented(places), self.labels[places], self.groups[places], self.rows[places])

    def put(self, array: np.ndarray) -> Tensor:
        import torch

        return torch.from_numpy(array).to(self.device)

    @abstractmethod
    def load(self) -> None: ...

    def start_epoch(self, epoch: int) -> None:  # noqa: B027
        """Training calls this before each epoch; val and test stay at epoch 0."""

    @abstractmethod
    def inputs(self, places: Tensor) -> Tensor: ...

    def augmented(self, places: Tensor) -> Tensor:
        """As training sees them."""
        return self.inputs(places)


class Chore(NamedTuple):
    """Arrays that trials need in the cache. Any node computes them, and the head stores them."""

    compute: Callable[[device], list[np.ndarray]]
    reads: list[Path]
    writes: list[Path]  # a file for each array
    size: float  # beside the other chores'

    def store(self, arrays: list[np.ndarray]) -> None:
        for path, array in zip(self.writes, arrays, strict=True):
            with atomic(path) as scratch:
                np.save(scratch, array)


def is_stored(array: Path) -> bool:
    """Whether a chore's file is there, and of its full length."""
    with suppress(OSError, ValueError, EOFError):
        return np.load(array, mmap_mode="r") is not None
    return False


class Input:
    """The defaults suit an input that is small, needs no preparing, and comes from images of 128 pixels."""

    feed: Callable[..., Feed]  # given a spec, a split and a device
    title: str  # as a perception, in Table 1
    trains_like = "concept_learner"  # the paper's model whose settings suit it
    image_size: int | None = IMAGE_SIZE  # None leaves it to the settings
    augments = False
    replays = True  # its training steps are small, and fit in a CUDA graph
    gives_tables = False
    is_soft = False  # its tables hold probabilities, where others are binarised
    reads_images = True  # and so can predict on new ones
    pretrained: Pretrained | None = None  # what its perception loads
    preparing = "Preparing inputs"  # shown during its chores

    @property
    def preparer(self) -> Input:
        """The input whose chores serve this one too."""
        return self

    def check(self, dataset: Dataset, model: str) -> None:
        """Refuse a dataset that cannot give this input."""

    def chores(self, specs: list[TrialSpec]) -> list[Chore]:
        """The work that is left before these trials can be fed."""
        return []

    def files(self, spec: TrialSpec) -> list[Path]:
        """The cache files that its feeds read, besides the dataset's rows."""
        return []

    def perception(self, seed: int, weights: Weights | None) -> nn.Module | None:
        """The frozen module that makes this input from a new image. It is saved with a trial's weights."""
        return None

    def seconds(self, spec: TrialSpec, size: float) -> float:
        """Roughly, for one core to train on one image, with `size` times the parameters of a ResNet18."""
        return 0.00015 + 0.0003 * size + (0.002 + 0.015 * size) / spec.training.batch_size

    def shape(self, spec: TrialSpec) -> tuple[int, ...]:
        """Of what the trained part takes for one image."""
        return SLOTS, FEATURES

    def memory(self, spec: TrialSpec) -> float:
        """Roughly, the bytes that a trial's feeds hold and cannot share with other trials."""
        return 3 * 4 * math.prod(self.shape(spec)) * sum(spec.dataset.counts.values())

    def card_memory(self, spec: TrialSpec) -> float:
        """Likewise on a GPU."""
        return self.memory(spec)

    def cache_bytes(self, draws: int) -> float:
        """Roughly, what its chores store for each training image and seed."""
        return 0

    def describe(self, seen: Tensor, place: int) -> dict[str, Any]:
        """What a prediction tells of one image in a batch of this input."""
        return {}
