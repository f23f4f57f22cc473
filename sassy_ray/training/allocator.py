"""Spares a training process most of its page faults."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def tune_allocator() -> None:
    """Call this before the process makes its first tensor, which is when PyTorch reads the variable.

    By default each step's activations go back to the kernel, to be faulted in again 4 kB at a time. Now those
    up to 32 MB stay in the heap, and larger ones, which would fragment it, come as huge pages.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    if os.access("/sys/kernel/mm/transparent_hugepage", os.F_OK):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
    libc.mallopt(M_TRIM_THRESHOLD, 512 * 2**20)
