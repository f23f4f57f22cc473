"""Finds the minority of each class from features and labels alone, and checks that it can be learned.

Two linear heads, the twins, each train on half of the images and correct each other's labels (Pezeshki et al.
2024). They come to share the easiest rule, and an image that either then gets wrong is in the minority.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

STEPS = 100
RATE_PER_CLASS = 5  # the loss's curvature falls with the number of classes, so the rate may grow with it
MOMENTUM = 0.9
BIAS_INPUT = 0.5  # a constant feature, beside features whose norm is about 1
FEWEST_IMAGES = 5  # no image weighs more than one in a group of this size

# The check fits ridge regressions to the features' leading components.
COMPONENTS = 128
FOLDS = 5
PENALTIES = (0.001, 0.01, 0.1)
LEAST_GAIN = 0.04  # on top of one standard error, since even wrong labels gain a little


class Check(NamedTuple):
    """The mean accuracy of the found groups on held-out training images, under two ways to train."""

    by_class: float  # with each class weighing the same
    by_group: float  # with each found group weighing the same
    error: float  # the standard error of their difference
    minority_share: float  # of the training images

    @property
    def passes(self) -> bool:
        """Whether weighing the minority up pays. With wrong labels, the majority loses what it gains."""
        if self.minority_share >= 0.5:  # the twins' rule is no shortcut, as it fails on most images
            return False
        return self.by_group - self.by_class > LEAST_GAIN + self.error


def standardised(features: Tensor, train: Tensor) -> Tensor:
    """Centre features, scale them so that train's have a mean squared norm of 1, and add the constant."""
    length = train.var(0, correction=0).sum().sqrt().clamp(min=1e-12)
    return F.pad((features - train.mean(0)) / length, (0, 1), value=BIAS_INPUT)


def equal_weights(groups: Tensor, fewest: int = FEWEST_IMAGES) -> Tensor:
    """Return a weight for each image that makes the groups weigh the same. The weights sum to 1."""
    weights = 1 / groups.bincount().clamp(min=fewest)[groups]
    return weights / weights.sum()


def train_twins(
    features: Tensor, labels: Tensor, classes: int, units: np.ndarray, rng: np.random.Generator
) -> Tensor:
    """Return the twins' weights, as (features, 2 * classes)."""
    own_twin = _dealt(units, 2, rng)
    trains_on = F.one_hot(own_twin, 2).float()
    weights = features.new_zeros(features.shape[1], 2 * classes)
    velocity = torch.zeros_like(weights)
    probabilities = _logits(weights, features).softmax(2)

    for _ in range(STEPS):
        # A step down each twin's cross-entropy on its own half, in which each class weighs the same.
        targets = F.one_hot(labels, classes).float()
        class_sizes = (targets.T @ trains_on).clamp(min=1)  # (classes, 2)
        shares = trains_on / class_sizes[labels] / classes
        errors = (probabilities - targets[:, None]) * shares[..., None]
        velocity = MOMENTUM * velocity + features.T @ errors.flatten(1)
        weights -= RATE_PER_CLASS * classes * velocity

        # The surer the other twin is of an image, the likelier its answer is to become the label.
        probabilities = _logits(weights, features).softmax(2)
        confidences, answers = probabilities[torch.arange(len(labels)), 1 - own_twin].max(1)
        chances = (confidences * classes - 1) / (classes - 1)
        labels = answers.where(torch.from_numpy(rng.random(len(labels))) < chances, labels)
    return weights


def found_groups(twins: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """Return each image's group: twice its label, plus 1 if either twin gets that label wrong."""
    is_minority = (_logits(twins, features).argmax(2) != labels[:, None]).any(1)
    return 2 * labels + is_minority


def check(features: Tensor, groups: Tensor, units: np.ndarray, rng: np.random.Generator) -> Check:
    """Cross-validate a linear model with and without the minority weighted up, each at its best penalty."""
    labels = groups // 2
    folds = _dealt(units, FOLDS, rng)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**62)))
        _, _, directions = torch.svd_lowrank(features[:, :-1], min(COMPONENTS, *features[:, :-1].shape))
    components = F.pad(features[:, :-1] @ directions, (0, 1), value=1).double()
    weights = equal_weights(groups).double()

    def best_answers(training_weights: Tensor) -> Tensor:
        is_right = _held_out_right(components, labels, training_weights.double(), folds).double()
        return is_right[(is_right @ weights).argmax()]

    by_class = best_answers(equal_weights(labels))
    by_group = best_answers(weights)
    changes = by_group - by_class
    deviations = (changes - changes @ weights) * weights
    error = np.linalg.norm(np.bincount(np.unique(units, return_inverse=True)[1], deviations.numpy()))
    minority_share = (groups % 2).double().mean()
    return Check(float(by_class @ weights), float(by_group @ weights), float(error), float(minority_share))


def _held_out_right(features: Tensor, labels: Tensor, weights: Tensor, folds: Tensor) -> Tensor:
    """Tell, as (penalties, images), whether a ridge regression on the other folds gets each image right."""
    targets = F.one_hot(labels).double()
    is_right = torch.zeros(len(PENALTIES), len(labels), dtype=torch.bool)
    for fold in folds.unique():
        is_held_out = folds == fold
        weighted = features * (weights * ~is_held_out)[:, None]
        products = weighted.T @ features
        sums = weighted.T @ targets
        for number, penalty in enumerate(PENALTIES):
            penalties = torch.full_like(products[0], penalty)
            penalties[-1] = 1e-6  # the bias is all but free
            slopes = torch.linalg.solve(products + penalties.diag(), sums)
            is_right[number, is_held_out] = (features[is_held_out] @ slopes).argmax(1) == labels[is_held_out]
    return is_right


def _logits(twins: Tensor, features: Tensor) -> Tensor:
    """Return the logits as (images, 2, classes)."""
    return (features @ twins).unflatten(1, (2, -1))


def _dealt(units: np.ndarray, parts: int, rng: np.random.Generator) -> Tensor:
    """Return each image's part. A unit stays whole, so a subject or a copy cannot vouch for itself."""
    distinct, unit_of_image = np.unique(units, return_inverse=True)
    return torch.from_numpy(rng.permutation(len(distinct))[unit_of_image] % parts)
