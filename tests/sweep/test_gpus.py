"""Trying GPUs and sharing them out. Ray and PyTorch are told of one that is not there."""

import re
from dataclasses import replace

import pandas as pd
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_study import start

from sassy_ray import Architecture, Grid
from sassy_ray.cluster.resources import Resources
from sassy_ray.common.errors import InputError
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.sweep import gpus
from sassy_ray.sweep.failures import Allocation, explain
from sassy_ray.training import gpu
from sassy_ray.training.memory import CONTEXT, Memory, estimate

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would answer")
STUDY = """
import os, sys, ray, torch
from pathlib import Path
from torch import nn
from sassy_ray import Architecture, Grid, main
from sassy_ray.sweep import gpus, precompute
from sassy_ray.training import gpu

NOTES = Path(sys.argv[0]).parent
GPU_BYTES = float(os.environ["GPU_BYTES"])

def share():
    return ray.get_runtime_context().get_assigned_resources().get("GPU", 0)

def listed():
    torch.cuda.device_count = lambda: 1
    return GPU_BYTES or gpu.gpu_memory()

def noted(batch, gpus, *more):
    (NOTES / f"{os.getpid()}.{bool(gpus)}").touch()
    return precompute._compute(batch, gpus, *more)  # on a worker, the real one

def hungry(needs):
    class Hungry(nn.Linear):
        def __init__(self, classes):
            super().__init__(19, classes)

        def forward(self, tables):
            if self.training and torch.is_grad_enabled() and ray.is_initialized() and 0 < share() < needs:
                raise torch.OutOfMemoryError("CUDA out of memory")
            if any(Path("/proc", note.stem).exists() for note in NOTES.glob("*.True")):
                raise RuntimeError("a precomputation's worker still holds the GPU")
            return super().forward(tables.mean(1))

    return Hungry

gpus.gpu_memory = listed
precompute._compute = noted
models = [
    Architecture("fitted", perception="slots", reasoner=hungry(0.4)),
    Architecture("greedy", perception="slots", reasoner=hungry(2), gpu_fraction=0.5),
]
raise SystemExit(main(Grid(models, ["none"], [0])))
"""


@pytest.fixture
def sweep(tmp_path, toy, slot_file, empty_cache):
    (tmp_path / "study.py").write_text(STUDY)

    def run(size, *options):
        words = ["--preset=smoke", f"--data={toy}", f"--slot-weights={slot_file}", f"--out={tmp_path}/run"]
        machine = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1, "GPU": 1}', "GPU_BYTES": str(size)}
        process = start(*words, *options, script=tmp_path / "study.py", **machine)
        return process.communicate(timeout=400)[0], process.returncode

    return run


@given(st.floats(0.6e9, 1e11), st.sampled_from([8e9, 16e9, 24e9, 80e9, 141e9]))
def test_as_many_trials_share_a_gpu_as_it_holds(need, size):
    share = Resources(1, 0.25).fitted_to_gpu(need, size).gpus
    at_once = int(1 / share)
    assert at_once == 1 or at_once * need <= size
    assert at_once == 48 or (at_once + 1) * need > size
    assert (
        Resources(1, 0).fitted_to_gpu(need, size).gpus == 0
        and Resources(1, 0.25).fitted_to_gpu(need, 0).gpus == 0.25
    )


def test_the_papers_largest_trial_is_not_crowded_on_a_small_gpu_nor_lonely_on_a_large_one(planned):
    spec = planned(models=["pure_resnet18"]).spec
    data = replace(spec.dataset, counts={"train": 9000, "val": 2250, "test": 2250})
    need = estimate(replace(spec, dataset=data, training=type(spec.training)())).gpu
    assert [Resources(1, 0.25).fitted_to_gpu(need, size).gpus > 0.25 for size in (8e9, 80e9)] == [True, False]
    assert 80e9 // need >= 12


@pytest.mark.parametrize(("size", "batch"), [(64, 24), (128, 16), (224, 2)])
def test_a_share_holds_a_scoring_batch_however_small_the_steps_are(planned, size, batch):
    spec = planned(models=["pure_resnet18"]).spec
    data = replace(spec.dataset, counts={"train": 720, "val": 150, "test": 300})
    training = replace(spec.training, batch_size=batch, image_size=size)
    need = estimate(replace(spec, dataset=data, training=training)).gpu
    weights, images, stem = 5 * 44.7e6, 256 * 4 * 2 * 3 * size**2, 256 * 4 * 2 * 64 * (size // 2) ** 2
    assert need > CONTEXT + weights + images + stem


@pytest.mark.parametrize(("option", "usual_share"), [(None, 0.1), (0.25, 0.25)])
def test_a_share_that_a_user_gives_is_theirs_even_at_the_usual_value(monkeypatch, option, usual_share):
    monkeypatch.setattr(gpus.ClusterGpus, "smallest", 10e9)
    monkeypatch.setattr(gpus, "with_memory", lambda resources, needs: resources)
    own = [Architecture("usual", reasoner=id), Architecture("given", reasoner=id, gpu_fraction=0.25)]
    request = resolve(Grid(["pure_resnet18", *own]), Options(preset="smoke", gpus_per_trial=option))
    fitted = gpus.ClusterGpus(request).fitted(
        dict.fromkeys(request.rows, Resources(1, 0.25)), dict.fromkeys(request.rows, Memory(0, 0, 1e9))
    )
    assert [each.gpus for each in fitted.values()] == [usual_share, usual_share, 0.25]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("GET was unable to find an engine to execute this computation"),
        RuntimeError("FIND was unable to find an engine to execute this computation after trying 3 plans."),
        RuntimeError("Unable to find a valid cuDNN algorithm to run convolution"),
    ],
)
def test_each_way_to_run_out_of_gpu_memory_asks_for_more_until_there_is_none(error):
    assert shares_tried(explain(error), 0.125) == [0.125, 0.25, 0.5, 1]
    assert shares_tried(explain(error), 0.4) == [0.4, 1]
    assert shares_tried(explain(error), 0) == [0]
    assert shares_tried(explain(MemoryError()), 0.5) == [0.5]


def shares_tried(failure, first):
    """Return the shares of a GPU on which work is tried, if it fails in this way every time."""
    allocation = Allocation("work", Resources(1, first))
    shares = [first]
    while allocation.grow_for_retry(failure, allocation.resources):
        shares.append(allocation.resources.gpus)
    return shares


def test_trials_that_run_out_side_by_side_double_their_share_once(capsys):
    used = Resources(1, 0.125)
    allocation = Allocation("row", used)
    assert all(allocation.grow_for_retry(explain(torch.OutOfMemoryError()), used) for _ in range(3))
    assert allocation.resources.gpus == 0.25 and capsys.readouterr().err.count("ran out of memory") == 1


@without_gpu
@pytest.mark.parametrize(("capability", "build"), [(None, "auto"), ((7, 0), "cu126"), ((12, 0), "auto")])
def test_the_install_command_suits_the_gpu(monkeypatch, capability, build):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capability))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    with pytest.raises(InputError, match=f"cannot use the GPU: .*uv pip install .* --torch-backend {build}$"):
        gpu.gpu_memory.__wrapped__()


@without_gpu
@pytest.mark.slow
def test_a_gpu_that_runs_no_kernel_is_found_before_the_sweep(sweep, tmp_path):
    output, status = sweep(0, "--gpus-per-trial=0.5")
    assert status == 2 and "cannot use the GPU" in output and "--gpus-per-trial 0, to do" in output, output
    assert not (tmp_path / "run" / "manifest.json").exists() and "Traceback" not in output
    output, status = sweep(0)  # which then does as --gpus-per-trial 0 would
    assert status == 0 and re.search("trials run on the CPU, since .*--torch-backend", output), output


@without_gpu
@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [[], pytest.param(["--search=2", "--models", "fitted"], marks=pytest.mark.exhaustive)]
)
def test_what_runs_out_of_gpu_memory_goes_on_with_more(sweep, tmp_path, planned, options):
    output, status = sweep(2.5e9, *options)
    assert "fitted ran out of memory on 0.25 of a GPU, and goes on with 0.5" in output, output
    assert list(pd.read_parquet(tmp_path / "run" / "results.parquet").model) == ["fitted"], output
    if not options:
        assert status == 1 and "greedy ran out of memory on 0.5 of a GPU, and goes on with 1." in output
        assert "failed: greedy/none/0: it ran out of GPU memory" in output
    (asked,) = tmp_path.glob("*.True")
    assert not psutil.pid_exists(int(asked.stem))

    # The CPU filled the bank, and it is stored as a CPU's.
    stored = set(tmp_path.glob("cache/bank/*/*.npy"))
    spec = planned(out="other", models=["concept_learner"], complications=["none"]).spec
    assert options or stored == set(spec.input.files(spec))
