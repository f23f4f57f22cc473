"""Estimates how likely each label is to be wrong, from features and those labels alone.

A linear discriminant predicts each image from the others. The probability that one class is labelled as
another is then fitted to those predictions, and the two give each image's probability of every true class.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sassy_ray.common.seeding import stream

FOLDS = 5
SHRINKAGE = 0.3  # how far the covariance is moved towards a multiple of the identity, from 0 to 1
LOGIT_SCALES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 3)  # the one that makes the labels likeliest is taken
EM_ITERATIONS = 20  # of expectation maximisation


class LabelEstimate(NamedTuple):
    """What the features say of each image's label."""

    error_probabilities: np.ndarray  # (images,): that its label is wrong
    suggestions: np.ndarray  # (images,): its likeliest class
    kappa: float  # Cohen's, between the discriminant's predictions and the labels


class _Moments(NamedTuple):
    """The sums over some images that a linear discriminant is fitted from."""

    counts: np.ndarray  # (classes,)
    sums: np.ndarray  # (classes, features)
    products: np.ndarray  # (features, features)


class _NoiseFit(NamedTuple):
    """A model of the labels' noise, as it fits the images."""

    log_likelihood: float  # of the labels
    posterior: np.ndarray  # (images, classes): the probability of each true class, given the label


def estimate_label_errors(features: np.ndarray, labels: np.ndarray, classes: int) -> LabelEstimate:
    """Judge each label by the (images, features) of all the images."""
    logits = _out_of_fold_logits(features, labels, classes)
    fits = (_fit_noise(softmax(scale * logits, 1), labels) for scale in LOGIT_SCALES)
    posterior = max(fits, key=lambda fit: fit.log_likelihood).posterior
    return LabelEstimate(
        error_probabilities=1 - posterior[np.arange(len(labels)), labels],
        suggestions=posterior.argmax(1),
        kappa=_kappa(logits.argmax(1), labels, classes),
    )


def _kappa(predictions: np.ndarray, labels: np.ndarray, classes: int) -> float:
    """Return Cohen's kappa. It is 0, and not undefined, where all the images have one class."""
    predicted_counts = np.bincount(predictions, minlength=classes)
    label_counts = np.bincount(labels, minlength=classes)
    expected = predicted_counts @ label_counts / len(labels) ** 2
    observed = (predictions == labels).mean()
    return float((observed - expected) / max(1 - expected, 1e-9))


def _out_of_fold_logits(features: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """Score each fold's images by a linear discriminant that is fitted to the other folds."""
    centre = features.mean(0)
    scale = features.std(0) + 1e-6
    shuffled = stream(0, "folds").permutation(len(labels))
    folds = [fold for fold in np.array_split(shuffled, FOLDS) if len(fold)]

    fold_moments = []
    for fold in folds:
        standardised = (features[fold] - centre).astype(float) / scale
        one_hot = np.eye(classes)[labels[fold]]
        fold_moments.append(_Moments(one_hot.sum(0), one_hot.T @ standardised, standardised.T @ standardised))
    totals = [sum(parts) for parts in zip(*fold_moments, strict=True)]

    logits = np.empty((len(labels), classes))
    for fold, own in zip(folds, fold_moments, strict=True):
        others = _Moments(*(total - part for total, part in zip(totals, own, strict=True)))
        logits[fold] = _discriminant_logits(others, (features[fold] - centre) / scale)
    return logits


def _discriminant_logits(moments: _Moments, standardised: np.ndarray) -> np.ndarray:
    """Fit a linear discriminant to the moments, and return its logits for some standardised features."""
    means = moments.sums / np.maximum(moments.counts, 1)[:, None]
    covariance = (moments.products - means.T @ moments.sums) / moments.counts.sum()
    spherical = (covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance))
    slopes = np.linalg.solve((1 - SHRINKAGE) * covariance + SHRINKAGE * spherical, means.T)
    log_priors = np.log(moments.counts + 0.1)
    return standardised @ slopes - (means.T * slopes).sum(0) / 2 + log_priors


def _fit_noise(predicted: np.ndarray, labels: np.ndarray) -> _NoiseFit:
    """Fit how often each true class gets each label, by expectation maximisation."""
    classes = predicted.shape[1]
    noise = 0.7 * np.eye(classes) + 0.3 / classes  # (true class, label)
    for _ in range(EM_ITERATIONS):
        joint = predicted * noise.T[labels]
        posterior = joint / joint.sum(1, keepdims=True)
        counts = np.full((classes, classes), 1 / classes)  # (label, true class)
        np.add.at(counts, labels, posterior)
        noise = counts.T / counts.sum(0)[:, None]
    return _NoiseFit(float(np.log(joint.sum(1)).sum()), posterior)
