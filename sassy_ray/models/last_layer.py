"""Fits a network's last layer anew, as a logistic regression on the features that it is given."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from sassy_ray.common.errors import InputError

NO_LAST_LAYER = "the model's logits do not come from a last nn.Linear with a bias, so there is none to refit."


@torch.no_grad()
def refit_last_layer(
    network: nn.Module, score: Callable[[], Tensor], labels: np.ndarray, weights: np.ndarray, l1: float
) -> None:
    """Refit a network's last layer in place. `score` runs the network on the images, and returns the logits.

    Each image has a label and a weight. One that weighs 0 is left out.
    """
    layer = _last_linear(network)
    is_used = weights > 0
    features = _features(layer, score)[is_used]
    weights = weights[is_used]
    slopes, biases = _logistic_regression(features, labels[is_used], weights / weights.mean(), l1)
    layer.weight.copy_(torch.from_numpy(slopes))
    layer.bias.copy_(torch.from_numpy(biases))


def _last_linear(network: nn.Module) -> nn.Linear:
    linears = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    if not linears or linears[-1].bias is None:
        raise InputError(NO_LAST_LAYER)
    return linears[-1]


def _features(layer: nn.Linear, score: Callable[[], Tensor]) -> np.ndarray:
    """Return what `layer` is given for each image. Refuse if its output is not the logits."""
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []

    def record(_: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        inputs.append(arguments[0].float())
        outputs.append(output.float())

    with layer.register_forward_hook(record):
        logits = score()
    if not outputs or not torch.equal(torch.cat(outputs).flatten(1), logits):
        raise InputError(NO_LAST_LAYER)
    return torch.cat(inputs).flatten(1).cpu().double().numpy()


def _logistic_regression(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, l1: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fit on standardised features, and return each class's slopes and bias for the raw ones."""
    scaler = StandardScaler().fit(features)
    regression = LogisticRegression(C=1 / l1, l1_ratio=1, solver="saga", max_iter=100, random_state=0)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # that it stopped after 100 passes
        regression.fit(scaler.transform(features), labels, weights)

    slopes, intercepts = regression.coef_, regression.intercept_
    if len(slopes) == 1:  # two classes get one row, for the difference of their logits
        halves = np.array([-0.5, 0.5])
        slopes = halves[:, None] * slopes
        intercepts = halves * intercepts
    slopes = slopes / scaler.scale_
    return slopes, intercepts - slopes @ scaler.mean_
