"""Tests whether a slice is weaker than the rest of its class, with each unit counted once.

A unit is a subject, or a picture with its copies. `right` is the share of seeds that got an image right.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, gammaln

from sassy_ray.analysis.statistics import ALPHA, Interval


class Tally(NamedTuple):
    """The units in a slice and in the rest of its class, and how many of each are right."""

    units: int
    right: float
    other_units: int
    other_right: float


def tally(is_inside: np.ndarray, right: np.ndarray, unit_of_image: np.ndarray) -> Tally:
    """Count a class's units, which are numbered from 0. Each is right by the share of its images that are.

    The two sides must share no unit. So one with images on both goes to the side that has fewer, and its
    images on the other side are left out.
    """
    inside = np.bincount(unit_of_image, is_inside)
    outside = np.bincount(unit_of_image, ~is_inside)
    goes_inside = outside == 0
    on_both_sides = np.flatnonzero((inside > 0) & (outside > 0))
    wanted_inside = max(0, len(inside) // 2 - goes_inside.sum())
    goes_inside[on_both_sides[:wanted_inside]] = True

    counts = is_inside == goes_inside[unit_of_image]
    shares = np.bincount(unit_of_image, right * counts) / np.bincount(unit_of_image, counts)
    return Tally(
        units=int(goes_inside.sum()),
        right=float(shares[goes_inside].sum()),
        other_units=int((~goes_inside).sum()),
        other_right=float(shares[~goes_inside].sum()),
    )


def p_values(tallies: Sequence[Tally]) -> np.ndarray:
    """Return the chance of so few right units in each slice, by Fisher's exact test on the rounded counts.

    Shares vary less than answers that are all right or all wrong, so with them it errs on the safe side.
    """
    return np.array([_fisher(*counts) for counts in np.round(tallies).astype(int).tolist()])


def _fisher(units: int, right: int, other_units: int, other_right: int) -> float:
    """Sum the hypergeometric distribution's lower tail, which spares the slow import of `scipy.stats`."""
    all_right = right + other_right
    possible = np.arange(max(0, all_right - other_units), min(units, all_right) + 1)
    log_ways = _log_choose(units, possible) + _log_choose(other_units, all_right - possible)
    ways = np.exp(log_ways - log_ways.max())
    return ways[possible <= right].sum() / ways.sum()


def _log_choose(total: int, chosen: np.ndarray) -> np.ndarray:
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)


def accuracy_interval(right: np.ndarray, units: np.ndarray) -> Interval:
    """Return Clopper and Pearson's interval, as if a unit's images were all right or all wrong together."""
    sizes = np.unique(units, return_counts=True)[1]
    effective = sizes.sum() ** 2 / (sizes**2).sum()
    successes = right.mean() * effective
    failures = effective - successes
    low = betaincinv(successes, failures + 1, ALPHA / 2) if successes > 0 else 0
    high = betaincinv(successes + 1, failures, 1 - ALPHA / 2) if failures > 0 else 1
    return Interval(float(low), float(high))
