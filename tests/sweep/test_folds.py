"""Cross-validation, from the plan to the commands that use one fold's model."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch
from fake_runs import Page
from planning import plan_of, undisturbed, without_tune
from ray import tune
from small_study import assert_same_numbers, colours, logged, outcome, with_quick_reports
from torch import nn
from toy_data import noisy_image, write_dataset, write_table

import sassy_ray
from sassy_ray import Architecture, Grid, InputError, Method, load_model
from sassy_ray.cli import main as sassy
from sassy_ray.config.options import Options
from sassy_ray.inputs import features
from sassy_ray.runs import stored_code
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.records import read_record
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.notices import describe
from sassy_ray.sweep.opening import open_request
from sassy_ray.sweep.planning import make_plan
from sassy_ray.sweep.workload import workload

FOLDS = (1, 2, 3)
PEOPLE = 24
IMAGES = 3 * PEOPLE


def backbone():
    return nn.Sequential(nn.Conv2d(3, 6, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


frozen = Architecture("frozen", perception=backbone, frozen=True, image_size=8)
GRID = Grid([frozen], ["none"], [0])


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    """The options of a study in three folds, on a table with three images of each of 24 people."""
    folder = tmp_path_factory.mktemp("people")
    rng = np.random.default_rng(0)
    rows = []
    for number in range(IMAGES):
        person = number % PEOPLE
        noisy_image(rng, person % 2 / 2, (16, 16)).save(folder / f"{number}.png")
        label = ("cat", "dog")[person % 2]
        eye = "left" if number < PEOPLE else "right"
        rows.append({"filename": f"{number}.png", "label": label, "patient_id": f"p{person}", "eye": eye})
    table = write_table(folder / "labels.csv", rows)
    return {"data": table, "folds": len(FOLDS), "epochs": 3, "batch_size": 12, "image_size": 8}


@pytest.fixture(scope="module")
def run(options, tmp_path_factory):
    """A finished run. Tests must not change it."""
    folder = undisturbed(GRID, out=tmp_path_factory.mktemp("folds") / "run", **options)
    stored_code.store(Storage(folder), frozen.name, frozen)
    return folder


def planned_only(grid, out, **options):
    request, run = open_request(grid, Options(out=out, **options))
    return make_plan(request, run, request.trials)


def test_every_image_is_tested_once_by_a_model_that_never_saw_its_subject(run):
    predictions = pd.read_parquet(run / "predictions.parquet").query("selection == 'last'")
    tested = predictions[predictions.split == "test"]
    assert len(tested) == tested.image.nunique() == IMAGES and tested.subject.nunique() == PEOPLE

    manifest = open_run(run).manifest
    for trial in manifest.trials:
        data = manifest.data_of(trial)
        seen = {*data.split("train").subjects, *data.split("val").subjects}
        own = tested[tested.fold == trial.fold]
        assert set(own.image) == set(data.split("test").names) and not seen & set(own.subject)


def test_the_tables_the_status_and_tensorboard_name_each_fold(run, capsys):
    assert pd.read_parquet(run / "results.parquet").fold.tolist() == list(FOLDS)
    for fold, rows in pd.read_parquet(run / "epochs.parquet").groupby("fold"):
        expected = list(zip(rows.epoch, rows.val_loss.astype("float32"), strict=True))
        assert logged(run / f"tensorboard/frozen/none/0/fold-{fold}") == expected

    assert sassy(["status", str(run)]) == 0
    assert "frozen/none/0/fold-3  done" in capsys.readouterr().out
    assert sassy(["status", str(run), "--json"]) == 0
    assert [trial["fold"] for trial in json.loads(capsys.readouterr().out)] == list(FOLDS)


def test_a_dry_run_lists_and_counts_the_folds(options, tmp_path):
    said = describe(GRID, Options(out=tmp_path, search=2, **options))
    assert "frozen/none/0/fold-2  to do" in said and "(3 of 3 to do)" in said
    assert "3 trials (1 model x 1 complication x 1 seed x 3 folds)" in said


def test_folds_count_toward_the_limit_of_trials(options, tmp_path):
    with pytest.raises(InputError, match="10,002 trials over its 3 folds"):
        open_request(GRID, Options(out=tmp_path, seeds=range(3334), **options))


def test_a_run_keeps_its_folds(run, options):
    assert [trial.fold for trial in planned_only(GRID, run, seeds=[4]).specs] == list(FOLDS)
    with pytest.raises(InputError, match="--folds: 3 -> 4"):
        planned_only(GRID, run, **options | {"folds": 4})


def test_the_folds_of_a_seed_train_one_after_another(options, tmp_path):
    plan = planned_only(GRID, tmp_path, seeds=[0, 1, 2], **options | {"folds": 5})
    assert list(workload(plan.manifest, plan.specs)) == list(plan.specs)


def test_each_images_features_are_computed_once_for_all_folds(options, tmp_path, empty_cache, monkeypatch):
    computed = Counter()
    compute = features._compute_unedited

    def counting(setup, store, indices, device):
        computed.update(indices.tolist())
        return compute(setup, store, indices, device)

    monkeypatch.setattr(features, "_compute_unedited", counting)
    plan_of(GRID, out=tmp_path / "three", seeds=[0, 1], **options)
    plan_of(GRID, out=tmp_path / "four", **options | {"folds": 4})
    assert computed == dict.fromkeys(range(IMAGES), 1)


def test_every_fold_has_the_features_of_its_edited_images(options, tmp_path):
    plan = plan_of(GRID, out=tmp_path, complications=["blur"], **options)
    assert all(file.exists() for spec in plan.specs.values() for file in spec.files())


def test_each_fold_has_its_own_search_which_is_given_only_its_train_and_val(options, tmp_path):
    plan = planned_only(GRID, tmp_path, seeds=[0, 1], search=2, **options)
    assert len(plan.searches) == len(FOLDS)
    for trial, search in plan.search_specs.items():
        assert search.dataset == plan.specs[trial].dataset and search.splits == ("train", "val")


def test_a_fold_goes_on_from_its_own_checkpoint(options, tmp_path):
    whole = plan_of(Grid([colours], ["none"], [0]), out=tmp_path / "whole", **options)
    stopped = plan_of(Grid([colours], ["none"], [0]), out=tmp_path / "stopped", **options)
    first, second, _ = whole.specs
    assert not stopped.job(second, checkpoint_seconds=0).advance(0)
    assert (stopped.job(first).trainer.epochs_done, stopped.job(second).trainer.epochs_done) == (0, 1)

    assert whole.job(second).advance(float("inf")) and stopped.job(second).advance(float("inf"))
    assert outcome(stopped, second) == outcome(whole, second)


def test_a_method_starts_from_the_plain_trial_of_its_own_fold(options, tmp_path):
    plan = plan_of(replace(GRID, methods=["erm", "dfr@share=0"]), out=tmp_path, group="eye", **options)
    plain = Trial("frozen", "none", 0, 2)
    first, second, _ = (trial for trial in plan.specs if trial.model != plain.model)
    assert plan.job(plain).advance(float("inf"))
    assert (plan.job(first).trainer.stage, plan.job(second).trainer.stage) == (0, 1)

    assert plan.job(second).advance(float("inf"))
    losses = [read_record(plan.storage, trial).history[-1]["test_loss"] for trial in (plain, second)]
    assert losses[0] == pytest.approx(losses[1])


def test_a_method_that_cannot_work_in_only_the_last_fold_is_refused(options, tmp_path):
    @dataclass(frozen=True)
    class Fussy(Method):
        def refusal(self, spec):
            return "it is the last" if spec.trial.fold == 3 else ""

    with pytest.raises(InputError, match="cannot work under none in fold 3: it is the last"):
        planned_only(replace(GRID, methods=[Fussy()]), tmp_path, **options)


def test_a_loaded_model_is_the_first_folds_unless_another_is_named(run, options, capsys):
    predictions = pd.read_parquet(run / "predictions.parquet")
    selection = open_run(run).manifest.settings.select
    tested = predictions[(predictions.selection == selection) & (predictions.split == "test")]
    for asked, fold in ((None, 1), (np.int64(3), 3)):
        model = load_model(run, frozen, fold=asked)
        assert model.fold == fold and f"fold {fold} of 3" in capsys.readouterr().err
        own = tested[tested.fold == fold]
        answers = model.predict([options["data"].with_name(name) for name in own.image])
        probabilities = torch.tensor([answer["probabilities"] for answer in answers])
        assert probabilities.numpy() == pytest.approx(np.stack(own.probabilities), abs=1e-5)


@pytest.mark.parametrize("command", ["predict", "explain", "audit"])
def test_a_command_says_which_folds_model_it_uses(run, options, command, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    images = [str(options["data"].with_name("0.png"))] if command == "predict" else []
    words = [command, str(copy), *images, "--model=frozen", "--trust-code", "--json"]
    assert sassy(words) == 0 and "fold 1 of 3" in capsys.readouterr().err
    assert sassy([*words, "--fold=4"]) == 2 and "from 1 to 3" in capsys.readouterr().err

    assert sassy([*words, "--fold=2"]) == 0
    said = capsys.readouterr()
    assert "fold 2 of 3" in said.err
    data = open_run(run).manifest.data.fold(2)
    answers = json.loads(said.out)
    if command == "predict":
        assert answers[0]["fold"] == 2
    elif command == "audit":
        assert {answer["image"] for answer in answers} == set(data.split("train").names)
    else:
        assert {answer["image"] for answer in answers} <= set(data.split("test").names)


def test_every_fold_has_its_own_slots_and_rules(slot_file, tmp_path, capsys):
    data = write_dataset(tmp_path / "data", per_class=(2, 1, 1), classes=2)
    out = tmp_path / "run"
    grid = Grid(["rule_learner"], ["confounder"], [0])
    undisturbed(grid, preset="smoke", data=data, slot_weights=slot_file, folds=2, out=out)
    capsys.readouterr()
    assert sassy(["rules", str(out), "--fold=2"]) == 0
    said = capsys.readouterr()
    assert "fold 2 of 2" in said.err and "Learned by rule_learner/confounder/0/fold-2" in said.out


@pytest.mark.slow
def test_a_search_in_folds_that_is_stopped_ends_on_tune_like_one_that_was_not(
    local_ray, options, tmp_path, monkeypatch, capsys
):
    def sweep(name, **more):
        grid = replace(GRID, space={"lr": tune.choice([0.2])})
        more["standardise"] = False  # or the untuned head is perfect already, and wins
        return sassy_ray.run(grid, out=tmp_path / name, search=2, checkpoint_seconds=0, **options, **more)

    def stop_in_second_fold(job):
        if job.trial.fold == 2 and job.trainer.epochs_done:
            raise KeyboardInterrupt

    with_quick_reports(monkeypatch)
    with monkeypatch.context() as patch:
        without_tune(patch)
        assert not sweep("whole").failed
        without_tune(patch, stop_in_second_fold)
        with pytest.raises(KeyboardInterrupt):
            sweep("run")
    result = sweep("run")
    assert not result.failed
    assert_same_numbers(tmp_path / "run", tmp_path / "whole")

    samples = pd.read_parquet(tmp_path / "run/search.parquet")
    winners = samples[samples.chosen].set_index("fold")
    assert samples.fold.tolist() == [1, 1, 2, 2, 3, 3]
    curves = [
        tmp_path / f"run/tensorboard/(search)/frozen/none/fold-{fold}/draw 1, 3 epochs" for fold in FOLDS
    ]
    assert len({tuple(logged(curve)) for curve in curves}) == 3
    assert set(winners.lr) == {0.2}
    assert result.results.set_index("fold").lr.to_dict() == winners.lr.to_dict()
    diagnoses = pd.read_parquet(tmp_path / "run/insights.parquet")
    is_audit = diagnoses.kind == "audit"
    assert set(diagnoses[is_audit].fold) == set(FOLDS) and set(diagnoses[~is_audit].fold) == {1}
    assert "3-fold cross-validation" in Page(tmp_path / "run").text

    shutil.rmtree(tmp_path / "run/trials/frozen/none/0/fold-2")
    without_tune(monkeypatch)
    capsys.readouterr()
    assert not sweep("run", repair=True).failed
    said = capsys.readouterr().err
    assert "2 done, 1 to do" in said and "Searching" not in said
    assert_same_numbers(tmp_path / "run", tmp_path / "whole")
