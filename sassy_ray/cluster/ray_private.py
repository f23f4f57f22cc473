"""All that relies on names which Ray may change in any release. A test checks each against Ray's source."""

import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import ray
import yaml
from ray._private import node, parameter, ray_constants, services
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to 127.0.0.1
    "RAY_worker_niceness": "0",  # by default, any other program on the machine starves the trials
}
# With no dashboard to read them, these would only take processor time from the trials.
UNWATCHED = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0, "event_stats": False}
# Helpers that one machine does without. With its usual port, a second Ray would wait seconds for the first.
LEAN: dict[str, Any] = {"no_monitor": True, "include_log_monitor": False, "dashboard_agent_listen_port": 0}
TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the trials write TensorBoard's files themselves
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def without_uploads() -> AbstractContextManager:
    """Under `uv run`, Ray would upload the working folder, runs and all."""
    return mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def full_address(address: str) -> str:
    """HOST:PORT, also for `auto`."""
    return services.canonicalize_bootstrap_address_or_die(address)


@contextmanager
def on_loopback(home: Path) -> Iterator[dict[str, Any]]:
    """Keeps a Ray that starts with this scratch home to loopback. Yields arguments for `ray.init`."""
    # Without this file in its home, Ray asks cloud metadata addresses which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    tokens = AuthenticationTokenLoader.instance()  # it would keep one token for the life of the process
    with (
        mock.patch.dict(os.environ, LOOPBACK, RAY_AUTH_TOKEN=secrets.token_hex(32)),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read on import
        mock.patch.object(parameter, "RayParams", partial(parameter.RayParams, **LEAN)),
        mock.patch.object(
            node.Node, "start_api_server"
        ),  # with no dashboard, it only gathers usage statistics
    ):
        tokens.reset_cache()
        try:
            yield {"_temp_dir": str(home), "_system_config": UNWATCHED}
        finally:
            tokens.reset_cache()


def autoscaler_config() -> dict[str, Any]:
    """What this cluster's autoscaler was started with. Empty if there is none on this machine.

    Neither version of the autoscaler tells Ray its node types, so this finds its process and reads its file.
    """
    ours = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        for option, _, file in (word.partition("=") for word in words if ours in words):
            if option == "--autoscaling-config":
                with suppress(OSError, psutil.Error):
                    return yaml.safe_load(Path(process.cwd(), Path(file).expanduser()).read_text())
    return {}
