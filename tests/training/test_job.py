"""Trials and a search's samples, from their checkpoints to what they store."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from planning import CPU
from safetensors.torch import load
from small_study import colours, logged, outcome
from torch import nn

from sassy_ray import Architecture
from sassy_ray.metrics import METRICS, Metric, measure, register
from sassy_ray.runs.gathering import gather
from sassy_ray.runs.health import examine
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.records import checkpoints, trial_file
from sassy_ray.runs.results import answers_of
from sassy_ray.study.architectures import MODELS
from sassy_ray.study.selection import SELECTIONS, selected_epoch
from sassy_ray.study.trial import Trial
from sassy_ray.training import job as job_module
from sassy_ray.training.classifier import Classifier
from sassy_ray.training.curves import redraw
from sassy_ray.training.job import SampleJob, SampleScore, read_score

COLOURS = Trial("colours", "confounder", 0)
FOREVER = 1e9  # seconds


def run_epochs(plan, trial, count, checkpoint_seconds=0):
    """Return a job that has run so many epochs. Dropping it then is as good as a kill."""
    job = plan.job(trial, checkpoint_seconds)
    for _ in range(count):
        job.advance(0)
    return job


@pytest.mark.slow
@pytest.mark.parametrize("model", [*MODELS.values(), colours], ids=lambda model: model.name)
def test_a_resumed_trial_equals_an_undisturbed_one_bit_for_bit(planned, model):
    trial = Trial(model.name, "noise", 0)
    options = {"models": [model], "complications": ["noise"], "epochs": 3, "rules": "clevr-hans3"}
    calm = planned("calm", **options)
    resumed = planned("resumed", **options)
    calm.job(trial, FOREVER).advance(FOREVER)

    if model.fitter:  # it has one epoch, so a kill can only make it start again
        run_epochs(resumed, trial, 0).trainer.run_epoch()
    else:
        run_epochs(resumed, trial, 1)
        run_epochs(resumed, trial, 1, checkpoint_seconds=FOREVER)  # logged, but lost
    job = resumed.job(trial, FOREVER)
    assert len(job.trainer.history) == (0 if model.fitter else 1)
    job.advance(FOREVER)

    assert outcome(resumed, trial) == outcome(calm, trial)
    *_, curve = outcome(resumed, trial)
    assert [step for step, _ in curve] == ([1] if model.fitter else [1, 2, 3])
    kept = [trial_file(trial, name) for name in ("record.parquet", "weights.safetensors")]
    assert resumed.storage.files("trials") == kept


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]],
    ids=["emptied", "truncated", "one bit flipped"],
)
@pytest.mark.parametrize(("damaged", "resumes_at"), [(1, 2), (2, 0)])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(planned, damage, damaged, resumes_at):
    calm = planned("calm", models=[colours], epochs=5)
    resumed = planned("resumed", models=[colours], epochs=5)
    run_epochs(calm, COLOURS, 5)
    run_epochs(resumed, COLOURS, 3)
    for name in checkpoints(resumed.storage, COLOURS)[:damaged]:
        resumed.storage.write(name, damage(resumed.storage.read(name)))

    job = resumed.job(COLOURS)
    assert len(job.trainer.history) == resumes_at
    assert len(job.warnings) == damaged
    job.advance(FOREVER)
    assert outcome(resumed, COLOURS) == outcome(calm, COLOURS)


@pytest.mark.parametrize("epoch_seconds", [2, 7, 29, 45, 200])
def test_a_kill_costs_at_most_an_epoch_or_a_minute(planned, monkeypatch, epoch_seconds):
    job = planned(models=[colours], epochs=200 // epoch_seconds + 2).job(COLOURS)
    run_epoch = job.trainer.run_epoch
    saves = [0]

    def now():
        return len(job.trainer.history) * epoch_seconds

    monkeypatch.setattr(job_module, "monotonic", now)
    monkeypatch.setattr(job.trainer, "run_epoch", lambda: run_epoch() | {"seconds": epoch_seconds})
    monkeypatch.setattr(job_module.checkpoints, "save", lambda *_: saves.append(now()))
    job.saved_at = 0
    job.advance(FOREVER)

    gaps = np.diff([*saves, now()])
    assert gaps.max() <= max(60, epoch_seconds)
    assert gaps[:-1].min() >= 24  # and short epochs are not slowed by a checkpoint each


@pytest.mark.parametrize("model", [colours, MODELS["reasoning_resnet18"]], ids=lambda model: model.name)
def test_predictions_and_weights_belong_to_the_epochs_that_the_rules_select(planned, model):
    trial = Trial(model.name, "mislabel@0.9", 0)
    plan = planned(models=[model], complications=[trial.complication], epochs=5, lr=0.01)
    job = run_epochs(plan, trial, 5, checkpoint_seconds=FOREVER)
    history, predictions, weights, _ = outcome(plan, trial)
    best = selected_epoch(history, "best-val-loss")
    assert best < 5

    parts = predictions.to_pandas().groupby(["selection", "split"], observed=True)
    assert len(parts) == 2 * len(SELECTIONS)
    for (selection, split), rows in parts:
        epoch = selected_epoch(history, selection)
        assert set(rows.epoch) == {epoch}
        assert (
            measure(answers_of(predictions.take(rows.index.tolist())), split).items()
            <= history[epoch - 1].items()
        )
        assert (rows.label == rows.prediction).mean() == history[epoch - 1][f"{split}_acc"]
        assert rows.confounder_holds.isna().tolist() == (rows.label == 2).tolist()

        probabilities = np.stack(rows.probabilities)
        assert probabilities.sum(1) == pytest.approx(1)
        assert probabilities[np.arange(len(rows)), rows.prediction].tolist() == rows.confidence.tolist()

    plain = Classifier(model, 3, seed=99).eval()
    plain.load_state_dict(load(weights))
    val = job.trainer.feeds["val"]
    loss = nn.functional.cross_entropy(plain.reasoner(val.inputs(torch.arange(9))), val.labels)
    assert loss.item() == pytest.approx(history[best - 1]["val_loss"], rel=1e-3)


@pytest.mark.parametrize("kept_share", [0, 0.5])
@pytest.mark.parametrize("keeps_length", [False, True])
def test_curves_that_a_power_cut_left_unwritten_are_found_and_drawn_again(planned, kept_share, keeps_length):
    plan = planned(models=[colours], epochs=2)
    run_epochs(plan, COLOURS, 2)
    [name] = plan.storage.files("tensorboard")
    whole = plan.storage.read(name)
    kept = whole[: int(kept_share * len(whole))]
    plan.storage.write(name, kept.ljust(len(whole), b"\0") if keeps_length else kept)

    health = examine(plan.storage, plan.manifest)
    assert health.whole == {COLOURS} and health.without_curves == [COLOURS]
    redraw(plan.storage, plan.manifest, [COLOURS])
    assert examine(plan.storage, plan.manifest).without_curves == []


def test_a_newly_registered_metric_is_recorded_and_drawn_on_every_split(planned):
    def surprise(answers):
        return -np.log(answers.probabilities[np.arange(len(answers.labels)), answers.labels]).mean()

    plan = planned(models=[colours])
    register(Metric("surprise", "surprise", "surprise", surprise, needs_probabilities=True))
    try:
        plan.job(COLOURS).advance(FOREVER)
    finally:
        METRICS.unregister("surprise")

    history, *_ = outcome(plan, COLOURS)
    for split in ("train", "val", "test"):
        losses = [row[f"{split}_loss"] for row in history]
        assert [row[f"{split}_surprise"] for row in history] == pytest.approx(losses, rel=1e-5)
        curve = logged(f"{plan.storage}/tensorboard/{COLOURS.path}", f"surprise/{split}")
        assert [value for _, value in curve] == pytest.approx(losses, rel=1e-5)


def test_a_model_with_too_many_outputs_is_stopped(planned):
    wide = Architecture("colours", reasoner=lambda classes: colours.reasoner(classes + 1))
    with pytest.raises(ValueError, match="one logit per class"):
        planned(models=[wide]).job(COLOURS)


@pytest.mark.parametrize("patience", [1, 2, 3])
def test_patience_stops_a_trial_and_changes_no_epoch_that_ran(planned, patience):
    options = {"models": [colours], "epochs": 40, "lr": 0.3, "batch_size": 4}
    full = planned("full", **options)
    short = planned("short", patience=patience, **options)
    assert full.job(COLOURS).advance(FOREVER)
    while not short.job(COLOURS, 0).advance(0):  # resumed after every epoch
        pass

    whole, *_ = outcome(full, COLOURS)
    ran, *_ = outcome(short, COLOURS)
    waits = [end - selected_epoch(whole[:end], "best-val-loss") for end in range(1, 41)]
    assert ran == whole[: waits.index(patience) + 1]
    assert len(ran) < 40

    stored = Manifest.from_json(short.manifest.to_json(), "")
    assert stored == short.manifest
    assert gather(short.storage, stored, len).results["patience"].to_pylist() == [patience]


def sample_job(plan, spec):
    """Return the job of sample 3 of a search, which keeps a checkpoint after every epoch."""
    spec = replace(spec, splits=("train", "val"))
    return SampleJob(spec, plan.storage, plan.storage.within("search/3"), {"draw": 3}, CPU, 0)


def test_a_sample_resumes_scores_as_its_trial_would_and_leaves_only_its_score(planned):
    plan = planned(models=[colours], epochs=4, lr=0.1)
    folder = plan.storage.within("search/3")
    for _ in range(3):
        assert not sample_job(plan, plan.spec).advance(0)
        assert read_score(folder) is None
    job = sample_job(plan, plan.spec)
    assert job.advance(0)
    assert "test" not in job.trainer.feeds
    assert plan.storage.files("search") == ["search/3/score.json"]

    plan.job(COLOURS).advance(FOREVER)
    history, _, _, curve = outcome(plan, COLOURS)
    assert read_score(folder) == SampleScore(min(row["val_loss"] for row in history), epochs=4)
    assert logged(f"{plan.storage}/tensorboard/(search)/colours/confounder/draw 3, 4 epochs") == curve


def test_a_sample_that_diverges_ends_without_a_score(planned):
    plan = planned(models=[colours])
    job = sample_job(plan, plan.spec)
    nn.init.constant_(next(job.trainer.network.parameters()), float("nan"))
    assert job.advance(FOREVER)
    assert read_score(plan.storage.within("search/3")) == SampleScore(None, epochs=1)
