"""Telling from file metadata alone that a dataset is as it was."""

import hashlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from sassy_ray.data.files import reading
from sassy_ray.data.layout import SPLITS, find_layout


class Fingerprint(NamedTuple):
    value: str
    newest: int  # the last change to any file, in nanoseconds

    def settle(self) -> None:
        """Wait out the file system's clock tick, within which a second edit would get the same times."""
        tick = 2.0 if self.newest % 10**9 == 0 else 0.03
        time.sleep(min(tick, max(0, self.newest / 1e9 + tick - time.time())))


def fingerprint(path: Path) -> Fingerprint:
    """Changes when a file is added, removed, renamed or written, even with its size and mtime kept."""
    total = newest = 0
    if path.is_dir():
        layout = find_layout(path)
        files = (f"{path}/{name}" for split in SPLITS for _, name in layout.files(split))
    else:
        files = (name for name in [str(path)])
    for file in files:
        try:
            stat = os.stat(file)  # noqa: PTH116, as making a Path costs more than the call
        except OSError:
            with reading(Path(file)):
                raise
        state = ascii((file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino))
        total += int.from_bytes(hashlib.sha256(state.encode()).digest())  # a sum ignores the listing's order
        newest = max(newest, stat.st_ctime_ns)
    return Fingerprint(f"{total:x}", newest)
