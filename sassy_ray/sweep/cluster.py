"""Connects to a Ray cluster, or starts a local Ray that talks to loopback only."""

import logging
import os
import secrets
import shutil
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants, services
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from sassy_ray.cache import cache_dir
from sassy_ray.errors import InputError

REAL_HOME = "SASSY_REAL_HOME"
QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
# With no dashboard to read them, these would only take processor time from the trials.
UNWATCHED = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0, "event_stats": False}
OBJECT_STORE_BYTES = 256 * 2**20  # data travels by memory map, so Ray's store holds next to nothing


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Ray, for the length of a `with` block. One that the caller has already started is used as it is."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        # Under `uv run`, Ray would upload the working folder, runs and all.
        stack.enter_context(mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        if address is None:
            _start_locally(stack)
        else:
            stack.callback(ray.shutdown)
            _join(address)
        yield


def _join(address: str) -> None:
    try:
        # Where nothing listens, Ray itself would go on trying for minutes.
        host, _, port = services.canonicalize_bootstrap_address_or_die(address).rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        ray.init(address, **QUIET)
    except (OSError, ValueError, RuntimeError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"--address {address}: cannot join a Ray cluster there: {error}\n"
            "To run on this machine alone, pass --address local."
        ) from error


def _start_locally(stack: ExitStack) -> None:
    # Ray's socket paths leave little room, so a long TMPDIR will not do.
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    scratch = Path(tempfile.mkdtemp(prefix="sassy-", dir=parent if len(parent) < 20 else "/tmp"))
    stack.callback(shutil.rmtree, scratch, ignore_errors=True)
    # Without this file in its home, Ray asks cloud metadata addresses which cloud it is on.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    loopback = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to 127.0.0.1
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_worker_niceness": "0",  # by default, any other program on the machine starves the trials
        "SASSY_CACHE_DIR": str(cache_dir()),
    }
    stack.enter_context(mock.patch.dict(os.environ, loopback))
    tokens = AuthenticationTokenLoader.instance()  # it would keep one token for the life of the process
    tokens.reset_cache()
    stack.callback(tokens.reset_cache)
    stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # read on import
    stack.callback(ray.shutdown)
    # PYTHONUSERBASE keeps `pip install --user` packages in sight of processes whose home is the scratch one.
    home = {"HOME": str(scratch), REAL_HOME: str(Path.home()), "PYTHONUSERBASE": site.getuserbase()}
    with mock.patch.dict(os.environ, home):
        ray.init(
            "local",
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _temp_dir=str(scratch),
            _system_config=UNWATCHED,
            **QUIET,
        )


def come_home() -> None:
    """In a worker of a local Ray, trade the scratch home for the user's, which has their credentials."""
    if home := os.environ.pop(REAL_HOME, None):
        os.environ["HOME"] = home
