import pytest
import torch
from safetensors.torch import load
from small_study import colours, outcome
from torch import nn

from sassy_ray import Architecture
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.records import checkpoints, trial_file
from sassy_ray.runs.results import gather
from sassy_ray.study.architectures import BUILT_IN_MODELS
from sassy_ray.study.trial import FIRST_SELECTIONS, Trial, selected_epoch
from sassy_ray.training import job as job_module
from sassy_ray.training.classifier import Classifier

COLOURS = Trial("colours", "confounder", 0)


def epochs(plan, trial, count, checkpoint_seconds=0):
    """A job that ran for so many epochs and was then dropped, as a kill would drop it."""
    job = plan.job(trial, checkpoint_seconds)
    for _ in range(count):
        job.advance(0)
    return job


@pytest.mark.parametrize("model", [*BUILT_IN_MODELS.values(), colours], ids=lambda model: model.name)
def test_a_resumed_trial_equals_an_undisturbed_one_bit_for_bit(planned, model):
    trial = Trial(model.name, "noise", 0)
    calm, stormy = (planned(out, models=[model], complications=["noise"], epochs=3) for out in "ab")
    epochs(calm, trial, 3, checkpoint_seconds=1e9)
    epochs(stormy, trial, 1)
    epochs(stormy, trial, 1, checkpoint_seconds=1e9)  # logged, but lost
    assert len(epochs(stormy, trial, 0).trainer.history) == 1
    epochs(stormy, trial, 2, checkpoint_seconds=1e9)
    assert outcome(stormy, trial) == outcome(calm, trial)
    assert [step for step, _ in outcome(stormy, trial)[3]] == [1, 2, 3]
    assert stormy.storage.files("trials") == [
        trial_file(trial, n) for n in ("record.parquet", "weights.safetensors")
    ]


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]],
    ids=["emptied", "truncated", "one bit flipped"],
)
@pytest.mark.parametrize(("damaged", "resumes_at"), [(1, 2), (2, 0)])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(planned, damage, damaged, resumes_at):
    calm, stormy = (planned(out, models=[colours], epochs=5) for out in "ab")
    epochs(calm, COLOURS, 5)
    epochs(stormy, COLOURS, 3)
    for name in checkpoints(stormy.storage, COLOURS)[:damaged]:
        stormy.storage.write(name, damage(stormy.storage.read(name)))
    job = epochs(stormy, COLOURS, 0)
    assert len(job.trainer.history) == resumes_at and len(job.warnings) == damaged
    job.advance(1e9)
    assert outcome(stormy, COLOURS) == outcome(calm, COLOURS)


@pytest.mark.parametrize("epoch_seconds", [2, 7, 29, 45, 200])
def test_a_kill_costs_at_most_an_epoch_or_a_minute(planned, monkeypatch, epoch_seconds):
    plan, saves = planned(models=[colours], epochs=200 // epoch_seconds + 2), [0]
    job = plan.job(COLOURS)

    def now():
        return len(job.trainer.history) * epoch_seconds

    def run_epoch(real=job.trainer.run_epoch):
        return real() | {"seconds": epoch_seconds}

    monkeypatch.setattr(job_module, "monotonic", now)
    monkeypatch.setattr(job.trainer, "run_epoch", run_epoch)
    monkeypatch.setattr(job_module.checkpoints, "save", lambda *_: saves.append(now()))
    job.saved = 0
    job.advance(1e9)
    gaps = torch.tensor([*saves, now()]).diff()
    assert gaps.max() <= max(60, epoch_seconds)
    assert gaps[:-1].min() >= 24  # and short epochs are not slowed by a checkpoint each


@pytest.mark.parametrize(
    "model", [colours, BUILT_IN_MODELS["reasoning_resnet18"]], ids=lambda model: model.name
)
def test_predictions_and_weights_belong_to_the_epochs_that_the_rules_pick(planned, model):
    trial = Trial(model.name, "mislabel@0.9", 0)
    plan = planned(models=[model], complications=[trial.complication], epochs=5, lr=0.01)
    job = epochs(plan, trial, 5, checkpoint_seconds=1e9)
    history, predictions, weights, _ = outcome(plan, trial)
    best = selected_epoch(history, "best-val-loss")
    assert best < 5
    groups = predictions.to_pandas().groupby(["selection", "split"], observed=True)
    assert len(groups) == 2 * len(FIRST_SELECTIONS)
    for (selection, split), rows in groups:
        assert set(rows.epoch) == {epoch := selected_epoch(history, selection)}
        assert (rows.label == rows.prediction).mean() == history[epoch - 1][f"{split}_acc"]
        assert rows.confounder_holds.isna().tolist() == (rows.label == 2).tolist()
    plain, val = Classifier(model, 3, seed=99).eval(), job.trainer.feeds["val"]
    plain.load_state_dict(load(weights))
    loss = nn.functional.cross_entropy(plain.reasoner(val.inputs(torch.arange(9))), val.labels)
    assert loss.item() == pytest.approx(history[best - 1]["val_loss"], rel=1e-3)


def test_a_model_with_too_many_outputs_is_stopped(planned):
    wide = Architecture("colours", reasoner=lambda classes: colours.reasoner(classes + 1))
    with pytest.raises(ValueError, match="one logit per class"):
        planned(models=[wide]).job(COLOURS)


@pytest.mark.parametrize(
    ("model", "batch_size", "last"),
    [
        (colours, 16, 2),
        (colours, 14, 4),
        (colours, 17, None),
        (colours, 4, None),
        (colours, 99, None),
        (BUILT_IN_MODELS["oracle_concept_learner"], 16, None),
    ],
)
def test_a_stunted_last_batch_gets_a_warning_where_batch_norm_meets_it(planned, model, batch_size, last):
    job = planned(models=[model], batch_size=batch_size).job(Trial(model.name, "confounder", 0))
    assert [f"a last batch of {last}." in text for text in job.warnings] == [True] * bool(last)


@pytest.mark.parametrize("patience", [1, 2, 3])
def test_patience_stops_a_trial_and_changes_no_epoch_that_ran(planned, patience):
    options = {"models": [colours], "epochs": 40, "lr": 0.3, "batch_size": 4}
    full, short = planned("full", **options), planned("short", patience=patience, **options)
    assert full.job(COLOURS).advance(1e9)
    while not short.job(COLOURS, 0).advance(0):  # resumed after every epoch
        pass
    whole, ran = outcome(full, COLOURS)[0], outcome(short, COLOURS)[0]
    waits = [end - selected_epoch(whole[:end], "best-val-loss") for end in range(1, 41)]
    assert ran == whole[: waits.index(patience) + 1] and len(ran) < 40
    stored = Manifest.from_json(short.manifest.to_json(), "")
    assert stored == short.manifest and b'"format": 2' in stored.to_json()
    assert gather(short.storage, stored, len).results["patience"].to_pylist() == [patience]
    assert b"patience" not in full.manifest.to_json()
