"""Computes in bfloat16 at about float32's speed on an x86 CPU that has no instructions for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


@contextmanager
def in_bfloat16(device: torch.device) -> Iterator[None]:
    """Autocast to bfloat16."""
    # Only x86 reports this capability.
    is_emulated = device.type == "cpu" and not torch.cpu.get_capabilities().get("avx512_bf16", True)
    with torch.autocast(device.type, torch.bfloat16), WideConvolutions() if is_emulated else nullcontext():
        yield


class WideConvolutions(TorchFunctionMode):
    """Runs bfloat16 convolutions on the float32 kernels, which are faster than PyTorch's emulation.

    A bfloat16 kernel also sums in float32. So rounding what goes in and what comes out gives its results and
    its gradients, apart from the order of the sums.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is not torch.conv2d or not _is_autocast([*args, *kwargs.values()]):
            return func(*args, **kwargs)
        rounded_args = [_rounded(value) for value in args]
        rounded_kwargs = {name: _rounded(value) for name, value in kwargs.items()}
        with torch.autocast("cpu", enabled=False):
            return func(*rounded_args, **rounded_kwargs).bfloat16()


def _is_autocast(arguments: Sequence[Any]) -> bool:
    """Tell whether autocast would round these. It leaves float64 alone, and a model may turn it off."""
    has_float64 = any(isinstance(value, Tensor) and value.dtype == torch.float64 for value in arguments)
    return torch.is_autocast_enabled("cpu") and not has_float64


def _rounded(argument: Any) -> Any:
    return argument.bfloat16().float() if isinstance(argument, Tensor) else argument
