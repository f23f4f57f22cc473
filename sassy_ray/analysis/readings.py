"""How much each test image moves a trial's score, from which the score's variance over test sets follows.

This is the delta method: a score's error is close to a sum of one term for each image, its influence.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from sassy_ray.analysis.sample import Sample, Strata
from sassy_ray.metrics import (
    ACCURACY,
    AUROC,
    BALANCED_ACCURACY,
    ECE,
    F1,
    UNMEASURED,
    WORST_GROUP,
    Answers,
    Metric,
    calibration_bins,
    class_counts,
    measured_groups,
)

DOUBT = 2  # standard errors by which the truth is taken to be less favourable than it reads
JACKKNIFE_BLOCKS = 50
_QUADRATURE_POINTS = 200


@dataclass(frozen=True, eq=False)
class Reading:
    """One trial's score, with what is needed to tell how it would vary over test sets."""

    score: float
    influence: np.ndarray  # of each image. They sum to 0.
    strata: Strata
    weights: np.ndarray  # for each stratum, how far the score moves if all its answers turn wrong
    too_low: float = 0  # how far the score may read below the truth, beyond the noise in `influence`
    too_high: float = 0  # and how far above
    limits: tuple[float, float] = (0, 1)  # of the score


def read(metric: Metric, answers: Answers, sample: Sample, score: float) -> Reading:
    """Return the reading behind a score, which the metric gave these answers."""
    if metric in FORMULAS:
        reading = FORMULAS[metric](answers, sample, score)
    else:
        reading = _jackknife(metric, answers, sample, score)
    return replace(reading, influence=reading.influence.astype(np.float32))  # a report holds many


def weighted_accuracy(is_right: np.ndarray, strata: Strata, coefficients: np.ndarray) -> Reading:
    """Read a sum of the strata's accuracies, each times its coefficient."""
    accuracies = strata.sums(is_right) / strata.sizes
    influence = (is_right - accuracies[strata.of_image]) * (coefficients / strata.sizes)[strata.of_image]
    limits = (coefficients[coefficients < 0].sum(), coefficients[coefficients > 0].sum())
    return Reading(float(coefficients @ accuracies), influence, strata, np.abs(coefficients), limits=limits)


def _accuracy(answers: Answers, sample: Sample, score: float) -> Reading:
    return _over_images(score, (answers.is_right - score) / sample.images, sample)


def _balanced_accuracy(answers: Answers, sample: Sample, score: float) -> Reading:
    classes = sample.strata(answers.labels)
    reading = weighted_accuracy(answers.is_right, classes, _equal_weights(classes))
    return _over_classes(score, reading.influence, classes)


def _f1(answers: Answers, sample: Sample, score: float) -> Reading:
    """Each image counts in the F1 of its own class, and in that of the class that it is called."""
    counts = class_counts(answers)
    totals = counts.images + counts.predicted
    present = np.count_nonzero(totals)
    totals = np.maximum(totals, 1)
    dilution = 2 * counts.right / totals**2
    influence = 2 * answers.is_right / totals[answers.labels]
    influence -= dilution[answers.labels] + dilution[answers.predictions]
    return _over_classes(score, influence / present, sample.strata(answers.labels))


def _auroc(answers: Answers, sample: Sample, score: float) -> Reading:
    """Use DeLong's placements: the share of the other side's images that each is in order with."""
    assert answers.probabilities is not None
    classes = sample.strata(answers.labels)
    labels = classes.numbers[1:] if answers.probabilities.shape[1] == 2 else classes.numbers
    influence = np.zeros(sample.images)
    for label in labels:
        scores = np.ascontiguousarray(answers.probabilities[:, label])
        order = np.argsort(scores)
        influence[order] += _placements(scores[order], answers.labels[order] == label)
    return _over_classes(score, influence / len(labels), classes)


def _placements(sorted_scores: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Return each image's influence on one area under the ROC curve. A tie counts as half."""
    positives = sorted_scores[is_positive]
    negative_count = len(sorted_scores) - len(positives)
    tie_starts = sorted_scores.searchsorted(positives, "left")
    tie_ends = sorted_scores.searchsorted(positives, "right")
    among_positives = positives.searchsorted(positives, "left") + positives.searchsorted(positives, "right")
    negatives_below = (tie_starts + tie_ends - among_positives) / (2 * negative_count)
    area = negatives_below.mean()

    # From one of those edges to the next, half a positive fewer lies above.
    edges = np.sort(np.concatenate([[0], tie_starts, tie_ends, [len(sorted_scores)]]))
    positives_above = np.linspace(1, 0, len(edges) - 1)
    influence = np.repeat((positives_above - area) / negative_count, np.diff(edges))
    influence[is_positive] = (negatives_below - area) / len(positives)
    return influence


def _worst_group(answers: Answers, sample: Sample, score: float) -> Reading:
    """Read the group that is lowest here, and allow for another being the lowest in truth."""
    groups = sample.strata(measured_groups(answers.labels, answers.groups, answers.smallest_group))
    ones = np.ones(len(groups.sizes))
    influence = weighted_accuracy(answers.is_right, groups, ones).influence
    variances = sample.inflation * groups.variances(influence) + groups.unseen_variances(
        influence, ones, ones
    )

    measured = np.flatnonzero(groups.numbers != UNMEASURED)
    accuracies = (groups.sums(answers.is_right) / groups.sizes)[measured]
    errors = np.sqrt(variances[measured])
    lower_ends = np.maximum(0, accuracies - groups.critical_t[measured] * errors)
    tied = np.flatnonzero(accuracies == accuracies.min())
    worst = tied[np.argmax(errors[tied])]

    # The lowest of several noisy scores is biased down, most of all where the groups are truly equal.
    least_favourable = np.maximum(score, accuracies - DOUBT * errors)
    too_low = max(0, score - expected_lowest(least_favourable, errors))
    weights = np.zeros(len(ones))
    weights[measured[worst]] = 1
    return Reading(
        score,
        influence * weights[groups.of_image],
        groups,
        weights,
        too_low=min(too_low, 1 - score),
        too_high=float(lower_ends[worst] - lower_ends.min()),
    )


def expected_lowest(means: np.ndarray, deviations: np.ndarray) -> float:
    """Return the mean of the lowest of independent normal variables."""
    start = np.min(means - 6 * deviations)
    points = np.linspace(start, np.min(means + 6 * deviations), _QUADRATURE_POINTS)
    all_are_above = special.ndtr((means - points[:, None]) / deviations).prod(axis=1)
    return float(start + np.trapezoid(all_are_above, points))


def _calibration_error(answers: Answers, sample: Sample, score: float) -> Reading:
    """Read each bin's gap with the sign that it has here, and allow for noise adding to its size."""
    numbers, excess = calibration_bins(answers)
    bins = Strata(sample.units, numbers)
    gaps = bins.sums(excess) / sample.images
    influence = (np.sign(gaps)[bins.of_image] * excess - score) / sample.images

    # Around zero, and not around the bin's own mean, since a bin may hold a single image.
    errors = np.sqrt(sample.inflation * bins.variances(excess / sample.images / bins.stretch))
    gaps, errors = gaps[errors > 0], errors[errors > 0]
    z = np.maximum(0, np.abs(gaps) / errors - DOUBT)
    bias = errors @ (np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) - 2 * z * special.ndtr(-z))
    return replace(_over_images(score, influence, sample), too_high=float(bias))


def _jackknife(metric: Metric, answers: Answers, sample: Sample, score: float) -> Reading:
    """Read a metric that has no formula here, by leaving out one block of units after another."""
    count = min(JACKKNIFE_BLOCKS, sample.count)
    blocks = sample.units % count
    scores = [metric(answers.take(blocks != block)) for block in range(count)]
    without = np.array([score if each is None else each for each in scores])
    influence = np.zeros(sample.images)
    first_images = np.unique(blocks, return_index=True)[1]
    influence[first_images] = (without.mean() - without) * (count - 1) / count
    return replace(_over_images(score, influence, sample), limits=(-np.inf, np.inf))


def _over_images(score: float, influence: np.ndarray, sample: Sample) -> Reading:
    return Reading(score, influence, sample.strata(np.zeros(sample.images, int)), np.ones(1))


def _over_classes(score: float, influence: np.ndarray, classes: Strata) -> Reading:
    return Reading(score, influence, classes, _equal_weights(classes))


def _equal_weights(strata: Strata) -> np.ndarray:
    return np.full(len(strata.sizes), 1 / len(strata.sizes))


FORMULAS: dict[Metric, Callable[[Answers, Sample, float], Reading]] = {
    ACCURACY: _accuracy,
    BALANCED_ACCURACY: _balanced_accuracy,
    F1: _f1,
    AUROC: _auroc,
    WORST_GROUP: _worst_group,
    ECE: _calibration_error,
}


class TrialAnswers:
    """A trial's answers on test, in as little memory as will give the reading of any metric."""

    def __init__(self, answers: Answers, sample: Sample, scores: dict[Metric, float]) -> None:
        self.sample = sample
        self._scores = scores
        self._columns = [_narrowed(each) for each in (answers.labels, answers.predictions, answers.groups)]
        self._confidences = answers.top_probabilities
        self._readings = {
            metric: read(metric, answers, sample, score)
            for metric, score in scores.items()
            if metric.needs_probabilities
        }

    def unpacked(self) -> Answers:
        """Return the answers, without their probabilities."""
        labels, predictions, groups = (column.astype(np.int64) for column in self._columns)
        return Answers(labels, predictions, None, groups, self._confidences)

    def reading(self, metric: Metric) -> Reading:
        """Return the reading of a metric that has a score."""
        if metric not in self._readings:
            self._readings[metric] = read(metric, self.unpacked(), self.sample, self._scores[metric])
        return self._readings[metric]


def _narrowed(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(numbers.max()))
