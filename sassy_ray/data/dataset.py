"""A dataset as the cache holds it, under a digest of its content, for trials to share by memory map."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sassy_ray.common.cache import cache_dir
from sassy_ray.common.errors import InputError
from sassy_ray.data.layout import SPLITS
from sassy_ray.scenes.objects import describe
from sassy_ray.scenes.rules import CLEVR_HANS3

FOLDER = "datasets-1"  # renumber when the same source would give other rows or pixels


@dataclass(frozen=True, eq=False)
class Split:
    names: Sequence[str]
    labels: np.ndarray  # int64 (n,)
    tables: np.ndarray | None  # float32 (n, 10, 19); None if any image has no scene graph
    confounder_holds: np.ndarray  # int8 (n,): 1, 0, or -1 where unknown


@dataclass(frozen=True)
class Dataset:
    """A prepared dataset. It holds no path, so it works on any node whose cache has its files."""

    name: str
    digest: str  # of the images, labels and scene graphs
    classes: int
    counts: dict[str, int]  # images in each split
    rendered: bool  # made by `sassy render`
    archive_sha256: str | None = None  # of a download

    def __hash__(self) -> int:
        return hash(self.digest)

    def images(self, split: str, size: int) -> np.ndarray:
        """A read-only memory map, uint8 (n, size, size, 3)."""
        return _load(self.file(split, size))

    def split(self, split: str) -> Split:
        rows = _load(self.file(split, None))
        tables = np.array(rows["table"]) if "table" in (rows.dtype.names or ()) else None
        return Split(rows["name"].tolist(), np.array(rows["label"]), tables, np.array(rows["holds"]))

    def follows_hans3(self) -> bool:
        """Whether a sample of its training scenes keeps CLEVR-Hans3's rules, and their confounders."""
        train, rules = self.split("train"), CLEVR_HANS3.classes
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
        return self.folder / (f"{split}-rows.npy" if size is None else f"{split}-images-{size}.npy")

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
