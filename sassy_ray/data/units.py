"""Units: the sets of images that must stay in one split, because they share a subject or a picture."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sassy_ray.data.listing import ListedRows


@dataclass(frozen=True)
class Units:
    """Two numbers for each listed image. Neither depends on the order of the rows."""

    pictures: np.ndarray  # that it shares with its copies
    numbers: np.ndarray  # that it shares with all that subjects and copies link it to
    has_near_copies: bool  # whether those were looked for; if not, only identical files are copies

    @classmethod
    def of(cls, rows: ListedRows, near_copies: np.ndarray | None = None) -> Self:
        """Join the rows. `near_copies` has a cluster's number for each image of the store."""
        in_store = rows.store_indices
        same_picture: list[Iterable[Hashable]] = [rows.checksums]
        if near_copies is not None:
            same_picture.append(near_copies[in_store].tolist())
        pictures = _lowest(in_store, linked(len(rows), same_picture))
        numbers = _lowest(in_store, linked(len(rows), [pictures.tolist(), rows.subjects]))
        return cls(pictures, numbers, near_copies is not None)

    @property
    def is_copy(self) -> np.ndarray:
        """Whether each image has a copy."""
        return np.bincount(self.pictures)[self.pictures] > 1


def linked(count: int, columns: Iterable[Iterable[Hashable]]) -> list[int]:
    """Return for each of `count` rows the first row that a chain of equal values links it to.

    Values are compared within each column, and an empty text links nothing.
    """
    parents = list(range(count))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for column in columns:
        first_with: dict[Hashable, int] = {}
        for row, value in enumerate(column):
            if value != "" and first_with.setdefault(value, row) != row:
                earlier, later = sorted((root(first_with[value]), root(row)))
                parents[later] = earlier
    return [root(row) for row in range(count)]


def _lowest(values: np.ndarray, sets: list[int]) -> np.ndarray:
    """Return for each row the lowest value in its set. A set is named by one of its rows."""
    lowest = values.copy()
    np.minimum.at(lowest, sets, values)
    return lowest[sets]
