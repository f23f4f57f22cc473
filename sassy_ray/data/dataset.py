"""A dataset as the cache holds it, under a digest of its content, for trials to share by memory map."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sassy_ray.clevr.scenes.objects import describe
from sassy_ray.clevr.scenes.rules import CLEVR_HANS7, Rules, published_rules
from sassy_ray.common.cache import cache_dir
from sassy_ray.common.errors import InputError
from sassy_ray.data.layout import SPLITS

FOLDER = "datasets-1"  # renumber when the same source would give other rows or pixels
NO_GROUP = "none"  # for --group
CONFOUNDER_STATES = ("holds", "broken", "")  # what splits a class into groups where no column does


@dataclass(frozen=True)
class Columns:
    """Of a table. Those not given are found by their names."""

    label: str | None = None
    groups: list[str] = field(default_factory=list)
    true_label: str | None = None
    image: str | None = None

    def __str__(self) -> str:
        groups = f", groups by {' and '.join(self.groups)}" * (self.groups != [NO_GROUP])
        return f"labels from {self.label}{groups}" + f", true labels from {self.true_label}" * bool(
            self.true_label
        )


@dataclass(frozen=True, eq=False)
class Split:
    names: np.ndarray  # text (n,)
    labels: np.ndarray  # int64 (n,)
    tables: np.ndarray | None  # float32 (n, 10, 19); None if any image has no scene graph
    confounder_holds: np.ndarray  # int8 (n,): 1, 0, or -1 where unknown
    attributes: np.ndarray  # int64 (n,): each image's place in `Dataset.attributes`
    truths: np.ndarray | None  # int64 (n,) from --true-label, -1 where unknown. Nothing trains on them.


@dataclass(frozen=True)
class Dataset:
    """A prepared dataset. It holds no path, so it works on any node whose cache has its files."""

    name: str
    digest: str  # of the images, labels and scene graphs
    classes: int
    counts: dict[str, int]  # images in each split
    rendered: bool  # made by `sassy render`
    archive_sha256: str | None = None  # of a download
    class_names: list[str] = field(default_factory=list)  # none if classes are only numbered
    group_values: list[str] = field(default_factory=list)  # such as `place 0`. Each splits every class.
    columns: Columns | None = None  # if it is a table
    notes: list[str] = field(default_factory=list)  # of splits that were made, and images that two share
    pixels: str = ""  # a digest of a table's images alone, so that other labels share them
    test_digest: str = ""  # of a table's test split alone

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def attributes(self) -> Sequence[str]:
        return self.group_values or CONFOUNDER_STATES

    def class_name(self, label: int) -> str:
        return self.class_names[label] if self.class_names else str(label)

    def class_title(self, label: int) -> str:
        """A name in words as it is, and a number as `Class 0`."""
        return f"Class {name}" if (name := self.class_name(label)).lstrip("-").isdecimal() else name

    def group_names(self, attributes: Sequence[str]) -> list[str]:
        """Group `label * len(attributes) + attribute` is a class crossed with one of these."""
        return [
            self.class_title(k) + f", {each}" * bool(each) for k in range(self.classes) for each in attributes
        ]

    def images(self, split: str, size: int) -> np.ndarray:
        """A read-only memory map, uint8 (n, size, size, 3)."""
        return _load(self.file(split, size))

    def split(self, split: str) -> Split:
        rows = _load(self.file(split, None))
        held = {name: np.array(rows[name]) for name in rows.dtype.names or () if name != "name"}
        attributes = held["group"] if self.group_values else 1 - held["holds"].astype(np.int64)
        return Split(
            rows["name"], held["label"], held.get("table"), held["holds"], attributes, held.get("truth")
        )

    def follows(self, known: Rules) -> bool:
        """Whether a sample of its training scenes keeps these rules, and their confounders."""
        train, rules = self.split("train"), known.classes
        if self.classes != len(rules) or train.tables is None:
            return False
        every = len(train.labels) // 300 + 1
        scenes = zip(train.labels[::every], map(describe, train.tables[::every]), strict=True)
        return all(
            rules[label].met_by(things) and rules[label].confounder_holds(things) is not False
            for label, things in scenes
        )

    def files(self, size: int | None) -> list[Path]:
        """The cache files that `split` reads and, given a size, those that `images` reads."""
        return [self.file(split, each) for each in dict.fromkeys([None, size]) for split in SPLITS]

    @property
    def folder(self) -> Path:
        return cache_dir() / FOLDER / self.digest

    def file(self, split: str, size: int | None) -> Path:
        if size is None:
            # The first release's rows did not say where CLEVR-Hans7's confounders hold.
            is_renewed = published_rules(self.classes) is CLEVR_HANS7 and not self.rendered
            return self.folder / f"{split}-rows{'-2' * is_renewed}.npy"
        return self.folder.with_name(self.pixels or self.digest) / f"{split}-images-{size}.npy"

    def absent(self, sizes: Sequence[int]) -> list[int | None]:
        """The sizes that are not all in the cache; None stands for the rows."""
        absent: list[int | None] = []
        for size in (None, *sizes):
            try:
                for split in SPLITS:
                    _load(self.file(split, size))
            except InputError:
                absent.append(size)
        return absent


def _load(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is missing or damaged. Run the command again to prepare it.") from error
