"""Gets the images that a run was made from, among which an outside set's copies are looked for.

A run folder never holds them, since people share those and the images may be private.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sassy_ray.common.errors import InputError
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.image_store import ImageView
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import prepare
from sassy_ray.data.same_picture import SIDE
from sassy_ray.data.sources import Source, source_of
from sassy_ray.data.splits import Splitting
from sassy_ray.data.stored_splits import StoredSplits, stored_splits
from sassy_ray.runs.migrations import recover_data, splits_for
from sassy_ray.runs.opening import Run
from sassy_ray.runs.splits import read_splits

NO_SPLITS = StoredSplits([], [], [], [], [], [])


@dataclass(frozen=True)
class RunImages:
    """What is still known of the images that a run was made from."""

    splits: StoredSplits
    pixels: ImageView | None = None  # in the order of the splits, or None if they are gone
    size: int = SIDE  # of those pixels
    has_near_copies: bool = False  # whether the units of the splits join those already


def run_images(run: Run, path: Path | None, may_be_gone: bool) -> RunImages:
    """Take a run's images from the cache, or else from the path where they now are, or else refuse."""
    storage, manifest = run
    recover_data(manifest)
    for size in (SIDE, *sorted({info.training.image_size for info in manifest.models.values()})):
        if not manifest.data.absent([size]):
            return _cached(manifest.data, size)
    if path:
        return _cached(_prepared_again(run, path), SIDE)
    if may_be_gone:
        return RunImages(read_splits(storage) or NO_SPLITS)
    if source := source_of(manifest.data):  # a download, or scenes that we render
        return _cached(_prepared_again(run, source), SIDE)
    raise InputError(
        f"the images that {storage} was trained on, {manifest.data.name}, are not in the cache, so their "
        "copies cannot be left out. Give their present path with --run-data. If they are gone for good, "
        "pass --unchecked, and the report will say so."
    )


def _prepared_again(run: Run, source: Path | Source) -> Dataset:
    """Cache a run's data with the columns and splits that it began with. Refuse any other data."""
    storage, manifest = run
    stored = manifest.data
    columns = stored.columns or Columns()
    splitting = Splitting(
        folds=stored.folds,
        keep_leaks=manifest.settings.keep_leaks,
        trusts_given=stored.copy_count is None,
        keeps_groups=columns.has_groups,
        keeps_folders=stored.columns is None,
        is_continued=True,
    )
    try:
        dataset = prepare(source, [SIDE], columns, splits_for(storage, manifest), splitting)
    except InputError as error:
        raise InputError(f"{stored.name}, the run's own data, cannot be read again: {error}") from error
    if dataset.digest != stored.digest:
        raise InputError(
            f"{dataset.name} has other images, names or labels than {storage} was trained on. Pass "
            f"--run-data an unchanged copy of {stored.name}, or if there is none, pass --unchecked instead."
        )
    return dataset


def _cached(dataset: Dataset, size: int) -> RunImages:
    index = dataset.index()
    in_order_of_splits = np.concatenate([*_split_indices(dataset), index.dropped])
    pixels = index.store.images(in_order_of_splits, size)
    return RunImages(stored_splits(dataset), pixels, size, dataset.copy_count is not None)


def _split_indices(dataset: Dataset) -> Iterator[np.ndarray]:
    """Yield where the store has each split's images, or with folds, each fold's test images."""
    if dataset.folds:
        return (dataset.fold(number).index().splits["test"] for number in range(1, dataset.folds + 1))
    return (dataset.index().splits[split] for split in SPLITS)
