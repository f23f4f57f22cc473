"""Writes Python objects into the cache as a table beside its images, in a folder named for their content.

The same objects thus give the same path, so that a run on them is continued like a run on any table.
"""

import hashlib
import os
import posixpath
import shutil
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sassy_ray.common import terminal
from sassy_ray.common.cache import cache_dir, digest, writing
from sassy_ray.common.errors import InputError, first_few, unknown
from sassy_ray.common.threads import in_threads
from sassy_ray.data.from_python import FOLDER
from sassy_ray.data.from_python.pictures import Encoded, as_file, holds_a_picture
from sassy_ray.data.from_python.rows import IMAGE, Row, kind_of, known_length, plain_value, rows_of
from sassy_ray.data.image_files import is_image
from sassy_ray.data.split_names import splits_among

MAX_IMAGES = 1_000_000


class Staged(NamedTuple):
    """An image whose file waits in the scratch folder, as a copy or a link."""

    file: Path
    origin: str  # the path or name that it came with, if any
    number: str  # its split and its place there, such as train/000012
    identity: str  # the path that is linked to, or the checksum of the content


def write_table(data: Any, image_column: str | None = None) -> Path:
    """Return the path of a table of the data. `image_column` says which of several columns has the images."""
    parts = _by_split(data)
    _refuse_too_many(sum(map(known_length, parts.values())))
    home = cache_dir() / FOLDER
    scratch = home / ".scratch"
    with writing(home), terminal.phase(f"Reading the {kind_of(data)}"):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            images: list[Staged] = []
            frames = []
            for split, part in parts.items():
                rows, column = _with_image_column(rows_of(part), image_column)
                frames.append(_stage(rows, column, split, scratch, images))
            table = pd.concat(frames, ignore_index=True)
            table[column] = _names(images)
            table = _without_unlabelled_splits(table)
            return _move_in(table, column, images, home, f"{kind_of(data)}.parquet")
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _by_split(data: Any) -> dict[str, Any]:
    """Return the data of each split, or all of it under an empty name."""
    if not isinstance(data, Mapping):
        return {"": data}
    fitting = splits_among(map(str, data))
    split_of = {names[0]: split for split, names in fitting.items()}
    if others := [str(name) for name in data if str(name) not in split_of]:
        raise InputError(f"data has the key {first_few(others)}. Pass a dict of train, val and test alone.")
    if "train" not in fitting:
        raise InputError("data has no key train. Add one, or pass the images alone to have all splits made.")
    return {split_of[str(name)]: part for name, part in data.items()}


def _refuse_too_many(images: int) -> None:
    if images > MAX_IMAGES:
        raise InputError(f"data is past the limit of {MAX_IMAGES:,} images. Pass a part of it.")


def _with_image_column(rows: Iterator[Row], given: str | None) -> tuple[Iterator[Row], str]:
    first = next(rows, None)
    if first is None:
        raise InputError("data has no images, or a split with none. Add some.")
    if given and given not in first:
        raise unknown("column", given, first)
    columns = [given] if given else [name for name, cell in first.items() if holds_a_picture(cell)]
    if not columns and IMAGE in first:  # which is then refused for what it holds
        columns = [IMAGE]
    if len(columns) != 1:
        raise InputError(
            f"the images, or their paths, could be in any of {first_few(columns or list(first))}. "
            "Choose with image_column."
        )
    return chain([first], rows), columns[0]


def _stage(rows: Iterator[Row], column: str, split: str, scratch: Path, images: list[Staged]) -> pd.DataFrame:
    """Put one split's files into the scratch folder, add them to `images`, and return its other cells."""
    cells: list[dict[str, str]] = []
    for row, file in in_threads(lambda row: as_file(row[column]), rows):
        _refuse_too_many(len(images) + 1)  # a stream has no length, and may have no end
        staged = scratch / str(len(images))
        number = posixpath.join(split, f"{len(cells):07}")
        if isinstance(file, Encoded):
            staged.write_bytes(file.data)
            images.append(Staged(staged, file.name, number, hashlib.sha256(file.data).hexdigest()))
        else:
            staged.symlink_to(file)
            images.append(Staged(staged, str(file), number, str(file)))
        cells.append({name: _as_text(cell) for name, cell in (row | {column: ""}).items()})
        if split:
            cells[-1]["split"] = split
    return pd.DataFrame(cells)


def _as_text(cell: Any) -> str:
    """Return a cell as a CSV file would hold it. A further image or array is left empty."""
    value = plain_value(cell)
    if holds_a_picture(value) and not isinstance(value, str | os.PathLike):
        return ""
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def _names(images: list[Staged]) -> list[str]:
    """Name the images by their own paths below the folder that they share, or failing that by number."""
    origins = [posixpath.normpath(f"/{image.origin}").lstrip("/") for image in images]
    if all(map(is_image, origins)):
        shared = posixpath.commonpath(posixpath.dirname(origin) for origin in origins)
        names = [origin.removeprefix(shared).lstrip("/") for origin in origins]
        are_files = all(image.file.is_symlink() for image in images)  # one that is listed twice is refused
        if are_files or len(set(map(str.casefold, names))) == len(names):
            return names
    return [f"{image.number}.png" for image in images]


def _without_unlabelled_splits(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out a val or test split whose labels are all hidden, as a competition's are."""
    table = table.fillna("")
    if "split" not in table or "label" not in table:
        return table
    is_hidden = table.label.eq("").groupby(table.split).transform("all") & table.split.isin(["val", "test"])
    for split in table.split[is_hidden].unique():
        terminal.warn(f"{split} has no labels, so it is left out.")
    return table[~is_hidden]


def _move_in(table: pd.DataFrame, column: str, images: list[Staged], home: Path, name: str) -> Path:
    """Move the files that the table's folder lacks into it. Those that it has stay, with their times."""
    folder = home / digest(table.to_dict("list"), [image.identity for image in images])[:32]
    written = images[0].file.with_name("table")
    table.to_parquet(written, index=False)
    files = {folder / image_name: images[row].file for row, image_name in table[column].items()}
    for target, staged in (files | {folder / name: written}).items():
        if not target.exists() or target.stat().st_size != staged.stat().st_size:
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.replace(target)
    return folder / name
