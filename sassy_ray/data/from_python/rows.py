"""Turns a DataFrame, a pair of images and labels, or a torch or Hugging Face Dataset into rows.

Each is known by what it can do, so that neither torch nor `datasets` is imported.
"""

import dataclasses
import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from sassy_ray.common.errors import InputError
from sassy_ray.data.from_python.pictures import Loaded, as_array

ITEMS_REREAD = 16  # of a Dataset, to see whether it gives the same images each time
IMAGE = "image"  # the column of images, where the data has no columns
Row = dict[str, Any]


def is_python_data(data: Any) -> bool:
    """Tell whether `data` holds images, as against naming a path or several."""
    if isinstance(data, str | bytes | os.PathLike | set):
        return False
    if isinstance(data, list | tuple):
        return bool(data) and not isinstance(data[0], str | os.PathLike)
    return hasattr(data, "__getitem__") or hasattr(data, "__iter__")


def kind_of(data: Any) -> str:
    """Name the data for the report, such as `DataFrame`, `arrays` or `ImageFolder`."""
    if isinstance(data, Mapping):
        return kind_of(next(iter(data.values())))
    return "arrays" if isinstance(data, list | tuple) else type(data).__name__


def known_length(data: Any) -> int:
    """Return the number of images, or 0 if that shows only as they are read."""
    images = data[0] if _is_a_pair(data) else data
    return len(images) if isinstance(images, Sized) else 0


def rows_of(data: Any) -> Iterator[Row]:
    """Yield a row for each image, with a cell that holds it or its path."""
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return iter(data.rename(columns=str).to_dict("records"))
    if getattr(data, "features", None) is not None and hasattr(data, "cast_column"):
        return _hugging_face_rows(data)
    if hasattr(data, "batch_sampler"):
        raise InputError(
            "data is a DataLoader, which gives batches. Pass its dataset, as data=loader.dataset."
        )
    if _is_a_pair(data):
        return _paired_rows(*data)
    if not is_python_data(data) or isinstance(data, Mapping) or hasattr(data, "shape"):
        raise InputError(
            "data must be a path, a DataFrame, a pair (images, labels), a Dataset, or a dict of those "
            f"by split, not {reprlib.repr(data)}."
        )
    return _dataset_rows(data)


def plain_value(cell: Any) -> Any:
    """Return a tensor or an array of one number as that number, and anything else as it is."""
    if hasattr(cell, "shape") and np.prod(cell.shape) == 1:
        return cell.item()
    return cell


def _is_a_pair(data: Any) -> bool:
    return isinstance(data, list | tuple) and len(data) == 2


def _paired_rows(images: Any, labels: Any) -> Iterator[Row]:
    if not isinstance(images, Sized) or not isinstance(labels, Sized) or len(images) != len(labels):
        raise InputError(
            "data=(images, labels) needs two arrays or lists of one length. Give each image a label."
        )
    assert isinstance(images, Iterable) and isinstance(labels, Iterable)
    for image, label in zip(images, labels, strict=True):
        yield {IMAGE: image, "label": _label(label)}


def _label(cell: Any) -> Any:
    label = plain_value(cell)
    if isinstance(label, float) and label.is_integer():
        return int(label)
    if not isinstance(label, str | int):
        raise InputError(
            f"a label must be one whole number or one name, not {reprlib.repr(cell)}. "
            "If each class has a column, pass labels.argmax(1). Splits go in a dict of train, val and test."
        )
    return label


def _hugging_face_rows(dataset: Any) -> Iterator[Row]:
    """Yield the rows as they are stored, with each image's own bytes and each class's name."""
    class_names = {}
    for column, feature in dataset.features.items():
        if type(feature).__name__ == "Image":
            dataset = dataset.cast_column(column, dataclasses.replace(feature, decode=False))
        elif type(feature).__name__ == "ClassLabel":
            class_names[column] = dict(enumerate(feature.names))
    for row in dataset.with_format(None):
        # A hidden label is -1, which has no name.
        yield row | {column: names.get(row[column]) for column, names in class_names.items()}


def _dataset_rows(dataset: Any) -> Iterator[Row]:
    """Yield the items of a torch Dataset: dicts, or pairs of an image and a label."""
    items: Iterable[Any] = dataset
    if isinstance(dataset, Sized) and not hasattr(dataset, "__iter__"):
        _refuse_random_images(dataset)
        items = (dataset[index] for index in range(len(dataset)))  # type: ignore[index]
    for index, item in enumerate(items):
        if isinstance(item, Mapping):
            yield dict(item)
            continue
        if not isinstance(item, list | tuple) or len(item) != 2:
            raise InputError(
                f"a Dataset's items must be pairs (image, label) or dicts, not {reprlib.repr(item)}. "
                "For groups or subjects, return a dict with the keys image, label, and group or subject."
            )
        whole, position = _without_subsets(dataset, index)
        image, label = item[0], _label(item[1])
        if samples := getattr(whole, "imgs", None):  # as torchvision's ImageFolder has
            image = Loaded(image, samples[position])
        yield {IMAGE: image, "label": _class_name(whole, label)}


def _without_subsets(dataset: Any, index: int) -> tuple[Any, int]:
    """Return the dataset that an item of a torch Subset comes from, and its index there."""
    while hasattr(dataset, "dataset") and hasattr(dataset, "indices"):
        index = int(dataset.indices[index])
        dataset = dataset.dataset
    return dataset, index


def _class_name(dataset: Any, label: Any) -> Any:
    """Return the name that a torchvision dataset has for a label, unless it has changed its labels."""
    names = {number: name for name, number in getattr(dataset, "class_to_idx", {}).items()}
    if getattr(dataset, "target_transform", None) is not None:
        return label
    return names.get(label, label)


def _refuse_random_images(dataset: Any) -> None:
    for index in range(min(len(dataset), ITEMS_REREAD)):
        if _pixels_in(dataset[index]) != _pixels_in(dataset[index]):
            raise InputError(
                f"the {type(dataset).__name__} gives another image each time for item {index}, so no "
                "result could be repeated. Pass it without its random transforms."
            )


def _pixels_in(item: Any) -> list[bytes]:
    cells = item.values() if isinstance(item, Mapping) else item
    if not isinstance(cells, Iterable):
        return []
    return [
        as_array(cell).tobytes()
        for cell in cells
        if hasattr(cell, "__array_interface__") or hasattr(cell, "detach")
    ]
