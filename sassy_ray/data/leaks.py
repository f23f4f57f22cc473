"""Finds the images that leak from one split into another, and those that lie under two classes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sassy_ray.data.columns import Columns
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.partition import DROPPED, TEST, TRAIN, VAL, Partition
from sassy_ray.data.units import Units

# How the reason for dropping an image opens.
COPY = "a copy of"
SAME_SUBJECT = "its subject is in"
LINKED = "subjects and copies link it to"


def leaking_rows(rows: ListedRows, units: Units, codes: np.ndarray) -> dict[int, str]:
    """Return the rows that share a unit with a later split, each with the reason in words."""
    latest = np.full(len(rows), DROPPED, np.int8)
    np.maximum.at(latest, units.numbers, codes)
    keeper = latest[units.numbers]  # the split that keeps each row's unit
    leaking = np.flatnonzero((codes != DROPPED) & (codes < keeper)).tolist()
    if not leaking:
        return {}

    kept = np.flatnonzero(codes == keeper).tolist()
    kept_copies = {units.pictures[row]: rows.names[row] for row in reversed(kept)}
    kept_subjects = {rows.subjects[row] for row in kept} - {""}
    reasons = {}
    for row in leaking:
        split = SPLITS[keeper[row]]
        if units.pictures[row] in kept_copies:
            reasons[row] = f"{COPY} {kept_copies[units.pictures[row]]} in {split}"
        elif rows.subjects[row] in kept_subjects:
            reasons[row] = f"{SAME_SUBJECT} {split}"
        else:
            reasons[row] = f"{LINKED} {split}"
    return reasons


def describe_leaks(
    rows: ListedRows, units: Units, partition: Partition, columns: Columns | None
) -> str | None:
    """Say what the splits share. Return "" if nothing, and None if only near copies could tell."""
    with_train = []
    for code in (TEST, VAL):
        if shared := _sharing(units.numbers, partition, code, TRAIN):
            with_train.append(shared)
    test_with_val = _sharing(units.numbers, partition, TEST, VAL)
    if not with_train and not test_with_val:
        return "" if units.has_near_copies else None

    kinds = []
    if columns and _crosses_splits(rows.subjects, partition):
        kinds.append(a_subject(columns))
    if _crosses_splits(units.pictures.tolist(), partition) or not kinds:
        kinds.append("a picture")
    what = " or ".join(kinds)
    if not with_train:
        return f"The splits leak: {test_with_val} share {what} with val."
    sentence = f"The splits leak: {' and '.join(with_train)} share {what} with train"
    if test_with_val:
        sentence += f", and {test_with_val} with val"
    return sentence + "."


def a_subject(columns: Columns) -> str:
    """Return words such as `a subject (patient_id)`."""
    return f"a subject ({', '.join(columns.subject)})"


def pictures_in_two_classes(rows: ListedRows, units: Units) -> list[list[int]]:
    """Return the rows of each picture whose copies have different labels."""
    copies = defaultdict(list)
    for row in np.flatnonzero(units.is_copy).tolist():
        copies[units.pictures[row]].append(row)
    return [its_rows for its_rows in copies.values() if len({rows.labels[row] for row in its_rows}) > 1]


def _sharing(numbers: np.ndarray, partition: Partition, split: int, other: int) -> str:
    """Count a split's images that share a unit with another split, as `3 of 50 test images`, or return ""."""
    is_shared = np.zeros(len(numbers), bool)
    for codes in partition.codes:
        is_shared |= (codes == split) & np.isin(numbers, numbers[codes == other])
    if not is_shared.any():
        return ""
    total = (partition.codes == split).any(axis=0).sum()
    return f"{is_shared.sum():,} of {total:,} {SPLITS[split]} images"


def _crosses_splits(values: Sequence[object], partition: Partition) -> bool:
    """Tell whether any value but the empty text lies in two splits of one fold."""
    for codes in partition.codes.tolist():
        split_of: dict[object, int] = {}
        for value, code in zip(values, codes, strict=True):
            if value != "" and code != DROPPED and split_of.setdefault(value, code) != code:
                return True
    return False
