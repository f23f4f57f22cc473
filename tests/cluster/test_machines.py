"""A sweep keeps to the cores and memory that it was given, and ends if what it waits for cannot come."""

import os
import platform
import shutil
import signal
import site
import subprocess
import venv
from pathlib import Path

import pandas as pd
import pytest
import small_study
from small_study import start
from torch import nn

from sassy_ray import Architecture, Grid, run
from sassy_ray.cli import main as sassy
from sassy_ray.cluster import connection, resources, waiting
from sassy_ray.cluster.nodes import UnfitNode
from sassy_ray.cluster.resources import Resources, with_memory
from sassy_ray.common import machine
from sassy_ray.common.errors import InputError
from sassy_ray.common.signals import uninterrupted
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.sweep import driver
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training.memory import estimate

GB = 10**9


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {
                "slurm/job/cpu.max": "150000 100000",
                "slurm/job/step/cpu.max": "max 100000",
                "slurm/memory.max": "1000",
                "slurm/job/step/memory.max": "max",
            },
        ),
        ("0::/", {"cpu.max": "50000 100000", "memory.high": "1000", "memory.max": "2000"}),
        (
            "4:memory:/job\n2:cpu,cpuacct:/job",
            {
                "cpu/job/cpu.cfs_quota_us": "100000",
                "cpu/job/cpu.cfs_period_us": "100000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "1000",
            },
        ),
    ],
    ids=["nested", "container", "version 1"],
)
def test_any_enclosing_cgroup_sets_the_limit(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    assert (machine.cores(), machine.memory()) == (1, 1000)


@pytest.mark.parametrize(
    ("nodes", "asked"),
    [
        ([(8, 0, 64 * GB)], [0, 0]),
        ([(8, 0, 64 * GB), (8, 0, 9 * GB)], [GB, 4 * GB]),
        ([(8, 0, 3 * GB)], [GB, 3 * GB]),  # alone, and not for ever pending
        ([(8, 0, 3 * GB), (8, 0, 0)], [0, 0]),
    ],
)
def test_trials_ask_for_memory_where_it_runs_out_first(monkeypatch, nodes, asked):
    monkeypatch.setattr(resources, "autoscaler_config", dict)
    monkeypatch.setattr(resources, "live_nodes", lambda: [Resources(*node) for node in nodes])
    found = with_memory(dict.fromkeys("ab", Resources(1, 0)), {"a": GB, "b": 4 * GB})
    assert [each.memory for each in found.values()] == asked


def test_the_estimate_grows_with_the_model_and_the_batch(planned):
    def estimates(batch_size):
        plan = planned(models=["oracle_concept_learner", "pure_resnet18"], batch_size=batch_size)
        return {trial.model: estimate(spec) for trial, spec in plan.specs.items()}

    small = estimates(batch_size=4)
    large = estimates(batch_size=16)
    assert large["pure_resnet18"].step == 4 * small["pure_resnet18"].step > 0
    assert small["pure_resnet18"].held > small["oracle_concept_learner"].held + 0.5 * GB


@pytest.mark.parametrize("frozen", [False, True])
def test_measuring_a_model_leaves_no_trace_for_its_trials_to_inherit(toy, tmp_path, frozen):
    seen = []

    class Remembering(nn.Flatten):
        def forward(self, images):
            seen.append(images)
            return images.mean((2, 3))

    model = Architecture("own", perception=Remembering, frozen=frozen, image_size=8)
    request = resolve(Grid([model], ["none"]), Options(preset="smoke", data=toy, out=tmp_path))
    plan = make_plan(request, None, request.trials)
    assert list(plan.manifest.models["own"].features) == [3]
    estimate(plan.specs[request.trials[0]])
    assert not seen


def test_a_node_that_is_gone_for_good_is_not_waited_for(local_ray, monkeypatch, capsys):
    watch = waiting.Watch([Resources(1, 1)])
    watch()
    assert "Waiting for the cluster to add a node with 1 CPU and 1 GPU" in capsys.readouterr().err
    monkeypatch.setattr(resources, "JOIN_SECONDS", 0)
    monkeypatch.setattr(waiting, "CHECK_EVERY", 0)
    with pytest.raises(UnfitNode, match="no node has had 1 CPU and 1 GPU"):
        watch()


def test_a_worker_that_cannot_import_ends_the_wait_with_the_cause(local_ray, monkeypatch):
    monkeypatch.setattr(waiting, "SUSPICION_SECONDS", 0)
    monkeypatch.setattr(waiting, "WORKERS_MODULE", "not_on_this_node")
    watch = waiting.Watch([Resources(1, 0)])
    with pytest.raises(UnfitNode, match=r"cannot start a worker: .*not_on_this_node"):
        small_study.wait_until(watch)


@pytest.mark.parametrize(("system", "gpus"), [("Darwin", 0), ("Linux", 0.25)])
def test_apples_gpu_is_not_one_that_trials_ask_for(monkeypatch, system, gpus):
    node = {"Alive": True, "Resources": {"CPU": 8, "GPU": 1, "accelerator_type:M2": 1}}
    monkeypatch.setattr(resources.ray, "nodes", lambda: [node])
    monkeypatch.setattr(resources, "autoscaler_config", dict)
    monkeypatch.setattr(platform, "system", lambda: system)
    request = resolve(Grid(["pure_resnet18"]), Options(preset="smoke"))
    assert resources.trial_resources(request.rows, request.execution) == {"pure_resnet18": Resources(1, gpus)}


@pytest.mark.parametrize(
    ("node", "workers"),
    [
        ({"CPU": 64, "memory": 500 * GB}, 64),
        ({"CPU": 64, "memory": 33 * GB}, 10),
        ({"CPU": 64, "memory": 500 * GB, "GPU": 2}, 8),
        ({"CPU": 2, "memory": 1 * GB}, 0),
    ],
)
def test_no_more_workers_start_early_than_trials_can_use(node, workers):
    assert connection._trials_at_once(node) == workers


@pytest.mark.parametrize(
    ("cpus", "options", "is_early"),
    [
        (1, {}, True),
        (4, {"cpus_per_trial": 1}, True),
        (4, {}, False),
        (1, {"cpus_per_trial": 4}, False),
        (1, {"address": "127.0.0.1:1"}, False),
    ],
)
def test_workers_start_early_only_here_and_for_trials_of_one_core(cpus, options, is_early):
    model = Architecture("own", reasoner=small_study.Colours, cpus=cpus)
    request = resolve(Grid([model]), Options(preset="smoke", **options))
    assert driver._can_warm_workers(request) == is_early


def test_on_windows_one_line_points_to_wsl(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    for words in (["sweep", "--out"], ["report"], ["render"]):
        assert sassy([*words, str(tmp_path / "out")]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "WSL" in line
    with pytest.raises(InputError, match="WSL"):
        run(Grid(), out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_signal_waits_until_ray_has_started_or_stopped():
    steps = []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        signal.raise_signal(signal.SIGINT)
        steps.append("went on")
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
        steps.append("ignored a second")
    assert steps == ["went on"]


def sweep(toy, out, **variables):
    return start("--preset=smoke", f"--data={toy}", f"--out={out}", "--complications=noise", **variables)


@pytest.mark.slow
@pytest.mark.early
def test_a_worker_that_dies_as_it_starts_ends_the_sweep_with_its_last_words(toy, tmp_path):
    crash = "import sys\nif 'default_worker' in sys.orig_argv[1]: sys.exit('no such library')"
    (tmp_path / "sitecustomize.py").write_text(crash)
    process = sweep(toy, tmp_path / "run", PYTHONPATH=str(tmp_path))
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 2 and "Waiting for workers to start" in output, output
    assert "cannot start a worker: SystemExit: no such library" in output


@pytest.mark.slow
def test_ctrl_c_within_rays_start_ends_cleanly(toy, tmp_path):
    hook = """
import os, signal, sys
def interrupt(frame, event, _):
    if (event, frame.f_code.co_name) == ("return", "connect") and "worker.py" in frame.f_code.co_filename:
        sys.setprofile(None)
        os.killpg(0, signal.SIGINT)
if "small_study" in sys.orig_argv[1]:
    import ray
    init = ray.init
    ray.init = lambda *a, **k: sys.setprofile(interrupt) or init(*a, **k)
"""
    (tmp_path / "sitecustomize.py").write_text(hook)
    process = sweep(toy, tmp_path / "run", PYTHONPATH=str(tmp_path))
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 130 and output.endswith("Interrupted.\n"), output


@pytest.mark.exhaustive
@pytest.mark.slow
def test_odd_paths_borrowed_packages_and_one_core_all_train(toy, tmp_path):
    """An environment with a space, torch through PYTHONPATH, names in Latin-1, and `taskset`."""
    venv.create(tmp_path / "my env")
    latin = tmp_path / os.fsdecode(b"donn\xe9es")
    latin.mkdir()
    on_one_core = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
    data = shutil.copytree(toy, latin / os.fsdecode(b"\xe9t\xe9"))
    paths = [*site.getsitepackages(), str(Path(__file__).parents[2])]
    variables = {name: value for name, value in os.environ.items() if name != "RAY_OVERRIDE_RESOURCES"}
    options = ["--preset=smoke", f"--data={data}", f"--out={latin}/run", "--complications=noise"]
    done = subprocess.run(
        [*on_one_core, tmp_path / "my env/bin/python", small_study.__file__, *options],
        env=variables | {"PYTHONPATH": os.pathsep.join(paths), "AWS_SESSION_TOKEN": "unused"},
        cwd=latin,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    assert '"cpus": 1,' in (latin / "run/manifest.json").read_text() and r"on \xe9t\xe9: " in done.stderr
    with (latin / "run/results.parquet").open("rb") as file:
        assert pd.read_parquet(file).data.tolist() == [r"\xe9t\xe9"]
    phases = ["Starting Ray", "Building colours", "Starting workers", "Writing the", "1 of 1 trial done in"]
    assert sorted(phases, key=done.stderr.index) == phases


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_the_workers_warm_up_leaves_no_process_and_no_run(toy, tmp_path, stop):
    process = sweep(toy, tmp_path / "run")
    next(line for line in process.stdout if line.startswith("Loading PyTorch"))
    assert small_study.descendants_alive(process)
    process.send_signal(stop)
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 130 and "Traceback" not in output, output
    small_study.wait_until(lambda: not small_study.descendants_alive(process), limit=20)
    assert not (tmp_path / "run" / "manifest.json").exists()
