"""Estimates how likely each label is to be wrong, from features, groups and those labels alone.

Each image is scored against the classes by the others, and a model of the labels' noise is fitted to those
scores. Bayes' rule then gives the probability of a wrong label, with a prior that spares what is rare.
"""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from sassy_ray.data.disk_array import LargeArray
from sassy_ray.diagnosis.class_scores import class_scores, clusters_of, kernel_features, membership
from sassy_ray.diagnosis.label_noise import NoiseFit, fit_noise

SMALLEST_GROUP = 10  # units. Smaller groups are judged together.
SMALLEST_CLASS = 3  # units. With fewer, the others cannot show what the class looks like.
CLUSTERS = 4  # which may stand in for groups where none are known
FAIR_KAPPA = 0.2  # where Landis and Koch's grades of agreement begin
MODERATE_KAPPA = 0.4
CLUMPED = 0.75  # of the variance. Halving a bell curve explains 0.64 of it, and an even spread 0.75.
VERY_STRONG_EVIDENCE = np.log(150)  # as Kass and Raftery grade it
HIGHEST_PRIOR_ODDS = 1 / 3  # of a wrong label, unless those of all the labels together are higher


class LabelEstimate(NamedTuple):
    """What the features say of each image's label."""

    error_probabilities: np.ndarray  # (images,): that its label is wrong
    alternatives: np.ndarray  # (images,): its likeliest class other than its label
    is_weak: bool  # whether the features cannot tell wrong labels from hard images


@threadpool_limits.wrap(limits=1)  # with more, the order of a sum would depend on the machine
def estimate_label_errors(
    features: LargeArray, labels: np.ndarray, classes: int, units: np.ndarray, groups: np.ndarray
) -> LabelEstimate:
    """Judge each label by the (images, features) of all the images.

    Images that share a number in `units` never judge each other. `groups` numbers what the images have
    besides their class, such as their background, and is the same for all where that is unknown.
    """
    kernel = kernel_features(features)
    groups = _without_small_groups(groups, units)
    groupings = [groups]
    if groups.max() == 0:
        groupings.append(_without_small_groups(clusters_of(kernel, CLUSTERS), units))
    scores, *other_scores = class_scores(kernel, labels, classes, units, groupings)
    fit = fit_noise(scores, labels, groups)
    if other_scores:
        # Wrong labels cannot be predicted within a cluster of like images, and a real minority's can.
        # So clusters are taken for groups if they explain the labels better, by Schwarz's criterion (BIC).
        clusters = groupings[1]
        scores_in_clusters = other_scores[0]
        to_beat = fit.log_posterior + clusters.max() * (classes - 1) * np.log(len(labels)) / 2
        if to_beat < 0:  # no fit has a log posterior above 0, so with many classes this one is spared
            fit_in_clusters = fit_noise(scores_in_clusters, labels, clusters)
            if fit_in_clusters.log_posterior > to_beat:
                groups = clusters
                scores = scores_in_clusters
                fit = fit_in_clusters

    is_label = labels[:, None] == np.arange(classes)
    joint = fit.class_probabilities * fit.noise.T[labels]
    if_right = joint[is_label]
    if_wrong = joint.sum(1, where=~is_label) * _prior_corrections(fit, groups)[groups, labels]
    can_be_judged = _units_in_each(labels, units)[labels] >= SMALLEST_CLASS
    errors = np.where(can_be_judged, if_wrong / (if_wrong + if_right), 0)

    is_weak = _is_weak(fit, scores, labels, groups)
    if is_weak:
        errors /= 2  # It is as likely that no label is wrong at all.
    return LabelEstimate(errors, np.where(is_label, -1, joint).argmax(1), is_weak)


def _is_weak(fit: NoiseFit, scores: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> bool:
    """Tell whether the labels may disagree with the scores only because the images are hard.

    Where they often disagree, the scores must fall into clear clumps, or a test must show the noise.
    """
    predictions = fit.class_probabilities.argmax(1)
    kappa = _kappa(predictions, labels, scores.shape[1])
    if kappa >= MODERATE_KAPPA:
        return False
    if kappa < FAIR_KAPPA:
        return True
    if _share_of_variance_between(predictions, scores) > CLUMPED:
        return False
    without_noise = fit_noise(scores, labels, groups, allows_noise=False)
    return bool(fit.log_posterior < without_noise.log_posterior + VERY_STRONG_EVIDENCE)


def _share_of_variance_between(predictions: np.ndarray, scores: np.ndarray) -> float:
    """Return the share of the scores' variance that lies between the predicted classes."""
    in_class = membership(predictions, scores.shape[1])
    means = in_class.T @ scores / in_class.sum(0).clip(1)[:, None]
    return float(means[predictions].var() / (scores.var() + 1e-12))


def _kappa(predictions: np.ndarray, labels: np.ndarray, classes: int) -> float:
    """Return Cohen's kappa. It is 0, and not undefined, where all the images have one class."""
    predicted_counts = np.bincount(predictions, minlength=classes)
    label_counts = np.bincount(labels, minlength=classes)
    expected = predicted_counts @ label_counts / len(labels) ** 2
    observed = (predictions == labels).mean()
    return float((observed - expected) / max(1 - expected, 1e-9))


def _prior_corrections(fit: NoiseFit, groups: np.ndarray) -> np.ndarray:
    """Return the (groups, labels) factors by which the fitted prior odds of a wrong label are changed.

    The fit holds it against a label that it is rare in its group. That is fair only as far as wrong labels
    fill such places, so the odds are drawn towards those of all the labels. They are also capped, so that it
    is an image's looks that make it a suspect, and never its label and group alone.
    """
    true_counts = membership(groups, groups.max() + 1).T @ fit.class_probabilities
    right = true_counts * fit.noise.diagonal() + 1e-12
    wrong = true_counts @ (fit.noise - np.diag(fit.noise.diagonal())) + 1e-12
    odds = wrong / right
    common_odds = wrong.sum() / right.sum()

    # How many of the labels are wrong in the place of a typical wrong label. From a half, the fit stands.
    crowding = min(0.5, np.average(wrong / (wrong + right), weights=wrong))
    drawn = common_odds * (odds / common_odds) ** (crowding / (1 - crowding))
    return np.minimum(drawn, max(HIGHEST_PRIOR_ODDS, common_odds)) / odds


def _without_small_groups(groups: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Merge the groups that have few units into one, and number all from 0."""
    is_small = _units_in_each(groups, units)[groups] < SMALLEST_GROUP
    return np.unique(np.where(is_small, -1, groups), return_inverse=True)[1]


def _units_in_each(values: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Count the different units that have each value."""
    return np.bincount(np.unique([values, units], axis=1)[0])
