"""What this machine offers: its system, and the cores and memory that its affinity and cgroups allow us."""

import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from sassy_ray.common.errors import InputError

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def refuse_windows() -> None:
    """Refuse to work on Windows, whose paths and processes this package does not handle."""
    if platform.system() == "Windows":
        raise InputError("sassy-ray needs Linux or macOS. On Windows, run it in WSL: `wsl --install`.")


def huge_pages() -> dict[str, str]:
    """Return the environment variable that makes PyTorch use huge pages, if the kernel has them."""
    if not os.access("/sys/kernel/mm/transparent_hugepage", os.F_OK):
        return {}
    return {"THP_MEM_ALLOC_ENABLE": os.environ.get("THP_MEM_ALLOC_ENABLE", "1")}


def cores() -> int:
    """Count the cores that this process may use."""
    allowed = [os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        allowed = [len(os.sched_getaffinity(0))]
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    allowed += [quota // period for quota, period in quotas if quota > 0]
    return max(1, min(allowed))


def memory() -> int:
    """Return the bytes of memory that this process may use, leaving out what other programs hold."""
    available = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    limits = [
        *_limits("", "memory.max"),
        *_limits("", "memory.high"),
        *_limits("memory", "memory.limit_in_bytes"),
    ]
    return min([available, *(limit for (limit,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each enclosing cgroup that sets them.

    The controller is "" under version 2 of cgroups, which names none.
    """
    if not MEMBERSHIP.exists():
        return
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        own_group = Path(path.lstrip("/"))
        for group in (own_group, *own_group.parents):
            with suppress(OSError, ValueError):  # the file is absent, or says "max"
                texts = [(CGROUPS / controller / group / file).read_text() for file in files]
                yield [int(word) for word in " ".join(texts).split()]
