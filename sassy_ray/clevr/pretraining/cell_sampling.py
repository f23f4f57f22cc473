"""Runs Slot Attention on a weighted sample of an image's cells, which is cheaper than using them all."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.clevr.models.slot_attention import EPSILON, GRID, ITERATIONS, WIDTH, SlotAttention
from sassy_ray.clevr.pretraining.examples import BACKGROUND
from sassy_ray.clevr.scenes.objects import SLOTS

# The shares of a sample that are taken from objects, from the cells around them, and from anywhere.
FROM_OBJECTS = 0.62
FROM_RIMS = 0.2
FROM_ANYWHERE = 0.18


def cell_probabilities(shares: Tensor) -> Tensor:
    """Return each cell's probability of being sampled, (n, 1024), from its `cell_shares`.

    A small object is sampled as often as a large one.
    """
    areas = shares[:, :SLOTS].sum(2, keepdim=True)
    objects = (shares[:, :SLOTS] / areas.clamp(min=1)).sum(1)
    covered = (1 - shares[:, BACKGROUND]).view(-1, 1, GRID, GRID)
    rims = (F.max_pool2d(covered, kernel_size=3, stride=1, padding=1) - covered).flatten(1)
    mixture = FROM_OBJECTS * F.normalize(objects, p=1) + FROM_RIMS * F.normalize(rims, p=1)
    return F.normalize(mixture + FROM_ANYWHERE / GRID**2, p=1)


def sample_cells(probabilities: Tensor, size: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return a stratified sample, (n, size), and how many cells each stands for, to keep sums unbiased."""
    images, cells = probabilities.shape
    quantiles = (np.arange(size) + rng.random((images, size))) / size
    chosen = torch.searchsorted(probabilities.cumsum(1), torch.from_numpy(quantiles).float())
    chosen = chosen.clamp(max=cells - 1)
    counts = 1 / (size * probabilities.gather(1, chosen))
    return chosen, counts


def attend_to_sample(
    model: SlotAttention, keys: Tensor, values: Tensor, counts: Tensor, noise: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Do what `SlotAttention.attend` does, where each cell stands for `counts` like it, (images, cells).

    Returns the slots, and each iteration's log attention, (images, draws, 10, cells).
    """
    images, draws = noise.shape[:2]
    slots = (model.mu + model.sigma * noise).view(-1, WIDTH)
    by_iteration = []
    for _ in range(ITERATIONS):
        queries = model.query(model.norm_slots(slots)).view(images, -1, WIDTH) * WIDTH**-0.5
        log_attention = (queries @ keys.transpose(1, 2)).view(images, draws, SLOTS, -1).log_softmax(2)
        by_iteration.append(log_attention)
        # The floor changes nothing beside EPSILON, and avoids denormals, which are very slow.
        attention = log_attention.clamp(min=-40).exp() + EPSILON
        weights = attention.flatten(1, 2) * counts[:, None]
        updates = weights @ values / weights.sum(2, keepdim=True)
        slots = model.gru(updates.view(-1, WIDTH), slots)
        slots = slots + model.slot_mlp(model.norm_mlp(slots))
    return slots.view(noise.shape), by_iteration
