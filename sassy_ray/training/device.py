"""Sets up a process to compute."""

import torch

from sassy_ray.training.allocator import tune_allocator


def configure(threads: int, gpu_fraction: float) -> torch.device:
    """Fix the threads and the arithmetic. Given a share of a GPU, cap its memory and return it."""
    tune_allocator()
    torch.set_num_threads(threads)
    if not (gpu_fraction and torch.cuda.is_available()):
        return torch.device("cpu")
    # cuDNN would otherwise round float32 to TF32, and choose algorithms whose sums vary from run to run.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
    torch.cuda.set_per_process_memory_fraction(min(1.0, float(gpu_fraction)))
    return torch.device("cuda", torch.cuda.current_device())


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
