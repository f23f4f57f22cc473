"""Telling from file metadata alone that a dataset is as it was."""

import hashlib
import time
from collections.abc import Iterable
from typing import NamedTuple

from sassy_ray.data.files import File, Member, reading


class Fingerprint(NamedTuple):
    value: str
    newest: int  # the last change to any file, in nanoseconds

    def settle(self) -> None:
        """Wait out the file system's clock tick, within which a second edit would get the same times."""
        tick = 2.0 if self.newest % 10**9 == 0 else 0.03
        time.sleep(min(tick, max(0, self.newest / 1e9 + tick - time.time())))


def fingerprint(files: Iterable[File]) -> Fingerprint:
    """Changes when a file is added, removed, renamed or written, even with its size and mtime kept."""
    total = newest = 0
    for file in files:
        file = file.archive if isinstance(file, Member) else file
        try:
            stat = file.stat()
        except OSError:
            with reading(file):
                raise
        state = ascii((str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino))
        total += int.from_bytes(hashlib.sha256(state.encode()).digest())  # a sum ignores the listing's order
        newest = max(newest, stat.st_ctime_ns)
    return Fingerprint(f"{total:x}", newest)
