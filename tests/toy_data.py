"""Tiny datasets whose images plainly show their class: in the CLEVR-Hans layout, or described by a table."""

import colorsys
import json
import re
import shutil
from itertools import chain, product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from sassy_ray.clevr.scenes.objects import ATTRIBUTES
from sassy_ray.data.image_files import is_image

SPLITS = ("train", "val", "test")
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
    folder = Path(folder)
    rng = np.random.default_rng(seed)
    for split, count in zip(SPLITS, per_class, strict=True):
        (folder / split / "images").mkdir(parents=True)
        graphs = []
        for label, index in product(range(classes), range(count)):
            name = f"CLEVR_Hans_classid_{label}_{index:06d}.png"
            noisy_image(rng, label / classes, size).convert("RGBA").save(folder / split / "images" / name)
            objects = draw_objects(rng, label, confounded=split != "test")
            graph = {"image_filename": name, "image_index": index, "class_id": label}
            graphs.append(graph | {"directions": DIRECTIONS, "objects": objects})
        rng.shuffle(graphs)
        if scenes:
            merged = folder / split / f"CLEVR_HANS_scenes_{split}.json"
            merged.write_text(json.dumps({"scenes": graphs}, indent=1))
    return folder


def noisy_image(rng, hue, size):
    """Return an image of one hue, which is in [0, 1), with noise that makes it unlike any other."""
    width, height = size
    colour = np.array(colorsys.hsv_to_rgb(hue, 1, 200))
    return Image.fromarray((colour + rng.integers(0, 56, (height, width, 3))).astype(np.uint8))


def draw_objects(rng, label, confounded):
    """Return the objects of a scene: those that its class's rule asks for, and a few bystanders."""
    wanted = RULES[label] if label < len(RULES) else (BYSTANDER, BYSTANDER)
    if confounded and label in CONFOUNDERS:
        wanted = [rule | extra for rule, extra in zip(wanted, CONFOUNDERS[label], strict=True)]
    bystanders = [BYSTANDER] * rng.integers(1, 4)
    objects = []
    for fixed in [*wanted, *bystanders]:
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
    """Write images whose hue shows the class, and return the rows of a table of them."""
    folder = Path(folder)
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    rows = []
    for split, count in zip(SPLITS, per_group, strict=True):
        for label, place, _ in product(classes, places, range(count)):
            name = f"images/{len(rows):03}.png"
            noisy_image(rng, classes.index(label) / len(classes), (16, 16)).save(folder / name)
            rows.append({"filename": name, "label": label, "split": split, "place": place})
    return rows


def write_table(file, rows, **options) -> Path:
    """Write rows, or columns by name, as a CSV file."""
    pd.DataFrame(rows).to_csv(file, index=False, **options)
    return Path(file)


def write_tree(folder, *patterns, each=4) -> Path:
    """Write the files that patterns such as `{train,test}/{cat,dog}/#.png` stand for.

    A `#` makes `each` images, which are numbered through the whole tree. No two images are alike.
    """
    folder = Path(folder)
    written = 0
    for path in chain.from_iterable(map(expanded, patterns)):
        for _ in range(each if "#" in path else 1):
            file = folder / path.replace("#", f"{written:03}")
            written += 1
            file.parent.mkdir(parents=True, exist_ok=True)
            if is_image(path):
                rng = np.random.default_rng(list(str(file.relative_to(folder)).encode()))
                Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).save(file)
            else:
                file.write_text("notes\n")
    return folder


def expanded(pattern) -> list[str]:
    """Expand the braces in a pattern, as a shell does."""
    parts = re.split("[{}]", pattern)
    choices = [part.split(",") if number % 2 else [part] for number, part in enumerate(parts)]
    return ["".join(choice) for choice in product(*choices)]


def write_people(folder, people=12, each=3, seed=0) -> pd.DataFrame:
    """Write distinct images whose colour shows the person, and return a table's rows. Labels are random."""
    folder = Path(folder)
    rng = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True)
    rows = []
    for person, label in enumerate(rng.permutation(people) % 2):
        colour = rng.integers(0, 200, 3)
        for _ in range(each):
            name = f"images/{len(rows):03}.png"
            Image.fromarray((colour + rng.integers(0, 56, (16, 16, 3))).astype(np.uint8)).save(folder / name)
            rows.append({"filename": name, "label": ("ill", "well")[label], "patient_id": f"P{person:02}"})
    return pd.DataFrame(rows)


def blotches(rng, side=96):
    """Return a picture with shapes of several sizes, which survive compression as a photograph's do."""
    layers = []
    for cells in (4, 9, 20):
        coarse = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        layers.append(np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC)))
    return Image.fromarray(np.mean(layers, axis=0).astype(np.uint8))
