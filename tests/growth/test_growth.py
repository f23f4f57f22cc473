"""A new input, method or metric takes one definition, and one line that registers it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from growth.mean_colour import MeanColour
from growth.twice import Twice
from planning import undisturbed
from sklearn.metrics import brier_score_loss
from small_study import colours, outcome
from torch import nn

from sassy_ray import Architecture, Grid, InputError, load_model, main
from sassy_ray.cli import main as sassy
from sassy_ray.inputs.base import INPUTS
from sassy_ray.methods.base import METHODS
from sassy_ray.methods.erm import ERM
from sassy_ray.metrics import METRICS, Metric
from sassy_ray.runs.records import read_record


@pytest.fixture(autouse=True)
def added():
    INPUTS.register("mean_colour", MeanColour())
    METHODS.register("twice", Twice())
    yield
    INPUTS.unregister("mean_colour")
    METHODS.unregister("twice")


def brier_score(answers):
    truth = np.eye(answers.probabilities.shape[1])[answers.labels]
    return ((answers.probabilities - truth) ** 2).sum(axis=1).mean()


def test_a_new_metric_is_recorded_and_reported(toy, tmp_path, request):
    METRICS.register("brier", Metric("brier", "Brier score", "brier", brier_score, False, True))
    request.addfinalizer(lambda: METRICS.unregister("brier"))
    run = undisturbed(Grid([colours], ["confounder"], [0]), preset="smoke", data=toy, out=tmp_path)
    assert sassy(["report", str(run)]) == 0

    answers = pd.read_parquet(run / "predictions.parquet")
    answers = answers[(answers.split == "test") & (answers.selection == "best-val-loss")]
    expected = brier_score_loss(answers.label, np.stack(answers.probabilities))
    assert pd.read_parquet(run / "results.parquet").test_brier.item() == pytest.approx(expected)
    assert pd.read_parquet(run / "epochs.parquet").val_brier.notna().all()
    assert "Brier score" in (run / "tables" / "metrics.md").read_text()


def test_a_new_input_is_planned_prepared_fed_and_predicts(planned, toy):
    model = Architecture("hue", perception="mean_colour", reasoner=lambda classes: nn.Linear(3, classes))
    assert main(Grid([model]), ["--preset=smoke", f"--data={toy}", "--dry-run"]) == 0
    plan = planned(models=[model], complications=["noise"], epochs=20, lr=0.1)
    assert plan.manifest.models["hue"].perception == "Mean colour"
    assert all(file.exists() for file in plan.spec.files())
    assert plan.job(plan.spec.trial).advance(1e9)
    plan.storage.write("manifest.json", plan.manifest.to_json())
    predictions = load_model(str(plan.storage), model, "noise").predict(sorted(toy.glob("val/images/*")))
    assert [prediction["label"] for prediction in predictions] == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_a_row_names_its_method(planned):
    own = replace(colours, name="colours+twice")
    plan = planned(models=["oracle_concept_learner+twice", "oracle_concept_learner+erm", own, colours])
    assert {trial.model: type(spec.method).__name__ for trial, spec in plan.specs.items()} == {
        "oracle_concept_learner+twice": "Twice",
        "oracle_concept_learner": "ERM",
        "colours+twice": "ERM",  # a user's own name keeps its +
        "colours": "ERM",
    }
    assert plan.manifest.models["oracle_concept_learner+twice"].title == "Oracle Concept Learner + twice"
    with pytest.raises(InputError, match="unknown method"):
        planned(models=["concept_learner+thrice"])


@pytest.mark.parametrize("model", ["colours", "concept_learner", "oracle_concept_learner"])
@pytest.mark.parametrize("stop", [1, 3, 4], ids=["first stage", "between", "last stage"])
def test_a_new_method_resumes_bit_for_bit(planned, model, stop):
    options = {"grid": Grid([colours]), "models": [f"{model}+twice"]}
    calm, stormy = planned("calm", **options), planned("stormy", **options)
    trial = calm.spec.trial
    assert calm.job(trial).advance(1e9)
    job = stormy.job(trial, checkpoint_seconds=0)
    for _ in range(stop):
        job.advance(0)
    job = stormy.job(trial)
    assert job.trainer.epochs_done == stop and job.advance(1e9)
    assert outcome(stormy, trial) == outcome(calm, trial)
    assert [row["epoch"] for row in read_record(calm.storage, trial).history] == [1, 2]
    assert torch.equal(next(job.trainer.network.parameters()), job.trainer.memory["first"])


def test_a_stage_that_hands_nothing_over_leaves_plain_training(planned):
    class Rehearsed(ERM):
        def stages(self, training):
            return [3, training.epochs]

    plain, staged = planned("plain", models=[colours]), planned("staged", models=[colours])
    trial = plain.spec.trial
    staged.specs[trial] = replace(staged.spec, method=Rehearsed())
    assert plain.job(trial).advance(1e9) and staged.job(trial).advance(1e9)
    assert outcome(staged, trial) == outcome(plain, trial)
