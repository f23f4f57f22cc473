"""Tests slices on real runs: what a sweep stores, what the command prints, and what the report advises."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fake_runs import Page
from PIL import ExifTags, Image
from planning import undisturbed
from small_study import colours, with_quick_reports
from toy_data import noisy_image, write_table

import sassy_ray
from sassy_ray import Grid
from sassy_ray.analysis.outputs import write_outputs
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.cli import main as sassy
from sassy_ray.config.options import Options
from sassy_ray.data.fixes_file import read_fixes_file
from sassy_ray.data.fixing import with_fixes
from sassy_ray.data.stored_splits import stored_splits
from sassy_ray.diagnosis.base import DIAGNOSES
from sassy_ray.diagnosis.slices.diagnosis import SLICES
from sassy_ray.diagnosis.slices.image_facts import FILE, read_facts
from sassy_ray.runs.diagnoses import read_diagnoses
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.splits import write_splits
from sassy_ray.runs.storage import Storage
from sassy_ray.sweep import diagnose
from sassy_ray.sweep.opening import open_request

COLUMN = "<i>Site</i> $(x)"
WEAK_SITE = "<b>'north'"
QUICK = {"image_size": 8, "epochs": 3, "lr": 0.05, "batch_size": 32}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    with_quick_reports(monkeypatch)


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """A table in which the cats of one site have the dogs' colour. Their files lie on their side."""
    folder = tmp_path_factory.mktemp("data") / "pets"
    folder.mkdir()
    rng = np.random.default_rng(0)
    on_its_side = Image.Exif()
    on_its_side[ExifTags.Base.Orientation] = 6
    rows = []
    for number in range(160):
        label = ["cat", "dog"][number % 2]
        site = WEAK_SITE if number % 8 < 2 else "south"
        hue = 0.5 if label == "dog" or site == WEAK_SITE else 0
        noisy_image(rng, hue, (12, 8)).save(folder / f"{number}.png", exif=on_its_side)
        split = ["train", "test", "train", "test", "val"][number // 32]
        rows.append({"filename": f"{number}.png", "label": label, "split": split, COLUMN: site})
    write_table(folder / "labels.csv", rows)
    return folder


def finish(grid, new=(), **options):
    """Do what a sweep does after its training."""
    request, run = open_request(grid, Options(**options))
    diagnose.update(run.storage, run.manifest, request, run.manifest.trials, new)


def swept(grid, **options):
    undisturbed(grid, **options)
    storage, manifest = open_run(options["out"])
    write_splits(storage, stored_splits(manifest.data))
    finish(grid, **options)
    return options["out"]


def printed(capsys, run):
    """Return what `sassy slices --json` prints, and what it says besides."""
    capsys.readouterr()
    assert sassy(["slices", str(run), "--json", "--trust-code"]) == 0
    out, err = capsys.readouterr()
    return json.loads(out), err


def weak_images(pets, splits):
    rows = pd.read_csv(pets / "labels.csv")
    return set(rows.filename[rows.split.isin(splits) & rows.label.eq("cat") & rows[COLUMN].eq(WEAK_SITE)])


@pytest.fixture(scope="module")
def grid(tiny_timm):
    return Grid([f"frozen:{tiny_timm[0]}"], ["none"], [0, 1])


@pytest.fixture(scope="module")
def run(grid, pets, tmp_path_factory):
    return swept(grid, data=pets, out=tmp_path_factory.mktemp("run") / "my run", **QUICK | {"image_size": 32})


def test_a_sweep_names_the_weak_site_and_keeps_that_without_the_data(run, pets, capsys, empty_cache):
    (weak,), _ = printed(capsys, run)
    assert list(weak) == ["class", "description", "accuracy", "images"]
    assert (weak["class"], weak["description"]) == ("cat", f"images where {COLUMN} is {WEAK_SITE}")
    assert set(weak["images"]) == weak_images(pets, ["test"])
    answers = pd.read_parquet(run / "predictions.parquet").query("selection == 'best-val-balanced-loss'")
    answers = answers[answers.image.isin(weak["images"])]
    assert weak["accuracy"] == pytest.approx((answers.label == answers.prediction).mean())


def test_the_report_keeps_users_words_as_text_and_its_command_makes_them_groups(run, pets, capsys):
    write_outputs(str(run))
    page = (run / "report.html").read_text()
    assert COLUMN not in page and WEAK_SITE not in page
    assert f"cat: images where {COLUMN} is {WEAK_SITE}" in Page(run).text
    assert "best confirmed on new images" in Page(run).text
    assert set(pd.read_csv(run / "tables/slices.csv").image) == weak_images(pets, ["test"])

    (finding,) = SLICES.findings(*studies_of([run]))
    assert sassy([*shlex.split(finding.command)[1:], "--dry-run"]) == 0
    assert f"groups by {COLUMN.lower().replace(' ', '_')}" in "".join(capsys.readouterr())


def test_the_command_keeps_the_runs_splits_and_fixes_wherever_their_file_was(pets, tiny_timm, tmp_path):
    fixes = write_table(tmp_path / "reviewed.csv", [{"image": "2.png", "label": "", "decision": "drop"}])
    grid = Grid([f"frozen:{tiny_timm[0]}"], ["none"], [0])
    options = QUICK | {"image_size": 32, "keep_leaks": True}
    run = swept(grid, data=pets, out=tmp_path / "run", fixes=fixes, **options)
    fixes.unlink()
    write_outputs(str(run))
    (study,) = studies_of([run])
    (finding,) = SLICES.findings(study)
    assert "--keep-leaks" in finding.command
    words = shlex.split(finding.command)
    assert sassy([*words[1:], "--dry-run"]) == 0
    listed = read_fixes_file(words[words.index("--fixes") + 1])
    assert with_fixes(study.manifest.data, listed).fixes.entries == study.manifest.data.fixes.entries


def test_sizes_are_those_of_the_upright_files(run):
    table = read_facts(Storage(run)).table
    assert (set(table["width"].to_pylist()), set(table["height"].to_pylist())) == ({8}, {12})


def test_a_run_without_facts_says_so_and_gains_them_from_its_sweep(run, grid, pets, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / FILE).unlink()
    finish(grid, out=copy)
    slices, said = printed(capsys, copy)
    assert "again, with --data" in said
    assert [set(each["images"]) for each in slices] == [weak_images(pets, ["test"])]
    assert COLUMN not in slices[0]["description"]

    finish(grid, out=copy, data=pets)
    assert (copy / "insights.parquet").read_bytes() == (run / "insights.parquet").read_bytes()


def test_without_the_images_nothing_new_is_guessed(run, tmp_path, capsys, empty_cache):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "insights.parquet").unlink()
    assert sassy(["slices", str(copy), "--json"]) == 2
    assert "not in the cache" in capsys.readouterr().err


def test_a_released_run_is_searched_in_the_data_that_its_release_cached(tmp_path, capsys, empty_cache):
    released = Path(__file__).parents[1] / "fixtures/format2/search"
    shutil.copytree(released / "cache", empty_cache)
    slices, said = printed(capsys, shutil.copytree(released / "run", tmp_path / "run"))
    assert slices == []
    assert sassy_ray.slices(tmp_path / "run", trust_code=True).images.empty
    assert "again, with --data" in said


def test_with_folds_and_no_backbone_every_image_is_judged(pets, tmp_path, capsys):
    grid = Grid([colours], ["none"], [0])
    run = swept(grid, data=pets, out=tmp_path / "run", folds=2, split_column="none", **QUICK)
    (weak,), _ = printed(capsys, run)
    assert set(weak["images"]) == weak_images(pets, ["train", "val", "test"])
    (mistakes,) = DIAGNOSES["mistakes"].results_among(read_diagnoses(Storage(run)))
    pictured = {each["image"] for each in mistakes.content["images"] + mistakes.content["more"]}
    assert len(pictured) == 6 and pictured <= set(weak["images"])


def test_a_fine_tuned_model_is_examined_and_the_papers_presets_are_not(pets, tiny_timm, tmp_path, capsys):
    grid = Grid([tiny_timm[0]], ["none"], [0])
    options = QUICK | {"image_size": 32, "epochs": 1}
    run = swept(grid, data=pets, out=tmp_path / "run", preset="smoke", **options)
    assert not SLICES.results_among(read_diagnoses(Storage(run)))
    (mistakes,) = DIAGNOSES["mistakes"].results_among(read_diagnoses(Storage(run)))
    assert mistakes.content["images"]
    _, said = printed(capsys, run)
    assert f"unused columns ({COLUMN})" in said


def test_the_python_calls_give_what_the_commands_print(run, capsys):
    (weak,), _ = printed(capsys, run)
    frame = sassy_ray.slices(run)
    assert frame[list(weak)].to_dict("records") == [weak]
    assert frame.low[0] <= frame.accuracy[0] <= frame.high[0]

    assert sassy(["audit", str(run), "--json"]) == 0
    listed = pd.DataFrame(json.loads(capsys.readouterr().out))
    pd.testing.assert_frame_equal(sassy_ray.audit(run)[listed.columns], listed)
    assert set(sassy_ray.audit(run, seed=1).seed) == {1}


@pytest.mark.parametrize("call", ["slices", "audit"])
@pytest.mark.parametrize("option", ["model", "complication"])
def test_the_python_calls_refuse_a_name_that_the_run_lacks(run, call, option):
    with pytest.raises(sassy_ray.InputError, match="blur"):
        getattr(sassy_ray, call)(run, **{option: "blur"})


def test_an_audits_frame_is_a_file_of_fixes_once_it_is_saved(run, tmp_path):
    frame = sassy_ray.audit(run).assign(decision="keep")
    frame.loc[0, "decision"] = "drop"
    frame.to_csv(tmp_path / "reviewed.csv", index=False)
    fixed = with_fixes(open_run(run).manifest.data, read_fixes_file(tmp_path / "reviewed.csv"))
    assert [fix.image for fix in fixed.fixes.entries if fix.new_label != fix.old_label] == [frame.image[0]]
