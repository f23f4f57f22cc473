"""Tell from file metadata alone whether a dataset's files have changed."""

import hashlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sassy_ray.data.file_kinds import File, on_disk, reading

COARSE_TICK = 2.0  # seconds between the timestamps of a file system that stores whole seconds
FINE_TICK = 0.03  # seconds between the timestamps of any other


class FileState(NamedTuple):
    """A summary of the names, sizes and times of a set of files."""

    value: str  # equal for as long as no file changes
    newest: int  # the last change to any file, in nanoseconds since 1970
    size: int  # of all the files, in bytes

    def settle(self) -> None:
        """Wait until another edit would give a file a later timestamp than `newest`.

        Two edits within one tick of the file system's clock get the same timestamp.
        """
        stores_whole_seconds = self.newest % 10**9 == 0
        tick = COARSE_TICK if stores_whole_seconds else FINE_TICK
        seconds_left = self.newest / 1e9 + tick - time.time()
        time.sleep(min(tick, max(0, seconds_left)))


def file_state(files: Iterable[File]) -> FileState:
    """Return a state that changes when a file is added, removed, renamed or written.

    It also notices a write that keeps the file's size and modification time.
    """
    total = 0
    newest = 0
    size = 0
    for path in dict.fromkeys(map(on_disk, files)):
        stat = _stat(path)
        summary = ascii((str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino))
        # A sum does not depend on the order in which the files were listed.
        total += int.from_bytes(hashlib.sha256(summary.encode()).digest())
        newest = max(newest, stat.st_ctime_ns)
        size += stat.st_size
    return FileState(f"{total:x}", newest, size)


def _stat(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except OSError:
        with reading(path):  # entered only on failure, as it costs about as much as the call itself
            raise
