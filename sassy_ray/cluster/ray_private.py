"""All that relies on names which Ray may change in any release. A test checks each against Ray's source."""

import ast
import json
import os
import re
import secrets
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import ray
import yaml
from ray._private import grpc_utils, node, parameter, ray_constants, services, utils, worker
from ray._raylet import AuthenticationTokenLoader, persist_port  # type: ignore[attr-defined]
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.core.generated import node_manager_pb2, node_manager_pb2_grpc
from ray.experimental import internal_kv
from ray.job_config import JobConfig

from sassy_ray.common.environment import environment
from sassy_ray.common.terminal import visible

# Environment variables of a local Ray.
LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to 127.0.0.1
    "RAY_worker_niceness": "0",  # by default, any other program on the machine starves the trials
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",  # an agent's input ends when its node does
}
# With no dashboard to read them, these would only take processor time from the trials.
UNWATCHED = {"enable_metrics_collection": False, "task_events_report_interval_ms": 0, "event_stats": False}
# Helpers that one machine does without, and no claim to the port of one.
LEAN: dict[str, Any] = {"no_monitor": True, "include_log_monitor": False, "dashboard_agent_listen_port": 0}
# A node's agents, each of which takes about a second to start, with the ports that the node waits for.
DASHBOARD_AGENT = ray_constants.PROCESS_TYPE_DASHBOARD_AGENT
RUNTIME_ENV_AGENT = ray_constants.PROCESS_TYPE_RUNTIME_ENV_AGENT
AGENT_PORTS = {
    DASHBOARD_AGENT: ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port"),
    RUNTIME_ENV_AGENT: ("runtime_env_agent_port",),
}
IDLE_AGENT = [sys.executable, "-S", "-c", "import sys; sys.stdin.read()"]  # a node insists on some process
RUNTIME_ENV_SOURCES = ("RAY_RUNTIME_ENV_HOOK", "RAY_JOB_CONFIG_JSON_ENV_VAR")  # environment variables
# `ray.init` would wait for these workers without end if they crashed, and each takes memory.
ON_DEMAND = {"enable_worker_prestart": False, "prestart_worker_first_driver": False}
WARM_SECONDS = 60  # for which Ray keeps a worker that was started ahead of need, if nothing takes it
# What Tune would hand on to a trial's worker, besides its own settings.
CREDENTIALS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SECURITY_TOKEN", "AWS_SESSION_TOKEN")

# How each version of the autoscaler logs its config: the first as a dict, the second as YAML.
AUTOSCALER_START = re.compile(r"StandardAutoscaler: (\{.*)|Using Autoscaling Config: \n((?:(?!\d{4}-).*\n)+)")
# A failed launch, or one failed attempt of it. The first group tells which, and the second is the cause.
LAUNCH_FAILURE = re.compile(
    r"(?:(Failed to launch )\S+ \S+ of type \S+(?: with request id \S+)?[:.]|Attempt failed with)"
    r"(?: Node Launch Exception| An error occurred)? (\S.*?)(?:, retrying)?\.?$",
    re.MULTILINE,
)

_absent_agents: list[str] = []  # those that our own Ray goes without, while it runs


# Starting Ray, and joining it


@contextmanager
def on_loopback(home: Path, memory: int, preloaded: list[str]) -> Iterator[dict[str, Any]]:
    """Keep a Ray that starts with this scratch home to loopback. Yields arguments for `ray.init`.

    Each worker imports the `preloaded` modules as it starts. If there are any, all workers are alike: they
    have this process's environment, and no task can ask for a `runtime_env`.
    """
    # Without this file in its home, Ray asks cloud metadata addresses which cloud it is on.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    tokens = AuthenticationTokenLoader.instance()  # it would keep one token for the life of the process
    with (
        environment(LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read on import
        mock.patch.object(parameter, "RayParams", partial(parameter.RayParams, **LEAN)),
        mock.patch.object(utils, "get_dashboard_dependency_error", lambda: None),  # it would import them all
        _without_agents([DASHBOARD_AGENT, RUNTIME_ENV_AGENT] if preloaded else [DASHBOARD_AGENT]),
    ):
        for name in RUNTIME_ENV_SOURCES:  # they are meant for a cluster that the user has
            os.environ.pop(name, None)
        tokens.reset_cache()
        try:
            config = UNWATCHED | ON_DEMAND | {"preload_python_modules": preloaded}
            yield {"_temp_dir": str(home), "_system_config": config, "_memory": memory}
        finally:
            tokens.reset_cache()


@contextmanager
def _without_agents(agents: list[str]) -> Iterator[None]:
    """Leave out these agents, and the dashboard's server, which Ray starts even if it shows no dashboard."""
    python_command = services._build_python_executable_command_memory_profileable

    def command_of(component: str, *arguments: Any, **keywords: Any) -> list[str]:
        if component in agents:
            return IDLE_AGENT
        return python_command(component, *arguments, **keywords)

    def report_no_ports(head: node.Node, **_: Any) -> None:
        for agent in agents:
            for port in AGENT_PORTS[agent]:
                persist_port(head.get_session_dir_path(), head.node_id, port, -1)

    with (
        mock.patch.object(node.Node, "start_api_server", report_no_ports),
        mock.patch.object(services, "_build_python_executable_command_memory_profileable", command_of),
        mock.patch(f"{__name__}._absent_agents", agents),
    ):
        yield


def start_workers(number: int) -> None:
    """Have this node start workers, and do not wait for them. Any task or trial may then take one.

    Tasks could not do this, since Ray never makes an actor of a worker that has run a task.
    """
    (this_node,) = ray.nodes()
    address = f"{this_node['NodeManagerAddress']}:{this_node['NodeManagerPort']}"
    request = node_manager_pb2.PrestartWorkersRequest(  # type: ignore[attr-defined]
        language="PYTHON",
        job_id=bytes.fromhex(ray.get_runtime_context().get_job_id()),
        num_workers=number,
        keep_alive_duration_secs=WARM_SECONDS,
    )
    with grpc_utils.init_grpc_channel(address, ray_constants.GLOBAL_GRPC_OPTIONS) as channel:
        node_manager_pb2_grpc.NodeManagerServiceStub(channel).PrestartWorkers(request)


def _has_warm_workers() -> bool:
    """Tell whether this Ray is our own, and was started with `preloaded` modules."""
    return RUNTIME_ENV_AGENT in _absent_agents


def full_address(address: str) -> str:
    """Return a cluster's address as HOST:PORT, also for `auto`."""
    return services.canonicalize_bootstrap_address_or_die(address)


@contextmanager
def plain_driver() -> Iterator[None]:
    """Keep Ray from sending this process's folder, command line and odd paths to the cluster."""
    serialize = JobConfig._serialize

    def serialize_plain_paths(job: JobConfig) -> Any:
        # Workers are told the working folder and the script's, which Ray can do only in UTF-8.
        job._py_driver_sys_path = [path for path in job._py_driver_sys_path if visible(path) == path]
        return serialize(job)

    with (
        # Under `uv run`, Ray would upload the working folder, runs and all.
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # The command line may hold a URI's credentials, or a name that is not UTF-8.
        mock.patch.object(utils, "get_entrypoint_name", lambda: "sassy sweep"),
        mock.patch.object(JobConfig, "_serialize", serialize_plain_paths),
    ):
        yield


def workers_environment() -> dict[str, Any]:
    """Return a worker's `runtime_env`: the AWS credentials that Tune would hand on, and nothing else."""
    # Ray starts a worker that has a `runtime_env` through a shell, and does not quote Python's path.
    if shlex.quote(sys.executable) != sys.executable:
        return {}
    credentials = {name: os.environ[name] for name in CREDENTIALS if name in os.environ}
    if not credentials or _has_warm_workers():  # which have them already
        return {}
    return {"env_vars": credentials}


# What only Ray's logs and its internal state tell


class CrashLog:
    """What workers on this node write, from now on, as they die before Ray knows them."""

    def __init__(self) -> None:
        self.file = _log_folder() / "raylet.err"
        self._start = 0 if _has_warm_workers() else len(self._text())  # those may have died already

    def cause(self) -> str | None:
        """Return a worker's last words, once Ray has given one up for dead."""
        text, verdict, _ = self._text()[self._start :].partition("probably it crashed during start")
        if not verdict:
            return None
        lines = [line.strip() for line in text.splitlines() if line.strip() and "(raylet)" not in line]
        return lines[-1] if lines else "it crashed without a word"

    def _text(self) -> str:
        return self.file.read_text(errors="replace") if self.file.exists() else ""


def autoscaler_config() -> dict[str, Any]:
    """Return what this cluster's autoscaler was started with. Empty if there is none, or away from the head.

    Neither version tells Ray its node types. Both write them to Ray's logs, also from KubeRay's container.
    """
    deadline = time.monotonic() + 10  # it may be starting
    while time.monotonic() < deadline:
        logs = sorted(_log_folder().glob("monitor.log*"))  # the newest first
        if not logs:
            break
        for log in logs:
            starts = AUTOSCALER_START.findall(log.read_text(errors="replace"))
            if starts:
                as_dict, as_yaml = starts[-1]
                return ast.literal_eval(as_dict) if as_dict else yaml.safe_load(as_yaml)
        time.sleep(0.2)
    return {}


class LaunchLog:
    """Why the cloud refuses nodes, from now on. The state that Ray keeps has failures but not the causes."""

    def __init__(self) -> None:
        self.file = _log_folder() / "monitor.log"
        # The log has only the answer of the last zone that was tried, which may lack the instance type.
        # The other zones' answers are in monitor.out.
        files = [self.file.with_name("monitor.out"), self.file]
        self._offsets = {file: file.stat().st_size if file.exists() else 0 for file in files}
        self._attempts: list[str] = []  # the causes of the launch that is under way

    def new_causes(self) -> list[str]:
        """Return the causes of newly failed launches. A zone's refusal counts once all have refused."""
        causes = []
        for file in self._offsets:
            for launch_has_failed, cause in LAUNCH_FAILURE.findall(self._new_text(file)):
                if cause not in self._attempts:
                    self._attempts.append(cause)
                if launch_has_failed:
                    causes += self._attempts
                    self._attempts = []
        return causes

    def _new_text(self, file: Path) -> str:
        try:
            with file.open("rb") as log:
                was_rotated = file.stat().st_size < self._offsets[file]
                if not was_rotated:
                    log.seek(self._offsets[file])
                text = log.read().decode(errors="replace")
                self._offsets[file] = log.tell()
        except FileNotFoundError:
            return ""
        return text


def is_starting_a_node() -> bool:
    """Tell whether the autoscaler, of either version, has got a machine that is yet to join."""
    status = json.loads(internal_kv._internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
    if status.get("autoscaler_report", {}).get("pending_nodes"):
        return True
    return bool(get_cluster_status(ray.get_runtime_context().gcs_address).pending_nodes)


def _log_folder() -> Path:
    return Path(worker._global_node.get_logs_dir_path())  # type: ignore[attr-defined]


# `ray up`. The launcher's modules are imported late, as a sweep needs none of them.


def node_provider(kind: str) -> Any:
    """Return Ray's class for a `provider.type`."""
    from ray.autoscaler._private.providers import _get_node_provider_cls

    return _get_node_provider_cls({"type": kind})


def launch_afresh() -> None:
    """Make this `ray` command cache no config, and sync the checkout without first hashing it.

    The cache would skip our provider, though the laptop's address, packages or account have changed.
    The hash reads even the files that `rsync_exclude` names.
    """
    from ray.autoscaler._private import commands

    def remove_cache_file(provider: dict[str, Any]) -> None:
        # Ray calls this with the cache file open, just before it writes there.
        Path(provider["_config_cache_path"]).unlink()

    def random_hash(*_: Any) -> tuple[str, None]:
        return secrets.token_hex(16), None

    vars(commands).update(try_get_log_state=remove_cache_file, hash_runtime_conf=random_hash)


def prepared(config: dict[str, Any]) -> dict[str, Any]:
    """Return a cluster file with Ray's defaults filled in."""
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(config)


def with_aws_key(config: dict[str, Any]) -> dict[str, Any]:
    """Return a cluster file that names its ssh key, which Ray finds or makes."""
    from ray.autoscaler._private.aws.config import _configure_key_pair

    return _configure_key_pair(config)


def aws_node_settings(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return a copy of each node type's settings, with its launch template, interfaces and subnets added."""
    from ray.autoscaler._private.aws import config as aws

    config = aws._configure_from_launch_template(config)
    config = aws._configure_from_network_interfaces(config)
    config = aws._configure_subnet(config)
    return {name: node_type["node_config"] for name, node_type in config["available_node_types"].items()}
