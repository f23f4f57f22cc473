"""The user's cache folder, and writes that a kill cannot leave half done."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say

ADVICE = "Make room there, or set SASSY_CACHE_DIR to a writable folder with more space."


def cache_dir() -> Path:
    """Return the folder where downloads and prepared data live."""
    if chosen := os.environ.get("SASSY_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return user_cache_path("sassy-ray").absolute()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Write a file whole or not at all. Yields a scratch path, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Create and lock a folder of the cache, and remove what a killed writer left in it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock")
        try:
            held = lock.acquire(timeout=1)
        except Timeout:
            say(f"Waiting for another process that is writing to {folder}")
            held = lock.acquire()
        with held:
            for leftover in folder.glob(".*.partial*"):
                leftover.unlink(missing_ok=True)
            yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}. {ADVICE}") from error


def require_room(folder: Path, size: int, instead: Callable[[int], str] = lambda free: "") -> None:
    """Refuse to start writing `size` bytes that would not fit. `instead(free)` may add other advice."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise InputError(
            f"{folder} needs {size / 1e6:,.0f} MB and has {free / 1e6:,.0f} MB free. {ADVICE}{instead(free)}"
        )


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: object) -> str:
    """Return the SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
