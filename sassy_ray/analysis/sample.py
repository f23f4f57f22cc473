"""The test images as a sample: which of them are independent, and how they divide into strata."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from sassy_ray.analysis.statistics import ALPHA
from sassy_ray.data.units import linked

# Three errors are as many as a sample that shows none can hide at 95%: the rule of three.
UNSEEN = 3
# Each fold's images train the other folds' models. That links pairs of images in both directions, and so can
# at most double the variance that independent images would give.
FOLD_INFLATION = 2


@dataclass(frozen=True, eq=False)
class Sample:
    """A test set. Its units are independent of each other, and the images within a unit need not be."""

    units: np.ndarray  # each image's, numbered from 0 in the order in which they first appear
    has_subjects: bool = False
    has_folds: bool = False
    _strata: dict[bytes, "Strata"] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, units: np.ndarray, has_subjects: bool = False, has_folds: bool = False) -> Self:
        """Make a sample from any numbers that are equal for the images of one unit."""
        _, firsts, inverse = np.unique(units, return_index=True, return_inverse=True)
        return cls(np.unique(firsts[inverse], return_inverse=True)[1], has_subjects, has_folds)

    @property
    def images(self) -> int:
        return len(self.units)

    @cached_property
    def count(self) -> int:
        """The number of units."""
        return int(self.units.max()) + 1

    @property
    def noun(self) -> str:
        """What to call a unit."""
        if self.has_subjects:
            return "subject"
        return "image" if self.count == self.images else "distinct picture"

    @property
    def inflation(self) -> float:
        """The factor on a variance that was estimated as if no unit had trained another's model."""
        return FOLD_INFLATION if self.has_folds else 1

    def joined(self, other: "Sample") -> "Sample":
        """Join the units of two accounts of the same images, of which one may know more."""
        if other is self or (other.has_folds == self.has_folds and np.array_equal(other.units, self.units)):
            return self
        units = linked(self.images, [self.units.tolist(), other.units.tolist()])
        has_subjects = self.has_subjects or other.has_subjects
        return Sample.of(np.array(units), has_subjects, self.has_folds or other.has_folds)

    def strata(self, numbers: np.ndarray) -> "Strata":
        """Divide the images by a number for each, such as its class. Equal numbers give the same object."""
        key = numbers.astype(np.int32).tobytes()
        if key not in self._strata:
            self._strata[key] = Strata(self.units, numbers)
        return self._strata[key]

    def adopted(self, strata: "Strata") -> "Strata":
        """Return the same division of the images, but over this sample's units."""
        return strata if strata.units is self.units else self.strata(strata.numbers[strata.of_image])


class Strata:
    """The sets of images within which a score is a mean, such as the classes for balanced accuracy.

    A cell holds the images that one unit has in one stratum.
    """

    def __init__(self, units: np.ndarray, numbers: np.ndarray) -> None:
        self.units = units
        self.numbers, self.of_image, self.sizes = np.unique(numbers, return_inverse=True, return_counts=True)
        count = len(self.sizes)
        cells, self._cell_of_image, cell_sizes = np.unique(
            units * count + self.of_image, return_inverse=True, return_counts=True
        )
        self._unit_of_cell, self._stratum_of_cell = np.divmod(cells, count)
        self._shares = cell_sizes / self.sizes[self._stratum_of_cell]
        # How many units of equal size would give the precision of each stratum's own (Kish).
        self.effective_units = 1 / self._over_cells(self._shares**2)
        # A unit pulls its stratum's mean toward itself, so its residual is too small. For equal units this
        # is the usual n / (n - 1). The cap keeps it finite for a unit that is alone in its stratum.
        self.stretch = 1 / np.sqrt(1 - np.minimum(self._shares, 0.5))[self._cell_of_image]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sum a value for each image within each stratum."""
        return np.bincount(self.of_image, values)

    def variances(self, influence: np.ndarray) -> np.ndarray:
        """Estimate the variance that each stratum adds to a score, from its images' influence on it."""
        return self._squares_of_cells(influence * self.stretch)

    def unseen_variances(self, influence: np.ndarray, weights: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """Return the variance that each stratum would add if it had a few more images, all unlike the rest.

        Without this, a perfect score would pass for certain. A stratum's weight is
        how far the score moves if all its answers turn from right to wrong, and its span is the range of its
        part in the score. Nothing is added where the answers already vary as much as they can.
        """
        squares = self.sums(influence**2)
        widest = np.maximum(spans**2 / (4 * self.sizes), np.finfo(float).tiny)
        room = 1 - np.minimum(squares, widest) / widest

        # Errors come in clumps as large as those seen. Where none was seen, whole units may fail together.
        one_error = np.maximum((weights / self.sizes) ** 2, np.finfo(float).tiny)
        unit_size = self.sizes / self.effective_units
        clump = (self._squares_of_cells(influence) + one_error * unit_size) / (squares + one_error)
        independent = self.sizes / np.maximum(1, np.minimum(clump, unit_size))
        return UNSEEN * room * (weights / (independent + UNSEEN)) ** 2

    def lone_variances(self, weights: np.ndarray, spans: np.ndarray) -> np.ndarray:
        """Return the variance of a coin toss for each stratum of one unit, which has no residual to show any.

        It fades to nothing as a stratum nears two units of equal size.
        """
        return np.maximum(0, 2 - self.effective_units) * weights * spans / 4

    def unit_weights(self, weights: np.ndarray) -> np.ndarray:
        """Share each stratum's weight among its units, and the unseen ones."""
        seen = weights * self.effective_units / (self.effective_units + UNSEEN)
        return np.bincount(self._unit_of_cell, seen[self._stratum_of_cell] * self._shares)

    @cached_property
    def critical_t(self) -> np.ndarray:
        """The standard errors from each stratum's mean to the end of its 95% interval."""
        degrees = degrees_of_freedom(self._over_cells(self._shares**2), self._over_cells(self._shares**4))
        return special.stdtrit(degrees, 1 - ALPHA / 2)

    def _squares_of_cells(self, influence: np.ndarray) -> np.ndarray:
        return self._over_cells(np.bincount(self._cell_of_image, influence) ** 2)

    def _over_cells(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._stratum_of_cell, values)


def degrees_of_freedom(squares: np.ndarray, fourth_powers: np.ndarray) -> np.ndarray:
    """Return Satterthwaite's degrees of freedom from sums of the units' weights: K - 1 for K equal units."""
    return np.maximum(1, squares**2 / fourth_powers - 1)
