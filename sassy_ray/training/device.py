"""Sets up a process to compute: its memory allocator, its threads, its GPU and its arithmetic."""

import ctypes
import os
import platform

import torch

from sassy_ray.common.errors import InputError
from sassy_ray.common.machine import cores, huge_pages
from sassy_ray.training.gpu import gpu_memory
from sassy_ray.training.memory import CONTEXT

# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

NO_TF32 = "--precision tf32 takes an NVIDIA GPU no older than the A100. Use float32, with another --out."


def tune_allocator() -> None:
    """Spare this process most page faults. Call it before the first tensor is made.

    By default each step's activations go back to the kernel, to be faulted in again 4 kB at a time. Now those
    up to 32 MB stay in the heap, and larger ones, which would fragment it, come as huge pages.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    for name, value in huge_pages().items():
        os.environ.setdefault(name, value)  # the workers of a node that we started have it already
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
    libc.mallopt(M_TRIM_THRESHOLD, 512 * 2**20)


def limit_threads() -> int:
    """Keep PyTorch's threads within a cgroup's quota, which it knows nothing of, and return their number."""
    threads = min(torch.get_num_threads(), cores())
    torch.set_num_threads(threads)
    return threads


def configure(threads: int, gpu_fraction: float) -> torch.device:
    """Fix the threads and the arithmetic, and return the device. A share of a GPU also caps its memory."""
    tune_allocator()
    torch.set_num_threads(threads)
    memory = gpu_memory() if gpu_fraction else 0
    if not memory:
        return torch.device("cpu")

    device = torch.device("cuda", torch.cuda.current_device())
    set_precision("float32", device)
    torch.backends.cudnn.deterministic = True  # or it chooses algorithms whose sums vary from run to run
    # The cap does not count CUDA's own memory, which each process has anew.
    share = min(1.0, float(gpu_fraction))
    torch.cuda.set_per_process_memory_fraction(max(share - CONTEXT / memory, share / 2))
    return device


def set_precision(precision: str, device: torch.device) -> None:
    """Turn TF32 on or off, since cuDNN uses it by default. Refuse it on a device that does not have it."""
    wants_tf32 = precision == "tf32"
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32 = wants_tf32
        torch.backends.cuda.matmul.allow_tf32 = wants_tf32
    if wants_tf32 and not has_tf32(device):
        raise InputError(NO_TF32)


def has_tf32(device: torch.device) -> bool:
    """Tell whether a device is a GPU that can compute in TF32."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def device_name(device: torch.device) -> str:
    """Name a device for a trial's record."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
