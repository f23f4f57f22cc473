"""Connects to a Ray cluster, or starts a local Ray that talks to loopback only."""

import logging
import os
import shutil
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import psutil
import ray

from sassy_ray.cluster import ray_private
from sassy_ray.common import machine
from sassy_ray.common.cache import cache_dir
from sassy_ray.common.environment import python_environment
from sassy_ray.common.errors import InputError
from sassy_ray.common.signals import uninterrupted

REAL_HOME = "SASSY_REAL_HOME"  # the variable that tells a local Ray's workers of the user's home
QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
OBJECT_STORE_BYTES = 256 * 2**20  # data travels by memory map, so Ray's store holds next to nothing
RAYS_OWN_BYTES = 400 * 2**20
LONGEST_TMPDIR = 19  # characters: Ray's socket paths leave little room


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Provide Ray for the length of a block: the cluster at `address`, or else a new local one.

    A Ray that the caller has already started is used as it is.
    """
    if ray.is_initialized():
        yield
        return
    cleanup = ExitStack()
    # A Ray that is cut off as it starts or stops leaves threads behind, which then abort the process.
    try:
        with uninterrupted():
            cleanup.enter_context(ray_private.plain_driver())
            if address is None:
                _start_locally(cleanup)
            else:
                cleanup.callback(ray.shutdown)
                _join(address)
        yield
    finally:
        with uninterrupted():
            cleanup.close()


def _join(address: str) -> None:
    try:
        # Where nothing listens, Ray itself would go on trying for minutes.
        host, _, port = ray_private.full_address(address).rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        with python_environment({}):  # Ray sets a variable after it has started its threads
            ray.init(address, **QUIET)
    except (OSError, ValueError, RuntimeError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"--address {address}: cannot join a Ray cluster there: {error}\n"
            "To run on this machine alone, pass --address local."
        ) from error


def _start_locally(cleanup: ExitStack) -> None:
    """Start Ray with a scratch folder as its home, and add to `cleanup` all that undoes it."""
    scratch = _make_scratch_folder()
    cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
    private_options = cleanup.enter_context(ray_private.on_loopback(scratch, _memory_for_trials()))
    cleanup.callback(ray.shutdown)

    for_rays_processes = {
        "HOME": str(scratch),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),  # keeps the packages of `pip install --user` in sight
        "SASSY_CACHE_DIR": str(cache_dir()),  # which by default lies in the user's home
        **machine.huge_pages(),
    }
    with python_environment(for_rays_processes):
        ray.init(
            "local",
            include_dashboard=False,
            num_cpus=machine.cores(),
            object_store_memory=OBJECT_STORE_BYTES,
            **private_options,
            **QUIET,
        )


def _make_scratch_folder() -> Path:
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(parent) > LONGEST_TMPDIR:
        parent = "/tmp"
    return Path(tempfile.mkdtemp(prefix="sassy-", dir=parent))


def _memory_for_trials() -> int:
    """Return the bytes that this process and Ray's own leave over."""
    left = machine.memory() - psutil.Process().memory_info().rss - RAYS_OWN_BYTES
    return max(left, OBJECT_STORE_BYTES)


def come_home() -> None:
    """In a worker of a local Ray, trade the scratch home for the user's, which has their credentials.

    Giving a variable another value is safe beside Ray's threads, unlike adding or removing one.
    """
    home = os.environ.get(REAL_HOME)
    if home and os.environ.get("HOME") != home:
        os.environ["HOME"] = home
