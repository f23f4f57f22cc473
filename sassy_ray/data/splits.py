"""Which split each image is in: as its source says, as it is made here, or as a run has stored it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sassy_ray.common.errors import first_few
from sassy_ray.common.terminal import count
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedRows

VERSION = 1  # raise it whenever `make_splits` would give other splits, so that none are taken from the cache
HELD_OUT = 0.15  # the share of each group that goes to a split that is made from train
MADE_SPLITS = "The data has no"  # opens the note on splits that were made

Splitter = Callable[[ListedRows], Sequence[str]]  # gives the name of each row's split


@dataclass(frozen=True)
class StoredSplits:
    """The split of every image, as a run keeps it. An image is known by its name and its source's split."""

    names: list[str]
    source_splits: list[str]
    splits: list[str]

    def to_columns(self) -> dict[str, list[str]]:
        return {"image": self.names, "source_split": self.source_splits, "split": self.splits}

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[str]]) -> Self:
        return cls(list(columns["image"]), list(columns["source_split"]), list(columns["split"]))

    def applied_to(self, rows: ListedRows) -> list[str] | None:
        """Return each row's split, or None if these are not the rows whose splits were stored."""
        stored_images = zip(self.source_splits, self.names, strict=True)
        split_of = dict(zip(stored_images, self.splits, strict=True))
        images = list(zip(rows.source_splits, rows.names, strict=True))
        if len(images) != len(split_of) or set(images) != split_of.keys():
            return None
        if not set(self.splits) <= set(SPLITS):
            return None
        return [split_of[image] for image in images]


def stored_splits(dataset: Dataset) -> StoredSplits:
    """Read a prepared dataset's splits from the cache, for a run to keep."""
    stored = StoredSplits([], [], [])
    for name in SPLITS:
        split = dataset.split(name)
        stored.names.extend(split.names.tolist())
        stored.source_splits.extend(split.source_splits.tolist())
        stored.splits.extend([name] * len(split.indices))
    return stored


def split_indices(rows: ListedRows, given: StoredSplits | Splitter | None) -> dict[str, np.ndarray]:
    """Return the indices of each split's rows, ascending. Stored splits that do not fit are ignored."""
    names: Sequence[str] | None = None
    if isinstance(given, StoredSplits):
        names = given.applied_to(rows)
    elif given is not None:
        names = given(rows)
    if names is None:
        names = make_splits(rows)
    split_of_row = np.array(names)
    return {split: np.flatnonzero(split_of_row == split) for split in SPLITS}


def make_splits(rows: ListedRows) -> list[str]:
    """Return each row's split: the source's own, but with those that it lacks cut from one that it has.

    Each group gives its share, and at least one image if it has one to spare. Images are chosen by their
    checksums, so that no seed, name or order matters, and identical files stay together.
    """
    divided, shares = _shares_to_cut(set(rows.source_splits))
    candidates = [row for row, split in enumerate(rows.source_splits) if split == divided]
    group_of = {rows.checksums[row]: (rows.labels[row], rows.groups[row]) for row in candidates}
    members = defaultdict(list)
    for checksum in sorted(group_of):
        members[group_of[checksum]].append(checksum)

    new_split = {}
    for remaining in members.values():
        group_size = len(remaining)
        for split, share in shares.items():
            wanted = max(1, int(group_size * share + 0.5))
            for _ in range(min(wanted, len(remaining) - 1)):
                new_split[remaining.pop()] = split

    splits = list(rows.source_splits)
    for row in candidates:
        splits[row] = new_split.get(rows.checksums[row], divided)
    return splits


def _shares_to_cut(given: Collection[str]) -> tuple[str, dict[str, float]]:
    """Return the split that is divided, and the share of it that each missing split takes, in turn."""
    if "val" in given and "test" not in given:
        return "val", {"test": 0.5}
    return "train", {split: HELD_OUT for split in ("test", "val") if split not in given}


def note_on_made_splits(rows: ListedRows, columns: Columns | None) -> str | None:
    """Say how the splits that the source lacks were made, if it lacks any."""
    divided, shares = _shares_to_cut(set(rows.source_splits))
    made = [split for split in SPLITS if split in shares]
    if not made:
        return None
    share = f"{shares[made[0]]:.0%}"
    if len(made) == 1:
        how = f"it was made from {share} of {divided}"
    else:
        how = f"each was made from {share} of the images"
    labels = f"column {columns.label}" if columns else "the labels"
    return (
        f"{MADE_SPLITS} {' or '.join(made)} split, so {how} in every group, the same for all seeds. "
        f"The choice depends on {labels}, whose errors are carried into {' and '.join(made)}."
    )


def note_on_shared_images(rows: ListedRows, splits: Mapping[str, np.ndarray]) -> str | None:
    """Name the val and test images that have an identical file in another split, if there are any."""
    splits_with_file = Counter[bytes]()
    for indices in splits.values():
        splits_with_file.update({rows.checksums[row] for row in indices})
    shared = [
        f"{rows.names[row]} in {split}"
        for split in ("test", "val")
        for row in splits[split]
        if splits_with_file[rows.checksums[row]] > 1
    ]
    if not shared:
        return None
    return (
        f"Accuracy may be flattered by {count(len(shared), 'identical image')} in two splits: "
        f"{first_few(shared, 3)}."
    )
