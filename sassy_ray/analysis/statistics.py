"""The level of every test, Holm's correction, and the tests of whether a model does better than chance."""

import math
from typing import NamedTuple

import numpy as np

from sassy_ray.metrics import Answers, ClassCounts, class_counts

ALPHA = 0.05  # the significance level of every test
FEWEST_SEEDS = 3  # for an interval or a test
ROUNDING = 1e-9  # accuracies are ratios of image counts, so closer values differ only by rounding


class Interval(NamedTuple):
    """A 95% confidence interval."""

    low: float
    high: float


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust a family of p values by Holm's method. A NaN is no test: it stays NaN and does not count."""
    tests = np.count_nonzero(~np.isnan(p))
    smallest_first = np.argsort(p)[:tests]
    scaled = p[smallest_first] * np.arange(tests, 0, -1)
    adjusted = np.full(len(p), np.nan)
    adjusted[smallest_first] = np.minimum(1, np.maximum.accumulate(scaled))
    return adjusted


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
    return bool(weights @ counts.right <= mean + 2 * math.sqrt(max(variance, 0)) + ROUNDING)


def auroc_at_chance(auroc: float, class_sizes: np.ndarray) -> bool:
    """Tell whether a macro AUROC is within two standard deviations of shuffled probabilities', or lower.

    The deviation is Mann and Whitney's: exact for two classes with no ties, and an estimate for more.
    """
    sizes = class_sizes[class_sizes > 0].astype(float)
    if auroc == 1 or len(sizes) < 2:
        return False
    variances = (sizes.sum() + 1) / (12 * sizes * (sizes.sum() - sizes))
    return bool(auroc <= 0.5 + 2 * math.sqrt(variances.mean() / (len(sizes) - 1)))
