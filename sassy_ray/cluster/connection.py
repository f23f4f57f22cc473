"""Connects to a Ray cluster, or starts a local Ray that talks to loopback only."""

import logging
import os
import shutil
import site
import socket
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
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
OBJECT_STORE_BYTES = 256 * 2**20  # data travels in files, so Ray's store holds next to nothing
RAYS_OWN_BYTES = 400 * 2**20
LEAST_OWN_BYTES = 700 * 2**20  # that this process takes once it has loaded PyTorch
BYTES_PER_WARM_WORKER = 3 * 2**30  # with less, memory may hold fewer trials than there are cores
WARM_WORKERS_PER_GPU = 4  # about so many trials share one, however many cores there are
WORKERS_MODULE = "sassy_ray.sweep.trainable"  # importing it loads all that a trial needs
LONGEST_TMPDIR = 19  # characters: Ray's socket paths leave little room


@contextmanager
def connected(address: str | None, warm_workers: int = 0) -> Iterator[None]:
    """Provide Ray for the length of a block: the cluster at `address`, or else a new local one.

    A new one starts up to `warm_workers` workers at once, for trials of one core each. They import what a
    trial needs while the block goes on. A Ray that the caller has already started is used as it is.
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
                _start_locally(cleanup, warm_workers)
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


def _start_locally(cleanup: ExitStack, warm_workers: int) -> None:
    """Start Ray with a scratch folder as its home, and add to `cleanup` all that undoes it."""
    scratch = _make_scratch_folder()
    cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
    preloaded = [WORKERS_MODULE] if warm_workers else []
    private_options = cleanup.enter_context(ray_private.on_loopback(scratch, _memory_for_trials(), preloaded))
    cleanup.callback(ray.shutdown)

    for_rays_processes = {
        "HOME": str(scratch),
        REAL_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),  # keeps the packages of `pip install --user` in sight
        "SASSY_CACHE_DIR": str(cache_dir()),  # which by default lies in the user's home
        **machine.huge_pages(),
    }
    if preloaded:  # Ray itself would set these only as a worker takes up its first task
        for_rays_processes["PYTHONPATH"] = _own_module_path()
        for_rays_processes["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", "1")
    with python_environment(for_rays_processes):
        ray.init(
            "local",
            include_dashboard=False,
            num_cpus=machine.cores(),
            object_store_memory=OBJECT_STORE_BYTES,
            **private_options,
            **QUIET,
        )
        if warm_workers:
            ray_private.start_workers(min(warm_workers, _trials_at_once(ray.cluster_resources())))


def _own_module_path() -> str:
    """Return the folders that this process searches before Python's own, as a PYTHONPATH.

    Python's own would break any other Python that a trial starts.
    """
    standard_library = sysconfig.get_path("stdlib")
    folders = takewhile(lambda folder: folder != standard_library, sys.path)
    return os.pathsep.join(map(os.path.abspath, folders))


def _trials_at_once(node: dict[str, float]) -> int:
    """Guess how many trials of one core a node with these resources will run side by side."""
    limits = [node.get("CPU", 0), node.get("memory", 0) // BYTES_PER_WARM_WORKER]
    if gpus := node.get("GPU"):
        limits.append(gpus * WARM_WORKERS_PER_GPU)
    return int(min(limits))


def _make_scratch_folder() -> Path:
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(parent) > LONGEST_TMPDIR:
        parent = "/tmp"
    return Path(tempfile.mkdtemp(prefix="sassy-", dir=parent))


def _memory_for_trials() -> int:
    """Return the bytes that this process and Ray's own leave over."""
    own = max(psutil.Process().memory_info().rss, LEAST_OWN_BYTES)
    left = machine.memory() - own - RAYS_OWN_BYTES
    return max(left, OBJECT_STORE_BYTES)


def come_home() -> None:
    """In a worker of a local Ray, trade the scratch home for the user's, which has their credentials.

    Giving a variable another value is safe beside Ray's threads, unlike adding or removing one.
    """
    home = os.environ.get(REAL_HOME)
    if home and os.environ.get("HOME") != home:
        os.environ["HOME"] = home
