"""Reads and writes the cache's .npy files without holding them in memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError


def map_array(path: Path) -> np.memmap:
    """Return a cache file as a read-only memory map."""
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise damaged_cache_file(path) from error


def is_whole(path: Path) -> bool:
    """Tell whether a cache file is there, at its full length."""
    try:
        map_array(path)
    except InputError:
        return False
    return True


def file_version(path: Path) -> tuple[int, ...]:
    """Return what changes whenever a cache file is written again."""
    try:
        stat = path.stat()
    except OSError as error:
        raise damaged_cache_file(path) from error
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


def damaged_cache_file(path: Path) -> InputError:
    """Return the error for a file that the cache should hold."""
    return InputError(f"{path} is missing or damaged. Run the command again to prepare it.")


class ArrayWriter:
    """Fills an .npy file a row at a time, in any order.

    It uses no memory map, because a write to one meets a full disk as SIGBUS and not as an error.
    """

    def __init__(self, file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> None:
        header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        self._file = file
        self._dtype = dtype
        self._header_bytes = file.tell()
        self._row_bytes = dtype.itemsize * math.prod(shape[1:])

    def __setitem__(self, index: int, row: np.ndarray | tuple) -> None:
        self._file.seek(self._header_bytes + int(index) * self._row_bytes)
        self._file.write(np.asarray(row, self._dtype).tobytes())


@contextmanager
def new_array(path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> Iterator[ArrayWriter]:
    """Yield a writer of a scratch file, which becomes `path` only if the block succeeds."""
    with atomic(path) as scratch, scratch.open("wb") as file:
        yield ArrayWriter(file, dtype, shape)


class Sliceable(Protocol):
    """An array, in memory or not."""

    def __len__(self) -> int: ...

    def __getitem__(self, which: slice, /) -> np.ndarray: ...


def in_batches(array: Sliceable, size: int) -> Iterator[np.ndarray]:
    """Yield an array's rows, `size` at a time. The last batch may be shorter."""
    for start in range(0, len(array), size):
        yield array[start : start + size]
