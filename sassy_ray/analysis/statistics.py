"""Intervals and tests, as functions of small arrays. Most take one value for each seed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special  # scipy.stats wraps the same functions, and takes a second longer to import

from sassy_ray.metrics import Answers, ClassCounts, class_counts

ALPHA = 0.05  # the significance level of every test
POWER = 0.8  # the probability with which the advised number of seeds should decide a question
FEWEST_SEEDS = 3  # for a test
MOST_SEEDS = 100  # that a report would advise
_ROUNDING = 1e-9  # accuracies are ratios of image counts, so closer values differ only by rounding


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float


def has_spread(values: np.ndarray) -> bool:
    """Tell whether there are enough values for t statistics, and whether they vary.

    On a small test set, every seed can give the same value by chance, which t would take for certainty.
    """
    return len(values) >= FEWEST_SEEDS and bool(np.ptp(values) > _ROUNDING)


def t_interval(values: np.ndarray) -> Interval | None:
    """Return the 95% t interval of the mean, or None if the values have no spread."""
    if not has_spread(values):
        return None
    half_width = special.stdtrit(len(values) - 1, 1 - ALPHA / 2) * _standard_error(values)
    return Interval(values.mean() - half_width, values.mean() + half_width)


def paired_p(differences: np.ndarray) -> float:
    """Return the two-sided p of a paired t-test: NaN for too few differences, and 1 if all are equal."""
    if len(differences) < FEWEST_SEEDS:
        return math.nan
    if not has_spread(differences):
        return 1.0
    t = differences.mean() / _standard_error(differences)
    return float(2 * special.stdtr(len(differences) - 1, -abs(t)))


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust a family of p values by Holm's method. A NaN is no test: it stays NaN and does not count."""
    tests = np.count_nonzero(~np.isnan(p))
    smallest_first = np.argsort(p)[:tests]
    scaled = p[smallest_first] * np.arange(tests, 0, -1)
    adjusted = np.full(len(p), np.nan)
    adjusted[smallest_first] = np.minimum(1, np.maximum.accumulate(scaled))
    return adjusted


def seeds_needed(
    differences: Sequence[np.ndarray], alpha: float = ALPHA, least_spread: float = 0
) -> int | None:
    """Return the fewest seeds, more than there are, at which all these t-tests would succeed with POWER.

    It takes each mean and spread as measured, and the tests as independent. None if MOST_SEEDS are too few.
    """
    finished = min(len(values) for values in differences)
    if finished < FEWEST_SEEDS:
        return FEWEST_SEEDS
    candidates = np.arange(finished + 1, MOST_SEEDS + 1)
    critical_t = special.stdtrit(candidates - 1, 1 - alpha / 2)
    power = np.ones(len(candidates))
    for values in differences:
        effect_size = abs(values.mean()) / max(values.std(ddof=1), least_spread, _ROUNDING)
        noncentrality = np.minimum(effect_size * np.sqrt(candidates), 1e3)
        # Far out in its tail, where the test is sure to succeed, the function gives NaN.
        power *= 1 - np.nan_to_num(special.nctdtr(candidates - 1, noncentrality, critical_t))
    enough = candidates[power >= POWER]
    return int(enough[0]) if len(enough) else None


def at_chance(labels: np.ndarray, predictions: np.ndarray) -> bool:
    """Tell whether the right answers are within two standard deviations of shuffled answers', or fewer.

    So naming the commonest class earns nothing, and a rare class cannot outweigh the others.
    """
    counts = class_counts(Answers(labels, predictions, None, groups=labels))
    return _is_like_shuffled(counts, weights=np.ones(len(counts.images)))


def balanced_at_chance(counts: ClassCounts) -> bool:
    """Tell the same as `at_chance` of the balanced accuracy, in which every class weighs the same."""
    return _is_like_shuffled(counts, weights=(counts.images > 0) / np.maximum(counts.images, 1))


def _is_like_shuffled(counts: ClassCounts, weights: np.ndarray) -> bool:
    """Compare the right answers, each with its class's weight, with those of every order of the answers."""
    images = counts.images.sum()
    if counts.right.sum() == images or np.count_nonzero(counts.images) < 2:
        return False
    true = counts.images.astype(float)
    predicted = counts.predicted.astype(float)
    mean = weights @ (true * predicted) / images
    squares = weights**2 @ (true * predicted * (1 - (true + predicted) / images))
    variance = (squares + mean**2) / (images - 1)
    return bool(weights @ counts.right <= mean + 2 * math.sqrt(max(variance, 0)) + _ROUNDING)


def auroc_at_chance(auroc: float, class_sizes: np.ndarray) -> bool:
    """Tell whether a macro AUROC is within two standard deviations of shuffled probabilities', or lower.

    The deviation is Mann and Whitney's: exact for two classes with no ties, and an estimate for more.
    """
    sizes = class_sizes[class_sizes > 0].astype(float)
    if auroc == 1 or len(sizes) < 2:
        return False
    variances = (sizes.sum() + 1) / (12 * sizes * (sizes.sum() - sizes))
    return bool(auroc <= 0.5 + 2 * math.sqrt(variances.mean() / (len(sizes) - 1)))


def wilson_interval(accuracy: float, images: int) -> Interval:
    """Return the 95% Wilson interval for one model's accuracy on a sample of this many images."""
    k = special.ndtri(1 - ALPHA / 2) ** 2 / images  # z² / n
    centre = (accuracy + k / 2) / (1 + k)
    half_width = math.sqrt(k * accuracy * (1 - accuracy) + k**2 / 4) / (1 + k)
    return Interval(max(0, centre - half_width), min(1, centre + half_width))


def _standard_error(values: np.ndarray) -> float:
    return values.std(ddof=1) / math.sqrt(len(values))
