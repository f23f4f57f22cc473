"""Put objects on the floor at random, with CLEVR's distances between them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sassy_ray.clevr.scenes.objects import FRONT, RIGHT
from sassy_ray.clevr.scenes.patterns import Thing

# Lengths are in scene units.
RADIUS = {"large": 0.7, "small": 0.35}
EXTENT = 3.0  # how far an object's centre may lie from the origin, along x and along y
GAP = 0.25  # the least space between two objects
MARGIN = 0.4  # the least distance between two centres along RIGHT and along FRONT, so relations are clear
POSITION_TRIES = 50  # random positions tried for one object

PlacedThing = dict[str, Any]  # a kind of object, with "3d_coords" and "rotation"


def place_all(
    kinds: Sequence[Thing], rng: np.random.Generator, beside: Sequence[PlacedThing] = ()
) -> list[PlacedThing] | None:
    """Add one object of each kind to those on the floor. Return them all, or None if one finds no room."""
    placed = list(beside)
    for kind in kinds:
        thing = place(kind, placed, rng)
        if thing is None:
            return None
        placed.append(thing)
    return placed


def place(
    kind: Thing,
    others: Sequence[Thing],
    rng: np.random.Generator,
    accept: Callable[[Thing], bool] | None = None,
) -> PlacedThing | None:
    """Return an object at a random position that is clear of the others and passes `accept`, or None."""
    radius = RADIUS[kind["size"]]
    for x, y in rng.uniform(-EXTENT, EXTENT, (POSITION_TRIES, 2)).tolist():
        if not all(_is_clear_of(other, x, y, radius) for other in others):
            continue
        thing = {**kind, "3d_coords": [x, y, radius]}
        if accept is None or accept(thing):
            thing["rotation"] = rng.uniform(0, math.tau)
            return thing
    return None


def _is_clear_of(other: Thing, x: float, y: float, radius: float) -> bool:
    other_x, other_y, other_radius = other["3d_coords"]  # an object's centre is as high as its radius
    dx = x - other_x
    dy = y - other_y
    return (
        abs(dx * RIGHT[0] + dy * RIGHT[1]) >= MARGIN
        and abs(dx * FRONT[0] + dy * FRONT[1]) >= MARGIN
        and math.hypot(dx, dy) >= radius + other_radius + GAP
    )
