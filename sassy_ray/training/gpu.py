"""Checks that PyTorch can compute on the GPU that it lists, and says what to install if it cannot."""

import shlex
import sys
from functools import cache

import torch

from sassy_ray.common.errors import InputError
from sassy_ray.training import cudnn

OLDEST_IN_CUDA_13 = (7, 5)  # the lowest compute capability that it supports. A V100 has 7.0.
# CUDA and its libraries allocate memory for themselves too, and have their own words for a lack of it.
OUT_OF_MEMORY = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED", "_ALLOCATION_FAILED")
# What PyTorch says when no way to convolve has a workspace that fits, and also when cuDNN is broken.
NO_ENGINE = ("unable to find an engine", "Unable to find a valid cuDNN algorithm")


@cache
def gpu_memory() -> int:
    """Try a product and a convolution on the GPU, and return its memory in bytes. 0 if there is no GPU."""
    if not torch.cuda.device_count():
        return 0
    try:
        cudnn.load_own_parts()
        ones = torch.ones(8, 8, 8, 8, device="cuda")
        torch.conv2d(ones @ ones, ones).sum().item()
    except (RuntimeError, OSError) as error:
        if is_out_of_memory(error) and not _says(error, NO_ENGINE):  # this convolution needs no workspace
            raise
        cause = str(error).strip().splitlines()[0].split(". ")[0].rstrip(".")
        advice = _rival_cudnn_remedy(error) or remedy()
        raise InputError(f"PyTorch {torch.__version__} cannot use the GPU: {cause}. {advice}") from None
    return torch.cuda.get_device_properties().total_memory


def _rival_cudnn_remedy(error: BaseException) -> str:
    """Say how to get another cuDNN out of PyTorch's way, if that explains the error. Else return ""."""
    rivals = cudnn.rival_folders()
    if rivals and _says(error, ("cudnn", "cuDNN", "CUDNN", *NO_ENGINE)):
        return (
            f"{cudnn.SEARCH_PATH} leads to another cuDNN than PyTorch's own. Take "
            f"{' and '.join(map(str, rivals))} out of that variable before the sweep, or the node, starts."
        )
    if _says(error, ("SUBLIBRARY_VERSION_MISMATCH",)):
        return (
            f"Another cuDNN is found before PyTorch's own. Take it out of {cudnn.SEARCH_PATH}, "
            "or uninstall it if `ldconfig -p` lists it."
        )
    return ""


def remedy() -> str:
    """Say how to install a build of PyTorch that suits this machine's GPU."""
    # uv chooses a build by the driver alone, so an old GPU needs its build named.
    is_old = torch.cuda.is_available() and torch.cuda.get_device_capability() < OLDEST_IN_CUDA_13
    return (
        "Install a build that suits it: pip install uv && uv pip install "
        f"--python {shlex.quote(sys.executable)} --reinstall-package torch --reinstall-package torchvision "
        f"torch torchvision --torch-backend {'cu126' if is_old else 'auto'}"
    )


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error means that the GPU's memory ran out."""
    return isinstance(error, torch.OutOfMemoryError) or _says(error, OUT_OF_MEMORY + NO_ENGINE)


def _says(error: BaseException, phrases: tuple[str, ...]) -> bool:
    return any(phrase in str(error) for phrase in phrases)
