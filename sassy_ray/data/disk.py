"""Writing to the cache folder: one writer at a time, and a clear error when the disk refuses."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from sassy_ray import terminal
from sassy_ray.errors import InputError

ADVICE = "Make room there, or set SASSY_CACHE_DIR to a writable folder with more space."


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Create and lock a folder of the cache, and remove what a killed writer left in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            held = lock.acquire(timeout=1)
        except Timeout:
            terminal.say(f"Waiting for another process that is writing to {folder}")
            held = lock.acquire()
        with held:
            for leftover in folder.glob(".*.partial*"):
                leftover.unlink(missing_ok=True)
            yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}. {ADVICE}") from error


def require_room(folder: Path, size: int) -> None:
    """Refuse at the start what would fill the disk at the end."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(f"{folder} needs {size / 1e6:,.0f} MB and has {free / 1e6:,.0f} MB free. {ADVICE}")
