"""Whether PyTorch can compute on the GPU that it lists, and what to install if it cannot."""

import shlex
import sys
from functools import cache

import torch

from sassy_ray.common.errors import InputError

OLDEST_IN_CUDA_13 = (7, 5)  # a V100 is 7.0


@cache
def card_memory() -> int:
    """In bytes, after a product and a convolution have run on it. 0 if PyTorch lists no GPU."""
    if not torch.cuda.device_count():
        return 0
    try:
        ones = torch.ones(8, 8, 8, 8, device="cuda")
        torch.conv2d(ones @ ones, ones).sum().item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().splitlines()[0].split(". ")[0].rstrip(".")
        raise InputError(f"PyTorch {torch.__version__} cannot use the GPU: {cause}. {remedy()}") from None
    return torch.cuda.get_device_properties().total_memory


def remedy() -> str:
    """uv chooses a build by the driver alone, so an old card needs its build named."""
    is_old = torch.cuda.is_available() and torch.cuda.get_device_capability() < OLDEST_IN_CUDA_13
    return (
        "Install a build that suits it: pip install uv && uv pip install "
        f"--python {shlex.quote(sys.executable)} --reinstall-package torch --reinstall-package torchvision "
        f"torch torchvision --torch-backend {'cu126' if is_old else 'auto'}"
    )


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA and its libraries allocate for themselves too, and say so in their own words."""
    words = "CUDA error: out of memory", "_STATUS_ALLOC_FAILED", "_ALLOCATION_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or any(each in str(error) for each in words)
