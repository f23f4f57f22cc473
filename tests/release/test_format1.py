"""A run of format version 1, with one trial finished and one not. Never regenerate it: it is a promise."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from planning import plan_of
from small_study import assert_curves_match_parquet

from sassy_ray import Grid, load_model
from sassy_ray.cli import main as sassy
from sassy_ray.runs.records import read_record
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial

STORED = Path(__file__).parents[1] / "fixtures" / "format1"
MODEL = "oracle_concept_learner"


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


def plan_for(run):
    return plan_of(
        Grid([MODEL], ["noise"], [0, 1]), preset="smoke", data=STORED / "toy.zip", epochs=200, out=run
    )


def test_its_status_and_tables_are_what_they_were(run, capsys):
    assert sassy(["status", str(run)]) == 0
    assert "done     epoch 200/200" in (said := capsys.readouterr().out) and "waiting  epoch 11/200" in said
    shutil.rmtree(run / "tables")
    assert sassy(["report", str(run)]) == 0
    now, then = (pd.read_csv(folder / "tables/table3.csv") for folder in (run, STORED / "run"))
    numbers = then.select_dtypes("number")
    pd.testing.assert_frame_equal(now[numbers.columns], numbers)


def test_its_weights_give_its_loss(run):
    val = plan_for(run).spec.dataset.split("val")
    logits = load_model(run, MODEL, "noise")(torch.tensor(val.tables))
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(val.labels)).item()
    assert loss == pytest.approx(pd.read_parquet(run / "results.parquet").val_loss[0], rel=1e-3, abs=1e-6)


def test_its_unfinished_trial_goes_on_from_its_checkpoint(run):
    trial = Trial(MODEL, "noise", 1)
    job = plan_for(run).job(trial)
    before = list(job.trainer.history)
    assert len(before) == 11 and job.advance(float("inf"))
    history = read_record(Storage(run), trial).history
    assert history[:11] == before and len(history) == 200
    assert history[11]["train_loss"] < history[0]["train_loss"]
    assert_curves_match_parquet(run)
