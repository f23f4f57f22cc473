"""Sets up a process to compute."""

import ctypes
import os
import platform

import torch

from sassy_ray.common.errors import InputError
from sassy_ray.common.machine import cores
from sassy_ray.training.gpu import card_memory
from sassy_ray.training.memory import CONTEXT

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
NO_TF32 = "--precision tf32 takes an NVIDIA GPU no older than the A100. Use float32, with another --out."


def tune_allocator() -> None:
    """Spares most page faults. Call it before the first tensor, which is when PyTorch reads the variable.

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


def limit_threads() -> int:
    """PyTorch counts a machine's cores, and knows nothing of a cgroup's quota."""
    torch.set_num_threads(threads := min(torch.get_num_threads(), cores()))
    return threads


def configure(threads: int, gpu_fraction: float) -> torch.device:
    """Fix the threads and the arithmetic. Given a share of a GPU, cap its memory and return it."""
    tune_allocator()
    torch.set_num_threads(threads)
    if not (gpu_fraction and (memory := card_memory())):
        return torch.device("cpu")
    set_precision("float32", device := torch.device("cuda", torch.cuda.current_device()))
    torch.backends.cudnn.deterministic = True  # or it chooses algorithms whose sums vary from run to run
    # The cap does not count CUDA's own memory, which each process has anew.
    share = min(1.0, float(gpu_fraction))
    torch.cuda.set_per_process_memory_fraction(max(share - CONTEXT / memory, share / 2))
    return device


def set_precision(precision: str, device: torch.device) -> None:
    """By default cuDNN rounds float32 to TF32. A run that records TF32 must really have had it."""
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    if precision == "tf32" and not has_tf32(device):
        raise InputError(NO_TF32)


def has_tf32(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
