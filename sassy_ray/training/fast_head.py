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

MOST_KEPT = 2**25  # standardised features of one split, so that a large one is not held twice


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
        columns = (feed.labels, feed.groups, feed.rows)
        weight = self._head.linear.weight
        bias = self._head.linear.bias
        all_logits = []
        for indices in batches:
            batch = Batch(
                self._inputs(feed, indices), *[column.index_select(0, indices) for column in columns]
            )
            logits = F.linear(batch.inputs, weight, bias)
            gradient = self._method.logit_gradient(logits, batch, trainer)
            weight.grad = gradient.t().mm(batch.inputs)
            bias.grad = gradient.sum(0)
            trainer.optimizer.step()
            all_logits.append(logits)
        return all_logits

    def score(self, feed: Feed) -> Tensor:
        """Return the logits of every image of a split."""
        parts = torch.arange(len(feed)).split(feed.scoring_batch)
        return torch.cat([self._head.linear(self._inputs(feed, indices)) for indices in parts])

    def _inputs(self, feed: Feed, indices: Tensor) -> Tensor:
        """Return the standardised features of some of a split's images."""
        if feed not in self._standardised:
            if len(feed) * self._head.linear.in_features > MOST_KEPT:
                return self._head.standardise(feed.inputs(indices))
            self._standardised[feed] = self._head.standardise(feed.inputs(torch.arange(len(feed))))
        return self._standardised[feed].index_select(0, indices)
