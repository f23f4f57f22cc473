"""A thumbnail of each of a run's images, by which `sassy evaluate` finds their copies in other data.

The run keeps them, so that this works when the cache and the data are gone. They are in the order of the
run's stored splits.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sassy_ray.data.arrays import in_batches
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.runs.parquet import DAMAGE, open_parquet, parquet_sink
from sassy_ray.runs.storage import Storage

FOLDER = "thumbnails"
FILE = f"{FOLDER}/images.parquet"
SIDE = 64  # pixels, as the search for near copies takes them
AT_ONCE = 512  # images
# Each pixel is stored less its left neighbour, which loses nothing and compresses better.
SCHEMA = pa.schema({"steps": pa.binary(SIDE * SIDE * 3)})


def keep(storage: Storage, dataset: Dataset) -> None:
    """Copy the thumbnails from the cache into the run, if near copies were looked for and the run lacks them.

    A file at a URI is not fetched, and counts as sound if it is there.
    """
    if dataset.copy_count is None or dataset.absent([SIDE]):
        return
    is_stored = FILE in storage.files(FOLDER) if storage.is_remote else _open(storage) is not None
    if is_stored:
        return
    with parquet_sink(SCHEMA) as sink:
        for images in cached(dataset, SIDE):
            steps = np.diff(images, axis=2, prepend=np.uint8(0))
            column = pa.FixedSizeBinaryArray.from_buffers(
                SCHEMA[0].type, len(steps), [None, pa.py_buffer(np.ascontiguousarray(steps))]
            )
            sink.writer.write_table(pa.table([column], schema=SCHEMA))
        sink.store(storage, FILE)


def stored(storage: Storage, count: int) -> Iterator[np.ndarray] | None:
    """Return the run's `count` thumbnails in batches. None if they are missing or damaged."""
    file = _open(storage)
    if file is None or file.metadata.num_rows != count:
        return None
    return (_decoded(batch["steps"]) for batch in file.iter_batches(AT_ONCE))


def cached(dataset: Dataset, size: int) -> Iterator[np.ndarray]:
    """Yield a dataset's images from the cache in batches, in the order of its stored splits."""
    if dataset.folds:
        parts = [dataset.fold(number).index().splits["test"] for number in range(1, dataset.folds + 1)]
    else:
        parts = [dataset.index().splits[split] for split in SPLITS]
    index = dataset.index()
    at_once = max(1, AT_ONCE * SIDE**2 // size**2)
    for indices in in_batches(np.concatenate([*parts, index.dropped]), at_once):
        yield index.store.images(indices, size)[:]


def _open(storage: Storage) -> pq.ParquetFile | None:
    stream = storage.open(FILE)
    try:
        return None if stream is None else open_parquet(stream)
    except DAMAGE:
        return None


def _decoded(column: pa.Array) -> np.ndarray:
    steps = np.frombuffer(b"".join(column.to_pylist()), np.uint8).reshape(-1, SIDE, SIDE, 3)
    return steps.cumsum(axis=2, dtype=np.uint8)
