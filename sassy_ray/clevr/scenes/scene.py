"""One finished scene: its image, and its graph with CLEVR-Hans's keys."""

from typing import Any

import numpy as np
from PIL import Image

from sassy_ray.clevr.scenes import studio
from sassy_ray.clevr.scenes.masks import encode_mask
from sassy_ray.clevr.scenes.objects import FRONT, RIGHT
from sassy_ray.clevr.scenes.rules import Rules
from sassy_ray.clevr.scenes.sampler import draw_count, draw_objects
from sassy_ray.common.errors import InputError

MIN_PIXELS = 21  # CLEVR's 200 of 480x320
TRIES = 1000
DIRECTIONS = {
    "right": list(RIGHT),
    "left": [-v for v in RIGHT],
    "front": list(FRONT),
    "behind": [-v for v in FRONT],
    "above": [0.0, 0.0, 1.0],
    "below": [0.0, 0.0, -1.0],
}


def make_scene(
    rules: Rules, label: int, holds: bool | None, rng: np.random.Generator, with_also: bool = False
) -> tuple[Image.Image, dict[str, Any]]:
    """A scene of class `label` in which every object shows. `holds` is as for `draw_objects`."""
    count = draw_count(rules, label, rng, with_also)  # kept through the retries, which favour sparse scenes
    for _ in range(TRIES):
        things, camera = draw_objects(rules, label, count, holds, rng, with_also), studio.draw_camera(rng)
        owners = studio.owners(things, camera)
        if np.bincount(owners.ravel() + 1, minlength=count + 1)[1:].min() >= MIN_PIXELS:
            break
    else:
        raise InputError(f"class {label}: some of {count} objects are always hidden. Lower max_objects.")

    for index, thing in enumerate(things):
        across, down, depth = studio.project(camera, thing["3d_coords"])
        mask = owners == index
        columns, rows = np.flatnonzero(mask.any(0)).tolist(), np.flatnonzero(mask.any(1)).tolist()
        thing["idx"] = index + 1
        thing["pixel_coords"] = [round(across * studio.SIZE), round(down * studio.SIZE), depth]
        thing["bbox"] = [columns[0], rows[0], columns[-1] + 1 - columns[0], rows[-1] + 1 - rows[0]]
        thing["mask"] = encode_mask(mask)
    graph = {
        "class_id": label,
        "confounder_holds": rules.classes[label].confounder_holds(things),
        "objects": things,
        "directions": DIRECTIONS,
        "relationships": _relationships(np.array([thing["3d_coords"] for thing in things])),
    }
    return studio.photograph(things, camera, rng), graph


def _relationships(places: np.ndarray) -> dict[str, list[list[int]]]:
    """For each direction and object, the objects that lie that way from it."""
    along = {name: places @ DIRECTIONS[name] for name in ("right", "left", "front", "behind")}
    return {name: [np.flatnonzero(v > own).tolist() for own in v] for name, v in along.items()}
