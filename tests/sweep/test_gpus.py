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

from sassy_ray import Architecture
from sassy_ray.cluster.resources import Resources
from sassy_ray.common.errors import InputError
from sassy_ray.study.architectures import BUILT_IN_MODELS, built_in
from sassy_ray.sweep.failures import explain
from sassy_ray.training import gpu as card
from sassy_ray.training.memory import CONTEXT, estimate

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU would answer")
STUDY = """
import os, sys, ray, torch
from pathlib import Path
from torch import nn
from sassy_ray import Architecture, Grid, main
from sassy_ray.sweep import gpus as cards
from sassy_ray.sweep import precompute as chores
from sassy_ray.training import gpu as card

NOTES, CARD = Path(sys.argv[0]).parent, float(os.environ["CARD"])

def share():
    return ray.get_runtime_context().get_assigned_resources().get("GPU", 0)

def listed():
    torch.cuda.device_count = lambda: 1
    return CARD or card.card_memory()

def noted(batch, gpus, *more):
    (NOTES / f"{os.getpid()}.{bool(gpus)}").touch()
    return chores._compute(batch, gpus, *more)  # on a worker, the real one

def hungry(needs):
    class Hungry(nn.Linear):
        def __init__(self, classes):
            super().__init__(19, classes)

        def forward(self, tables):
            if self.training and torch.is_grad_enabled() and ray.is_initialized() and 0 < share() < needs:
                raise torch.OutOfMemoryError("CUDA out of memory")
            if any(Path("/proc", note.stem).exists() for note in NOTES.glob("*.True")):
                raise RuntimeError("a chore's worker still holds the GPU")
            return super().forward(tables.mean(1))

    return Hungry

cards.card_memory, chores._compute = listed, noted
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
        machine = {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1, "GPU": 1}', "CARD": str(size)}
        process = start(*words, *options, script=tmp_path / "study.py", **machine)
        return process.communicate(timeout=400)[0], process.returncode

    return run


@given(st.floats(0.6e9, 1e11), st.sampled_from([8e9, 16e9, 24e9, 80e9, 141e9]))
def test_as_many_trials_share_a_card_as_it_holds(need, size):
    share = Resources(1, 0.25).on_card(need, size).gpus
    at_once = int(1 / share)
    assert at_once == 1 or at_once * need <= size
    assert at_once == 48 or (at_once + 1) * need > size
    assert Resources(1, 0).on_card(need, size).gpus == 0 and Resources(1, 0.25).on_card(need, 0).gpus == 0.25


def test_the_papers_largest_trial_is_not_crowded_on_a_small_card_nor_lonely_on_a_large_one(planned):
    spec = planned(models=["pure_resnet18"]).spec
    data = replace(spec.dataset, counts={"train": 9000, "val": 2250, "test": 2250})
    need = estimate(replace(spec, dataset=data, training=type(spec.training)())).card
    assert [Resources(1, 0.25).on_card(need, size).gpus > 0.25 for size in (8e9, 80e9)] == [True, False]
    assert 80e9 // need >= 12


@pytest.mark.parametrize(("size", "batch"), [(64, 24), (128, 16), (224, 2)])
def test_a_share_holds_a_scoring_batch_however_small_the_steps_are(planned, size, batch):
    spec = planned(models=["pure_resnet18"]).spec
    data = replace(spec.dataset, counts={"train": 720, "val": 150, "test": 300})
    training = replace(spec.training, batch_size=batch, image_size=size)
    need = estimate(replace(spec, dataset=data, training=training)).card
    weights, images, stem = 5 * 44.7e6, 256 * 4 * 2 * 3 * size**2, 256 * 4 * 2 * 64 * (size // 2) ** 2
    assert need > CONTEXT + weights + images + stem


def test_a_share_that_a_user_gives_is_theirs_even_at_the_defaults_value():
    models = [*BUILT_IN_MODELS.values(), built_in("frozen:timm/a"), Architecture("a", reasoner=id)]
    assert not any(model.has_own_share for model in models)
    assert all(Architecture("a", reasoner=id, gpu_fraction=share).has_own_share for share in (0.25, 1))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_each_way_to_run_out_of_gpu_memory_asks_for_more_until_there_is_none(error):
    assert [explain(error).wants_more_than(share) for share in (0, 0.5, 1)] == [False, True, False]
    assert not explain(MemoryError()).wants_more_than(0.5)


@without_gpu
@pytest.mark.parametrize(("capability", "build"), [(None, "auto"), ((7, 0), "cu126"), ((12, 0), "auto")])
def test_the_install_command_suits_the_card(monkeypatch, capability, build):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capability))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    with pytest.raises(InputError, match=f"cannot use the GPU: .*uv pip install .* --torch-backend {build}$"):
        card.card_memory.__wrapped__()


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
@pytest.mark.parametrize("options", [[], ["--search=2", "--models", "fitted"]])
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
    assert options or stored == set(spec.architecture.input.files(spec))
