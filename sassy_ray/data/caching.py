"""Writes what the cache lacks of a dataset: its rows, its split index and its images at each size."""

import hashlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from sassy_ray.common import terminal
from sassy_ray.common.cache import atomic, cache_dir, digest, require_room, writing
from sassy_ray.common.errors import InputError
from sassy_ray.data.arrays import ArrayWriter, is_whole, new_array
from sassy_ray.data.dataset import UNKNOWN, Dataset, SplitIndex
from sassy_ray.data.identity import ListedDataset
from sassy_ray.data.image_store import FOLDER, ImageStore
from sassy_ray.data.images import stream_images

STALE_AFTER = 3600  # seconds without a write, after which a partial file is taken to have no writer


def cache_listed(listed: ListedDataset, sizes: Sequence[int], check_unchanged: Callable[[], None]) -> None:
    """Decode a source into the cache. Nothing is kept unless `check_unchanged` then returns."""
    _remove_stale_partial_files()
    with _transaction(listed.dataset, _index_by_checksum(listed), sizes) as transaction:
        destinations = np.empty(len(listed.rows), np.int64)  # each listed image's index in the cache
        for split, indices in listed.splits.items():
            destinations[indices] = transaction.index.splits[split]
        if transaction.needs_rows:
            transaction.write_rows(_listed_rows(listed), destinations, *_row_sizes(listed))
        if transaction.sizes:
            images = stream_images((image.file for image in listed.listing), transaction.sizes)
            transaction.write_images(images, destinations)
        check_unchanged()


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
    with _transaction(dataset, _index_by_split(dataset), sorted(images)) as transaction:
        destinations = np.concatenate([transaction.index.splits[split] for split in dataset.counts])
        if transaction.needs_rows:
            name_length = max(np.char.str_len(array["name"]).max() for array in rows.values())
            tables = [array["table"] for array in rows.values() if "table" in (array.dtype.names or ())]
            table_shape = tables[0].shape[1:] if tables else None
            ready_rows = _ready_rows({split: rows[split] for split in dataset.counts}, source_splits)
            transaction.write_rows(ready_rows, destinations, int(name_length), table_shape)
        if transaction.sizes:
            transaction.write_images(_ready_images(dataset, images, transaction.sizes), destinations)


class _Transaction:
    """Scratch files for all that the cache lacks. They take their names when `files` closes without error."""

    def __init__(self, dataset: Dataset, index: SplitIndex, sizes: list[int], needs_rows: bool) -> None:
        self.dataset = dataset
        self.index = index
        self.sizes = sizes
        self.needs_rows = needs_rows
        self.files = ExitStack()

    def write_rows(
        self,
        rows: Iterable[dict[str, Any]],
        destinations: np.ndarray,
        name_length: int,
        table_shape: tuple[int, ...] | None,
    ) -> None:
        """Write each row, which is a value for each column, at its destination."""
        dtype = _row_type(self.dataset, name_length, table_shape)
        file = self.files.enter_context(new_array(self.dataset.rows_file, dtype, (len(destinations),)))
        for destination, row in zip(destinations, rows, strict=True):
            row["has_table"] = row.get("table") is not None
            if not row["has_table"]:
                row["table"] = 0
            file[destination] = tuple(row[column] for column in dtype.names or ())

    def write_images(self, images: Iterable[list[np.ndarray]], destinations: np.ndarray) -> None:
        """Write each image, which is an array for each of `sizes`, at its destination."""
        total = len(destinations)
        files = [self._image_file(size) for size in self.sizes]
        with terminal.progress(f"Preparing {total:,} images", total) as advance:
            for destination, resized in zip(destinations, images, strict=True):
                for file, pixels in zip(files, resized, strict=True):
                    file[destination] = pixels
                advance(1)

    def _image_file(self, size: int) -> ArrayWriter:
        store = self.index.store
        shape = (store.count, size, size, 3)
        return self.files.enter_context(new_array(store.file(size), np.dtype(np.uint8), shape))


@contextmanager
def _transaction(dataset: Dataset, new_index: SplitIndex, sizes: Sequence[int]) -> Iterator[_Transaction]:
    """Lock a dataset's folders, and find what they lack. `new_index` is used only if it has none yet."""
    with writing(dataset.folder):
        try:
            index = dataset.index()
        except InputError:
            index = new_index
        with writing(index.store.folder):
            absent_sizes = [size for size in sizes if not index.store.has(size)]
            image_bytes = index.store.count * sum(3 * size**2 for size in absent_sizes)
            require_room(dataset.folder.parent, image_bytes, partial(_size_that_fits, index.store.count))
            needs_rows = index is new_index or not is_whole(dataset.rows_file)
            transaction = _Transaction(dataset, index, absent_sizes, needs_rows)
            with transaction.files:
                if index is new_index:  # opened first, so it appears last, after all that it points to
                    SplitIndex.save(transaction.files.enter_context(atomic(dataset.index_file)), [index])
                yield transaction


def _index_by_checksum(listed: ListedDataset) -> SplitIndex:
    """Order the images by their files' checksums, so that any split or labels of them find the same store."""
    checksums = listed.rows.checksums
    order = sorted(range(len(checksums)), key=checksums.__getitem__)
    key = hashlib.sha256(b"".join(checksums[row] for row in order)).hexdigest()
    rank = np.argsort(order)
    splits = {split: rank[indices] for split, indices in listed.splits.items()}
    return SplitIndex(ImageStore(key, len(checksums)), splits)


def _index_by_split(dataset: Dataset) -> SplitIndex:
    """Order the images split by split, in a store of their own, since their checksums are not known."""
    splits = {}
    start = 0
    for split, count in dataset.counts.items():
        splits[split] = np.arange(start, start + count)
        start += count
    return SplitIndex(ImageStore(digest("by split", dataset.digest, list(splits)), start), splits)


def _row_type(dataset: Dataset, name_length: int, table_shape: tuple[int, ...] | None) -> np.dtype:
    """Return the columns of a dataset's rows, as `Split` reads them."""
    columns: list[tuple] = [
        ("name", f"<U{name_length}"),
        ("source_split", "<U5"),
        ("label", "<i8"),
        ("holds", "i1"),
    ]
    if table_shape:
        columns += [("has_table", "?"), ("table", "<f4", table_shape)]
    if dataset.group_values:
        columns.append(("group", "<i8"))
    if dataset.columns and dataset.columns.true_label:
        columns.append(("truth", "<i8"))
    return np.dtype(columns)


def _row_sizes(listed: ListedDataset) -> tuple[int, tuple[int, ...] | None]:
    annotator = listed.listing.annotator
    return max(map(len, listed.rows.names)), annotator.table_shape if annotator else None


def _listed_rows(listed: ListedDataset) -> Iterator[dict[str, Any]]:
    """Yield the row of each listed image."""
    listing = listed.listing
    holds = np.full(len(listing), UNKNOWN, np.int8)
    if listing.annotator:
        for split, indices in listed.splits.items():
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
        }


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
