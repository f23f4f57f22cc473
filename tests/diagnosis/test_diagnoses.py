"""Tests diagnoses on real runs: what a sweep stores, what the commands print, and what the report shows."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from fake_runs import Page
from planning import undisturbed
from small_study import colours

import sassy_ray
from sassy_ray import Grid
from sassy_ray.analysis.outputs import write_outputs
from sassy_ray.analysis.sections import SECTIONS, Finding
from sassy_ray.cli import main as sassy
from sassy_ray.config.options import Options
from sassy_ray.diagnosis.base import DIAGNOSES, Diagnosis, register
from sassy_ray.runs.diagnoses import StoredDiagnosis, read_diagnoses
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial
from sassy_ray.sweep import diagnose
from sassy_ray.sweep.opening import open_request

RELEASED_RUNS = Path(__file__).parents[1] / "fixtures" / "format2"


@pytest.fixture(scope="module")
def swept(local_ray, toy, slot_file, tmp_path_factory):
    grid = Grid([colours, "concept_learner"], ["confounder", "mislabel@1/6"], [0])
    out = tmp_path_factory.mktemp("run")
    result = sassy_ray.run(
        grid, preset="smoke", data=toy, slot_weights=slot_file, out=out, epochs=20, lr=0.03
    )
    assert not result.failed
    return out


def printed(capsys, *words):
    """Run a command with --json, and return what it printed."""
    assert sassy([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_a_sweep_explains_each_model_and_audits_each_complication_once(swept):
    results = read_diagnoses(Storage(swept))
    audited = [result.trial.complication for result in results if result.kind == "audit"]
    assert sorted(audited) == ["confounder", "mislabel@1/6"]
    assert [(result.kind, result.trial) for result in results if result.kind != "audit"] == [
        ("mistakes", Trial("colours", "confounder", 0)),
        ("reliance", Trial("concept_learner", "confounder", 0)),
    ]


@pytest.mark.slow
def test_the_audit_lists_every_image_and_scores_itself(swept, capsys, empty_cache):
    rows = printed(capsys, "audit", swept, "--complication", "mislabel@1/6")
    scores = [row["score"] for row in rows]
    assert len(rows) == 18
    assert scores == sorted(scores, reverse=True)
    for row in rows[:3]:
        assert f"classid_{row['suggested']}" in row["image"]
        assert row["label"] != row["suggested"]
    assert all((row["suggested"] is None) == (row["score"] <= 0.5) for row in rows)

    table = pd.read_csv(swept / "tables/audit.csv").query("complication != 'confounder'")
    assert table.image.tolist() == [row["image"] for row in rows]
    assert "By the true labels, 3 of 18 are" in Page(swept).text


@pytest.mark.slow
def test_any_trial_is_audited_or_explained_on_request(swept, toy, tmp_path, capsys):
    assert len(printed(capsys, "audit", swept, "--model", "concept_learner")) == 18
    explain = ["explain", swept, "--model", "concept_learner"]
    for complication in "confounder", "mislabel@1/6":
        classes = printed(capsys, *explain, "--complication", complication)
        assert [each["class"] for each in classes] == [0, 1, 2]
        assert all("relies_on" in each for each in classes)

    image = min(toy.glob("test/images/*"))
    (by_object,) = printed(capsys, *explain, image)
    assert len(by_object["attribution"]) == len(by_object["objects"]) > 0
    (by_pixel,) = printed(capsys, "explain", swept, "--model", "colours", "--out", tmp_path, image)
    assert np.shape(by_pixel["attribution"]) == (16, 16)
    assert by_pixel["picture"].startswith(str(tmp_path))
    assert Page(swept).text.count("What the models lean on") == 1


@pytest.mark.slow
def test_stored_results_are_printed_without_torch_or_the_data(swept, tmp_path, empty_cache):
    run = shutil.copytree(swept, tmp_path / "run")
    program = f"""
import sys
from sassy_ray.cli import main
assert main(["audit", "{run}"]) == 0
assert main(["explain", "{run}", "--model", "colours"]) == 0
assert main(["explain", "{run}", "--model", "concept_learner"]) == 0
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("command", ["explain", "audit", "rules"])
@pytest.mark.parametrize("model", ["pure_resnet18", "rule_learner"])
def test_an_unfinished_trial_is_refused(planned, command, model, capsys):
    unfinished = planned(models=[model])
    write_results(unfinished.storage, unfinished.manifest)
    assert sassy([command, str(unfinished.storage), "--model", model]) == 2
    assert "finished" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fixture", "phrases"),
    [
        ("search", ["Suspect labels", "training labels", "What the models lean on", "taken for"]),
        ("rules", ["The learned rules", "What most seeds learned"]),
    ],
)
def test_a_report_shows_the_diagnoses_that_a_release_stored(fixture, phrases, tmp_path, empty_cache):
    run = shutil.copytree(RELEASED_RUNS / fixture / "run", tmp_path / "run")
    write_outputs(run)
    page = Page(run).text
    assert [phrase for phrase in phrases if phrase not in page] == []


def test_an_audit_that_a_release_stored_names_no_suspect(tmp_path, capsys, empty_cache):
    run = shutil.copytree(RELEASED_RUNS / "search/run", tmp_path / "run")
    write_outputs(run)
    page = Page(run).text
    assert "An earlier release ranked" in page
    assert "looks like" not in page and "seem wrong" not in page
    assert pd.read_csv(run / "tables/audit.csv").suggested.isna().all()

    rows = printed(capsys, "audit", run)  # without the data, it cannot be made anew
    assert {row["suggested"] for row in rows} == {None}


class WeightCount(Diagnosis[int]):
    """A diagnosis as a newcomer would write one. It fails on seed 1."""

    name = "weight_count"
    noun = "count of weights"
    heading = "How many weights"

    def routine_trials(self, sweep, examined):
        return [trial for trial in sweep.requested_trials if trial not in examined]

    def compute(self, finished):
        if finished.trial.seed == 1:
            raise ValueError("too many")
        weights = sum(parameter.numel() for parameter in finished.model.parameters())
        return StoredDiagnosis(finished.trial, self.name, weights, [])

    def show(self, finished, result, output):
        output.answer([f"{result.content} weights"], result.content)

    def findings(self, study):
        return [Finding(f"It has {result.content} weights.") for result in self.results_in(study)]

    def html(self, study):
        return "<p>Counted one by one.</p>"


@pytest.fixture
def weight_count():
    register(WeightCount())
    yield
    DIAGNOSES.unregister(WeightCount.name)
    SECTIONS.unregister(WeightCount.name)


def test_a_new_diagnosis_is_run_stored_and_reported_and_its_failure_is_a_warning(
    weight_count, toy, tmp_path, capsys
):
    grid = Grid(["oracle_concept_learner"], ["confounder"], [0, 1])
    options = {"preset": "smoke", "data": toy, "out": tmp_path, "epochs": 1}
    undisturbed(grid, **options)
    request, (storage, manifest) = open_request(grid, Options(**options))

    random_state = torch.get_rng_state()
    diagnose.update(storage, manifest, request, request.trials, request.trials)
    assert torch.equal(torch.get_rng_state(), random_state)
    warning = "no count of weights of oracle_concept_learner/confounder/1: ValueError: too many"
    assert warning in capsys.readouterr().err

    weights = manifest.models["oracle_concept_learner"].parameters
    assert f"It has {weights} weights." in write_outputs(tmp_path).findings
    page = Page(tmp_path).text
    assert page.index("How many weights") < page.index("Counted one by one.")
