"""Tests the benchmarks' bookkeeping, on a row small enough to run in a moment. No timing matters."""

import json
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import baseline
import floor
import gpu
import ours
import pytest
import rows
import timing
import torch
import workload
from PIL import Image
from workload import GIVEN_SPLITS

from sassy_ray import Grid
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.data.preparation import prepare
from sassy_ray.models.fast.tap_products import TapProducts
from sassy_ray.models.weights import Weights
from sassy_ray.study.architectures import MODELS
from sassy_ray.study.settings import Training
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training.classifier import Classifier

CPU = torch.device("cpu")
TINY = workload.Workload.of(workload.SplitSizes(9, 6, 6), (0, 5), Training(epochs=2, batch_size=4))


def test_the_papers_row_has_the_complications_real_sizes():
    row = workload.paper_workload()
    assert (row.trials, row.edited_images) == (25, 5 * 3000)
    assert row.trained_images == 5 * (9000 + 9000 + 7000 + 3000 + 9000)
    assert row.epoch() == (7400, 2250, 2250)
    assert row.repeats(row.epoch()) == 25 * 50
    part = row.epoch(128)
    assert (part.val + part.test) * row.repeats(part) == pytest.approx(25 * 50 * 4500, rel=0.005)


def test_the_bank_samples_add_up_to_what_a_sweep_would_order(tmp_path, empty_cache):
    workload.write_images(tmp_path / "images", TINY.sizes)
    with Image.open(next(tmp_path.glob("images/train/images/*"))) as image:
        assert (image.size, image.mode) == ((480, 320), "RGBA")
    dataset = prepare(tmp_path / "images", [], splitting=GIVEN_SPLITS)
    options = {"data": tmp_path / "images", "models": ["concept_learner"], "seeds": TINY.seeds, "epochs": 2}
    request = resolve(Grid(), Options(preset="smoke", **options))
    specs = list(make_plan(request, None, request.trials).specs.values())

    def work(samples):
        """Count the images to encode, by whether they are trained on, their seeds, and whether edited."""
        totals = Counter()
        for precomputation, repeats in samples:
            shard = precomputation.compute.func.__self__
            kind = shard.split == "train", len(precomputation.writes), bool(shard.edits)
            totals[kind] += len(shard.rows) * repeats
        return totals

    samples = ours.bank_samples(dataset, Weights("none", "0"), TINY, 2)
    assert work(samples) == work((each, 1) for each in specs[0].input.precomputations(specs))


@pytest.mark.parametrize("name", baseline.MODELS)
def test_the_baseline_is_the_same_architecture(name):
    with torch.device("meta"):
        plain = torch.nn.Sequential(*baseline.MODELS[name]())
        model = Classifier(MODELS[name], 3, 0)

    def parameters(network):
        return sorted((parameter.shape, parameter.requires_grad) for parameter in network.parameters())

    assert parameters(plain) == parameters(model)


def test_flops_include_products_made_in_place():
    maps, weight = torch.ones(5, 2, 1, 2), torch.ones(7, 2, 3, 3)
    # Two output cells, each reading two input cells.
    assert floor.flops(lambda: TapProducts.apply(maps, weight, (1, 1), (1, 1))) == 2 * (2 * 2) * 5 * 2 * 7


@pytest.mark.slow
def test_the_json_report_scales_each_timing_to_the_row(monkeypatch, capsys):
    def one_second(device, work):
        work()
        return 1.0

    monkeypatch.setattr(timing, "clock", one_second)
    monkeypatch.setattr(rows, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))  # to share the clock
    monkeypatch.setattr(rows, "paper_workload", lambda: TINY)
    monkeypatch.setattr(rows, "configure", lambda *_: CPU)
    monkeypatch.setattr(rows, "tune_allocator", lambda: None)
    monkeypatch.setattr(floor, "product_rate", lambda *_: 1e9)
    rows.main(["--json", "--rounds", "1", "--models", "pure_resnet18", "concept_learner"])
    report = json.loads(capsys.readouterr().out)

    # Two seeds of 9 + 9 + 7 + 3 + 9 images for two epochs, timed 4 at a time, or 7 for the average epoch.
    batches = 148 / 4
    epochs = 148 / 7
    preparation = 21 / (4 + 3 + 3)
    bank = (9 + 12 + 6) / 3
    assert report["speedup"] == pytest.approx(
        {
            "pure_resnet18": batches / (preparation + batches),
            "concept_learner": batches / (preparation + bank + epochs),
        }
    )
    assert all(row["floor_hours"] > 0 for row in report["rows"].values())
    text = rows.as_text(report)
    assert "scaled" in text
    assert f"{report['speedup']['concept_learner']:.3g}x" in text


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.early
def test_the_gpu_check_runs_every_row_without_ray():
    """The CPU stands in for the GPU."""
    code = f"""
import sys
sys.modules["ray"] = None
import gpu, workload
from sassy_ray.study.settings import Training
gpu.the_gpu = lambda: gpu.CPU
training = Training(epochs=2, batch_size=4, image_size=64)
gpu.paper_workload = lambda: workload.Workload.of(workload.{TINY.sizes}, (0,), training)
raise SystemExit(gpu.main([]))
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(gpu.__file__).parent, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"All {len(gpu.ROWS)} rows pass." in done.stdout
    assert "The paper's grid" in done.stdout


def test_the_gpu_check_fails_a_row_that_differs(monkeypatch, capsys, tmp_path):
    answers = iter([torch.tensor([1.0, 2.1]), torch.tensor([1.0, 2.0])])
    monkeypatch.setattr(gpu, "comparable_logits", lambda *_: next(answers))
    monkeypatch.setattr(gpu, "paper_workload", lambda: TINY)
    assert not gpu.check_all(["oracle_concept_learner"], CPU, tmp_path)
    printed = capsys.readouterr().out
    assert "0.05 !" in printed
    assert "Failed: oracle_concept_learner." in printed


@pytest.mark.slow
def test_the_gpu_check_would_see_a_method_that_does_nothing(tmp_path):
    rows = [row for row in gpu.ROWS if row.startswith("concept_learner")]
    specs = gpu.plan(rows, tmp_path)
    plain, *others = (gpu.comparable_logits(gpu.prepared(specs[row], CPU), CPU) for row in rows)
    gaps = {
        row: gpu.gap(got[: len(plain)], plain[: len(got)]) for row, got in zip(rows[1:], others, strict=True)
    }
    del gaps["concept_learner+xrm"]  # it finds no minority in so few scenes, and so is plain training
    assert min(gaps.values()) > gpu.TOLERANCE, gaps
