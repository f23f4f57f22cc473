"""From a folder, an archive, a table or a named source to a checked dataset in the cache."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from sassy_ray.common import terminal
from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data.caching import cache_listed
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.identity import identify_listing
from sassy_ray.data.images import MAX_SIZE
from sassy_ray.data.layout import local_path
from sassy_ray.data.local_data import LocalData
from sassy_ray.data.memo import Memo
from sassy_ray.data.reader import fetch
from sassy_ray.data.sources import Source, named_source
from sassy_ray.data.splits import Splitter, StoredSplits
from sassy_ray.data.tables.files import SUFFIXES

BY_THEIR_NAMES = Columns()  # leaves every column of a table to be found by its name


def prepare(
    source: str | Path | Source,
    sizes: Iterable[int],
    columns: Columns = BY_THEIR_NAMES,
    splits: StoredSplits | Splitter | None = None,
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
    data = LocalData(path, columns)
    state = data.state()
    if data.unread_tables:
        terminal.warn(
            f"the labels of {path} come from its folders, and not from {first_few(data.unread_tables)}. "
            "Pass --label if a table of images should give them."
        )

    def check_unchanged() -> None:
        if data.state() != state:  # or new pixels would be filed under the old digest
            raise InputError(f"{path} changed while it was being read. Run the command again.")

    memo = Memo(path, state.value, splits)
    dataset = memo.recall()
    if dataset is None or dataset.absent(sizes):
        state.settle()
        with data.listing() as listing:
            listed = identify_listing(listing, path, splits)
            cache_listed(listed, sizes, check_unchanged)
        dataset = listed.dataset
        memo.remember(dataset)
    return _named(dataset, source, path)


def peek(
    source: str | Path | Source,
    columns: Columns = BY_THEIR_NAMES,
    splits: StoredSplits | Splitter | None = None,
) -> Dataset | None:
    """Return the dataset if it is prepared, at any size, and unchanged. Fetch, decode and write nothing."""
    named = named_source(source)
    path = named.fetched() if named else local_path(str(source))
    if path is None:
        return None
    dataset = Memo(path, LocalData(path, columns).state().value, splits).recall()
    return _named(dataset, source, path) if dataset else None


def identify(
    source: str | Path | Source,
    columns: Columns = BY_THEIR_NAMES,
    splits: StoredSplits | Splitter | None = None,
) -> Dataset:
    """Return what `prepare` would, but decode and cache nothing. A named source is fetched."""
    path = fetch(source)
    with LocalData(path, columns).listing() as listing:
        dataset = identify_listing(listing, path, splits).dataset
    return _named(dataset, source, path)


def _named(dataset: Dataset, source: str | Path | Source, path: Path) -> Dataset:
    """Name a dataset after its source, or else after its path."""
    if named := named_source(source):
        return named.claim(dataset)
    if ".." in path.parts[-2:]:
        path = path.resolve()
    if path.suffix.lower() in SUFFIXES:  # a table's own name, such as labels.csv, says little
        return replace(dataset, name=f"{path.parent.name}/{path.name}")
    return replace(dataset, name=path.name)
