"""A few training images under each complication, for the report."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.schemas import EXAMPLES
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import read_table
from sassy_ray.study.complications import Condition, as_condition
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.usercode.faults import users_code

PER_COMPLICATION = 6  # images
SHOWN_SIZE = 128  # pixels


def example_images(storage: Storage, manifest: Manifest, conditions: Mapping[str, Condition]) -> pa.Table:
    """Return what `examples.parquet` should hold: its stored rows, and any that can be made and are missing.

    A user's complication is shown anew whenever it is among the `conditions`, since its code may have
    changed. Otherwise it cannot be, as the run does not have its code.
    """
    stored = read_table(storage, "examples").to_pylist()
    first_seeds = {trial.complication: trial.seed for trial in reversed(manifest.trials)}
    rows: list[dict[str, Any]] = []
    for name, info in manifest.complications.items():
        is_users = any(part.code for part in info.parts)
        own_rows = [row for row in stored if row["complication"] == name]
        if name in conditions and (is_users or not own_rows):
            with users_code(f"the complication {name}"):
                own_rows = _examples_of(manifest, conditions[name], first_seeds[name])
        elif not own_rows and not is_users:
            own_rows = _examples_of(manifest, as_condition(name), first_seeds[name])
        rows += own_rows
    return pa.Table.from_pylist(rows, EXAMPLES)


def _examples_of(manifest: Manifest, condition: Condition, seed: int) -> list[dict[str, Any]]:
    """Return the rows of `examples.parquet` for one condition. Under --folds they are of the first fold."""
    dataset = manifest.data_of(manifest.trials[0])
    train = dataset.split("train")
    images = dataset.images("train", _nearest_cached_size(manifest))
    training_set = condition.training_set(train.labels, dataset.classes, seed, dataset)
    class_counts = np.bincount(training_set.true_labels, minlength=training_set.classes)

    rows = []
    for index in _most_telling_first(training_set)[:PER_COMPLICATION]:
        row_in_split = training_set.rows[index]
        rows.append(
            {
                "complication": condition.name,
                "image": str(train.names[row_in_split]),
                "png": _as_png(training_set.image(images, row_in_split)),
                "label": training_set.labels[index],
                "true_label": training_set.true_labels[index],
                "class_counts": class_counts,
            }
        )
    return rows


def _nearest_cached_size(manifest: Manifest) -> int:
    """Return the size nearest to the one that is shown, among those at which the cache has the images."""
    sizes = {SHOWN_SIZE, *(info.training.image_size for info in manifest.models.values())}
    cached = sizes.difference(manifest.data.absent(list(sizes)))
    return min(cached, key=lambda size: abs(size - SHOWN_SIZE))


def _most_telling_first(training_set: TrainingSet) -> np.ndarray:
    """Order a training set's indices: the images that the complication affects first, the classes in turn."""
    is_affected = training_set.edited() | (training_set.labels != training_set.true_labels)
    # An image's turn is how many before it are of its class, and as affected as it is.
    kinds = training_set.true_labels * 2 + is_affected
    by_kind = kinds.argsort(kind="stable")
    first_of_kind = np.searchsorted(kinds[by_kind], kinds[by_kind])
    turns = np.empty(len(training_set), int)
    turns[by_kind] = np.arange(len(by_kind)) - first_of_kind
    return np.lexsort((training_set.true_labels, turns, ~is_affected))


def _as_png(image: np.ndarray) -> bytes:
    """Encode an image with values in [0, 1], at the size that is shown."""
    pixels = (image * 255).round().astype(np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels).resize((SHOWN_SIZE, SHOWN_SIZE)).save(png, "PNG")
    return png.getvalue()
