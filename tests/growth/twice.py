"""A method as a contributor would add it. It uses every hook, and keeps memory within and across stages."""

import torch
from torch.nn import functional as F

from sassy_ray.methods.base import Method


class Twice(Method):
    def stages(self, training):
        return [training.epochs + 1, training.epochs]

    def begin(self, trainer):
        trainer.memory["losses"] = torch.zeros(trainer.spec.dataset.counts["train"], device=trainer.device)
        if trainer.stage:
            first = next(trainer.network.parameters()).requires_grad_(False)
            first.copy_(trainer.memory["first"])

    def hand_over(self, trainer):
        first = next(trainer.network.parameters()).detach()
        feed = trainer.feeds["train"]  # whose draws, and the network's mode, must not depend on a stop
        seen = trainer.forward(feed.inputs(torch.arange(len(feed), device=trainer.device))).detach()
        trainer.memory["first"] = first + 0.01 * (torch.randn_like(first) + seen.mean())

    def optimizer(self, parameters, training):
        return torch.optim.SGD(parameters, training.lr, momentum=0.9)

    def order(self, rng, trainer):
        return rng.integers(len(trainer.feeds["train"]), size=30)

    def forward(self, batch, trainer):
        return trainer.forward(batch.inputs.requires_grad_())

    def loss(self, logits, batch, trainer):
        losses = F.cross_entropy(logits, batch.labels, reduction="none")
        weights = 1 + trainer.memory["losses"][batch.rows]
        trainer.memory["losses"].index_add_(0, batch.rows, losses.detach())
        (slope,) = torch.autograd.grad(losses.sum(), batch.inputs, create_graph=True)
        return (weights * losses).mean() + slope.square().mean()
