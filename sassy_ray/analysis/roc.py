"""Each class's ROC curve against all the others, at few enough points to keep for every trial."""

from typing import NamedTuple

import numpy as np

from sassy_ray.metrics import Answers

FALSE_POSITIVE_RATES = np.linspace(0, 1, 51) ** 2  # closest near 0, where a curve is steepest


class RocCurves(NamedTuple):
    """One trial's curves, or their mean over seeds."""

    labels: np.ndarray  # the classes that have one
    true_positive_rates: np.ndarray  # (those classes, FALSE_POSITIVE_RATES)
    areas: np.ndarray  # under each whole curve


def roc_curves(answers: Answers) -> RocCurves | None:
    """Return the curve of each class that has images, or of two classes only the second's.

    None without probabilities, or if all the images are of one class.
    """
    labels = np.flatnonzero(np.bincount(answers.labels))
    if answers.probabilities is None or len(labels) < 2:
        return None
    if answers.probabilities.shape[1] == 2:
        labels = labels[1:]
    rates = np.zeros((len(labels), len(FALSE_POSITIVE_RATES)), np.float32)
    areas = np.zeros(len(labels))
    for index, label in enumerate(labels):
        false_rates, true_rates = _corners(answers.probabilities[:, label], answers.labels == label)
        rates[index] = np.interp(FALSE_POSITIVE_RATES, false_rates, true_rates)
        areas[index] = np.trapezoid(true_rates, false_rates)
    return RocCurves(labels, rates, areas)


def _corners(scores: np.ndarray, is_positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and the true positive rates just above and just below each positive's score."""
    thresholds = np.unique(scores[is_positive])[::-1]

    def shares_above(some: np.ndarray) -> np.ndarray:
        in_order = np.sort(some)
        below = [in_order.searchsorted(thresholds, side) for side in ("right", "left")]
        return np.concatenate([[0], 1 - np.stack(below, axis=1).ravel() / len(some), [1]])

    return shares_above(scores[~is_positive]), shares_above(scores[is_positive])


def mean_curves(of_seeds: list[RocCurves]) -> RocCurves:
    """Average the seeds' true positive rates at each false positive rate."""
    return RocCurves(
        of_seeds[0].labels,
        np.mean([each.true_positive_rates for each in of_seeds], axis=0),
        np.mean([each.areas for each in of_seeds], axis=0),
    )
