"""Compare rendered scenes with real ones, with and without the two switches that CLEVR-Hans7's rules set."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from sassy_ray.clevr.inputs.bank import perceive, slot_noise
from sassy_ray.clevr.logic.bits import Scenes, kinds_in
from sassy_ray.clevr.models.slot_attention import load_slot_attention
from sassy_ray.clevr.scenes import studio
from sassy_ray.clevr.scenes.objects import IMAGE_SIZE
from sassy_ray.clevr.scenes.rules import CLEVR_HANS7, Rules
from sassy_ray.clevr.scenes.scene import make_scene
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.data.images import load_images

REAL_FRAME = (480, 320)  # the size of a real image, in which its `pixel_coords` are given
TOP_SHARE = 0.8  # of a cylinder's radius, which leaves out its rim
FEWEST_PIXELS = 8  # that must show of a top

Graph = dict[str, Any]


def mean_and_error(values: np.ndarray) -> str:
    return f"{values.mean():.2f} ± {values.std(ddof=1) / np.sqrt(len(values)):.2f}"


def print_contents(title: str, images: np.ndarray, labels: np.ndarray, weights: str) -> None:
    """Print how many objects Slot Attention sees in a scene, and how often one repeats the rule's."""
    model = load_slot_attention(SLOT_WEIGHTS.fetch(weights))
    tables = []
    for row, image in enumerate(images):
        (drawn,) = perceive(model, image[None], [slot_noise(0, "val", [row], draws=1)])
        tables.append(drawn[0, 0].numpy())
    scenes = Scenes.of(np.array(tables))

    repeats = []
    for kinds, label in zip(scenes.kinds, labels, strict=True):
        patterns = CLEVR_HANS7.classes[label].patterns
        repeats.append(kinds_in(patterns)[kinds].sum() > len(patterns))
    print(f"{title}: {mean_and_error(scenes.sizes)} objects, a repeat in {mean_and_error(np.array(repeats))}")


def rendered(rules: Rules, labels: np.ndarray) -> np.ndarray:
    """Render a validation scene of each of these classes."""
    rng = np.random.default_rng(0)
    images = []
    for label in labels.tolist():
        rule = rules.classes[label]
        with_also = rng.random() < rule.also_share
        image, _ = make_scene(rules, label, True if rule.confounded else None, rng, with_also)
        images.append(np.asarray(image))
    return np.array(images)


def camera_of(graph: Graph) -> np.ndarray:
    """Fit the camera of a real scene to where its objects appear."""

    def misses(eye: np.ndarray) -> np.ndarray:
        camera = studio.camera_at(eye)
        projected = [studio.project(camera, thing["3d_coords"])[:2] for thing in graph["objects"]]
        real = [thing["pixel_coords"][:2] for thing in graph["objects"]]
        return (np.multiply(projected, REAL_FRAME) - real).ravel()

    return studio.camera_at(least_squares(misses, studio.EYE).x)


def metal_tops(things: list[Graph], camera: np.ndarray) -> list[np.ndarray]:
    """Return a mask of the top of each metal cylinder that shows."""
    offsets = (np.arange(IMAGE_SIZE) + 0.5) / IMAGE_SIZE - 0.5
    eye, axis, across, down = camera
    rays = axis + offsets[None, :, None] * across + offsets[:, None, None] * down
    segmentation = studio.segment(things, camera)

    masks = []
    for index, thing in enumerate(things):
        if (thing["shape"], thing["material"]) != ("cylinder", "metal"):
            continue
        x, y, radius = thing["3d_coords"]
        at_its_height = eye + rays * (2 * radius - eye[2]) / rays[..., 2:]
        from_centre = np.hypot(at_its_height[..., 0] - x, at_its_height[..., 1] - y)
        masks.append((segmentation == index) & (from_centre < TOP_SHARE * radius))
    return [mask for mask in masks if mask.sum() >= FEWEST_PIXELS]


def print_tops(split: Path) -> None:
    """Render real scene graphs again, and print the contrast on metal cylinders' tops, in levels of 255."""
    graphs = json.loads((split / f"CLEVR_HANS_scenes_{split.name}.json").read_text())["scenes"]
    rng = np.random.default_rng(0)
    contrasts: dict[str, list[float]] = {"real": [], "full grain": [], "faint grain": []}
    for graph in graphs:
        things = [{"rotation": 0} | thing for thing in graph["objects"]]
        camera = camera_of(graph)
        images = {
            "real": load_images([split / "images" / graph["image_filename"]], IMAGE_SIZE)[0],
            "full grain": np.asarray(studio.photograph(things, camera, rng)),
            "faint grain": np.asarray(studio.photograph(things, camera, rng, faint_grain=True)),
        }
        for mask in metal_tops(things, camera):
            for name, image in images.items():
                contrasts[name].append(image[mask].max(1).std())
    for name, values in contrasts.items():
        print(f"{name}: a contrast of {mean_and_error(np.array(values))} on {len(values)} tops")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hans7", type=Path, help="real CLEVR-Hans7 validation images, under their own names")
    parser.add_argument("hans3", type=Path, help="a real CLEVR-Hans3 split's folder, with its scenes file")
    parser.add_argument("--each", type=int, default=10, help="how many real images of each class to read")
    parser.add_argument("--slot-weights", default="published")
    options = parser.parse_args()

    classes = np.arange(len(CLEVR_HANS7.classes))
    files = []
    for label in classes:
        files += sorted(options.hans7.rglob(f"*classid_{label}_*.png"))[: options.each]
    real = load_images(files, IMAGE_SIZE)
    print_contents("real", real, classes.repeat(options.each), options.slot_weights)

    labels = classes.repeat(100)
    for uniform_extras in (False, True):
        images = rendered(replace(CLEVR_HANS7, uniform_extras=uniform_extras), labels)
        print_contents(f"rendered, {uniform_extras=}", images, labels, options.slot_weights)
    print_tops(options.hans3)


if __name__ == "__main__":
    main()
