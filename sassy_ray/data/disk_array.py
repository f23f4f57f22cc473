"""Arrays that stay on disk and are read a few rows at a time, so that memory does not grow with the data.

They use no memory map, since every page that a map has touched counts as the process's own.
"""

import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from sassy_ray.common.cache import cache_dir, require_room
from sassy_ray.data.arrays import map_array

MOST_IN_MEMORY = 128 * 10**6  # bytes of a scratch array


class DiskArray:
    """An array in an open file. Its first axis takes a number, a slice, indices or a mask."""

    def __init__(self, file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...], offset: int = 0) -> None:
        self.dtype = dtype
        self.shape = shape
        self._file = file
        self._row_bytes = dtype.itemsize * math.prod(shape[1:])
        self._starts = range(offset, offset + shape[0] * self._row_bytes, self._row_bytes)
        weakref.finalize(self, file.close)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open one of the cache's .npy files for reading."""
        mapped = map_array(path)
        return cls(path.open("rb"), mapped.dtype, mapped.shape, mapped.offset)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, which: Any) -> np.ndarray:
        if isinstance(which, int | np.integer):
            content = os.pread(self._file.fileno(), self._row_bytes, self._starts[which])
            return np.frombuffer(content, self.dtype).reshape(self.shape[1:])
        indices = self._indices(which)
        rows = np.empty((len(indices), *self.shape[1:]), self.dtype)
        for position, index in enumerate(indices):
            rows[position] = self[index]
        return rows

    def __setitem__(self, which: slice | np.ndarray, rows: np.ndarray) -> None:
        for index, row in zip(self._indices(which), rows, strict=True):
            self._file.seek(self._starts[index])
            self._file.write(np.asarray(row, self.dtype).tobytes())
        self._file.flush()

    def _indices(self, which: slice | np.ndarray) -> Sequence[int]:
        """Return the rows that a slice, a mask or an array of indices stands for."""
        if isinstance(which, slice):
            return range(len(self))[which]
        if which.dtype == bool:
            return np.arange(len(self))[which].tolist()
        return which.tolist()


LargeArray = np.ndarray | DiskArray


def scratch_array(shape: tuple[int, ...], dtype: Any) -> LargeArray:
    """Return an array to fill. A large one is a file in the cache that has no name, and goes with it."""
    size = np.dtype(dtype).itemsize * math.prod(shape)
    if size <= MOST_IN_MEMORY:
        return np.empty(shape, dtype)
    require_room(cache_dir(), size)
    return DiskArray(tempfile.TemporaryFile(dir=cache_dir()), np.dtype(dtype), shape)


def joined(batches: Iterable[np.ndarray], count: int) -> LargeArray:
    """Concatenate batches, which have `count` rows in all, into a scratch array."""
    array = None
    start = 0
    for batch in batches:
        if array is None:
            array = scratch_array((count, *batch.shape[1:]), batch.dtype)
        array[start : start + len(batch)] = batch
        start += len(batch)
    assert array is not None and start == count
    return array
