"""A tiny dataset in the CLEVR-Hans layout, whose images plainly show their class."""

import colorsys
import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from sassy_ray.clevr.scenes.objects import ATTRIBUTES

DIRECTIONS = {"right": [0.6563, 0.7545, 0.0], "front": [0.7545, -0.6563, 0.0]}
RULES = [
    ({"size": "large", "shape": "cube"}, {"size": "large", "shape": "cylinder"}),
    ({"size": "small", "material": "metal", "shape": "cube"}, {"size": "small", "shape": "sphere"}),
    (
        {"size": "large", "color": "blue", "shape": "sphere"},
        {"size": "small", "color": "yellow", "shape": "sphere"},
    ),
]
CONFOUNDERS = {0: ({"color": "gray"}, {}), 1: ({}, {"material": "metal"})}
BYSTANDER = {"size": "small", "shape": "cylinder"}  # part of no rule


def write_dataset(folder, per_class=(6, 3, 3), classes=3, size=(48, 32), seed=0, scenes=True) -> Path:
    """Write train, val and test. Each class has its own hue; classes past the third have no rule."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    for split, count in zip(("train", "val", "test"), per_class, strict=True):
        (folder / split / "images").mkdir(parents=True)
        graphs = []
        for label in range(classes):
            hue = np.array(colorsys.hsv_to_rgb(label / classes, 1, 200))
            for index in range(count):
                name = f"CLEVR_Hans_classid_{label}_{index:06d}.png"
                pixels = (hue + rng.integers(0, 56, (size[1], size[0], 3))).astype(np.uint8)
                Image.fromarray(pixels).convert("RGBA").save(folder / split / "images" / name)
                objects = draw_objects(rng, label, confounded=split != "test")
                graph = {"image_filename": name, "image_index": index, "class_id": label}
                graphs.append(graph | {"directions": DIRECTIONS, "objects": objects})
        rng.shuffle(graphs)
        if scenes:
            merged = folder / split / f"CLEVR_HANS_scenes_{split}.json"
            merged.write_text(json.dumps({"scenes": graphs}, indent=1))
    return folder


def draw_objects(rng, label, confounded):
    wanted = RULES[label] if label < len(RULES) else (BYSTANDER, BYSTANDER)
    if confounded and label in CONFOUNDERS:
        wanted = [rule | extra for rule, extra in zip(wanted, CONFOUNDERS[label], strict=True)]
    objects = []
    for fixed in [*wanted, *[BYSTANDER] * rng.integers(1, 4)]:
        thing = {name: values[rng.integers(len(values))] for name, values in ATTRIBUTES.items()} | fixed
        height = 0.7 if thing["size"] == "large" else 0.35
        objects.append(thing | {"3d_coords": [*rng.uniform(-3, 3, 2).round(3).tolist(), height]})
    return objects


def write_zip(folder, name="dataset") -> Path:
    """Pack a folder, itself included, into a zip beside it."""
    return Path(shutil.make_archive(str(folder.parent / name), "zip", folder.parent, folder.name))


def write_photos(
    folder, per_group=(4, 2, 2), classes=("cat", "dog"), places=("indoors", "outdoors")
) -> list[dict]:
    """Images whose hue shows the class, and the rows of a table of them."""
    rng, rows = np.random.default_rng(0), []
    (Path(folder) / "images").mkdir(parents=True)
    for split, count in zip(("train", "val", "test"), per_group, strict=True):
        for (number, label), place, _ in product(enumerate(classes), places, range(count)):
            hue = np.array(colorsys.hsv_to_rgb(number / len(classes), 1, 200))
            name = f"images/{len(rows):03}.png"
            Image.fromarray((hue + rng.integers(0, 56, (16, 16, 3))).astype(np.uint8)).save(
                Path(folder, name)
            )
            rows.append({"filename": name, "label": label, "split": split, "place": place})
    return rows


def write_table(file, rows, **options) -> Path:
    pd.DataFrame(rows).to_csv(file, index=False, **options)
    return Path(file)
