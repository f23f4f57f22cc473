"""`xrm` mends a shortcut without reading a group, and is plain training on wrong labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from fake_runs import Page
from planning import CPU, plan_of
from small_study import outcome, with_quick_reports
from torch import nn
from uneven_data import write_uneven

from sassy_ray import Architecture
from sassy_ray.analysis.outputs import write_report
from sassy_ray.diagnosis.base import DIAGNOSES
from sassy_ray.diagnosis.finished import FinishedSweep
from sassy_ray.models import twins
from sassy_ray.runs.diagnoses import write_diagnoses
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.records import read_record
from sassy_ray.study.selection import SELECTIONS, selected_epoch
from sassy_ray.training.job import SampleJob, read_score

# The place gives the class away, but for a few images. On test it does not.
CONFOUNDED = {(0, 0): (90, 30, 20), (0, 1): (10, 10, 20), (1, 0): (10, 10, 20), (1, 1): (90, 30, 20)}
# No shortcut, and classes so unequal that they weigh the same in the loss that picks a plain trial's epoch.
UNCONFOUNDED = {(0, 0): (50, 20, 10), (0, 1): (50, 20, 10), (1, 0): (25, 10, 10), (1, 1): (25, 10, 10)}


def mean_colour():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def scaled_colour():
    return nn.Sequential(mean_colour(), nn.BatchNorm1d(3))


FROZEN = Architecture("frozen", perception=mean_colour, frozen=True, lr=0.003)
FINE_TUNED = Architecture("tuned", perception=scaled_colour, lr=0.05)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Two tables with a column `place`. Beside each, `without.csv` lacks it."""
    folder = tmp_path_factory.mktemp("xrm")
    written = {
        "confounded": write_uneven(folder / "a", CONFOUNDED, class_gap=16, place_gap=100, blur=8),
        "unconfounded": write_uneven(folder / "b", UNCONFOUNDED, class_gap=80, place_gap=4),
    }
    for table in written.values():
        pd.read_csv(table).drop(columns="place").to_csv(table.with_name("without.csv"), index=False)
    return written


@pytest.fixture
def plan(tables, tmp_path):
    def planned(table="confounded", has_column=True, out="run", **options):
        usual = {"models": [FROZEN], "methods": ["xrm"], "complications": ["none"], "seeds": [0], "epochs": 4}
        if has_column:
            usual |= {"data": tables[table], "group": ["place"]}
        else:
            usual |= {"data": tables[table].with_name("without.csv")}
        return plan_of(out=tmp_path / out, image_size=8, batch_size=50, **usual | options)

    return planned


def finished(planned):
    for trial in planned.specs:
        assert planned.job(trial).advance(1e9)
    return [read_record(planned.storage, trial) for trial in planned.specs]


def answers(record):
    return record.predictions.select(["selection", "epoch", "image", "probabilities"]).to_pydict()


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("confounded", {"patience": 2}),
        ("confounded", {"models": [FINE_TUNED], "select": "best-val-worst-group"}),
        ("unconfounded", {"complications": ["symmetric"]}),
    ],
)
def test_deleting_the_column_of_groups_changes_no_bit(plan, table, options):
    seen = []
    for has_column in (True, False):
        planned = plan(table, has_column, out=str(has_column), **options)
        assert bool(planned.spec.dataset.group_values) == has_column
        (record,) = finished(planned)
        assert (record.facts["upweighted_images"] > 0) == (table == "confounded")

        folder = planned.storage.within("sample")
        sample = replace(planned.spec, splits=("train", "val"))
        assert SampleJob(sample, planned.storage, folder, {"draw": 0}, CPU, 60).advance(1e9)
        losses = [row["val_found_group_loss"] for row in record.history]
        assert read_score(folder).score == min(losses)
        seen.append((answers(record), record.checksums["weights.safetensors"], losses))
    assert seen[0] == seen[1]


def test_only_its_own_loss_stands_in_for_the_rules_that_read_groups():
    columns = ["val_loss", "val_acc", "val_balanced_loss", "val_worst_group_acc", "val_found_group_loss"]
    rows = [(1, 1, 1, 1, 3), (2, 0, 2, 0, 1), (3, 0, 3, 0, 2)]
    history = [dict(zip(columns, row, strict=True)) for row in rows]
    assert [selected_epoch(history, selection) for selection in SELECTIONS] == [1, 1, 3, 2, 2]


def test_it_finds_the_minority_and_the_report_shows_it(plan, tables, tmp_path, monkeypatch):
    with_quick_reports(monkeypatch)
    planned = plan(methods=["erm", "xrm"], complications=["none", "symmetric@0.5"])
    records = dict(zip(planned.specs, finished(planned), strict=True))
    plain, mended = (record for trial, record in records.items() if trial.complication == "none")
    train = planned.spec.chosen("train")
    true_minority = train.rows[np.isin(train.groups, [1, 2])]
    assert mended.facts["found_groups"]["minority"] == true_minority.tolist()
    assert mended.history[-1]["test_worst_group_acc"] > plain.history[-1]["test_worst_group_acc"] + 0.3

    write_results(planned.storage, planned.manifest)
    rows = {trial.model: spec for trial, spec in planned.specs.items()}
    conditions = {trial.complication: spec.condition for trial, spec in planned.specs.items()}
    sweep = FinishedSweep(planned.storage, planned.manifest, rows, conditions, list(planned.specs))
    diagnosis = DIAGNOSES["found_groups"]
    results = [diagnosis.compute(sweep.open(trial)) for trial in diagnosis.routine_trials(sweep, [])]
    write_diagnoses(planned.storage, results)
    assert [each["minority"]["images"] for each in results[0].content["classes"]] == [10, 10]

    write_report([tmp_path / "run"])
    text = " ".join(Page(tmp_path / "run").text.split())
    assert "about 20 training images" in text and "class1, minority" in text
    assert "XRM was plain training" in text and "made no mistake on train" not in text
    assert "No method was given more than the training labels" in text
    assert "Every row that finds no groups of its own" in text


def test_on_wrong_labels_it_is_plain_training_to_the_bit(plan):
    planned = plan("unconfounded", has_column=False, methods=["erm", "xrm"], complications=["symmetric"])
    plain, fallen_back = finished(planned)
    assert len(fallen_back.facts["found_groups"]["minority"]) > 20
    assert answers(fallen_back) == answers(plain)
    assert fallen_back.checksums["weights.safetensors"] == plain.checksums["weights.safetensors"]


@pytest.mark.parametrize("model", [FROZEN, FINE_TUNED])
def test_a_stop_after_any_epoch_changes_no_bit(plan, model):
    calm = plan(out="calm", models=[model], epochs=2)
    resumed = plan(out="resumed", models=[model], epochs=2)
    trial = calm.spec.trial
    assert finished(calm)[0].facts["upweighted_images"]
    assert [resumed.job(trial, 0).advance(0) for _ in range(2)] == [False, True]
    assert outcome(resumed, trial) == outcome(calm, trial)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("cause", ["shortcut", "wrong labels", "no signal"])
def test_the_check_tells_a_shortcut_from_labels_that_cannot_be_learned(cause, classes):
    rng = np.random.default_rng(0)
    labels = np.arange(800) % classes
    others = np.where(rng.random(800) < 0.1, (labels + rng.integers(1, classes, 800)) % classes, labels)
    features = rng.standard_normal((800, 20))
    if cause != "no signal":
        features[np.arange(800), labels] += 4 if cause == "wrong labels" else 2
    if cause == "shortcut":
        features[np.arange(800), 10 + others] += 10
    told = torch.from_numpy(others if cause == "wrong labels" else labels)
    raw = torch.from_numpy(features).float()
    standardised = twins.standardised(raw, raw)
    units = np.arange(800)
    heads = twins.train_twins(standardised, told, classes, units, rng)
    groups = twins.found_groups(heads, standardised, told)
    assert twins.check(standardised, groups, units, rng).passes == (cause == "shortcut")
