"""Which split each listed image is in, in each fold."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from sassy_ray.data.layout import SPLITS

# Splits as numbers. Of two splits that share a unit, the one with the higher number keeps it.
TRAIN, VAL, TEST = range(3)
DROPPED = -1
CODES = {"train": TRAIN, "val": VAL, "test": TEST, "dropped": DROPPED}


@dataclass(frozen=True)
class Partition:
    """The split of every row, and why any was dropped."""

    codes: np.ndarray  # of shape (folds, rows); without folds there is one line
    reasons: dict[int, str] = field(default_factory=dict)  # by row

    @property
    def folds(self) -> int:
        """The number of folds, or 0 if there are none."""
        return len(self.codes) if len(self.codes) > 1 else 0

    @property
    def tested(self) -> np.ndarray:
        """The rows that any fold tests, ascending."""
        return np.flatnonzero((self.codes == TEST).any(axis=0))

    @property
    def dropped(self) -> np.ndarray:
        """The rows that no fold uses, ascending."""
        return np.flatnonzero((self.codes == DROPPED).all(axis=0))

    def dropped_from(self, given: "Partition") -> np.ndarray:
        """Return the rows that the given splits use, and that this drops in any fold."""
        return np.flatnonzero((given.codes != DROPPED).any(axis=0) & (self.codes == DROPPED).any(axis=0))

    def by_fold(self) -> list[dict[str, np.ndarray]]:
        """Return the rows of each split of each fold, ascending."""
        return [{split: np.flatnonzero(codes == CODES[split]) for split in SPLITS} for codes in self.codes]


def as_codes(*folds: Iterable[str]) -> np.ndarray:
    """Turn the name of each row's split, in each fold, into a partition's codes."""
    return np.array([[CODES[name] for name in names] for names in folds], np.int8)
