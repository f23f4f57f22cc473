"""How well perceived object tables agree with true ones."""

import math
from collections.abc import Callable

import numpy as np
import torch

from sassy_ray.clevr.inputs import bank
from sassy_ray.clevr.models.slot_attention import WIDTH, SlotAttention
from sassy_ray.clevr.pretraining.losses import assignment, table_costs
from sassy_ray.clevr.scenes.objects import COLUMNS, POSITION, PRESENCE, SLOTS
from sassy_ray.common.seeding import stream

DISTANCES = (math.inf, 1.0, 0.5, 0.25, 0.125)  # in the scene's units
SCENE_UNITS = 8  # to one unit of a table's positions
BATCH = 8


def slot_noise(seed: int, image: int, draws: int) -> np.ndarray:
    """An image's initial slots, (draws, 10, 64)."""
    return stream(seed, "perceive", image).standard_normal((draws, SLOTS, WIDTH), np.float32)


def perceive(
    model: SlotAttention,
    images: np.ndarray,
    draws: int,
    seed: int,
    advance: Callable[[float], None] | None = None,
) -> np.ndarray:
    """uint8 (n, 128, 128, 3) -> tables, (draws, n, 10, 19)."""
    tables: list[torch.Tensor] = []
    for start in range(0, len(images), BATCH):
        batch = images[start : start + BATCH]
        noise = np.stack([slot_noise(seed, start + i, draws) for i in range(len(batch))])
        tables += bank.perceive(model, batch, [noise])
        if advance:
            advance(len(batch))
    return torch.cat(tables).transpose(0, 1).cpu().numpy()


def score(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Every measure, from two (n, 10, 19) arrays. `true` must hold at least one object."""
    slots = assignment(table_costs(torch.tensor(predicted), torch.tensor(true))).numpy()
    present = true[..., PRESENCE] > 0.5
    paired = np.take_along_axis(predicted, slots[..., None], 1)[present]
    found = paired[:, PRESENCE] > 0.5
    right = (_attributes(paired) == _attributes(true[present])) & found[:, None]
    scores = {
        "object_accuracy": right.all(1).mean(),
        "count_accuracy": ((predicted[..., PRESENCE] > 0.5).sum(1) == present.sum(1)).mean(),
        "presence_accuracy": found.mean(),
        **{f"{name}_accuracy": column.mean() for name, column in zip(COLUMNS, right.T, strict=True)},
        **{f"ap_{distance:g}": average_precision(predicted, true, distance) for distance in DISTANCES},
    }
    return {name: float(value) for name, value in scores.items()}


def mean_score(draws: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """`score`, averaged over the first axis of (draws, n, 10, 19)."""
    scores = [score(tables, true) for tables in draws]
    return {name: float(np.mean([each[name] for each in scores])) for name in scores[0]}


def average_precision(predicted: np.ndarray, true: np.ndarray, distance: float) -> float:
    """Locatello et al.'s measure: the area under the precision envelope, with all slots ranked by presence.

    A slot is a hit if the nearest true object with its four attributes is within `distance`, and no surer
    slot has claimed that object.
    """
    present = true[..., PRESENCE] > 0.5
    alike = (_attributes(predicted)[:, :, None] == _attributes(true)[:, None]).all(-1) & present[:, None]
    gaps = SCENE_UNITS * np.linalg.norm(predicted[:, :, None, POSITION] - true[:, None, :, POSITION], axis=-1)
    gaps = np.where(alike, gaps, np.inf)  # (n, slots, objects)
    nearest = gaps.argmin(-1) + SLOTS * np.arange(len(true))[:, None]
    ranking = np.argsort(-predicted[..., PRESENCE].ravel(), kind="stable")
    claims = np.where(gaps.min(-1) < distance, nearest, -1).ravel()[ranking]
    claimed, first = np.unique(claims, return_index=True)
    hits = np.zeros(len(claims), bool)
    hits[first[claimed >= 0]] = True
    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[hits].sum() / present.sum())


def _attributes(rows: np.ndarray) -> np.ndarray:
    """(..., 19) -> the index of the shape, size, material and colour, (..., 4)."""
    return np.stack([rows[..., columns].argmax(-1) for columns in COLUMNS.values()], -1)
