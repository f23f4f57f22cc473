"""The account of every image that a run keeps, so that it continues with the splits that it began with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from sassy_ray.data.dataset import Dataset, Split
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.partition import CODES, DROPPED, Partition, as_codes

FOLD_COLUMN = "split_in_fold_{}"


@dataclass(frozen=True)
class StoredSplits:
    """Columns with a value for every image. An image is known by its name and its source's split."""

    names: list[str]
    source_splits: list[str]
    splits: list[str]  # train, val, test or dropped; with folds, test or dropped
    subjects: list[str]  # empty where unknown
    units: list[int]
    reasons: list[str]  # why it was dropped, or what else is amiss with it
    by_fold: list[list[str]] = field(default_factory=list)  # for each fold, each image's split in it

    @property
    def test_folds(self) -> list[int | None]:
        """The fold that tests each image, counted from 1. None where no fold does."""
        found: list[int | None] = [None] * len(self.names)
        for number, splits in enumerate(self.by_fold, 1):
            for row, split in enumerate(splits):
                if split == "test":
                    found[row] = number
        return found

    def to_columns(self) -> dict[str, list[Any]]:
        return {
            "image": self.names,
            "source_split": self.source_splits,
            "split": self.splits,
            "subject": self.subjects,
            "unit": self.units,
            "reason": self.reasons,
            **{FOLD_COLUMN.format(number): splits for number, splits in enumerate(self.by_fold, 1)},
        }

    @classmethod
    def from_columns(cls, columns: Mapping[str, Sequence[Any]]) -> Self:
        by_fold: list[list[str]] = []
        while (name := FOLD_COLUMN.format(len(by_fold) + 1)) in columns:
            by_fold.append(list(columns[name]))
        return cls(
            names=list(columns["image"]),
            source_splits=list(columns["source_split"]),
            splits=list(columns["split"]),
            subjects=list(columns["subject"]),
            units=list(columns["unit"]),
            reasons=list(columns["reason"]),
            by_fold=by_fold,
        )

    def applied_to(self, rows: ListedRows) -> Partition | None:
        """Return the rows' splits, or None if these are not the rows whose splits were stored."""
        stored_images = zip(self.source_splits, self.names, strict=True)
        position_of = {image: position for position, image in enumerate(stored_images)}
        images = list(zip(rows.source_splits, rows.names, strict=True))
        if len(images) != len(position_of) or set(images) != position_of.keys():
            return None
        folds = self.by_fold or [self.splits]
        if not all(set(splits) <= CODES.keys() for splits in folds):
            return None
        positions = [position_of[image] for image in images]
        codes = as_codes(*folds)[:, positions]
        dropped = np.flatnonzero((codes == DROPPED).any(axis=0)).tolist()
        return Partition(codes, {row: self.reasons[positions[row]] for row in dropped})


def stored_splits(dataset: Dataset) -> StoredSplits:
    """Read a prepared dataset's splits from the cache, for a run to keep."""
    folds = [dataset.fold(number) for number in range(1, dataset.folds + 1)]
    parts: list[tuple[str, Split]] = [("test", fold.split("test")) for fold in folds]
    if not folds:
        parts = [(name, dataset.split(name)) for name in SPLITS]
    parts.append(("dropped", dataset.dropped()))

    stored = StoredSplits([], [], [], [], [], [], [])
    for name, split in parts:
        stored.names.extend(split.names.tolist())
        stored.source_splits.extend(split.source_splits.tolist())
        stored.splits.extend([name] * len(split.indices))
        stored.subjects.extend(split.subjects.tolist())
        stored.units.extend(split.units.tolist())
        stored.reasons.extend(split.reasons.tolist())

    in_store = np.concatenate([split.indices for _, split in parts])
    for fold in folds:
        splits = np.full(len(in_store), "dropped", object)
        for name, indices in fold.index().splits.items():
            splits[indices] = name
        stored.by_fold.append(splits[in_store].tolist())
    return stored
