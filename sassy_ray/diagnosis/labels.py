"""How likely each label is to be wrong, from features and those labels alone.

A linear discriminant predicts each image from the others. The chance that one class is labelled as
another is then fitted to those predictions, and the two give each image's chance of every true class.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from sassy_ray.common.seeding import stream

FOLDS = 5
SHRINKAGE = 0.3  # of the covariance, towards a sphere
SHARPNESSES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 3)  # of the predictions; the likeliest is taken
ROUNDS = 20


class Suspicion(NamedTuple):
    wrong: np.ndarray  # (images,): the chance that the label is
    suggested: np.ndarray  # (images,): the likeliest class
    skill: float  # Cohen's kappa between the predictions and the labels


def suspect(features: np.ndarray, labels: np.ndarray, classes: int) -> Suspicion:
    logits = _out_of_fold(features, labels, classes)
    _, chances = max(
        (_with_noise(softmax(s * logits, 1), labels) for s in SHARPNESSES), key=lambda fit: fit[0]
    )
    said = logits.argmax(1)
    luck = np.bincount(said, minlength=classes) @ np.bincount(labels, minlength=classes) / len(labels) ** 2
    skill = float(((said == labels).mean() - luck) / max(1 - luck, 1e-9))
    return Suspicion(1 - chances[np.arange(len(labels)), labels], chances.argmax(1), skill)


def _out_of_fold(features: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    centre, scale = features.mean(0), features.std(0) + 1e-6
    folds = [each for each in np.array_split(stream(0, "folds").permutation(len(labels)), FOLDS) if len(each)]

    def moments(fold: np.ndarray) -> tuple[np.ndarray, ...]:
        x, members = (features[fold] - centre).astype(float) / scale, np.eye(classes)[labels[fold]]
        return members.sum(0), members.T @ x, x.T @ x

    parts, logits = list(map(moments, folds)), np.empty((len(labels), classes))
    for fold, part in zip(folds, parts, strict=True):
        sizes, sums, squares = (sum(each[n] for each in parts) - part[n] for n in range(3))
        means = sums / np.maximum(sizes, 1)[:, None]
        spread = (squares - means.T @ sums) / sizes.sum()
        sphere = (spread.diagonal().mean() + 1e-6) * np.eye(len(spread))
        slopes = np.linalg.solve((1 - SHRINKAGE) * spread + SHRINKAGE * sphere, means.T)
        logits[fold] = (
            (features[fold] - centre) / scale @ slopes - (means.T * slopes).sum(0) / 2 + np.log(sizes + 0.1)
        )
    return logits


def _with_noise(predicted: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """The labels' log likelihood, and each image's chance of each true class, by expectation maximisation."""
    classes = predicted.shape[1]
    noise = 0.7 * np.eye(classes) + 0.3 / classes  # (true class, label)
    for _ in range(ROUNDS):
        joint = predicted * noise.T[labels]
        chances, counts = joint / joint.sum(1, keepdims=True), np.full((classes, classes), 1 / classes)
        np.add.at(counts, labels, chances)
        noise = counts.T / counts.sum(0)[:, None]
    return float(np.log(joint.sum(1)).sum()), chances
