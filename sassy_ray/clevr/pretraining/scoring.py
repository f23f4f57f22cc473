"""Measures how well perceived object tables agree with true ones."""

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
BATCH_SIZE = 8
NO_OBJECT = -1


def slot_noise(seed: int, image: int, draws: int) -> np.ndarray:
    """Return the initial slots for the image of this index, (draws, 10, 64)."""
    return stream(seed, "perceive", image).standard_normal((draws, SLOTS, WIDTH), np.float32)


def perceive(
    model: SlotAttention,
    images: np.ndarray,
    draws: int,
    seed: int,
    advance: Callable[[float], None] | None = None,
) -> np.ndarray:
    """Return the tables, (draws, n, 10, 19), that a model sees in uint8 images, (n, 128, 128, 3)."""
    tables: list[torch.Tensor] = []
    for start in range(0, len(images), BATCH_SIZE):
        batch = images[start : start + BATCH_SIZE]
        noise = np.stack([slot_noise(seed, start + i, draws) for i in range(len(batch))])
        tables += bank.perceive(model, batch, [noise])
        if advance:
            advance(len(batch))
    return torch.cat(tables).transpose(0, 1).cpu().numpy()


def score(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Return every measure by name, for two (n, 10, 19) arrays. `true` must hold at least one object."""
    slots = assignment(table_costs(torch.tensor(predicted), torch.tensor(true))).numpy()
    present = true[..., PRESENCE] > 0.5
    counts = (predicted[..., PRESENCE] > 0.5).sum(1)

    # These have a row for each true object.
    paired = np.take_along_axis(predicted, slots[..., None], 1)[present]
    found = paired[:, PRESENCE] > 0.5
    right = (_attributes(paired) == _attributes(true[present])) & found[:, None]

    scores = {
        "object_accuracy": right.all(1).mean(),
        "count_accuracy": (counts == present.sum(1)).mean(),
        "presence_accuracy": found.mean(),
    }
    for name, column in zip(COLUMNS, right.T, strict=True):
        scores[f"{name}_accuracy"] = column.mean()
    for distance in DISTANCES:
        scores[f"ap_{distance:g}"] = average_precision(predicted, true, distance)
    return {name: float(value) for name, value in scores.items()}


def mean_score(draws: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Average `score` over the draws of (draws, n, 10, 19)."""
    scores = [score(tables, true) for tables in draws]
    return {name: float(np.mean([each[name] for each in scores])) for name in scores[0]}


def average_precision(predicted: np.ndarray, true: np.ndarray, distance: float) -> float:
    """Return Locatello et al.'s measure: the area under the precision envelope of slots ranked by presence.

    A slot is a hit if the nearest true object with its four attributes is within `distance`, and no surer
    slot has claimed that object.
    """
    surest_first = np.argsort(-predicted[..., PRESENCE].ravel(), kind="stable")
    claims = _claimed_objects(predicted, true, distance).ravel()[surest_first]
    objects, first_claims = np.unique(claims, return_index=True)
    hits = np.zeros(len(claims), bool)
    hits[first_claims[objects != NO_OBJECT]] = True

    precision = hits.cumsum() / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    true_objects = (true[..., PRESENCE] > 0.5).sum()
    return float(envelope[hits].sum() / true_objects)


def _claimed_objects(predicted: np.ndarray, true: np.ndarray, distance: float) -> np.ndarray:
    """Return the true object that each slot claims, (n, slots), numbered across all images, or NO_OBJECT."""
    present = true[..., PRESENCE] > 0.5
    # These are (n, slots, objects).
    alike = (_attributes(predicted)[:, :, None] == _attributes(true)[:, None]).all(-1) & present[:, None]
    gaps = SCENE_UNITS * np.linalg.norm(predicted[:, :, None, POSITION] - true[:, None, :, POSITION], axis=-1)
    gaps = np.where(alike, gaps, np.inf)

    nearest = gaps.argmin(-1) + SLOTS * np.arange(len(true))[:, None]
    return np.where(gaps.min(-1) < distance, nearest, NO_OBJECT)


def _attributes(rows: np.ndarray) -> np.ndarray:
    """Turn rows, (..., 19), into the indices of their shape, size, material and colour, (..., 4)."""
    return np.stack([rows[..., columns].argmax(-1) for columns in COLUMNS.values()], -1)
