"""The object table: a scene as ten rows, each with an object's presence, position and one-hot attributes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Tables = TypeVar("Tables", np.ndarray, "Tensor")

IMAGE_SIZE = 128  # the side, in pixels, of the images that Slot Attention turns into tables
SLOTS = 10  # rows of a table, and so the most objects in a scene
FEATURES = 19  # columns of a table
# The values of each attribute, in the order of their columns.
ATTRIBUTES = {
    "shape": ("sphere", "cube", "cylinder"),
    "size": ("large", "small"),
    "material": ("rubber", "metal"),
    "color": ("cyan", "blue", "yellow", "purple", "red", "green", "gray", "brown"),
}
# The camera's right and front as unit vectors along the floor. They are the same in every CLEVR scene.
RIGHT = (0.6563112735748291, 0.7544902563095093, 0.0)
FRONT = (0.7544902563095093, -0.6563112735748291, 0.0)

# The columns of a table. A position is right, front and up, with -4 to 4 scene units scaled to 0 to 1.
PRESENCE = 0
POSITION = slice(1, 4)
COLUMNS = {"shape": slice(4, 7), "size": slice(7, 9), "material": slice(9, 11), "color": slice(11, 19)}


def floor_position(thing: Mapping[str, Any]) -> tuple[float, float]:
    """Return how far to the right and to the front an object stands, in scene units.

    The object comes from a scene graph or from `describe`.
    """
    if "3d_coords" not in thing:
        return thing["position"][0], thing["position"][1]
    x, y, _ = thing["3d_coords"]
    return x * RIGHT[0] + y * RIGHT[1], x * FRONT[0] + y * FRONT[1]


def scene_table(scene: Mapping[str, Any]) -> np.ndarray:
    """Return the true table of a CLEVR scene graph, float32 (10, 19), in the order of its objects."""
    right = scene["directions"]["right"]
    front = scene["directions"]["front"]
    if len(scene["objects"]) > SLOTS:
        raise ValueError(f"it has {len(scene['objects'])} objects and a table holds {SLOTS}")
    table = np.zeros((SLOTS, FEATURES), np.float32)
    for row, thing in zip(table, scene["objects"], strict=False):
        coordinates = thing["3d_coords"]
        position = np.array([np.dot(coordinates, right), np.dot(coordinates, front), coordinates[2]])
        row[PRESENCE] = 1
        row[POSITION] = (position + 4) / 8
        for attribute, values in ATTRIBUTES.items():
            if thing[attribute] not in values:
                raise ValueError(f"{thing[attribute]!r} is not a CLEVR {attribute}")
            row[COLUMNS[attribute].start + values.index(thing[attribute])] = 1
    return table


def first_draw(tables: Tables) -> Tables:
    """Return one table for each image, (images, 10, 19), where the images may have several draws each."""
    return tables[:, 0] if tables.ndim == 4 else tables


def describe(table: np.ndarray, least: float = 0.5) -> list[dict[str, Any]]:
    """Return the objects of a (10, 19) table in words, leaving out those with a presence below `least`."""
    return [_describe_row(row) for row in table if row[PRESENCE] >= least]


def _describe_row(row: np.ndarray) -> dict[str, Any]:
    """Return one object's likeliest attributes, its position in scene units, and its presence."""
    thing: dict[str, Any] = {}
    for attribute, values in ATTRIBUTES.items():
        thing[attribute] = values[int(row[COLUMNS[attribute]].argmax())]
    thing["position"] = [float(scaled) * 8 - 4 for scaled in row[POSITION]]
    thing["presence"] = float(row[PRESENCE])
    return thing
