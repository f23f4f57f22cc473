"""Gives the images inside a table as files that can be read in any order, without holding them in memory."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from typing import IO

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import File, Packed


class Spool:
    """The images of one file. The first read copies them all to a temporary file that has no name."""

    def __init__(self, container: File, images: Callable[[], Iterable[bytes]]) -> None:
        """`images` yields each image's bytes in turn. It is called at most once, and only if one is read."""
        self._container = container
        self._images = images
        self._lock = threading.Lock()
        self._copy: IO[bytes] | None = None
        self._starts: list[int] = []  # of each image in the copy, and then its end

    def file(self, row: int, name: str) -> Packed:
        """Return the image of a row, counted from 0, under a name that no other row has."""
        return Packed(self._container, name, partial(self._read, row))

    def _read(self, row: int) -> bytes:
        with self._lock:
            if self._copy is None:
                self._copy = self._write_copy()
            self._copy.seek(self._starts[row])
            return self._copy.read(self._starts[row + 1] - self._starts[row])

    def _write_copy(self) -> IO[bytes]:
        try:
            copy = tempfile.TemporaryFile()  # noqa: SIM115 (it is closed with the spool)
            weakref.finalize(self, copy.close)
            self._starts = list(accumulate(map(copy.write, self._images()), initial=0))
            copy.flush()
        except OSError as error:
            raise InputError(
                f"cannot copy the images of {self._container} to the temporary folder: {error}. "
                "Make room there, or set TMPDIR to a folder with more space."
            ) from error
        return copy
