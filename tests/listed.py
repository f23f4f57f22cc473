"""Writes tables beside stand-ins for images, and lists them as a sweep would, without decoding any."""

from pathlib import Path

import pandas as pd

from sassy_ray.data.columns import Columns
from sassy_ray.data.files import read_bytes
from sassy_ray.data.local_data import LocalData
from sassy_ray.data.memo import Memo
from sassy_ray.data.splits import Splitting


def write_files(folder: Path, paths) -> None:
    """Write files that hold their own paths, so that a test can tell which one a row was given."""
    for path in paths:
        write_lines(folder / path, [path], end="")


def write_lines(file: Path, lines, end="\n", encoding="utf-8") -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes("".join(f"{line}{end}" for line in lines).encode(encoding))
    return file


def twelve_rows(folder: Path) -> pd.DataFrame:
    """Write 12 images, and return a table of them: 6 for train, 2 for val and 4 for test."""
    rows = pd.DataFrame({"filename": [f"images/p{number:02}.png" for number in range(12)]})
    write_files(folder, rows.filename)
    return rows.assign(label=["cat", "dog"] * 6, split=["train"] * 6 + ["val"] * 2 + ["test"] * 4)


def expected(rows: pd.DataFrame) -> dict:
    """Return what `Listed.rows` should be for such a table."""
    return {row.filename: (row.label, row.split) for row in rows.itertuples()}


def is_remembered(path: Path, splits=None) -> bool:
    """Tell whether `prepare` would take a dataset from the cache without opening its images."""
    state = LocalData(path, Columns(), Splitting()).state()
    return Memo(path, state.value, Splitting(), splits).recall() is not None


class Listed:
    """What is understood of a path, under these options."""

    def __init__(self, path: Path, **options) -> None:
        data = LocalData(path, Columns(**options), Splitting())
        self.account = " ".join(data.account)
        with data.listing() as listing:
            self.listing = listing
            self.columns = listing.columns
            self.notes = " ".join(listing.notes)
            classes = listing.class_folders or listing.class_names
            self.rows = {
                read_bytes(image.file).decode(): (classes[image.label], split)
                for split, images in listing.by_split.items()
                for image in images
            }
