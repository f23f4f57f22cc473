"""A dataset's images as its source lists them, whether that is a table or folders."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, compress
from typing import TYPE_CHECKING, Protocol

import numpy as np

from sassy_ray.common import terminal
from sassy_ray.common.threads import in_threads
from sassy_ray.data.annotations import AnnotatedImage, Annotator, SceneGraph
from sassy_ray.data.checksums import Checksum
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import UNKNOWN
from sassy_ray.data.files import File
from sassy_ray.data.image_store import ImageStore

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class ListedImage:
    """One image, with all that its source says of it."""

    name: str  # the file's name, with its folders if names repeat in the split
    label: int | None
    scene: SceneGraph | None
    file: File
    table: np.ndarray | None = field(default=None, compare=False, repr=False)  # of the scene's objects
    group: int = 0  # an index among the values of a table's group columns
    truth: int = UNKNOWN  # the class that --true-label gives
    subject: str = ""  # such as its patient; empty if unknown


class ImageList(Protocol):
    """Images that can be counted and read many times, though they need not be in memory."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[ListedImage]: ...


@dataclass(frozen=True)
class ListedRows:
    """What splits are made from: columns with a value for each image, in the listing's order."""

    names: list[str] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)
    source_splits: list[str] = field(default_factory=list)  # train for all, if the source has no splits
    checksums: list[bytes] = field(default_factory=list)  # of each file, as `checksum_of` gives it
    subjects: list[str] = field(default_factory=list)  # empty where unknown
    transparent: list[int] = field(default_factory=list)  # the rows whose images are put on a background

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def store(self) -> ImageStore:
        """The store of these images, which is the same for any split or labels of them."""
        return ImageStore(hashlib.sha256(b"".join(sorted(self.checksums))).hexdigest(), len(self))

    @cached_property
    def store_indices(self) -> np.ndarray:
        """Each image's index in the store, which orders them by their checksums."""
        return np.argsort(sorted(range(len(self)), key=self.checksums.__getitem__))


@dataclass(frozen=True)
class Listing:
    """A source's images, in the splits that it gives them, and what it says of the dataset as a whole."""

    by_split: dict[str, ImageList]  # in the order train, val, test, without those that it lacks
    class_names: list[str] = field(default_factory=list)
    group_values: list[str] = field(default_factory=list)
    columns: Columns | None = None
    notes: list[str] = field(default_factory=list)
    lacks_subjects: bool = False  # whether one table names its subjects and another does not
    is_rendered: bool = False
    class_folders: list[str] = field(default_factory=list)  # shown for a table's numbers, and in no digest
    annotator: Annotator | None = None  # if any image has a scene graph
    read_files: list[File] = field(default_factory=list)  # besides the images, such as tables
    unread_files: dict[File, str] = field(default_factory=dict)  # that a reader passed over, with the reason
    unread_columns: dict[str, str] = field(default_factory=dict)  # likewise, by the column's name
    # The columns of each table that have no role, indexed by the source's split and the image's name.
    unused_cells: list["pd.DataFrame"] = field(default_factory=list, compare=False)

    def __len__(self) -> int:
        return sum(map(len, self.by_split.values()))

    def __iter__(self) -> Iterator[ListedImage]:
        return chain.from_iterable(self.by_split.values())

    def annotated(self, indices: np.ndarray) -> Iterator[AnnotatedImage]:
        """Yield the images at these ascending indices, as an annotator takes them."""
        is_wanted = np.zeros(len(self), bool)
        is_wanted[indices] = True
        start = 0
        for images in self.by_split.values():
            mask = is_wanted[start : start + len(images)]
            start += len(images)
            if mask.any():
                for image in compress(images, mask):
                    yield AnnotatedImage(image.name, _label(image), image.scene, image.table)

    def read_rows(self, title: str, identify: Callable[[File], Checksum]) -> ListedRows:
        """Give every file its checksum, under a progress bar with this title."""
        rows = ListedRows()
        with terminal.progress(title, len(self)) as advance:
            for split, images in self.by_split.items():
                for image, checksum in in_threads(lambda image: identify(image.file), images):
                    if checksum.is_transparent:
                        rows.transparent.append(len(rows))
                    rows.names.append(image.name)
                    rows.labels.append(_label(image))
                    rows.groups.append(image.group)
                    rows.source_splits.append(split)
                    rows.checksums.append(checksum.value)
                    rows.subjects.append(image.subject)
                    advance(1)
        return rows


def _label(image: ListedImage) -> int:
    assert image.label is not None, "a Listing is made only of labelled images"
    return image.label
