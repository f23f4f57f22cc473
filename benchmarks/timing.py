"""Times work in the same way for every benchmark."""

import time
from collections.abc import Callable

import torch


def clock(device: torch.device, work: Callable[[], object]) -> float:
    """Do the work and return its seconds: processor time on a CPU, and wall-clock time on a GPU."""
    if device.type == "cpu":
        started = time.process_time()
        work()
        return time.process_time() - started
    torch.cuda.synchronize()
    started = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - started
