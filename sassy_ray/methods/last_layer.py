"""Fits a network's last layer anew, as a logistic regression on the features that it is given."""

import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from sassy_ray.common.errors import InputError
from sassy_ray.inputs.base import Feed
from sassy_ray.methods.base import TrainerView

NO_LAST_LAYER = "the model's logits do not come from a last nn.Linear with a bias, so there is none to refit."


@torch.no_grad()
def refit_last_layer(trainer: TrainerView, fitted: np.ndarray, l1: float) -> None:
    """Refit the last layer in place, on the val images in the mask `fitted`. Every group weighs the same."""
    feed = trainer.feeds["val"]
    layer = _last_linear(trainer.network)
    features = _features(layer, trainer, feed)[fitted]
    labels = feed.labels.cpu().numpy()[fitted]
    groups = feed.groups.cpu().numpy()[fitted]

    weights = 1 / np.bincount(groups)[groups]
    slopes, biases = _logistic_regression(features, labels, weights / weights.mean(), l1)
    layer.weight.copy_(torch.from_numpy(slopes))
    layer.bias.copy_(torch.from_numpy(biases))


def _last_linear(network: nn.Module) -> nn.Linear:
    linears = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    if not linears or linears[-1].bias is None:
        raise InputError(NO_LAST_LAYER)
    return linears[-1]


def _features(layer: nn.Linear, trainer: TrainerView, feed: Feed) -> np.ndarray:
    """Return what `layer` is given for each image of a feed. Refuse if its output is not the logits."""
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []

    def record(_: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        inputs.append(arguments[0].float())
        outputs.append(output.float())

    with layer.register_forward_hook(record):
        logits = trainer.score(feed)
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
