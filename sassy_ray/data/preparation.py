"""From a folder, an archive, a table or a named source to a checked dataset in the cache."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sassy_ray.common.errors import InputError
from sassy_ray.data.cached_copies import known_copies, search_for_copies
from sassy_ray.data.caching import cache_images, cache_rows
from sassy_ray.data.checksums import Checksum, checksum_of, checksum_of_bytes, checksum_of_path
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.files import File
from sassy_ray.data.from_python import is_from_python
from sassy_ray.data.identity import ListedDataset, ReadSource
from sassy_ray.data.images import MAX_SIZE
from sassy_ray.data.layout import local_path
from sassy_ray.data.local_data import LocalData
from sassy_ray.data.memo import Memo
from sassy_ray.data.reader import fetch
from sassy_ray.data.sources import Source, named_source
from sassy_ray.data.splits import Splitter, Splitting
from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.data.summary import Summary
from sassy_ray.data.tables.files import SUFFIXES

BY_THEIR_NAMES = Columns()  # leaves every column of a table to be found by its name
WITHOUT_LEAKS = Splitting()  # keeps the given splits but for what leaks, and makes any that are missing
PREVIEWED_BYTES = 500 * 10**6  # the largest dataset whose files a dry run opens


def prepare(
    source: str | Path | Source,
    sizes: Iterable[int],
    columns: Columns = BY_THEIR_NAMES,
    splits: StoredSplits | Splitter | None = None,
    splitting: Splitting = WITHOUT_LEAKS,
) -> Dataset:
    """Check a dataset, and cache its rows and its images at each size. What is cached is not done again.

    Parameters
    ----------
    source
        A folder, a zip file, a table, a name in `SOURCES`, or a `Source`.
    sizes
        The sides, in pixels, of the squares that the images are resized to.
    columns
        The columns of a table, where their names do not tell.
    splits
        What takes the place of `make_splits`: a run's stored splits, or a function from the listed rows to
        their splits. Stored splits are ignored if they are of other images.
    splitting
        How the splits are settled otherwise: by folds, by a file, or with their leaks kept.

    Example
    -------
    >>> dataset = prepare("photos/labels.csv", [224], Columns(label="breed"))
    >>> dataset.images("train", 224)[0].shape
    (224, 224, 3)
    """
    sizes = sorted(set(sizes))
    if not all(1 <= size <= MAX_SIZE for size in sizes):
        raise InputError(f"images cannot be resized to {sizes}. Choose sizes from 1 to {MAX_SIZE}.")
    path = fetch(source)
    data = LocalData(path, columns, splitting)
    state = data.state()
    data.warn()

    def check_unchanged() -> None:
        if data.state() != state:  # or new pixels would be filed under the old digest
            raise InputError(f"{path} changed while it was being read. Run the command again.")

    memo = Memo(path, state.value, splitting, splits)
    dataset = memo.recall()
    if dataset is None or dataset.absent(sizes):
        state.settle()
        with data.listing() as listing:
            read = ReadSource(listing, path, splitting, splits)
            near_copies = _known_copies(read)
            if near_copies is None and splitting.needs_near_copies(read.rows):
                read.checked_splits(None)  # what is refused even so should not wait for the decoding
                near_copies = search_for_copies(listing, read.rows, sizes, check_unchanged)
            listed = read.identified(near_copies)
            cache_images(listing, read.rows, sizes, check_unchanged)
            cache_rows(listed, check_unchanged)
        dataset = listed.dataset
        memo.remember(dataset)
    return _named(dataset, source, data)


def identify(
    source: str | Path | Source,
    columns: Columns = BY_THEIR_NAMES,
    splits: StoredSplits | Splitter | None = None,
    splitting: Splitting = WITHOUT_LEAKS,
) -> Dataset:
    """Return what `prepare` would, but cache nothing. A named source is fetched.

    Near copies are known only if these images have been prepared before. Else `copy_count` is None.
    """
    data = LocalData(fetch(source), columns, splitting)
    return _named(_identified(data, splits, splitting, checksum_of).dataset, source, data)


def preview(
    source: str | Path, columns: Columns, splits: StoredSplits | Splitter | None, splitting: Splitting
) -> Summary:
    """Describe a dataset in seconds, for a dry run. Unless it has been prepared, its digests mean nothing.

    No image is decoded, and those of a large dataset are not even opened.
    """
    data = LocalData(local_path(str(source)), columns, splitting)
    data.warn()
    state = data.state()
    if dataset := Memo(data.path, state.value, splitting, splits).recall():
        return Summary.of_prepared(_named(dataset, source, data))
    checksum = checksum_of_bytes if state.size <= PREVIEWED_BYTES else checksum_of_path
    listed = _identified(data, splits, splitting, checksum)
    return Summary.of_listed(_named(listed.dataset, source, data), listed.rows, listed.partition)


def _identified(
    data: LocalData,
    splits: StoredSplits | Splitter | None,
    splitting: Splitting,
    checksum: Callable[[File], Checksum],
) -> ListedDataset:
    with data.listing() as listing:
        read = ReadSource(listing, data.path, splitting, splits, checksum)
        return read.identified(_known_copies(read))


def _known_copies(read: ReadSource) -> np.ndarray | None:
    """Return the cached near copies, if they are wanted. So a result never depends on what else is cached."""
    return known_copies(read.rows.store) if read.splitting.needs_near_copies(read.rows) else None


def _named(dataset: Dataset, source: str | Path | Source, data: LocalData) -> Dataset:
    """Name a dataset after its source, or else after its path, whose files it then accounts for."""
    if named := named_source(source):
        return named.claim(dataset)
    dataset = replace(dataset, account=data.account)
    path = data.path
    if ".." in path.parts[-2:]:
        path = path.resolve()
    if is_from_python(path):
        return replace(dataset, name=path.stem)
    if path.suffix.lower() in SUFFIXES:  # a table's own name, such as labels.csv, says little
        return replace(dataset, name=f"{path.parent.name}/{path.name}")
    return replace(dataset, name=path.name)
