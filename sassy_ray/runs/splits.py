"""The split of every image, which a run stores so that it continues with the splits that it began with."""

import pyarrow as pa

from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.runs.parquet import DAMAGE, open_parquet, write_parquet
from sassy_ray.runs.storage import Storage

FILE = "splits.parquet"


def write_splits(storage: Storage, splits: StoredSplits) -> None:
    """Store a run's splits."""
    write_parquet(storage, FILE, pa.table(splits.to_columns()))


def read_splits(storage: Storage) -> StoredSplits | None:
    """Read a run's splits. Return None if they are missing or damaged."""
    content = storage.read(FILE) or b""
    try:
        return StoredSplits.from_columns(open_parquet(content).read().to_pydict())
    except DAMAGE:
        return None
