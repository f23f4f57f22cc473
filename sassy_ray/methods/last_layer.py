"""Fitting a network's last layer anew."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from torch import nn

from sassy_ray.common.errors import InputError

if TYPE_CHECKING:
    from sassy_ray.training.loop import Trainer


@torch.no_grad()
def refit_last_layer(trainer: "Trainer", fitted: np.ndarray, l1: float) -> None:
    """By L1 logistic regression on the masked images of val, with every group weighing the same."""
    feed, seen = trainer.feeds["val"], []
    last = next(
        (layer for layer in reversed(list(trainer.network.modules())) if isinstance(layer, nn.Linear)),
        nn.Identity(),
    )
    with last.register_forward_hook(
        lambda _, inputs, output: seen.append((inputs[0].float(), output.float()))
    ):
        logits = trainer.score(feed)
    if (
        not isinstance(last, nn.Linear)
        or last.bias is None
        or not seen
        or not torch.equal(torch.cat([o for _, o in seen]).flatten(1), logits)
    ):
        raise InputError(
            "the model's logits do not come from a last nn.Linear with a bias, so there is none to refit."
        )
    features = torch.cat([each for each, _ in seen]).flatten(1).cpu().double().numpy()[fitted]
    labels, groups = (each.cpu().numpy()[fitted] for each in (feed.labels, feed.groups))
    weights = 1 / np.bincount(groups)[groups]
    scaler = StandardScaler().fit(features)
    probe = LogisticRegression(C=1 / l1, l1_ratio=1, solver="saga", max_iter=100, random_state=0)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # that it stopped after 100 passes
        probe.fit(scaler.transform(features), labels, weights / weights.mean())
    halves = np.array([[-0.5], [0.5]]) if len(probe.coef_) == 1 else 1  # two classes get one row
    slopes = halves * probe.coef_ / scaler.scale_
    last.weight.copy_(torch.from_numpy(slopes))
    last.bias.copy_(torch.from_numpy((halves * probe.intercept_[:, None])[:, 0] - slopes @ scaler.mean_))
