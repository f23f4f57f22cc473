"""Imports torchvision and timm without PyTorch's compiler, which takes as long to load as PyTorch itself.

Both load it only to mark a few functions that few models call. Here it loads when one of those is called.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any
from unittest import mock

import torch

UTILITIES = "torch._dynamo.utils"  # from which torchvision imports one function


class _Utilities(ModuleType):
    """Stands in for the compiler's utilities, and gives way to them when anything else is wanted."""

    def is_compile_supported(self, device_type: str) -> bool:
        return self._real().is_compile_supported(device_type)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Python's imports ask every module for these
            raise AttributeError(name)
        return getattr(self._real(), name)

    def withdraw(self) -> None:
        if sys.modules.get(UTILITIES) is self:
            del sys.modules[UTILITIES]

    def _real(self) -> ModuleType:
        self.withdraw()
        return import_module(UTILITIES)


def _disable_when_called(fn: Any = None, recursive: bool = True, reason: str | None = None) -> Any:
    """Do as `torch.compiler.disable` does, in the way that PyTorch's own optimizers do it."""
    return torch._disable_dynamo(fn, recursive)


@contextmanager
def compiler_deferred() -> Iterator[None]:
    """Keep an import of torchvision or timm in this block from loading the compiler."""
    stand_in = _Utilities(UTILITIES)
    sys.modules.setdefault(UTILITIES, stand_in)
    try:
        with mock.patch.object(torch.compiler, "disable", _disable_when_called):
            yield
    finally:
        stand_in.withdraw()
