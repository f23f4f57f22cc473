"""How both sides are timed."""

import time
from collections.abc import Callable

import torch


def clock(device: torch.device, work: Callable[[], object]) -> float:
    """The seconds that `work` takes: this process's processor time on a CPU, and the wall's on a GPU."""
    if device.type == "cpu":
        started = time.process_time()
        work()
        return time.process_time() - started
    torch.cuda.synchronize()
    started = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - started
