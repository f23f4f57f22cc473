"""Every run that an earlier release stored opens, reports and predicts as it did, and stays unchanged."""

import json
import shutil
import tomllib

import pandas as pd
import pytest
import torch
from planning import plan_of
from small_study import with_quick_reports

from sassy_ray import InputError, load_model
from sassy_ray.cli import main as sassy
from sassy_ray.runs.checksums import checksum

STATUS = {
    "format1": ["1 done, 1 waiting.", "done     epoch 200/200", "waiting  epoch 11/200"],
    "interrupted": ["1 done, 1 waiting."],
    "own_code": ["2 done."],
    "search": ["4 done.", "2 finished"],
    "killed_search": ["4 waiting.", "0 finished, and 7 trials of the others"],
    "own_method": ["1 done, 1 waiting.", "waiting  epoch 10"],
    "rules": ["2 done."],
}
WITH_PREDICTIONS = ["interrupted", "own_code", "search", "own_method", "rules"]


@pytest.fixture
def quick_reports(monkeypatch):
    with_quick_reports(monkeypatch)


def assert_main_table_is_kept(stored, report):
    # A killed run's table is from the sweep before, which had planned fewer trials.
    then = pd.read_csv(stored.original / "tables/table3.csv").drop(columns="planned")
    kept = ["model", "complication", *then.select_dtypes("number")]
    pd.testing.assert_frame_equal(pd.read_csv(report / "tables/table3.csv")[kept], then[kept])


def test_its_status_is_what_it_was(stored, capsys):
    before = stored.contents()
    assert sassy(["status", str(stored.folder)]) == 0
    said = capsys.readouterr().out
    assert [part for part in STATUS[stored.name] if part not in said] == []
    assert stored.contents() == before


@pytest.mark.parametrize("stored", ["format1", *WITH_PREDICTIONS], indirect=True)
def test_it_reports_what_it_did_though_it_is_read_only(stored, tmp_path, monkeypatch):
    if stored.name != "search":  # one report with all its figures is enough
        with_quick_reports(monkeypatch)
    paths = [stored.folder, *stored.folder.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    written = [path.stat().st_mtime_ns for path in paths]  # root may write all the same

    assert sassy(["report", str(stored.folder), "--out", str(tmp_path / "report")]) == 0
    assert_main_table_is_kept(stored, tmp_path / "report")
    assert [path.stat().st_mtime_ns for path in paths] == written


@pytest.mark.parametrize("stored", ["format1", "search"], indirect=True)
def test_its_parquet_files_alone_report_the_same(stored, quick_reports, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    for file in stored.folder.glob("*.parquet"):
        shutil.copy(file, shared)
    assert sassy(["report", str(shared)]) == 0
    assert_main_table_is_kept(stored, shared)


def test_a_run_with_no_finished_trial_reports_that(copy_of, quick_reports, capsys):
    assert sassy(["report", str(copy_of("killed_search").folder)]) == 0
    assert "missing 4 of 4" in capsys.readouterr().out


@pytest.mark.parametrize("stored", WITH_PREDICTIONS, indirect=True)
def test_it_predicts_what_it_did(stored, tmp_path, empty_cache):
    stored.needs_its_python()
    before = stored.contents()
    shutil.unpack_archive(stored.data, tmp_path / "data")
    predicted = pd.DataFrame(json.loads((stored.original.parent / "predicted.json").read_text()))

    for (model, complication), then in predicted.groupby(["model", "complication"]):
        if "image" in then:
            images = [tmp_path / "data" / name for name in then.image]
        else:
            images = sorted(tmp_path.glob("data/**/test/images/*"))
        now = pd.DataFrame(load_model(stored.folder, model, complication, trust_code=True).predict(images))
        for column in then.columns.intersection(["label", "class", "rule"]):
            assert now[column].tolist() == then[column].tolist()
        assert now.probabilities.sum() == pytest.approx(then.probabilities.sum(), abs=1e-3)
    assert stored.contents() == before


def test_the_weights_of_a_model_on_scene_graphs_give_its_loss(copy_of):
    stored = copy_of("format1")
    model = load_model(stored.folder, "oracle_concept_learner", "noise")
    grid, options = stored.command()
    val = plan_of(grid, **options).spec.dataset.split("val")
    loss = torch.nn.functional.cross_entropy(model(torch.tensor(val.tables)), torch.tensor(val.labels))
    then = pd.read_parquet(stored.original / "results.parquet").val_loss[0]
    assert loss.item() == pytest.approx(then, rel=1e-3, abs=1e-6)


def test_the_learned_rules_are_what_they_were(copy_of, capsys):
    stored = copy_of("rules")
    assert sassy(["rules", str(stored.folder)]) == 0
    then = (stored.original.parent / "rules.toml").read_text()
    assert tomllib.loads(capsys.readouterr().out) == tomllib.loads(then)


@pytest.mark.parametrize(("name", "row"), [("own_code", "colours"), ("search", "tiny")])
def test_a_users_architecture_is_recognised_by_its_old_fingerprint(copy_of, name, row):
    stored = copy_of(name)
    grid, _ = stored.command()
    complication = pd.read_parquet(stored.folder / "results.parquet").complication[0]
    assert not load_model(stored.folder, grid.models[0], complication).training

    other = type(grid.models[0])(row, reasoner=lambda classes: torch.nn.Linear(3, classes))
    with pytest.raises(InputError, match="code is not what trained it"):
        load_model(stored.folder, other, complication)


@pytest.mark.parametrize(("name", "row"), [("own_code", "colours"), ("search", "tiny")])
def test_code_that_this_account_stored_is_still_trusted(copy_of, empty_cache, name, row):
    stored = copy_of(name)
    stored.needs_its_python()
    complication = pd.read_parquet(stored.folder / "results.parquet").complication[0]
    with pytest.raises(InputError, match="--trust-code"):
        load_model(stored.folder, row, complication)

    (code,) = (stored.folder / "code" / row).iterdir()
    marker = empty_cache / "own-code" / checksum(code.read_bytes())  # as those releases left it
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    assert not load_model(stored.folder, row, complication).training
