"""The interface of an input, so that no other file has to ask which kind a model takes.

To add one, subclass `Input` in a new file, register it in `INPUTS` at the foot of that file, and import the
file in `__init__.py`. An Architecture then names it as its `perception`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import unknown
from sassy_ray.common.registry import Registry
from sassy_ray.data.dataset import Dataset
from sassy_ray.models.weights import Pretrained, Weights
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.settings import Training
from sassy_ray.study.setup import TrialSetup

if TYPE_CHECKING:
    from torch import Tensor, device, nn

FLOAT_BYTES = 4


class Batch(NamedTuple):
    """The images of one training step."""

    inputs: Tensor
    labels: Tensor  # as the complication left them
    groups: Tensor  # the label crossed with the group columns, or with whether a confounder holds
    rows: Tensor  # each image's index in the dataset's split


class Feed(ABC):
    """One split of one trial, on the training device. `feed[indices]` gives a Batch.

    The indices count the images that the complication has left, from 0 to `len(feed)`.
    """

    scoring_batch = 256  # images that are scored at once

    def __init__(self, setup: TrialSetup, split: str, device: device) -> None:
        self.setup = setup
        self.split = split
        self.device = device
        self.chosen = setup.chosen(split)
        self.labels = self.put(self.chosen.labels)
        self.groups = self.put(self.chosen.told_groups())
        self.rows = self.put(self.chosen.rows)
        self.load()
        self.start_epoch(0)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, indices: Tensor) -> Batch:
        return Batch(self.augmented(indices), self.labels[indices], self.groups[indices], self.rows[indices])

    def put(self, array: np.ndarray) -> Tensor:
        """Move an array to the feed's device."""
        import torch

        return torch.from_numpy(array).to(self.device)

    @abstractmethod
    def load(self) -> None:
        """Read what the feed needs from the cache. This is called once."""

    def start_epoch(self, epoch: int) -> None:  # noqa: B027
        """Prepare for an epoch of training, counted from 0. The feeds of val and test stay at epoch 0."""

    @abstractmethod
    def inputs(self, indices: Tensor) -> Tensor:
        """Return what the model is given for these images when it is scored."""

    def augmented(self, indices: Tensor) -> Tensor:
        """Return what the model is given for these images when it trains."""
        return self.inputs(indices)


class Precomputation(NamedTuple):
    """Arrays that must be in the cache before trials start. Any node computes them; the head stores them."""

    compute: Callable[[device], list[np.ndarray]]
    reads: list[Path]  # the cache files that `compute` needs
    writes: list[Path]  # a cache file for each array
    size: float  # how much work it is, relative to the input's other precomputations

    def store(self, arrays: list[np.ndarray]) -> None:
        """Write the arrays that `compute` returned."""
        for path, array in zip(self.writes, arrays, strict=True):
            with atomic(path) as scratch:
                np.save(scratch, array)


def is_stored(array: Path) -> bool:
    """Tell whether a precomputed array's file is there, and of its full length."""
    try:
        np.load(array, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True


class Input(ABC):
    """One kind of thing that the trained part of a model is fed, such as pixels or a backbone's features.

    A subclass gives `title`, `feed` and `shape`. The other defaults suit a small input with no precomputing.
    """

    title: str  # names it as a model's perception, in the report's table of models
    told = ""  # what it gives a model besides the images, in words. A report ranks such rows apart.
    feed: Callable[..., Feed]  # called with a TrialSetup, a split's name and a device
    trains_like = "pure_resnet18"  # the entry of a preset's `training` that suits its models
    image_size: int | None = None  # the only size that it takes, in pixels. None leaves it to the settings.
    augments = False  # whether --augment applies to it
    fits_cuda_graph = True  # whether its training steps are small enough to gain from a CUDA graph
    gives_tables = False  # whether it describes an image by a table of the objects in it
    reads_images = True  # whether it is made from an image alone, so that a model can predict on new ones
    is_random = False  # whether its perception starts from noise, so that no exported file could repeat it
    pretrained: Pretrained | None = None  # the weights that its perception loads
    preparing = "Preparing inputs"  # shown while its precomputations run
    usual_gpu_share = 0.25  # of one trial, where the GPU's memory does not call for more

    @abstractmethod
    def shape(self, setup: TrialSetup) -> tuple[int, ...]:
        """Return the shape of what the trained part takes for one image."""

    def check(self, dataset: Dataset, model: str) -> None:  # noqa: B027
        """Refuse a dataset that cannot give this input to the named model."""

    @property
    def preparer(self) -> Input:
        """The input whose `precomputations` are called for this one's trials. Two inputs may share one."""
        return self

    def precomputations(self, setups: list[TrialSetup]) -> list[Precomputation]:
        """List the work that is left before these trials can be fed."""
        return []

    def files(self, setup: TrialSetup) -> list[Path]:
        """List the cache files that its feeds read, besides the dataset's rows."""
        return []

    def draws(self, architecture: Architecture, training: Mapping[str, Training]) -> int:
        """Return how often a random perception looks at each training image, given the run's `training`."""
        return 1

    def perception(self, seed: int, weights: Weights | None, combined_draws: int) -> nn.Module | None:
        """Build the frozen module that makes this input from an image. A trial's weights include it."""
        return None

    def describe(self, seen: Tensor, index: int) -> dict[str, Any]:
        """Return what a prediction adds about one image in a batch of this input."""
        return {}

    def seconds(self, setup: TrialSetup, size: float) -> float:
        """Estimate one core's time to train on one image, for a model of `size` ResNet18s' parameters."""
        per_image = 0.00015 + 0.0003 * size
        per_step = 0.002 + 0.015 * size
        return per_image + per_step / setup.training.batch_size

    def memory(self, setup: TrialSetup) -> float:
        """Estimate the bytes that a trial's feeds hold and cannot share with other trials."""
        copies = 3  # as read, as selected, and as fed
        images = sum(setup.dataset.counts.values())
        return copies * FLOAT_BYTES * math.prod(self.shape(setup)) * images

    def gpu_memory(self, setup: TrialSetup) -> float:
        """Estimate the bytes that a trial's feeds hold on a GPU."""
        return self.memory(setup)

    def cache_bytes(self, architecture: Architecture, training: Mapping[str, Training]) -> float:
        """Estimate the bytes that its precomputations store for each training image and seed."""
        return 0


INPUTS = Registry[Input]("perception")


def input_of(architecture: Architecture) -> Input:
    """Return the input that feeds an architecture, or refuse a perception that names none."""
    # "features" is what `frozen=True` leads to, and no name for a perception.
    perceptions = [name for name in INPUTS if name != "features"]
    if not architecture.has_backbone and architecture.input_name not in perceptions:
        raise unknown("perception", architecture.input_name, [*perceptions, "timm/NAME"])
    return INPUTS[architecture.input_name]
