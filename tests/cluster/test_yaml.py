"""The two cluster files, by Ray's own checks, and the script that sets up their nodes. All offline."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

CHECKOUT = Path(__file__).parents[2]
both = pytest.mark.parametrize("name", ["cluster.yaml", "cluster-lab.yaml"])


def load(name):
    return yaml.safe_load((CHECKOUT / name).read_text())


@both
def test_ray_accepts_the_file(name):
    config = prepare_config(load(name))
    validate_config(config)
    assert config["auth_mode"] == "token"
    # Ray's schema lets a misspelt key pass here.
    assert set(config["provider"]) <= {"type", "region", "cache_stopped_nodes", "head_ip", "worker_ips"}


@both
def test_none_of_rays_default_commands_is_left(name):
    config = load(name)
    assert {key for key in prepare_config(load(name)) if key.endswith("_commands")} <= set(config)
    assert "--include-dashboard=false" in config["head_start_ray_commands"][-1]


def test_aws_workers_are_spot_and_capped_and_no_node_gets_rays_open_security_group():
    config = prepare_config(load("cluster.yaml"))
    kinds = config["available_node_types"]
    for name, kind in kinds.items():
        node = kind["node_config"]
        assert node["SecurityGroupIds"] and node["IamInstanceProfile"] and node["ImageId"]
        is_worker = name != config["head_node_type"]
        assert ("InstanceMarketOptions" in node) == is_worker
        assert (kind["min_workers"], kind["max_workers"]) == (0, config["max_workers"] * is_worker)


@both
@pytest.mark.skipif(not shutil.which("rsync"), reason="rsync is not installed")
def test_the_runs_package_is_synced_and_the_runs_folder_is_not(name, tmp_path):
    for folder in (".venv", "runs", "data", "sassy_ray/runs", "sassy_ray/data", "build"):
        (tmp_path / "from" / folder).mkdir(parents=True)
    excludes = [f"--exclude={pattern}" for pattern in load(name)["rsync_exclude"]]
    subprocess.run(["rsync", "-a", *excludes, "from/", "to"], cwd=tmp_path, check=True)
    assert {path.name for path in (tmp_path / "to").iterdir()} == {"sassy_ray", "build"}
    assert {path.name for path in (tmp_path / "to" / "sassy_ray").iterdir()} == {"runs", "data"}


@both
@pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")
def test_setup_checks_the_versions_and_gives_shells_the_defaults(name, tmp_path):
    checkout = tmp_path / "sassy-node" / "checkout"
    shutil.copytree(CHECKOUT / "cluster", checkout / "cluster")
    shutil.copy(CHECKOUT / "pyproject.toml", checkout)
    (command,) = load(name)["setup_commands"]
    command = command.replace("~/sassy-node/env", sys.prefix)

    def bash(script):
        env = {"HOME": str(tmp_path), "PATH": os.defpath}
        return subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)

    assert "Run 'python cluster/versions.py'" in bash(command).stderr
    subprocess.run([sys.executable, checkout / "cluster" / "versions.py"], check=True)
    assert bash(f"{command} && {command}").returncode == 0
    assert len((tmp_path / ".bashrc").read_text().strip().splitlines()) == 1
    shown = bash(
        ". ~/.bashrc; echo $SASSY_PRESET $RAY_ADDRESS $(command -v python) $SASSY_OUT"
    ).stdout.split()
    assert shown[:3] == ["paper", "auto", f"{sys.prefix}/bin/python"] and f"'{shown[3]}'" in command

    versions = checkout / "build" / "versions.txt"
    right = versions.read_text()
    for line in ("# python ", "\nray=="):
        versions.write_text(right.replace(line, f"{line}1"))
        assert "does not have the versions" in bash(command).stderr
