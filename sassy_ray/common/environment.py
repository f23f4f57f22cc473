"""Sets environment variables for a while. Many of Ray's settings can be given in no other way.

Adding or removing a variable moves the C library's list of them, and a thread that is reading the list then
crashes the process. Ray's threads read it, so while they run, only Python's own copy may change.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from unittest import mock

NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables for the length of a block. Afterwards undo that, and whatever else the block set.

    Enter it before Ray starts, and leave it after Ray has stopped.
    """
    before = dict(os.environ)
    try:
        os.environ.update(variables)
        yield
    finally:
        for name in set(os.environ) - set(before):
            os.environ.pop(name, None)
        for name, value in before.items():
            if os.environ.get(name) != value:
                os.environ[name] = value


@contextmanager
def python_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Do as `environment` does, but only to `os.environ`. This is safe while Ray runs.

    Python code sees the variables, and so does a process that is handed `os.environ`, as Ray's own are.
    """
    with (
        mock.patch.object(os, "putenv", _ignore),
        mock.patch.object(os, "unsetenv", _ignore),
        environment(variables),
    ):
        yield


def _ignore(*_: bytes) -> None:
    """Stand in for a function through which `os.environ` changes the C library's list."""
