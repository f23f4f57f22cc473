"""The object table: ten rows of presence, position and one-hot attributes that describe a scene."""

from collections.abc import Mapping
from typing import Any

import numpy as np

IMAGE_SIZE = 128  # the side of the images that Slot Attention reads tables from
SLOTS = 10
FEATURES = 19
ATTRIBUTES = {
    "shape": ("sphere", "cube", "cylinder"),
    "size": ("large", "small"),
    "material": ("rubber", "metal"),
    "color": ("cyan", "blue", "yellow", "purple", "red", "green", "gray", "brown"),
}
RIGHT = (0.6563112735748291, 0.7544902563095093, 0.0)  # as in every CLEVR scene
FRONT = (0.7544902563095093, -0.6563112735748291, 0.0)
PRESENCE = 0
POSITION = slice(1, 4)
COLUMNS = {"shape": slice(4, 7), "size": slice(7, 9), "material": slice(9, 11), "color": slice(11, 19)}


def place_of(thing: Mapping[str, Any]) -> tuple[float, float]:
    """How far to the right and to the front an object stands, in a scene graph or as `describe` gives it."""
    if "3d_coords" not in thing:
        return thing["position"][0], thing["position"][1]
    x, y, _ = thing["3d_coords"]
    return x * RIGHT[0] + y * RIGHT[1], x * FRONT[0] + y * FRONT[1]


def scene_table(scene: Mapping[str, Any]) -> np.ndarray:
    """The true table of a CLEVR scene graph, float32 (10, 19), in the order of its objects."""
    table = np.zeros((SLOTS, FEATURES), np.float32)
    right, front = scene["directions"]["right"], scene["directions"]["front"]
    if len(scene["objects"]) > SLOTS:
        raise ValueError(f"it has {len(scene['objects'])} objects and a table holds {SLOTS}")
    for row, thing in zip(table, scene["objects"], strict=False):
        place = thing["3d_coords"]
        row[PRESENCE] = 1
        row[POSITION] = (np.array([np.dot(place, right), np.dot(place, front), place[2]]) + 4) / 8
        for attribute, values in ATTRIBUTES.items():
            if thing[attribute] not in values:
                raise ValueError(f"{thing[attribute]!r} is not a CLEVR {attribute}")
            row[COLUMNS[attribute].start + values.index(thing[attribute])] = 1
    return table


def describe(table: np.ndarray, least: float = 0.5) -> list[dict[str, Any]]:
    """The objects present in a (10, 19) table, in words, with positions in scene units."""
    return [
        {name: values[int(row[COLUMNS[name]].argmax())] for name, values in ATTRIBUTES.items()}
        | {"position": [float(v) * 8 - 4 for v in row[POSITION]], "presence": float(row[PRESENCE])}
        for row in table
        if row[PRESENCE] >= least
    ]
