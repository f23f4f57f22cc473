"""A dataset's file, which lies on disk, in an archive or in a table, and what is said if it is unreadable."""

import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sassy_ray.common.errors import InputError

RESTORE = "Restore it, or fetch the dataset again."
# zipfile raises RuntimeError for a password, or for a compression method that it lacks.
_READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


@dataclass(frozen=True, slots=True)
class Member:
    """A file in a zip archive."""

    archive: Path
    path: str

    def __str__(self) -> str:
        return f"{self.archive}/{self.path}"


@dataclass(frozen=True, slots=True)
class Packed:
    """An image whose bytes lie inside another file, such as a Parquet table."""

    container: "File"
    name: str  # which no other image of the container has
    read: Callable[[], bytes] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.container}/{self.name}"


File = Path | Member | Packed


def on_disk(file: File) -> Path:
    """Return the file itself, or the archive or table that holds it."""
    if isinstance(file, Packed):
        return on_disk(file.container)
    if isinstance(file, Member):
        return file.archive
    return file


@contextmanager
def reading(file: File) -> Iterator[None]:
    """Turn a failure to read within the block into an InputError that names the file."""
    try:
        yield
    except _READ_ERRORS as error:
        raise InputError(f"cannot read {file}: {_cause(error)}. {_advice(file, error)}") from error


def _cause(error: Exception) -> str:
    if "is encrypted" in str(error):
        return "it is encrypted"
    return getattr(error, "strerror", None) or str(error)


def _advice(file: File, error: Exception) -> str:
    if isinstance(error, PermissionError):
        return "Give yourself read access to it."
    if isinstance(file, Path):
        return RESTORE
    return "Fetch the archive again, or pass it unpacked."
