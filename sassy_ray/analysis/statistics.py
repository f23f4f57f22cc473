"""Intervals and tests, as functions of small arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special  # scipy.stats wraps the same functions, and takes a second longer to import

ALPHA = 0.05
FEWEST_SEEDS, MOST_SEEDS = 3, 100
POWER = 0.8
# Accuracies are ratios of image counts, so values closer than this differ only by rounding.
_ROUNDING = 1e-9


class Interval(NamedTuple):
    low: float
    high: float


def has_spread(values: np.ndarray) -> bool:
    """Whether (seeds,) is enough for t statistics.

    On a small test set, every seed can give the same value by chance, which t would take for certainty.
    """
    return len(values) >= FEWEST_SEEDS and bool(np.ptp(values) > _ROUNDING)


def t_interval(values: np.ndarray) -> Interval | None:
    """The 95% t interval for the mean of (seeds,)."""
    if not has_spread(values):
        return None
    half = special.stdtrit(len(values) - 1, 1 - ALPHA / 2) * _standard_error(values)
    return Interval(values.mean() - half, values.mean() + half)


def paired_p(differences: np.ndarray) -> float:
    """The two-sided p of a paired t-test on (seeds,) differences: NaN for too few, 1 if all are equal."""
    if not has_spread(differences):
        return 1.0 if len(differences) >= FEWEST_SEEDS else math.nan
    t = differences.mean() / _standard_error(differences)
    return float(2 * special.stdtr(len(differences) - 1, -abs(t)))


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p values, (tests,). A NaN is no test: it stays NaN and does not count."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return adjusted


def seeds_needed(
    differences: Sequence[np.ndarray], alpha: float = ALPHA, least_spread: float = 0
) -> int | None:
    """The seeds, more than there are, at which all these t-tests would succeed four times in five.

    It takes each mean and spread as measured, and the tests as independent. None if MOST_SEEDS are too few.
    """
    have = min(map(len, differences))
    if have < FEWEST_SEEDS:
        return FEWEST_SEEDS
    seeds = np.arange(have + 1, MOST_SEEDS + 1)
    bar, power = special.stdtrit(seeds - 1, 1 - alpha / 2), np.ones(len(seeds))
    for values in differences:
        effect = abs(values.mean()) / max(values.std(ddof=1), least_spread, _ROUNDING)
        # Far out in its tail, where the test is sure to succeed, the function gives NaN.
        power *= 1 - np.nan_to_num(special.nctdtr(seeds - 1, np.minimum(effect * np.sqrt(seeds), 1e3), bar))
    return next(map(int, seeds[power >= POWER]), None)


def at_chance(labels: np.ndarray, predictions: np.ndarray) -> bool:
    """Whether the right answers are within two standard deviations of what shuffled answers get, or fewer.

    So naming the commonest class earns nothing, and a rare class cannot outweigh the others.
    """
    if (right := np.sum(labels == predictions)) == len(labels) or not np.ptp(labels):
        return False
    n, classes = len(labels), max(labels.max(), predictions.max()) + 1
    true, said = (np.bincount(each, minlength=classes).astype(float) for each in (labels, predictions))
    mean = true @ said / n
    variance = (n * mean + mean**2 - true * said @ (true + said) / n) / (n - 1)
    return bool(right <= mean + 2 * math.sqrt(max(variance, 0)) + _ROUNDING)


def wilson_interval(accuracy: float, images: int) -> Interval:
    """The 95% Wilson interval for one model's accuracy on a sample of this many images."""
    k = special.ndtri(1 - ALPHA / 2) ** 2 / images
    centre = (accuracy + k / 2) / (1 + k)
    half = math.sqrt(k * accuracy * (1 - accuracy) + k**2 / 4) / (1 + k)
    return Interval(max(0, centre - half), min(1, centre + half))


def _standard_error(values: np.ndarray) -> float:
    return values.std(ddof=1) / math.sqrt(len(values))
