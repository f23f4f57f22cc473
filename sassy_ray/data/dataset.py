"""A prepared dataset, and how trials read it from the cache.

Its folder holds two files. `rows.npy` has a row for each image, in the order of the image store.
`splits.npz` names that store, and has an array of indices for each split of each fold. So one index finds
an image's row, its pixels and its features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from sassy_ray.common.cache import cache_dir, digest
from sassy_ray.common.errors import InputError
from sassy_ray.data.arrays import damaged_cache_file, file_version, is_whole, map_array
from sassy_ray.data.columns import Columns
from sassy_ray.data.fixes import Fixes
from sassy_ray.data.image_store import FOLDER, ImageStore, ImageView

MAX_CLASSES = 10_000
UNKNOWN = -1  # as a confounder's flag or a true label
CONFOUNDER_STATES = ("holds", "broken", "")  # what divides a class into groups where no column does
NO_INDICES = np.zeros(0, np.int64)


class SplitIndex(NamedTuple):
    """The store that holds a dataset's images, and the indices in it of each split's images."""

    store: ImageStore
    splits: dict[str, np.ndarray]
    dropped: np.ndarray = NO_INDICES  # of the images that are in no split

    @classmethod
    def load(cls, path: Path, fold: int = 1) -> Self:
        """Read the splits of one fold. A dataset without folds has only the first."""
        try:
            with path.open("rb") as file, np.load(file) as stored:
                store = ImageStore(str(stored["store"]), int(stored["count"]))
                splits = {split: stored[f"{split}-{fold}"] for split in ("train", "val", "test")}
                return cls(store, splits, stored["dropped"])
        except (OSError, ValueError, EOFError, KeyError, BadZipFile) as error:
            raise damaged_cache_file(path) from error

    @staticmethod
    def save(path: Path, folds: Sequence["SplitIndex"]) -> None:
        """Write the indices of all of a dataset's folds, which differ only in their splits."""
        store, _, dropped = folds[0]
        arrays: dict[str, Any] = {"store": store.key, "count": store.count, "dropped": dropped}
        for number, fold in enumerate(folds, 1):
            arrays |= {f"{split}-{number}": indices for split, indices in fold.splits.items()}
        np.savez(path, **arrays)


@lru_cache(maxsize=1)
def _shared_rows(path: Path, version: tuple[int, ...]) -> np.ndarray:
    """Map the rows once for each version of their file. A trial asks for them about ten times."""
    return map_array(path)


@lru_cache(maxsize=32)
def _shared_index(path: Path, fold: int, version: tuple[int, ...]) -> SplitIndex:
    """Read an index once for each version of its file. Callers share its arrays, so they are read-only."""
    index = SplitIndex.load(path, fold)
    for indices in (*index.splits.values(), index.dropped):
        indices.flags.writeable = False
    return index


class Split:
    """The columns of one split, each with a value for every image. A column is read when it is first used."""

    def __init__(self, rows: np.ndarray, indices: np.ndarray) -> None:
        self._rows = rows
        self.indices = indices  # of its images, among the dataset's rows and in the image store

    @cached_property
    def names(self) -> np.ndarray:
        """Each image's name, as the dataset has it."""
        return self._column("name")

    @cached_property
    def labels(self) -> np.ndarray:
        """Each image's class, as int64."""
        return self._column("label")

    @cached_property
    def source_splits(self) -> np.ndarray:
        """The split that the source gave each image. It is another only where this split was made."""
        return self._column("source_split")

    @cached_property
    def tables(self) -> np.ndarray | None:
        """Each image's object table, as float32. None if any image has no scene graph."""
        if not self._has("table") or not self._column("has_table").all():
            return None
        return self._column("table")

    @cached_property
    def confounder_holds(self) -> np.ndarray:
        """Whether the class's confounder holds in each image, as int8: 1, 0 or UNKNOWN."""
        return self._column("holds")

    @cached_property
    def attributes(self) -> np.ndarray:
        """Each image's index in `Dataset.attributes`, as int64."""
        if self._has("group"):
            return self._column("group")
        return 1 - self.confounder_holds.astype(np.int64)

    @cached_property
    def truths(self) -> np.ndarray | None:
        """The classes from --true-label, as int64, or UNKNOWN. Nothing trains on them."""
        return self._column("truth") if self._has("truth") else None

    @cached_property
    def subjects(self) -> np.ndarray:
        """Each image's subject, as text. It is empty where that is unknown."""
        return self._text("subject")

    @cached_property
    def units(self) -> np.ndarray:
        """A number that images share if they share a subject or a picture, in any split. As int64."""
        return self._column("unit") if self._has("unit") else self.indices.astype(np.int64)

    @cached_property
    def reasons(self) -> np.ndarray:
        """Why each image was dropped, or what else is amiss with it. It is empty for most."""
        return self._text("reason")

    def _text(self, column: str) -> np.ndarray:
        return self._column(column) if self._has(column) else np.full(len(self.indices), "")

    def _has(self, column: str) -> bool:
        return column in (self._rows.dtype.names or ())

    def _column(self, column: str) -> np.ndarray:
        return np.asarray(self._rows[column][self.indices])


@dataclass(frozen=True)
class Dataset:
    """A prepared dataset. It holds no path, so it works on any node whose cache has its files."""

    name: str
    digest: str  # of the images, labels, splits and scene graphs
    classes: int
    counts: dict[str, int]  # of the images in each split; with folds, in the first fold's
    rendered: bool  # whether `sassy render` made it
    archive_sha256: str | None = None  # of a download
    class_names: list[str] = field(default_factory=list)  # empty if the classes are only numbered
    group_values: list[str] = field(default_factory=list)  # such as `place 0`; each divides every class
    columns: Columns | None = None  # if it is a table
    notes: list[str] = field(default_factory=list)  # on how it was read and split
    test_digest: str = ""  # of the tested images alone, with their classes and groups
    rules: list[dict[str, Any]] = field(default_factory=list)  # that its classes keep, as in a rule file
    benchmark: str = ""  # the published dataset whose rules its scenes keep
    fold_counts: list[dict[str, int]] = field(default_factory=list)  # each fold's `counts`, if it has folds
    fold_number: int = 0  # if it is itself one fold of a dataset
    source_counts: dict[str, int] = field(default_factory=dict)  # of the images in its source's own splits
    subject_count: int = 0  # of the subjects that its columns name
    dropped_count: int = 0  # of the images that were dropped because they leak
    copy_count: int | None = None  # of the images that have a near copy; None if none were looked for
    leaks: str | None = None  # a sentence on what its splits share; empty if nothing, None if unchecked
    rows_key: str = ""  # names its folder, by the digest and by what else the rows hold, such as subjects
    transparent_count: int = 0  # of the images that are put on a background
    fixes: Fixes | None = None  # by --fixes. The splits, the counts and the digests are those without them.
    account: list[str] = field(default_factory=list, compare=False)  # lines on what was read and left out

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def folds(self) -> int:
        """The number of its folds, or 0 if it has none."""
        return len(self.fold_counts)

    @property
    def tested(self) -> int:
        """How many images are tested, in all folds together."""
        return sum(counts["test"] for counts in self.fold_counts or [self.counts])

    def fold(self, number: int) -> Self:
        """Return one fold, counted from 1, as a dataset of its own that shares the images and features."""
        if not 1 <= number <= self.folds:
            raise ValueError(f"{self.name} has {self.folds} folds, and so no fold {number}")
        return replace(
            self,
            digest=digest(self.digest, "fold", number),
            counts=self.fold_counts[number - 1],
            fold_counts=[],
            fold_number=number,
            rows_key=self.rows_key or self.digest,
        )

    @property
    def attributes(self) -> Sequence[str]:
        """What divides each class into groups."""
        return self.group_values or CONFOUNDER_STATES

    def class_name(self, label: int) -> str:
        return self.class_names[label] if self.class_names else str(label)

    def class_title(self, label: int) -> str:
        """Return a class's name for a reader: words as they are, and a number as `Class 0`."""
        name = self.class_name(label)
        if name.lstrip("-").isdecimal():
            return f"Class {name}"
        return name

    def group_names(self, attributes: Sequence[str]) -> list[str]:
        """Name each class crossed with each attribute, in the order `label * len(attributes) + attribute`."""
        names = []
        for label in range(self.classes):
            title = self.class_title(label)
            names += [f"{title}, {attribute}" if attribute else title for attribute in attributes]
        return names

    def split(self, split: str) -> Split:
        """Return the names, labels and other columns of a split."""
        path = self.rows_file
        return Split(_shared_rows(path, file_version(path)), self.index().splits[split])

    def fixed_train_labels(self) -> np.ndarray:
        """Return the labels of train after any fixes, with NO_LABEL for each image that they drop."""
        labels = self.split("train").labels
        return self.fixes.applied_to(labels, self.fold_number) if self.fixes else labels

    def dropped(self) -> Split:
        """Return the columns of the images that are in no split."""
        return Split(map_array(self.rows_file), self.index().dropped)

    def images(self, split: str, size: int) -> ImageView:
        """Return the images of a split, indexed like a uint8 array of shape (images, size, size, 3)."""
        index = self.index()
        return index.store.images(index.splits[split], size)

    def index(self) -> SplitIndex:
        """Return where the images of each split are."""
        path = self.index_file
        return _shared_index(path, self.fold_number or 1, file_version(path))

    @property
    def folder(self) -> Path:
        return cache_dir() / FOLDER / (self.rows_key or self.digest)

    @property
    def rows_file(self) -> Path:
        return self.folder / "rows.npy"

    @property
    def index_file(self) -> Path:
        return self.folder / "splits.npz"

    def files(self, size: int | None) -> list[Path]:
        """List the cache files that `split` reads and, given a size, those that `images` reads.

        The former name the latter, so a node must have `files(None)` before it can ask with a size.
        """
        files = [self.rows_file, self.index_file]
        if size is not None:
            files.append(self.index().store.file(size))
        return files

    def absent(self, sizes: Sequence[int]) -> list[int | None]:
        """Return the image sizes that the cache lacks, after a None if it lacks the rows."""
        try:
            store = SplitIndex.load(self.index_file).store
        except InputError:
            return [None, *sizes]
        absent: list[int | None] = [] if is_whole(self.rows_file) else [None]
        absent += [size for size in sizes if not store.has(size)]
        return absent
