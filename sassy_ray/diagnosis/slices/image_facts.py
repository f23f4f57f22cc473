"""What only the user's own files tell of each image: its size, and its cells in the table's unused columns.

A sweep stores these in the run, so that slices can be looked for after the files have gone.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image

from sassy_ray.common.errors import InputError
from sassy_ray.common.threads import in_threads
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.files import File, open_file
from sassy_ray.data.images import FORMATS
from sassy_ray.data.listing import Listing
from sassy_ray.data.stored_splits import stored_splits
from sassy_ray.diagnosis.slices.traits import Trait, column_traits, size_traits
from sassy_ray.runs.parquet import DAMAGE, METADATA_KEY, open_parquet, parquet_bytes
from sassy_ray.runs.storage import Storage

FILE = "image_facts.parquet"
COLUMN = "column "  # comes before the name of each of the user's columns, which may be any name
ON_ITS_SIDE = (5, 6, 7, 8)  # EXIF's orientations

ImageKey = tuple[str, str]  # the split that its source gave it, and its name


@dataclass(frozen=True)
class ImageFacts:
    """A row for each image of a run's data."""

    table: pa.Table

    @property
    def data_path(self) -> str:
        """Where the last sweep read the data."""
        return json.loads(self.table.schema.metadata[METADATA_KEY])["data"]

    def traits(self, images: Sequence[ImageKey]) -> list[Trait]:
        """Return the columns, the size and the shape of these images."""
        row_of = {key: row for row, key in enumerate(_keys(self.table))}
        rows = self.table.take([row_of[image] for image in images])
        columns = {
            name.removeprefix(COLUMN): rows[name].to_numpy()
            for name in rows.column_names
            if name.startswith(COLUMN)
        }
        return column_traits(columns) + size_traits(rows["width"].to_numpy(), rows["height"].to_numpy())


def read_facts(storage: Storage) -> ImageFacts | None:
    """Read a run's facts. Return None if they are missing or damaged."""
    try:
        table = open_parquet(storage.read(FILE) or b"").read()
        return ImageFacts(table) if METADATA_KEY in table.schema.metadata else None
    except DAMAGE:
        return None


def store_facts(storage: Storage, listing: Listing, path: Path, data: Dataset) -> None:
    """Store the facts of the run's data, as it is listed at a path."""
    keys = [(split, image.name) for split, images in listing.by_split.items() for image in images]
    of_run = stored_splits(data)
    if set(keys) != set(zip(of_run.source_splits, of_run.names, strict=True)):
        raise InputError(f"{path} no longer lists the run's images.")
    stored = read_facts(storage)
    if stored and _keys(stored.table) == keys:  # a run's images never change
        sizes = np.column_stack([stored.table["width"], stored.table["height"]])
    else:
        sizes = np.array([size for _, size in in_threads(_upright_size, (image.file for image in listing))])

    columns = {
        "source_split": [split for split, _ in keys],
        "image": [name for _, name in keys],
        "width": sizes[:, 0],
        "height": sizes[:, 1],
        **_users_columns(listing, keys),
    }
    content = parquet_bytes(pa.table(columns, metadata={METADATA_KEY: json.dumps({"data": str(path)})}))
    if content != storage.read(FILE):
        storage.write(FILE, content)


def _keys(table: pa.Table) -> list[ImageKey]:
    return list(zip(table["source_split"].to_pylist(), table["image"].to_pylist(), strict=True))


def _users_columns(listing: Listing, keys: list[ImageKey]) -> dict[str, np.ndarray]:
    if not listing.unused_cells:
        return {}
    import pandas as pd

    from sassy_ray.diagnosis.slices.columns import telling_columns

    cells = pd.concat(listing.unused_cells)
    cells = cells[~cells.index.duplicated(keep=False)].reindex(keys).reset_index(drop=True)
    cells.attrs = listing.unused_cells[0].attrs  # which has the names as the header spells them
    columns = telling_columns(cells, [*listing.class_names, *listing.class_folders])
    return {COLUMN + name: values for name, values in columns.items()}


def _upright_size(file: File) -> tuple[int, int]:
    """Read an image's width and height from its header."""
    with open_file(file) as stream, Image.open(stream, formats=FORMATS) as image:
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in ON_ITS_SIDE:
            return image.height, image.width
        return image.size
