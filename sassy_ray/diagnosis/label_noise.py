"""Fits how labels go wrong, together with how far class scores can be trusted.

An image's true class follows a softmax of its scores, with a slope for each class and an offset for each
class in each group. Its label then follows from its true class, by a noise matrix. So a hard class is
explained by a low slope, and a rare one by its offset. What is left for noise is labels that stay wrong
however clear the image is. The fit is the most probable one under weak priors.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax

from sassy_ray.diagnosis.class_scores import membership

MAX_ITERATIONS = 200


class _Parameters(NamedTuple):
    """The model's parameters, or something that each of them has, such as a gradient."""

    slope: Any  # the log of the slope that the classes share
    class_slopes: Any  # (classes,): added to that
    offsets: Any  # (groups, classes): added to the log of each label's count in the group
    rate: Any  # the log odds that a label is wrong
    pull: Any  # 0 if wrong labels fall on all classes alike, and 1 if they fall by the classes' sizes
    pairs: Any  # (classes, classes): added to the log odds of each mistake. With few images, one for all.


# The priors are normal, but for that of the share of wrong labels, which is a beta distribution.
PRIOR_MEANS = _Parameters(slope=1, class_slopes=0, offsets=0, rate=-2, pull=0.5, pairs=0)
PRIOR_DEVIATIONS = _Parameters(slope=1.5, class_slopes=0.3, offsets=2, rate=np.inf, pull=0.5, pairs=0.8)
PRIOR_WRONG_LABELS = 1
PRIOR_RIGHT_LABELS = 9


class NoiseFit(NamedTuple):
    """A fitted model of the labels."""

    class_probabilities: np.ndarray  # (images, classes): of each true class, by looks and group alone
    noise: np.ndarray  # (classes, classes): the probability that each true class gets each label
    log_posterior: float  # which compares fits to the same labels


def fit_noise(
    scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, allows_noise: bool = True
) -> NoiseFit:
    """Fit the model to the images' (images, classes) scores, labels and groups."""
    model = NoiseModel(scores, labels, groups, allows_noise)
    found = minimize(
        model.loss, model.start, jac=True, method="L-BFGS-B", options={"maxiter": MAX_ITERATIONS}
    )
    parameters = model.unpack(found.x)
    return NoiseFit(model.class_probabilities(parameters), model.noise(parameters), -float(found.fun))


class NoiseModel:
    """The probability of some labels, as a function of one flat array of parameters."""

    def __init__(
        self, scores: np.ndarray, labels: np.ndarray, groups: np.ndarray, allows_noise: bool
    ) -> None:
        images, classes = scores.shape
        self._scores = scores
        self._labels = labels
        self._groups = groups
        self._allows_noise = allows_noise
        self._in_class = membership(labels, classes)
        self._in_group = membership(groups, groups.max() + 1)
        counts = (self._in_group.T @ self._in_class).toarray() + 0.5
        self._log_counts = np.log(counts)
        self._log_sizes = np.log(counts.sum(0) / counts.sum(0).mean())
        self._is_mistake = 1 - np.eye(classes)

        self._has_pairs = classes**2 <= images
        self._shapes = _Parameters(
            slope=(),
            class_slopes=(classes,),
            offsets=counts.shape,
            rate=(),
            pull=(),
            pairs=(classes, classes) if self._has_pairs else (),
        )
        self.start = self._pack(PRIOR_MEANS)
        self._prior_deviations = self._pack(PRIOR_DEVIATIONS)

    def class_probabilities(self, parameters: _Parameters) -> np.ndarray:
        """Return each image's probability of each true class, without regard to its label."""
        offsets = self._log_counts + parameters.offsets
        # A softmax in place, since with many classes each new array takes longer than the arithmetic.
        values = self._scores * _slopes(parameters)
        values += offsets[self._groups]
        values -= values.max(1, keepdims=True)
        np.exp(values, out=values)
        values /= values.sum(1, keepdims=True)
        return values

    def noise(self, parameters: _Parameters) -> np.ndarray:
        """Return each true class's probability of each label."""
        if not self._allows_noise:
            return np.eye(len(self._is_mistake))
        other_classes = max(1, len(self._is_mistake) - 1)
        of_any_mistake = parameters.rate - np.log(other_classes)
        log_odds = of_any_mistake + parameters.pull * self._log_sizes + parameters.pairs
        return softmax(self._is_mistake * log_odds, axis=1)

    def loss(self, flat: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior of some parameters, and its gradient."""
        parameters = self.unpack(flat)
        probabilities = self.class_probabilities(parameters)
        noise = self.noise(parameters)
        posterior = np.ascontiguousarray(noise.T)[self._labels]
        posterior *= probabilities
        likelihoods = posterior.sum(1) + np.finfo(float).tiny
        posterior /= likelihoods[:, None]

        # Each `by_` is the log likelihood's gradient by something.
        by_logits = np.subtract(posterior, probabilities, out=probabilities)
        by_slopes = np.einsum("ic,ic->c", by_logits, self._scores) * _slopes(parameters)
        counts = (self._in_class.T @ posterior).T  # (true class, label)
        by_log_odds = self._is_mistake * (counts - noise * counts.sum(1, keepdims=True))

        rate = parameters.rate
        log_prior_of_rate = PRIOR_WRONG_LABELS * log_expit(rate) + PRIOR_RIGHT_LABELS * log_expit(-rate)
        gradient = _Parameters(
            slope=by_slopes.sum(),
            class_slopes=by_slopes,
            offsets=self._in_group.T @ by_logits,
            rate=by_log_odds.sum() + PRIOR_WRONG_LABELS * expit(-rate) - PRIOR_RIGHT_LABELS * expit(rate),
            pull=(by_log_odds * self._log_sizes).sum(),
            pairs=by_log_odds if self._has_pairs else by_log_odds.sum(),
        )

        deviations = (flat - self.start) / self._prior_deviations
        log_posterior = np.log(likelihoods).sum() + log_prior_of_rate - deviations @ deviations / 2
        return -log_posterior, deviations / self._prior_deviations - self._pack(gradient)

    def unpack(self, flat: np.ndarray) -> _Parameters:
        """Cut a flat array into the parameters."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        pieces = np.split(flat, ends[:-1])
        return _Parameters(*(piece.reshape(shape) for piece, shape in zip(pieces, self._shapes, strict=True)))

    def _pack(self, parameters: _Parameters) -> np.ndarray:
        """Join the parameters into a flat array. A single number stands for all the entries of its part."""
        parts = [np.broadcast_to(part, shape) for part, shape in zip(parameters, self._shapes, strict=True)]
        return np.concatenate(parts, axis=None, dtype=float)


def _slopes(parameters: _Parameters) -> np.ndarray:
    return np.exp(parameters.slope + parameters.class_slopes)
