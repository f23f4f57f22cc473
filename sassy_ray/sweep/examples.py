"""A few training images under each complication, for the report."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from sassy_ray.clevr.scenes.objects import IMAGE_SIZE
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.results import EXAMPLES, read_table
from sassy_ray.runs.storage import Storage
from sassy_ray.study.complications import Condition, as_condition
from sassy_ray.usercode.faults import users_code

PER_COMPLICATION = 6


def examples(storage: Storage, run: Manifest, conditions: Mapping[str, Condition]) -> pa.Table:
    """`examples.parquet`, with those that it lacks: of this grid's complications, and of built-in ones."""
    stored = read_table(storage, "examples").to_pylist()
    seeds = {trial.complication: trial.seed for trial in reversed(run.trials)}
    rows: list[dict[str, Any]] = []
    for name, info in run.complications.items():
        is_own = any(part.code for part in info.parts)
        held = [row for row in stored if row["complication"] == name]
        if name in conditions and (is_own or not held):  # the user's code may have changed
            with users_code(f"the complication {name}"):
                held = _examples_of(run, conditions[name], seeds[name])
        rows += held or (_examples_of(run, as_condition(name), seeds[name]) if not is_own else [])
    return pa.Table.from_pylist(rows, EXAMPLES)


def _examples_of(run: Manifest, condition: Condition, seed: int) -> list[dict[str, Any]]:
    dataset, train = run.data, run.data.split("train")
    sizes = {IMAGE_SIZE, *(info.training.image_size for info in run.models.values())}
    size = min(sizes.difference(dataset.absent(list(sizes))), key=lambda size: abs(size - IMAGE_SIZE))
    chosen = condition.training_set(train.labels, dataset.classes, seed, dataset)
    affected = chosen.edited() | (chosen.labels != chosen.true_labels)
    # Affected images first, and the classes in turn.
    order = (groups := chosen.true_labels * 2 + affected).argsort(kind="stable")
    turn = np.empty(len(chosen), int)
    turn[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    rows = []
    for place in np.lexsort((chosen.true_labels, turn, ~affected))[:PER_COMPLICATION]:
        image, png = chosen.image(dataset.images("train", size), chosen.rows[place]), io.BytesIO()
        Image.fromarray((image * 255).round().astype(np.uint8)).resize((IMAGE_SIZE, IMAGE_SIZE)).save(
            png, "PNG"
        )
        row: dict[str, Any] = {"complication": condition.name, "image": str(train.names[chosen.rows[place]])}
        row |= {"png": png.getvalue(), "label": chosen.labels[place], "true_label": chosen.true_labels[place]}
        rows.append(row | {"class_counts": np.bincount(chosen.true_labels, minlength=chosen.classes)})
    return rows
