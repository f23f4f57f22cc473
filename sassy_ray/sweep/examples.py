"""A few training images under each complication, for the report."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from sassy_ray.data.dataset import Dataset
from sassy_ray.runs.records import parquet_bytes
from sassy_ray.runs.results import EXAMPLES, read_table
from sassy_ray.runs.storage import Storage
from sassy_ray.scenes.objects import IMAGE_SIZE
from sassy_ray.study.complications import Condition
from sassy_ray.study.grid import Axes
from sassy_ray.usercode.faults import users_code

PER_COMPLICATION = 6


def examples(storage: Storage, dataset: Dataset, axes: Axes) -> bytes:
    """`examples.parquet`, with the images that it holds of complications outside this grid."""
    stored = read_table(storage, "examples")
    rows = [row for row in stored.to_pylist() if row["complication"] not in axes.conditions] if stored else []
    for name, condition in axes.conditions.items():
        with users_code(f"the complication {name}"):
            rows += _examples_of(dataset, condition, axes.seeds[0])
    return parquet_bytes(pa.Table.from_pylist(rows, EXAMPLES))


def _examples_of(dataset: Dataset, condition: Condition, seed: int) -> list[dict[str, Any]]:
    train = dataset.split("train")
    chosen = condition.training_set(train.labels, dataset.classes, seed)
    affected = chosen.edited() | (chosen.labels != chosen.true_labels)
    # Affected images first, and the classes in turn.
    turn = np.zeros(len(chosen), int)
    for group in np.unique(groups := chosen.true_labels * 2 + affected):
        turn[groups == group] = np.arange(np.sum(groups == group))
    rows = []
    for place in np.lexsort((chosen.true_labels, turn, ~affected))[:PER_COMPLICATION]:
        image, png = chosen.image(dataset.images("train", IMAGE_SIZE), chosen.rows[place]), io.BytesIO()
        Image.fromarray((image * 255).round().astype(np.uint8)).save(png, "PNG")
        row = {"complication": condition.name, "image": train.names[chosen.rows[place]]}
        row |= {"png": png.getvalue(), "label": chosen.labels[place], "true_label": chosen.true_labels[place]}
        rows.append(row | {"class_counts": np.bincount(chosen.true_labels, minlength=chosen.classes)})
    return rows
