"""Writes what the cache lacks of a dataset: its rows, its split index and its images at each size."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from sassy_ray.common import terminal
from sassy_ray.common.cache import atomic, cache_dir, digest, require_room, writing
from sassy_ray.data.arrays import is_whole, new_array
from sassy_ray.data.dataset import UNKNOWN, Dataset, SplitIndex
from sassy_ray.data.identity import ListedDataset
from sassy_ray.data.image_store import FOLDER, ImageStore
from sassy_ray.data.images import stream_images
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedRows, Listing

STALE_AFTER = 3600  # seconds without a write, after which a partial file is taken to have no writer


def cache_images(
    listing: Listing,
    rows: ListedRows,
    sizes: Sequence[int],
    check_unchanged: Callable[[], None],
    thumbnails: int = 0,
) -> None:
    """Decode a source's images at the sizes that their store lacks, and at that of any `thumbnails`.

    Nothing is kept unless `check_unchanged` then returns.
    """
    _remove_stale_partial_files()
    with _writing_images(rows.store, sizes, thumbnails) as (absent, write):
        if absent:
            write(stream_images((image.file for image in listing), absent), rows.store_indices)
        check_unchanged()


def cache_rows(listed: ListedDataset, check_unchanged: Callable[[], None]) -> None:
    """Write a dataset's rows and its split index, unless the cache has them."""
    store = listed.rows.store
    in_store = listed.rows.store_indices
    dropped = in_store[listed.partition.dropped]
    folds = []
    for splits in listed.partition.by_fold():
        folds.append(SplitIndex(store, {split: in_store[rows] for split, rows in splits.items()}, dropped))

    annotator = listed.listing.annotator
    texts = {"name": listed.rows.names, "subject": listed.rows.subjects, "reason": listed.reasons.values()}
    lengths = {column: max(map(len, values), default=0) for column, values in texts.items()}
    dtype = _row_type(listed.dataset, lengths, annotator.table_shape if annotator else None)
    _write_rows(listed.dataset, folds, dtype, _listed_rows(listed), in_store, check_unchanged)


def cache_arrays(
    dataset: Dataset,
    rows: Mapping[str, np.ndarray],
    images: Mapping[int, Mapping[str, np.ndarray]],
    source_splits: Mapping[str, str],
) -> None:
    """Put a dataset into the cache from arrays that are already decoded.

    `rows` has a structured array for each split, with the fields name, label and holds, and where the dataset
    has them table, group and truth. `images` has each split's pixels for each size. `source_splits` names,
    for each split that was made, the source's split that it was cut from.
    """
    index = _index_by_split(dataset)
    destinations = np.arange(index.store.count)
    with _writing_images(index.store, sorted(images)) as (absent, write):
        if absent:
            write(_ready_images(dataset, images, absent), destinations)

    name_length = max(np.char.str_len(array["name"]).max() for array in rows.values())
    tables = [array["table"] for array in rows.values() if "table" in (array.dtype.names or ())]
    dtype = _row_type(dataset, {"name": int(name_length)}, tables[0].shape[1:] if tables else None)
    ready_rows = _ready_rows({split: rows[split] for split in dataset.counts}, source_splits)
    _write_rows(dataset, [index], dtype, ready_rows, destinations)


@contextmanager
def _writing_images(
    store: ImageStore, sizes: Sequence[int], thumbnails: int = 0
) -> Iterator[tuple[list[int], Callable[[Iterable[list[np.ndarray]], np.ndarray], None]]]:
    """Lock a store, and yield the sizes that it lacks with a function that writes images at those sizes.

    That takes each image as an array for each size, and its destination. Files appear when the block ends.
    """
    with writing(store.folder), ExitStack() as scratch_files:
        absent = [size for size in sorted({*sizes, thumbnails}) if size and not store.has(size)]
        thumbnail_bytes = store.count * 3 * thumbnails**2
        require_room(
            store.folder.parent,
            store.count * sum(3 * size**2 for size in absent),
            lambda free: _size_that_fits(store.count, max(0, free - thumbnail_bytes)),
        )

        def write(images: Iterable[list[np.ndarray]], destinations: np.ndarray) -> None:
            files = []
            for size in absent:
                array = new_array(store.file(size), np.dtype(np.uint8), (store.count, size, size, 3))
                files.append(scratch_files.enter_context(array))
            with terminal.progress(f"Preparing {store.count:,} images", store.count) as advance:
                for destination, resized in zip(destinations, images, strict=True):
                    for file, pixels in zip(files, resized, strict=True):
                        file[destination] = pixels
                    advance(1)

        yield absent, write


def _write_rows(
    dataset: Dataset,
    folds: Sequence[SplitIndex],
    dtype: np.dtype,
    rows: Iterable[dict[str, Any]],
    destinations: np.ndarray,
    check_unchanged: Callable[[], None] = lambda: None,
) -> None:
    """Write each row, which is a value for each column, at its destination, and then the index."""
    with writing(dataset.folder):
        if not is_whole(dataset.rows_file):
            with new_array(dataset.rows_file, dtype, (len(destinations),)) as file:
                for destination, row in zip(destinations, rows, strict=True):
                    row["has_table"] = row.get("table") is not None
                    if not row["has_table"]:
                        row["table"] = 0
                    file[destination] = tuple(row[column] for column in dtype.names or ())
                check_unchanged()
        if dataset.absent([]):
            with atomic(dataset.index_file) as scratch:
                SplitIndex.save(scratch, folds)


def _index_by_split(dataset: Dataset) -> SplitIndex:
    """Order the images split by split, in a store of their own, since their checksums are not known."""
    splits = {}
    start = 0
    for split, count in dataset.counts.items():
        splits[split] = np.arange(start, start + count)
        start += count
    return SplitIndex(ImageStore(digest("by split", dataset.digest, list(splits)), start), splits)


def _row_type(dataset: Dataset, lengths: Mapping[str, int], table_shape: tuple[int, ...] | None) -> np.dtype:
    """Return the columns of a dataset's rows, as `Split` reads them. `lengths` has those that hold text."""
    columns: list[tuple] = [(column, f"<U{length}") for column, length in lengths.items() if length]
    columns += [("source_split", "<U5"), ("label", "<i8"), ("holds", "i1")]
    if dataset.rows_key:
        columns.append(("unit", "<i8"))
    if table_shape:
        columns += [("has_table", "?"), ("table", "<f4", table_shape)]
    if dataset.group_values:
        columns.append(("group", "<i8"))
    if dataset.columns and dataset.columns.true_label:
        columns.append(("truth", "<i8"))
    return np.dtype(columns)


def _listed_rows(listed: ListedDataset) -> Iterator[dict[str, Any]]:
    """Yield the row of each listed image."""
    listing = listed.listing
    holds = np.full(len(listing), UNKNOWN, np.int8)
    if listing.annotator:
        for split, indices in _splits_to_annotate(listed).items():
            images = listing.annotated(indices)
            holds[indices] = listing.annotator.confounder_flags(split, images, listed.dataset.classes)
    for row, image in enumerate(listing):
        yield {
            "name": image.name,
            "source_split": listed.rows.source_splits[row],
            "label": image.label,
            "holds": holds[row],
            "table": image.table,
            "group": image.group,
            "truth": image.truth,
            "subject": image.subject,
            "unit": listed.units.numbers[row],
            "reason": listed.reasons.get(row, ""),
        }


def _splits_to_annotate(listed: ListedDataset) -> dict[str, np.ndarray]:
    """Return the rows of each split. With folds, those are the source's splits, which all folds agree on."""
    if not listed.partition.folds:
        return listed.partition.by_fold()[0]
    source_splits = np.array(listed.rows.source_splits)
    return {split: np.flatnonzero(source_splits == split) for split in SPLITS}


def _ready_rows(rows: Mapping[str, np.ndarray], source_splits: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    for split, array in rows.items():
        for record in array:
            row = {column: record[column] for column in array.dtype.names or ()}
            yield row | {"source_split": source_splits.get(split, split)}


def _ready_images(
    dataset: Dataset, images: Mapping[int, Mapping[str, np.ndarray]], sizes: Sequence[int]
) -> Iterator[list[np.ndarray]]:
    for split, count in dataset.counts.items():
        for row in range(count):
            yield [images[size][split][row] for size in sizes]


def _size_that_fits(images: int, free_bytes: int) -> str:
    """Suggest the largest multiple of 16 at which the images would fill nine tenths of the free space."""
    size = math.isqrt(int(0.9 * free_bytes) // (3 * images)) // 16 * 16
    if size == 0:
        return ""
    return f" Or pass --image-size {size}, which would fit."


def _remove_stale_partial_files() -> None:
    """Remove what kills have left of datasets that were never prepared again."""
    with suppress(OSError):
        for leftover in (cache_dir() / FOLDER).glob("*/.*.partial*"):
            if time.time() - leftover.stat().st_mtime > STALE_AFTER:
                leftover.unlink()
