"""Make one finished scene: its image, and its scene graph with CLEVR-Hans's keys."""

from typing import Any

import numpy as np
from PIL import Image

from sassy_ray.clevr.scenes import studio
from sassy_ray.clevr.scenes.masks import encode_mask
from sassy_ray.clevr.scenes.objects import FRONT, RIGHT
from sassy_ray.clevr.scenes.placement import PlacedThing
from sassy_ray.clevr.scenes.rules import Rules
from sassy_ray.clevr.scenes.sampler import draw_count, draw_objects
from sassy_ray.common.errors import InputError

MIN_PIXELS = 21  # that must show of each object; the same share of the image as CLEVR's 200 of 480x320
TRIES = 1000  # attempts to draw a scene in which every object shows
DIRECTIONS = {
    "right": list(RIGHT),
    "left": [-component for component in RIGHT],
    "front": list(FRONT),
    "behind": [-component for component in FRONT],
    "above": [0.0, 0.0, 1.0],
    "below": [0.0, 0.0, -1.0],
}


def make_scene(
    rules: Rules, label: int, holds: bool | None, rng: np.random.Generator, with_also: bool = False
) -> tuple[Image.Image, dict[str, Any]]:
    """Return the image and the graph of a random scene of class `label`, in which every object shows.

    `holds` and `with_also` are as for `draw_objects`.
    """
    # The number of objects is drawn outside the loop, or hidden objects would favour sparse scenes.
    count = draw_count(rules, label, rng, with_also)
    for _ in range(TRIES):
        things = draw_objects(rules, label, count, holds, rng, with_also)
        camera = studio.draw_camera(rng)
        segmentation = studio.segment(things, camera)
        visible_pixels = np.bincount(segmentation[segmentation >= 0], minlength=len(things))
        if visible_pixels.min() >= MIN_PIXELS:
            break
    else:
        raise InputError(f"class {label}: some of {count} objects are always hidden. Lower max_objects.")

    for index, thing in enumerate(things):
        _add_image_keys(thing, index, camera, segmentation == index)
    graph = {
        "class_id": label,
        "confounder_holds": rules.classes[label].confounder_holds(things),
        "objects": things,
        "directions": DIRECTIONS,
        "relationships": relationships(np.array([thing["3d_coords"] for thing in things])),
    }
    return studio.photograph(things, camera, rng, rules.faint_grain), graph


def relationships(positions: np.ndarray) -> dict[str, list[list[int]]]:
    """Return, for each direction and each object, the indices of the objects that lie that way from it."""
    result = {}
    for direction in ("right", "left", "front", "behind"):
        distances = positions @ DIRECTIONS[direction]
        result[direction] = [np.flatnonzero(distances > own).tolist() for own in distances]
    return result


def _add_image_keys(thing: PlacedThing, index: int, camera: np.ndarray, mask: np.ndarray) -> None:
    """Record in an object where it appears in the image."""
    across, down, depth = studio.project(camera, thing["3d_coords"])
    columns = np.flatnonzero(mask.any(0)).tolist()
    rows = np.flatnonzero(mask.any(1)).tolist()
    width = columns[-1] + 1 - columns[0]
    height = rows[-1] + 1 - rows[0]
    thing["idx"] = index + 1
    thing["pixel_coords"] = [round(across * studio.SIZE), round(down * studio.SIZE), depth]
    thing["bbox"] = [columns[0], rows[0], width, height]
    thing["mask"] = encode_mask(mask)
