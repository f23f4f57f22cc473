"""Remembers which dataset a path held, so that unchanged files are not read again."""

import json
from dataclasses import asdict
from pathlib import Path

from sassy_ray.common.cache import atomic, cache_dir, digest, writing
from sassy_ray.common.errors import InputError
from sassy_ray.data import cached_copies, splits
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.image_store import FOLDER
from sassy_ray.data.splits import Splitter, Splitting
from sassy_ray.data.stored_splits import StoredSplits, stored_splits

VERSION = 2  # raise it whenever the same files would give another dataset


class Memo:
    """What is remembered of a path whose files are in a given state, when it is split in a given way.

    Nothing is remembered of the splits that a function makes, since a function cannot be told from another.
    """

    def __init__(
        self, path: Path, state: str, splitting: Splitting, given_splits: StoredSplits | Splitter | None
    ) -> None:
        self.path = path
        self.state = state
        self.splitting = splitting
        self.given_splits = given_splits

    def recall(self) -> Dataset | None:
        """Return the dataset, if it is remembered and the cache still has its rows."""
        if self.given_splits is None:
            return self._read(None)
        if not isinstance(self.given_splits, StoredSplits):
            return None
        usual = self._read(None)  # a run's splits are most often those that would be made again
        if usual and stored_splits(usual) == self.given_splits:
            return usual
        return self._read(self.given_splits)

    def remember(self, dataset: Dataset) -> None:
        if callable(self.given_splits):
            return
        file = self._file(self.given_splits)
        with writing(file.parent), atomic(file) as scratch:
            scratch.write_text(json.dumps(asdict(dataset)))

    def _file(self, stored: StoredSplits | None) -> Path:
        columns = stored.to_columns() if stored else None
        versions = VERSION, splits.VERSION, cached_copies.VERSION
        key = digest(str(self.path), self.state, versions, self.splitting.key, columns)
        return cache_dir() / FOLDER / "sources" / f"{key}.json"

    def _read(self, stored: StoredSplits | None) -> Dataset | None:
        try:
            fields = json.loads(self._file(stored).read_text())
            if fields["columns"]:
                fields["columns"] = Columns(**fields["columns"])
            dataset = Dataset(**fields)
        except (OSError, ValueError, KeyError, TypeError, InputError):
            return None
        return None if dataset.absent([]) else dataset
