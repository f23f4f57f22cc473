"""Recovers the data of a run from before format 3, which stored no splits and cached images by split."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from sassy_ray.common.cache import cache_dir
from sassy_ray.data.caching import cache_arrays
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.splits import Splitter
from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.migrations.upgrade import original_manifest
from sassy_ray.runs.splits import read_splits
from sassy_ray.runs.storage import Storage

OLD_CACHE = "datasets-1"
SPLITS = ("train", "val", "test")
# In a dataset's notes, as in "The data has no val or test split, so each was made from 15% of the images".
MADE_SPLITS = re.compile(r"The data has no (?P<made>.+?) split, so \w+ was made from \d+% of (?P<source>\w+)")


def splits_for(storage: Storage, manifest: Manifest) -> StoredSplits | Splitter | None:
    """Return what makes `prepare` give the splits that a run began with, or None for today's way.

    Whichever it is, the dataset's digest then proves that the splits are the run's.
    """
    if stored := read_splits(storage):
        return stored
    original = original_manifest(storage)
    if original and original["format"] <= 2:
        return split_as_format_2
    return None


def split_as_format_2(rows: ListedRows) -> list[str]:
    """Return each row's split, making those that the source lacks as format 2 did. Never change this."""
    given = set(rows.source_splits)
    if "val" in given and "test" not in given:
        divided = "val"
        shares = {"test": 0.5}
    else:
        divided = "train"
        shares = {split: 0.15 for split in ("test", "val") if split not in given}

    # Identical files stay together, in the group of the last of them.
    candidates = [row for row, split in enumerate(rows.source_splits) if split == divided]
    group_of = {rows.checksums[row]: (rows.labels[row], rows.groups[row]) for row in candidates}
    members = defaultdict(list)
    for checksum in sorted(group_of):
        members[group_of[checksum]].append(checksum)

    moved = {}
    for remaining in members.values():
        size = len(remaining)
        for split, share in shares.items():
            wanted = max(1, int(size * share + 0.5))
            for _ in range(min(wanted, len(remaining) - 1)):
                moved[remaining.pop()] = split

    splits = list(rows.source_splits)
    for row in candidates:
        splits[row] = moved.get(rows.checksums[row], divided)
    return splits


def recover_data(manifest: Manifest) -> None:
    """Copy a run's data from an earlier release's part of the cache, if today's part lacks it."""
    dataset = manifest.data
    folder = cache_dir() / OLD_CACHE / dataset.digest
    if (
        dataset.rows_key or not folder.is_dir()
    ):  # rows with subjects and copies come only from the data itself
        return
    # Rows of seven classes were cached anew, under this name, once CLEVR-Hans7's confounders were known.
    rows_name = "rows-2" if dataset.classes == 7 and not dataset.rendered else "rows"
    rows = _arrays_by_split(folder, rows_name, dataset)
    if rows is None:
        return

    images_folder = folder.with_name(_pixels_key(dataset))
    sizes = [int(file.stem.rpartition("-")[2]) for file in images_folder.glob("train-images-*.npy")]
    absent = dataset.absent(sizes)
    images = {}
    for size in filter(None, absent):
        if arrays := _arrays_by_split(images_folder, f"images-{size}", dataset):
            images[size] = arrays
    if images or None in absent:
        cache_arrays(dataset, rows, images, _source_splits(dataset))


def _arrays_by_split(folder: Path, name: str, dataset: Dataset) -> dict[str, np.ndarray] | None:
    """Map the three files of that name into memory. Return None if any is missing or damaged."""
    try:
        arrays = {split: np.load(folder / f"{split}-{name}.npy", mmap_mode="r") for split in SPLITS}
    except (OSError, ValueError, EOFError):
        return None
    counts = {split: len(array) for split, array in arrays.items()}
    return arrays if counts == dataset.counts else None


def _pixels_key(dataset: Dataset) -> str:
    """Return the name of the folder with a dataset's images. The cache's notes on its sources have it."""
    for file in (cache_dir() / OLD_CACHE).glob("sources-3/*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            described = json.loads(file.read_text())
            if described["digest"] == dataset.digest and described["pixels"]:
                return described["pixels"]
    return dataset.digest


def _source_splits(dataset: Dataset) -> dict[str, str]:
    """Return, for each split that was made, the split that it was cut from."""
    for note in dataset.notes:
        if match := MADE_SPLITS.match(note):
            source = "val" if match["source"] == "val" else "train"
            return dict.fromkeys(match["made"].split(" or "), source)
    return {}
