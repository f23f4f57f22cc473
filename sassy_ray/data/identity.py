"""Works out which dataset a listing is: its splits, its classes and the digests of its content."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sassy_ray.common import terminal
from sassy_ray.common.cache import digest
from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data.annotations import KnownRules
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.listing import ListedRows, Listing
from sassy_ray.data.splits import (
    Splitter,
    StoredSplits,
    note_on_made_splits,
    note_on_shared_images,
    split_indices,
)

BOOKKEEPING = ("image_filename", "image_index", "class_id", "split", "info")  # keys that describe no scene


@dataclass(frozen=True)
class ListedDataset:
    """A dataset that has been read and checked, with all that it takes to write it into the cache."""

    dataset: Dataset
    listing: Listing
    rows: ListedRows
    splits: dict[str, np.ndarray]  # the indices in `rows` of each split's images


def identify_listing(
    listing: Listing, path: Path, given_splits: StoredSplits | Splitter | None = None
) -> ListedDataset:
    """Read every file of a source, settle its splits, and refuse classes that cannot be studied."""
    rows = listing.read_rows(f"Checking {path.name}")
    splits = split_indices(rows, given_splits)
    classes = max(rows.labels) + 1
    notes = [note_on_made_splits(rows, listing.columns), *listing.notes, note_on_shared_images(rows, splits)]
    known = _known_rules(listing, splits["train"], classes, path)
    dataset = Dataset(
        name=path.name,
        digest=_content_digest(listing, rows, splits),
        classes=classes,
        counts={split: len(indices) for split, indices in splits.items()},
        rendered=listing.is_rendered,
        class_names=listing.class_folders or listing.class_names,
        group_values=listing.group_values,
        columns=listing.columns,
        notes=[note for note in notes if note],
        test_digest=_test_digest(listing, rows, splits["test"]) if listing.columns else "",
        rules=known.rules,
        benchmark=known.benchmark,
    )
    _check_classes(dataset, rows, splits, path)
    return ListedDataset(dataset, listing, rows, splits)


def _content_digest(listing: Listing, rows: ListedRows, splits: dict[str, np.ndarray]) -> str:
    """Digest all that can change a result. Runs are continued and pooled by it, so its value is fixed."""
    split_of = {row: split for split, indices in splits.items() for row in indices.tolist()}
    row_digests = []
    for row, image in enumerate(listing):
        scene = {key: value for key, value in (image.scene or {}).items() if key not in BOOKKEEPING}
        row_digest = digest(split_of[row], image.name, image.label, rows.checksums[row].hex(), scene)
        if listing.columns:
            has_true_labels = bool(listing.columns.true_label)
            row_digest += digest(_class_and_group(listing, rows, row), image.truth, has_true_labels)
        row_digests.append(row_digest)

    content = hashlib.sha256()
    for row in split_of:  # split by split
        content.update(row_digests[row].encode())
    return content.hexdigest()


def _test_digest(listing: Listing, rows: ListedRows, test: np.ndarray) -> str:
    """Digest a table's test images, classes and groups, which tells whether two studies share a test set."""
    content = hashlib.sha256()
    for row in test:
        content.update(digest(rows.checksums[row].hex(), _class_and_group(listing, rows, row)).encode())
    return content.hexdigest()


def _class_and_group(listing: Listing, rows: ListedRows, row: int) -> tuple[str, list[str]]:
    """Return a table's own words for a row's class and, if it has groups, for the row's group."""
    group = [listing.group_values[rows.groups[row]]] if listing.group_values else []
    return listing.class_names[rows.labels[row]], group


def _known_rules(listing: Listing, train: np.ndarray, classes: int, path: Path) -> KnownRules:
    if listing.annotator is None:
        return KnownRules(rules=[], benchmark="")
    rendered_at = path if listing.is_rendered else None
    return listing.annotator.known_rules(listing.annotated(train), len(train), classes, rendered_at)


def _check_classes(dataset: Dataset, rows: ListedRows, splits: dict[str, np.ndarray], path: Path) -> None:
    """Refuse a single class, an empty split or a class that train lacks. Warn if val or test lacks one."""
    if dataset.classes == 1:
        raise InputError(
            f"every image in {path} is of class {dataset.class_name(0)}. A study needs two classes or more."
        )
    for split, indices in splits.items():
        if len(indices) == 0:
            raise InputError(f"{path} has too few images of each class to make a {split} split. Add more.")
        present = {rows.labels[row] for row in indices}
        absent = [dataset.class_name(label) for label in range(dataset.classes) if label not in present]
        if not absent:
            continue
        fault = f"{path}: {split} has no image of class {first_few(absent)}"
        if split != "train":
            terminal.warn(f"{fault}, so {split} accuracy says nothing about that class.")
        elif dataset.class_names:
            raise InputError(f"{fault}. Add training images of that class, or correct its name.")
        else:
            raise InputError(
                f"{fault}, and the dataset's labels go up to {dataset.classes - 1}. "
                "Add training images of that class, or number the classes from 0 without gaps."
            )
