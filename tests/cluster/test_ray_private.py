"""If one of these fails after an upgrade of Ray, mend sassy_ray/cluster/ray_private.py before any sweep."""

import sys
from pathlib import Path

import pytest
import ray
from tracing import assert_stayed_at_home, run_traced

from sassy_ray.cluster import ray_private, tune_private

RAY = Path(ray.__file__).parent
# Each name that we use, by the file of Ray's that must still hold it. Ray ignores a setting it does not know.
NAMES = {
    "_private/ray_constants.py": [
        "ENABLE_RAY_CLUSTER",
        "GLOBAL_GRPC_OPTIONS",
        "RAY_RUNTIME_ENV_HOOK",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    ],
    "_private/log_monitor.py": ["monitor.log"],
    "_private/services.py": [
        *("canonicalize_bootstrap_address_or_die", "_build_python_executable_command_memory_profileable"),
        *("PROCESS_TYPE_DASHBOARD_AGENT", "get_dashboard_dependency_error"),
    ],
    "_private/grpc_utils.py": ["init_grpc_channel"],
    "_private/runtime_env/constants.py": ["RAY_JOB_CONFIG_JSON_ENV_VAR"],
    "dashboard/consts.py": ["RAY_enable_pipe_based_agent_to_parent_health_check"],
    "autoscaler/_private/autoscaler.py": ["StandardAutoscaler: "],
    "autoscaler/_private/monitor.py": ["DEBUG_AUTOSCALING_STATUS", "autoscaler_report", "pending_nodes"],
    "autoscaler/_private/node_launcher.py": ["Failed to launch "],
    "autoscaler/_private/aws/node_provider.py": ["Attempt failed with", ", retrying"],
    "autoscaler/node_launch_exception.py": ["Node Launch Exception"],
    "autoscaler/v2/autoscaler.py": ["Using Autoscaling Config: "],
    "autoscaler/v2/instance_manager/node_provider.py": ["Failed to launch ", "request id "],
    "autoscaler/v2/sdk.py": ["get_cluster_status"],
    "experimental/internal_kv.py": ["_internal_kv_get"],
    "_private/worker.py": ["_temp_dir", "_system_config", "_memory", "_global_node", "RayParams"],
    "_private/parameter.py": ["no_monitor", "include_log_monitor", "dashboard_agent_listen_port"],
    "_private/node.py": ["start_api_server", "get_logs_dir_path"],
    "autoscaler/_private/providers.py": ["_get_node_provider_cls", "type"],
    "autoscaler/_private/commands.py": ["try_get_log_state", "hash_runtime_conf", "_config_cache_path"],
    "autoscaler/_private/aws/config.py": [
        *("_configure_key_pair", "_configure_subnet"),
        *("_configure_from_launch_template", "_configure_from_network_interfaces"),
    ],
    "job_config.py": ["_serialize", "_py_driver_sys_path"],
    "_private/utils.py": ["get_entrypoint_name"],
    "tune/execution/class_cache.py": [
        *("_ActorClassCache", "env_vars"),
        *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SECURITY_TOKEN", "AWS_SESSION_TOKEN"),
    ],
    "core/src/ray/raylet/raylet": [
        *("enable_worker_prestart", "prestart_worker_first_driver", "probably it crashed during start"),
        *("preload_python_modules", "PrestartWorkers"),
        *("metrics_agent_port", "metrics_export_port", "runtime_env_agent_port"),
    ],
    "_common/usage/usage_constants.py": ["RAY_USAGE_STATS_ENABLED"],
    "dashboard/modules/usage_stats/usage_stats_head.py": ["ray_bootstrap_config.yaml"],
    "_raylet.so": [
        *("AuthenticationTokenLoader", "reset_cache", "RAY_AUTH_TOKEN", "RAY_worker_niceness"),
        *("enable_metrics_collection", "task_events_report_interval_ms", "event_stats"),
    ],
    "tune/utils/callback.py": ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"],
    "tune/tune.py": ["TUNE_DISABLE_SIGINT_HANDLER"],
    "tune/execution/tune_controller.py": [
        "TUNE_GLOBAL_CHECKPOINT_S",
        "TUNE_MAX_PENDING_TRIALS_PG",
        *("_mark_trial_to_checkpoint", "_tune_controller", "_trial_to_actor", "_actor_manager"),
    ],
    "air/execution/_internal/actor_manager.py": ["is_actor_started"],
    "tune/trainable/trainable.py": ["_setup_logdir"],
    "tune/experimental/output.py": ["RAY_AIR_NEW_OUTPUT"],
    "train/constants.py": ["RAY_CHDIR_TO_TRIAL_DIR"],
}


@pytest.mark.parametrize("file", NAMES)
def test_ray_still_knows_each_name(file):
    content = (RAY / file).read_bytes() if (RAY / file).exists() else b""
    gone = [name for name in NAMES[file] if name.encode() not in content]
    assert not gone, f"Ray {ray.__version__} has no {gone} in {file}. Mend cluster/ray_private.py."


@pytest.mark.parametrize(
    "group",
    [
        *(ray_private.LOOPBACK, ray_private.UNWATCHED, ray_private.LEAN, ray_private.ON_DEMAND),
        *ray_private.AGENT_PORTS.values(),
        *(
            ray_private.RUNTIME_ENV_SOURCES,
            ray_private.CREDENTIALS,
            tune_private.TUNE,
            tune_private.IN_WORKERS,
        ),
    ],
)
def test_every_setting_that_we_pass_is_checked(group):
    checked = {name for names in NAMES.values() for name in names}
    assert set(group) <= checked


def test_a_local_ray_keeps_to_loopback_and_its_environment_stays_put(tmp_path):
    code = """
import os, ray, sys, time
from sassy_ray.cluster import ray_private
from sassy_ray.cluster.connection import connected

changes = []
def note(event, arguments):
    if event in ("os.putenv", "os.unsetenv") and hasattr(ray._private.worker.global_worker, "gcs_client"):
        changes.append(arguments)

sys.addaudithook(note)
with connected(None, warm_workers=1):
    # The worker that was started ahead of need has loaded the module, and an actor can have it.
    while not any(ray_private._log_folder().glob("worker-*.out")):
        time.sleep(0.05)

    class Worker:
        def facts(self):
            assert os.path.dirname(os.__file__) not in os.environ["PYTHONPATH"].split(os.pathsep)
            return "torch" in sys.modules, os.environ["AWS_SESSION_TOKEN"]

    worker = ray.remote(num_cpus=1, runtime_env=ray_private.workers_environment())(Worker).remote()
    assert ray.get(worker.facts.remote()) == (True, "unused")
    assert len(list(ray_private._log_folder().glob("python-core-worker-*"))) == 1
assert not changes, f"the environment changed beside Ray's threads: {changes}"
"""
    run_traced([sys.executable, "-c", code], tmp_path, AWS_SESSION_TOKEN="unused")
    assert_stayed_at_home(tmp_path)


def test_one_zones_refusal_is_no_failure_unless_the_launch_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_private, "_log_folder", lambda: tmp_path)
    log = ray_private.LaunchLog()
    (tmp_path / "monitor.out").write_text("Attempt failed with An error occurred (Zone): No, retrying.\n")
    assert log.new_causes() == []
    (tmp_path / "monitor.log").write_text("Failed to launch 1 node(s) of type gpu. (Last): No.\n")
    assert log.new_causes() == ["(Zone): No", "(Last): No"]
    assert log.new_causes() == []
