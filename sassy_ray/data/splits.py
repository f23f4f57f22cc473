"""Settles which split each image is in, so that no subject or picture lies in two of them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sassy_ray.common.cache import digest
from sassy_ray.data.leaks import leaking_rows
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.partition import DROPPED, TEST, TRAIN, VAL, Partition, as_codes
from sassy_ray.data.splits_file import SplitsFile
from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.data.stratify import gather_units, hold_out, into_folds
from sassy_ray.data.units import Units

VERSION = 2  # raise it whenever `make_splits` would give other splits, so that none are taken from the cache
HELD_OUT = 0.15  # the share of each group that goes to a split that is made from train

Splitter = Callable[[ListedRows], Sequence[str]]  # gives the name of each row's split


@dataclass(frozen=True, kw_only=True)
class Splitting:
    """How a dataset is to be split. By default its own splits are kept, but for what leaks."""

    folds: int = 0  # to deal all its images into, whatever splits it has
    file: SplitsFile | None = None  # whose splits or folds take the place of its own
    keep_leaks: bool = False  # whether given splits are kept exactly
    trusts_given: bool = False  # whether splits that are kept exactly are spared the search for near copies
    keeps_groups: bool = False  # whether a column named like a subject makes groups, if --group names it
    keeps_folders: bool = False  # whether the outermost folders are the classes, where others could be too
    is_continued: bool = False  # whether a run has settled the splits already
    is_unsplit: bool = False  # whether all its images are only to be tested, so that it needs no train

    @property
    def replaces_given(self) -> bool:
        """Whether the data's own splits count for nothing, so that it is no loss if they go unread."""
        return bool(self.folds or self.file or self.is_continued or self.is_unsplit)

    @cached_property
    def key(self) -> str:
        """A digest of all that it decides once the data has been listed."""
        file = (self.file.path, self.file.images) if self.file else None
        return digest(self.folds, file, self.keep_leaks, self.trusts_given)

    def needs_near_copies(self, rows: ListedRows) -> bool:
        """Tell whether near copies must be looked for."""
        is_all_given = set(rows.source_splits) == {"train", "val", "test"}
        is_kept_exactly = is_all_given and self.keep_leaks and not self.folds and not self.file
        return not (self.trusts_given and is_kept_exactly)

    def given(self, rows: ListedRows) -> Partition:
        """Return the splits before any is made or cleared of leaks: the file's, or else the source's."""
        if self.file:
            return self.file.applied_to(rows.names, rows.source_splits)
        return Partition(as_codes(rows.source_splits))


def settle_splits(
    rows: ListedRows, units: Units, splitting: Splitting, fixed: StoredSplits | Splitter | None
) -> Partition:
    """Return the splits that are `fixed`, or else make them. Stored splits that do not fit are ignored."""
    if isinstance(fixed, StoredSplits):
        return fixed.applied_to(rows) or make_splits(rows, units, splitting)
    if fixed is not None:
        return Partition(as_codes(fixed(rows)))
    return make_splits(rows, units, splitting)


def make_splits(rows: ListedRows, units: Units, splitting: Splitting) -> Partition:
    """Start from the given splits or from new folds, drop what leaks, and cut any split that is missing."""
    if splitting.folds and not splitting.file:
        partition = _new_folds(rows, units, splitting.folds)
    else:
        partition = splitting.given(rows)

    for number, codes in enumerate(partition.codes, 1):
        if not splitting.keep_leaks:
            for row, reason in leaking_rows(rows, units, codes).items():
                codes[row] = DROPPED
                partition.reasons.setdefault(row, f"{reason} in fold {number}" if partition.folds else reason)
        is_left_empty = partition.folds and TEST not in codes  # by too few units, which is refused later
        if not is_left_empty:
            _cut_missing_splits(rows, units, codes)
    return partition


def _new_folds(rows: ListedRows, units: Units, folds: int) -> Partition:
    codes = np.full((folds, len(rows)), TRAIN, np.int8)
    for fold, tested in enumerate(into_folds(gather_units(rows, units.numbers), folds)):
        codes[fold, tested] = TEST
    return Partition(codes)


def _cut_missing_splits(rows: ListedRows, units: Units, codes: np.ndarray) -> None:
    """Move whole units into the splits that have no rows. A unit that another split has too stays put."""
    divided, shares = _shares_to_cut(set(codes.tolist()))
    if not shares:
        return
    elsewhere = units.numbers[(codes != divided) & (codes != DROPPED)]
    may_move = (codes == divided) & ~np.isin(units.numbers, elsewhere)
    candidates = gather_units(rows, np.where(may_move, units.numbers, -1))
    for split, moved in zip(shares, hold_out(candidates, list(shares.values())), strict=True):
        codes[moved] = split


def _shares_to_cut(present: Collection[int]) -> tuple[int, dict[int, float]]:
    """Return the split that is divided, and the share of it that each missing split takes, in turn."""
    if VAL in present and TEST not in present:
        return VAL, {TEST: 0.5}
    return TRAIN, {split: HELD_OUT for split in (TEST, VAL) if split not in present}
