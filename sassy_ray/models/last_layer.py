"""Fits a network's last layer anew, as a logistic regression on the features that it is given."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sassy_ray.common.errors import Diverged, InputError

NO_LAST_LAYER = "the model's logits do not come from a last nn.Linear with a bias, which dfr and xrm need."
TOLERANCE = 0.005  # of the largest entry in the gradient of the sum of the losses. One image gives about 1.
MOST_ITERATIONS = 10_000


@torch.no_grad()
def refit_last_layer(
    network: nn.Module, score: Callable[[], Tensor], labels: np.ndarray, weights: np.ndarray, l2: float
) -> None:
    """Refit a network's last layer in place. `score` runs the network on the images, and returns the logits.

    Each image has a label and a weight. One that weighs 0 is left out.
    """
    layer = _last_linear(network)
    is_used = weights > 0
    features = _features(layer, score)[torch.from_numpy(is_used)].double()
    mean = features.mean(0)
    deviation = features.std(0, correction=0)
    scale = torch.where(features.amax(0) > features.amin(0), 1 / deviation, 0)

    slopes, biases = logistic_regression(
        (features - mean) * scale,
        torch.from_numpy(labels[is_used]),
        torch.from_numpy(weights[is_used] / weights[is_used].mean()),
        layer.out_features,
        l2,
    )
    layer.weight.copy_(slopes * scale)
    layer.bias.copy_(biases - slopes @ (scale * mean))


def last_layer_inputs(network: nn.Module, score: Callable[[], Tensor]) -> Tensor:
    """Return what a network's last layer is given for each image, on the CPU."""
    return _features(_last_linear(network), score)


def logistic_regression(
    features: Tensor, labels: Tensor, weights: Tensor, classes: int, l2: float
) -> tuple[Tensor, Tensor]:
    """Return each class's slopes and bias. A class that has no image is never predicted.

    They minimise the weighted sum of the losses, plus `l2 / 2` times the sum of the squared slopes.
    """
    slopes = features.new_zeros((classes, features.shape[1]), requires_grad=True)
    biases = features.new_zeros(classes, requires_grad=True)
    bias_unit = math.sqrt(1 + l2)  # so that the biases' curvature is like the slopes', which saves iterations
    solver = torch.optim.LBFGS(
        [slopes, biases],
        max_iter=MOST_ITERATIONS,
        max_eval=MOST_ITERATIONS,
        tolerance_grad=TOLERANCE,
        tolerance_change=0,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        solver.zero_grad()
        losses = F.cross_entropy(F.linear(features, slopes, bias_unit * biases), labels, reduction="none")
        total = losses @ weights + l2 / 2 * slopes.square().sum()
        total.backward()
        return total.detach()

    solver.step(objective)
    if solver.state[slopes]["func_evals"] >= MOST_ITERATIONS:
        raise Diverged("the last layer's refit did not converge. A larger l2, with another --out, may help.")
    return slopes.detach(), bias_unit * biases.detach()


def _last_linear(network: nn.Module) -> nn.Linear:
    linears = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    if not linears or linears[-1].bias is None:
        raise InputError(NO_LAST_LAYER)
    return linears[-1]


def _features(layer: nn.Linear, score: Callable[[], Tensor]) -> Tensor:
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
    return torch.cat(inputs).flatten(1).cpu()
