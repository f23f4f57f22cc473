"""Trains and scores a standardised linear head on a CPU, to the same bits as the plain loop.

A head's step is so small that nearly all of its time would go to autograd, and to standardising the same
features again in every epoch.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.inputs.base import Batch, Feed
from sassy_ray.methods.base import Method, TrainerView
from sassy_ray.models.standardised_head import StandardisedHead


class FastHead:
    """Stands in for `Trainer._step` and `Trainer.score`, if the method's loss reads only the logits."""

    def __init__(self, head: StandardisedHead, method: Method) -> None:
        self._head = head
        self._method = method
        self._standardised: dict[Feed, Tensor] = {}  # filled late, as a checkpoint may replace the scales

    @torch.no_grad()
    def steps(self, batches: list[Tensor], trainer: TrainerView) -> list[Tensor]:
        """Take a gradient step on each batch of indices, and return the steps' logits."""
        feed = trainer.feeds["train"]
        columns = (self._features(feed), feed.labels, feed.groups, feed.rows)
        weight = self._head.linear.weight
        bias = self._head.linear.bias
        all_logits = []
        for indices in batches:
            batch = Batch(*[column.index_select(0, indices) for column in columns])
            logits = F.linear(batch.inputs, weight, bias)
            gradient = self._method.logit_gradient(logits, batch, trainer)
            weight.grad = gradient.t().mm(batch.inputs)
            bias.grad = gradient.sum(0)
            trainer.optimizer.step()
            all_logits.append(logits)
        return all_logits

    def score(self, feed: Feed) -> Tensor:
        """Return the logits of every image of a split."""
        return torch.cat([self._head.linear(part) for part in self._features(feed).split(feed.scoring_batch)])

    def _features(self, feed: Feed) -> Tensor:
        """Return a split's standardised features. They are made in parts, so that no third copy is held."""
        if feed not in self._standardised:
            features = torch.empty(len(feed), self._head.linear.in_features)
            for indices in torch.arange(len(feed)).split(feed.scoring_batch):
                features[indices] = self._head.standardise(feed.inputs(indices))
            self._standardised[feed] = features
        return self._standardised[feed]
