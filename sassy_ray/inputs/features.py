"""A frozen backbone's features as the input. They are computed before the trials, which only read them.

The features of unedited images are cached in the order of the image store, so they serve any labels and any
splits or folds of the same images. Those of edited images belong to one fold, complication and seed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sassy_ray.common.cache import cache_dir, digest
from sassy_ray.common.errors import InputError
from sassy_ray.data.arrays import file_version, in_batches
from sassy_ray.data.disk_array import LargeArray
from sassy_ray.data.image_store import ImageStore
from sassy_ray.inputs.base import FLOAT_BYTES, INPUTS, Feed, Input, Precomputation, is_stored
from sassy_ray.inputs.pixels import network_input
from sassy_ray.study.behaviour import behaves_alike
from sassy_ray.study.settings import FROZEN
from sassy_ray.study.setup import TrialSetup
from sassy_ray.study.training_set import TrainingSet

if TYPE_CHECKING:
    from torch import Tensor, device, nn

VERSION = 3  # of what the cache's files hold, down to the rounding
SHARD = 64  # images in a file, and in a batch on a GPU
CPU_BATCH = 8  # images in a batch on a CPU; more would not stay in the processor's cache
LARGEST_KEPT_SHARD = 300_000  # bytes, which hold 1,024 features of each image

_loaded: dict[str, nn.Module] = {}  # the backbone that this process ran last


class FeatureShard(NamedTuple):
    """One file of features."""

    file: Path
    indices: np.ndarray  # of its images in the image store
    edited_rows: np.ndarray | None = None  # the same images' rows in their split, if they are edited


def shards(setup: TrialSetup, split: str, chosen: TrainingSet) -> Iterator[FeatureShard]:
    """Yield the shards that hold a trial's images of one split. Those of edited images come last."""
    index = setup.dataset.index()
    in_store = index.splits[split]
    folder = cache_dir() / "features" / digest(VERSION, _backbone_key(setup), index.store.key)[:32]
    is_edited = chosen.edited()

    for number in np.unique(in_store[chosen.rows[~is_edited]] // SHARD):
        start = number * SHARD
        yield FeatureShard(folder / f"{start}.npy", np.arange(start, min(start + SHARD, index.store.count)))
    for rows in in_batches(np.unique(chosen.rows[is_edited]), SHARD):
        key = digest(setup.dataset.digest, setup.edits_key(split), rows.tolist())[:32]
        yield FeatureShard(folder / f"{split}-{key}.npy", in_store[rows], rows)


def read_features(
    setup: TrialSetup, split: str, chosen: TrainingSet, in_store: np.ndarray, into: LargeArray
) -> None:
    """Copy the features of some of a trial's images from the cache, into an array with a flat row for each.

    `in_store` has their indices in the image store.
    """
    files: list[Path] = []
    places = np.full((setup.dataset.index().store.count, 2), -1)  # each image's file, and row in it
    for shard in shards(setup, split, chosen):  # an edited image replaces its original
        places[shard.indices, 0] = len(files)
        places[shard.indices, 1] = np.arange(len(shard.indices))
        files.append(shard.file)

    numbers, rows = places[in_store].T
    by_file = np.split(numbers.argsort(), np.bincount(numbers, minlength=len(files)).cumsum())
    for file, positions in zip(files, by_file, strict=False):
        if len(positions):
            into[positions] = _read_shard(file)[rows[positions]].reshape(len(positions), -1)


def _read_shard(file: Path) -> np.ndarray:
    """Read a shard. Small ones are kept, since a worker's next trial mostly reads the same."""
    if file.stat().st_size > LARGEST_KEPT_SHARD:
        return np.load(file)
    return _kept_shard(file, file_version(file))


@lru_cache(maxsize=128)
def _kept_shard(file: Path, version: tuple[int, ...]) -> np.ndarray:
    return np.load(file)


def _compute_unedited(
    setup: TrialSetup, store: ImageStore, indices: np.ndarray, on: device
) -> list[np.ndarray]:
    """Compute the features of images in the store.

    A short batch is filled up with blank images, because kernels round differently for another batch size.
    So an image's features do not depend on the other images of its dataset.
    """
    images = store.images(indices, setup.training.image_size)[:]
    batch_size = _batch_size(on)
    blanks = np.zeros((-len(images) % batch_size, *images.shape[1:]), images.dtype)
    features = _features(setup, in_batches(np.concatenate([images, blanks]), batch_size), on)
    return [features[: len(images)]]


def _compute_edited(setup: TrialSetup, split: str, edits: TrainingSet, on: device) -> list[np.ndarray]:
    """Compute the features of edited images.

    Their file is named after all of its images, so they are always computed in the same batches.
    """
    images = setup.dataset.images(split, setup.training.image_size)
    batches = (
        np.stack([edits.image(images, row) for row in rows])
        for rows in in_batches(edits.rows, _batch_size(on))
    )
    return [_features(setup, batches, on)]


def _features(setup: TrialSetup, batches: Iterable[np.ndarray], on: device) -> np.ndarray:
    """Run the backbone on each batch of images, and join the results."""
    import torch

    backbone = _backbone(setup, on)
    parts = []
    for images in batches:
        with torch.no_grad():
            features = backbone(network_input(torch.from_numpy(images).to(on)))
        parts.append(features.float().cpu().numpy())
    return np.concatenate(parts)


def _backbone(setup: TrialSetup, on: device) -> nn.Module:
    """Return the trial's backbone, which is built again only if this process ran another since."""
    from sassy_ray.models.backbones import for_features

    key = f"{_backbone_key(setup)} {on}"
    if key not in _loaded:
        _loaded.clear()
        _require_recorded_behaviour(setup)
        size = setup.training.image_size
        _loaded[key] = for_features(setup.architecture.perception, size, setup.backbone, on)
    return _loaded[key]


def _require_recorded_behaviour(setup: TrialSetup) -> None:
    """Refuse a user's module that computes something else here, whose features would get the wrong name."""
    from sassy_ray.models.backbones import frozen
    from sassy_ray.models.probing import behaviour_of

    if not setup.backbone_behaviour:
        return
    size = setup.training.image_size
    found = behaviour_of(frozen(setup.architecture.perception, size, setup.backbone), size)
    if not behaves_alike(setup.backbone_behaviour, found):
        raise InputError(
            f"the frozen module of {setup.architecture.name} gives other features than when the sweep began. "
            "Restore any file or variable that it reads, on every node."
        )


def _backbone_key(setup: TrialSetup) -> str:
    """Digest all but the image that decides its features."""
    return digest(setup.backbone_key, setup.training.image_size, setup.prepared_on_gpu)


def _batch_size(on: device) -> int:
    return CPU_BATCH if on.type == "cpu" else SHARD


class StoredFeatures(Feed):
    """Holds the features of a trial's images on the device."""

    scoring_batch = 4096

    def load(self) -> None:
        in_store = self.setup.dataset.index().splits[self.split][self.chosen.rows]
        # A user's complication may list an image twice, and its features are held once.
        wanted, index_in_features = np.unique(in_store, return_inverse=True)
        features = np.empty((len(wanted), math.prod(self.setup.features)), np.float32)
        read_features(self.setup, self.split, self.chosen, wanted, into=features)
        self.features = self.put(features.reshape(len(wanted), *self.setup.features))
        self.index_in_features = self.put(index_in_features)

    def inputs(self, indices: Tensor) -> Tensor:
        return self.features.index_select(0, self.index_in_features[indices])


class Features(Input):
    """What a frozen timm model, or a user's frozen module, gives for each image."""

    title = "frozen"
    feed = StoredFeatures
    trains_like = FROZEN
    preparing = "Computing features"
    usual_gpu_share = 0.125

    def precomputations(self, setups: list[TrialSetup]) -> list[Precomputation]:
        # Trials that differ only in their method, or in the head on their backbone, read the same files.
        distinct = {}
        for each in setups:
            images = each.dataset.digest, each.condition.name, each.trial.seed, each.edits_key("val")
            distinct[_backbone_key(each), images] = each
        seen: set[Path] = set()
        work: list[Precomputation] = []
        for setup in distinct.values():
            for split in setup.splits:
                work += _precomputations(setup, split, seen)
        return work

    def files(self, setup: TrialSetup) -> list[Path]:
        files = []
        for split in setup.splits:
            files += [shard.file for shard in shards(setup, split, setup.chosen(split))]
        return list(dict.fromkeys(files))  # a shard may hold images of every split

    def shape(self, setup: TrialSetup) -> tuple[int, ...]:
        return setup.features

    def memory(self, setup: TrialSetup) -> float:
        is_standardised = setup.training.standardise and setup.architecture.has_frozen_linear_head
        copies = 2 if is_standardised else 1
        return copies * FLOAT_BYTES * math.prod(setup.features) * sum(setup.dataset.counts.values())

    def seconds(self, setup: TrialSetup, size: float) -> float:
        per_image = 2e-6 + 0.0003 * size
        per_step = 0.0004
        return per_image + per_step / setup.training.batch_size


def _precomputations(setup: TrialSetup, split: str, seen: set[Path]) -> Iterator[Precomputation]:
    """Yield the work for each of a split's shards that is neither cached nor in `seen`, and add it there."""
    chosen = setup.chosen(split)
    store = setup.dataset.index().store
    reads = setup.dataset.files(setup.training.image_size) + setup.weight_files()
    for shard in shards(setup, split, chosen):
        if shard.file in seen:
            continue
        seen.add(shard.file)
        if is_stored(shard.file):
            continue
        if shard.edited_rows is None:
            compute = partial(_compute_unedited, setup, store, shard.indices)
        else:
            compute = partial(_compute_edited, setup, split, chosen.edits_of(shard.edited_rows))
        yield Precomputation(compute, reads, [shard.file], len(shard.indices) * setup.backbone_cost)


INPUTS.register("features", Features())
