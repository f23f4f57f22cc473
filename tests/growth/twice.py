"""A method as a contributor would add it. It uses every hook, and keeps memory within and across stages."""

import torch
from torch.nn import functional as F

from sassy_ray.training.methods.base import Method


class Twice(Method):
    def stages(self, training):
        return [2, training.epochs]

    def begin(self, trainer):
        trainer.memory["losses"] = torch.zeros(trainer.spec.dataset.counts["train"])
        if trainer.stage:
            first = next(trainer.network.parameters()).requires_grad_(False)
            first.copy_(trainer.memory["first"])

    def hand_over(self, trainer):
        first = next(trainer.network.parameters()).detach()
        trainer.memory["first"] = first + 0.01 * torch.randn_like(first)

    def optimizer(self, parameters, training):
        return torch.optim.SGD(parameters, training.lr, momentum=0.9)

    def order(self, rng, trainer):
        return rng.integers(len(trainer.feeds["train"]), size=30)

    def loss(self, logits, batch, trainer):
        losses = F.cross_entropy(logits, batch.labels, reduction="none")
        weights = 1 + trainer.memory["losses"][batch.rows]
        trainer.memory["losses"].index_add_(0, batch.rows, losses.detach())
        return (weights * losses).mean()


METHOD = Twice()
