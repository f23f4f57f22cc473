"""A score or a paired difference, with an interval and a test that cover the seeds and the test units."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from sassy_ray.analysis.readings import Reading
from sassy_ray.analysis.sample import Sample, Strata, degrees_of_freedom
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS, Interval

SMALLEST_P = 1e-12
_BISECTIONS = 32  # scipy.optimize would add a third of a second to every report

Readings = Sequence[Sequence[Reading]]  # for each seed, one under each complication


@dataclass(frozen=True, eq=False)
class Estimate:
    """The mean over seeds of a score, or of one score less another.

    It estimates the mean over all seeds and all units like the test's, given the training set.
    """

    by_seed: np.ndarray
    units: int
    shared_variance: float  # that the test set gives all seeds alike, so that only more units shrink it
    own_variance: float  # that the test set gives each seed besides
    unit_degrees: float  # of freedom, of those two
    too_low: float = 0  # how far the mean may read below the truth, besides noise
    too_high: float = 0  # and how far above
    limits: tuple[float, float] = (0, 1)

    def __neg__(self) -> Self:
        return replace(
            self,
            by_seed=-self.by_seed,
            too_low=self.too_high,
            too_high=self.too_low,
            limits=(-self.limits[1], -self.limits[0]),
        )

    @cached_property
    def mean(self) -> float:
        return float(self.by_seed.mean())

    @property
    def seeds(self) -> int:
        return len(self.by_seed)

    @cached_property
    def seed_variance(self) -> float:
        """The sample variance between the seeds. It takes two."""
        return float(self.by_seed.var(ddof=1))

    @property
    def interval(self) -> Interval | None:
        """The 95% interval, or None with too few seeds."""
        return self.interval_at(ALPHA)

    def interval_at(self, alpha: float) -> Interval | None:
        """Return the interval that misses with probability `alpha`, or None with too few seeds."""
        if self.seeds < FEWEST_SEEDS:
            return None
        return self._around_mean(self._half_width(alpha))

    @property
    def interval_of_these_models(self) -> Interval:
        """The 95% interval over the test units alone. It holds for these models, and no other seed."""
        return self._around_mean(critical_t(self.unit_degrees, ALPHA) * math.sqrt(self._test_set_variance))

    def _around_mean(self, half_width: float) -> Interval:
        low = self.mean - self.too_high - half_width
        high = self.mean + self.too_low + half_width
        return Interval(float(max(low, self.limits[0])), float(min(high, self.limits[1])))

    @property
    def bias_toward_its_sign(self) -> float:
        """How much of the mean's distance from zero may be bias."""
        return self.too_high if self.mean > 0 else self.too_low

    @cached_property
    def p(self) -> float:
        """The level at which the interval reaches zero. NaN with too few seeds."""
        if self.seeds < FEWEST_SEEDS:
            return math.nan
        distance = abs(self.mean) - self.bias_toward_its_sign
        low, high = SMALLEST_P, 1.0
        for _ in range(_BISECTIONS):
            level = math.sqrt(low * high)
            if self._half_width(level) < distance:
                high = level
            else:
                low = level
        return high

    def _half_width(self, alpha: float) -> float:
        """Give each source of variance its own t, which errs on the safe side (Banerjee, 1961).

        Seeds can agree in their scores by luck, so it is never less than the test set alone would give.
        """
        t_seeds = critical_t(self.seeds - 1, alpha)
        t_units = critical_t(self.unit_degrees, alpha)
        both = t_seeds**2 * self.seed_variance / self.seeds + t_units**2 * self.shared_variance
        return math.sqrt(max(both, t_units**2 * self._test_set_variance))

    @property
    def _test_set_variance(self) -> float:
        return self.shared_variance + self.own_variance / self.seeds


def critical_t(degrees: float, alpha: float) -> float:
    """Return the value that Student's t exceeds in size with probability `alpha`."""
    return -float(special.stdtrit(degrees, alpha / 2))


def estimate(sample: Sample, added: Readings, subtracted: Readings = ()) -> Estimate:
    """Estimate the mean of some readings, less that of others on the same seeds and images."""
    seeds = len(added)
    by_seed = np.zeros(seeds)
    residuals = np.zeros((seeds, sample.count))
    totals: dict[Strata, _Total] = defaultdict(_Total)
    for side, (sign, readings) in enumerate([(1, added), (-1, subtracted)]):
        for seed, of_seed in enumerate(readings):
            by_seed[seed] += sign * np.mean([reading.score for reading in of_seed])
            stretched = np.zeros(sample.images)
            for reading in of_seed:
                influence = reading.influence * np.float64(sign / len(of_seed))
                strata = sample.adopted(reading.strata)
                stretched += influence * strata.stretch
                totals[strata].add(side, influence / seeds, reading.weights / (seeds * len(of_seed)))
            residuals[seed] += np.bincount(sample.units, stretched)

    shared, own = _split_variance(residuals)
    unseen = sum(math.sqrt(total.unseen_variance(strata)) for strata, total in totals.items()) ** 2
    squares = np.sum([strata.unit_weights(total.weights) for strata, total in totals.items()], axis=0) ** 2
    first, second = _allowances(added), _allowances(subtracted)
    return Estimate(
        by_seed,
        units=sample.count,
        shared_variance=sample.inflation * shared + unseen,
        own_variance=sample.inflation * own,
        unit_degrees=float(degrees_of_freedom(squares.sum(), squares @ squares)),
        too_low=first.too_low + second.too_high,
        too_high=first.too_high + second.too_low,
        limits=(first.lowest - second.highest, first.highest - second.lowest),
    )


def _split_variance(residuals: np.ndarray) -> tuple[float, float]:
    """Split a seed's variance over test sets into its covariance with other seeds, and the rest.

    `residuals` has each unit's influence on each seed's score, as (seeds, units).
    """
    seeds = len(residuals)
    of_one = float(np.sum(residuals**2)) / seeds
    if seeds == 1:
        return of_one, 0
    of_mean = float(np.sum(residuals.mean(axis=0) ** 2))
    shared = max(0, (seeds * of_mean - of_one) / (seeds - 1))
    return shared, max(0, seeds * (of_mean - shared))


class _Total:
    """The sum of those readings in an estimate that have the same strata."""

    def __init__(self) -> None:
        self._influence = np.zeros(())
        self._weights_by_side = [np.zeros(()), np.zeros(())]

    def add(self, side: int, influence: np.ndarray, weights: np.ndarray) -> None:
        self._influence = self._influence + influence
        self._weights_by_side[side] = self._weights_by_side[side] + weights

    @property
    def weights(self) -> np.ndarray:
        return np.maximum(self._weights_by_side[0], self._weights_by_side[1])

    def unseen_variance(self, strata: Strata) -> float:
        """Return the variance that the residuals cannot show.

        The few unseen images would fall in some of the strata, and not in each at once. So their variances
        are added in quadrature, which gives at least the largest and less than their sum.
        """
        spans = self._weights_by_side[0] + self._weights_by_side[1]
        of_unseen = np.linalg.norm(strata.unseen_variances(self._influence, self.weights, spans))
        return float(of_unseen + strata.lone_variances(self.weights, spans).sum())


class _Allowances(NamedTuple):
    """The mean biases and limits of one side's readings."""

    too_low: float = 0
    too_high: float = 0
    lowest: float = 0
    highest: float = 0


def _allowances(readings: Readings) -> _Allowances:
    rows = [(each.too_low, each.too_high, *each.limits) for of_seed in readings for each in of_seed]
    return _Allowances(*np.mean(rows, axis=0).tolist()) if rows else _Allowances()
