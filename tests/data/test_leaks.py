"""Copies, leaks in given splits, folds, and the file of splits, from the data to a run."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from planning import plan_of, undisturbed
from torch import nn
from toy_data import blotches, write_people, write_table, write_zip

from sassy_ray import Architecture, Grid, InputError
from sassy_ray.analysis.splits_table import splits_csv
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.data import images
from sassy_ray.data.columns import Columns
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import identify, prepare
from sassy_ray.data.splits import Splitting
from sassy_ray.data.splits_file import read_splits_file
from sassy_ray.data.stored_splits import StoredSplits, stored_splits
from sassy_ray.data.summary import summarise
from sassy_ray.runs.manifest import FILE
from sassy_ray.runs.migrations.old_data import split_as_format_2
from sassy_ray.runs.splits import write_splits
from sassy_ray.sweep.notices import describe


class ColourWaves(nn.Module):
    """Features from which a linear head can learn any label for each mean colour."""

    def forward(self, images):
        directions = torch.randn(3, 256, generator=torch.Generator().manual_seed(0))
        return torch.sin(6 * images.mean((2, 3)) @ directions)


GRID = Grid([Architecture("waves", perception=ColourWaves, frozen=True, image_size=8)], ["none"], [0])


@pytest.fixture
def rows(tmp_path):
    """Three images of each of 12 patients."""
    return write_people(tmp_path)


@pytest.fixture
def table(tmp_path, rows):
    return write_table(tmp_path / "t.csv", rows)


@pytest.fixture
def leaky(tmp_path, rows):
    """Given splits, of which each two share a patient. Train also has a copy of a test image."""
    splits = ["train"] * 24 + ["val"] * 6 + ["test"] * 6
    splits[0], splits[3], splits[24] = "test", "val", "test"
    shutil.copy(tmp_path / rows.filename[35], tmp_path / "images/twin.png")
    twin = {"filename": ["images/twin.png"], "label": rows.label[35], "split": "train", "patient_id": ""}
    return write_table(tmp_path / "t.csv", pd.concat([rows.assign(split=splits), pd.DataFrame(twin)]))


def write_pictures(folder, each=10):
    """Write two class folders, and return the files."""
    rng = np.random.default_rng(0)
    files = [folder / name / f"{name}{number}.png" for name in ("cat", "dog") for number in range(each)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        blotches(rng).save(file)
    return files


def account(dataset):
    """Return the run's account of every image, by name."""
    return pd.DataFrame(stored_splits(dataset).to_columns()).set_index("image")


def saved(dataset, file):
    """Write a dataset's tables/splits.csv as a report does, and return its rows."""
    file.write_text(splits_csv(stored_splits(dataset)))
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def by_file(file, **splitting):
    return Splitting(file=read_splits_file(str(file)), **splitting)


def begin(**options):
    """Plan a run, and store what a sweep does before it trains."""
    plan = plan_of(GRID, **options)
    plan.storage.write(FILE, plan.manifest.to_json())
    write_splits(plan.storage, stored_splits(plan.manifest.data))
    return plan.manifest


# Copies


def test_images_that_are_saved_in_two_formats_stay_together(tmp_path, empty_cache, monkeypatch):
    for file in write_pictures(tmp_path / "data"):
        images.Image.open(file).resize((80, 80)).save(file.with_suffix(".jpg"), quality=70)
    decoded = []
    decode = images._decode
    monkeypatch.setattr(images, "_decode", lambda file, data: decoded.append(file) or decode(file, data))

    assert identify(tmp_path / "data").copy_count is None and not decoded
    data = prepare(tmp_path / "data", [8, 16])
    assert data.copy_count == 40 and data.leaks == ""
    assert account(data).groupby(lambda name: name[:-4]).split.nunique().eq(1).all()

    monkeypatch.delattr("sassy_ray.data.copies.find_copies")
    folds = prepare(tmp_path / "data", [8], splitting=Splitting(folds=4, keep_leaks=True, trusts_given=True))
    assert account(folds).drop(columns="reason").groupby(lambda name: name[:-4]).nunique().eq(1).all().all()
    assert len(decoded) == 40


def test_one_picture_under_two_classes_is_named(tmp_path, capsys):
    cat, *_ = write_pictures(tmp_path / "data")
    images.Image.open(cat).save(tmp_path / "data/dog/stray.jpg")
    data = prepare(tmp_path / "data", [])
    summarise(data)
    said = capsys.readouterr().err
    assert "warning: 1 picture lies under two classes: cat0.png (cat) and stray.jpg (dog)" in said
    found = account(data).query("reason != ''")
    assert found.reason["stray.jpg"] == "also under class cat, as cat0.png"
    assert len(found) == 2 and found.split.nunique() == 1


def test_the_papers_presets_keep_their_splits_without_a_search(toy, planned, monkeypatch, empty_cache):
    monkeypatch.delattr("sassy_ray.data.copies.find_copies")
    data = planned(models=["pure_resnet18"]).manifest.data
    assert data.leaks is None and data.counts == data.source_counts


def test_class_folders_get_the_own_preset_and_clevr_hans_the_papers(tmp_path, toy):
    write_pictures(tmp_path / "plain", each=1)
    named = shutil.copytree(toy, tmp_path / "named", ignore=shutil.ignore_patterns("*.json"))
    for data, preset in (tmp_path / "plain", "own"), (toy, "paper"), (named, "paper"):
        assert resolve(GRID, Options(data=data)).preset.name == preset
    assert resolve(GRID, Options(data=write_zip(tmp_path / "plain"), subject="none")).preset.name == "own"


# Given splits


def test_what_leaks_is_dropped_with_its_reason_and_test_is_unchanged(leaky, capsys):
    data = prepare(leaky, [])
    found = account(data)
    assert found.query("split == 'dropped'").reason.to_dict() == {
        "images/001.png": "its subject is in test",
        "images/002.png": "its subject is in test",
        "images/004.png": "its subject is in val",
        "images/005.png": "its subject is in val",
        "images/twin.png": "a copy of images/035.png in test",
        "images/025.png": "its subject is in test",
        "images/026.png": "its subject is in test",
    }
    assert (found.split.eq("test") == found.source_split.eq("test")).all()
    assert len(found) == 37 and data.dropped_count == 7 and data.leaks == ""
    summarise(data)
    assert (
        "warning: Dropped 5 train images and 2 val images that would leak into val or test: "
        "6 by a subject (patient_id), 1 by a picture."
    ) in capsys.readouterr().err


def test_kept_leaks_are_counted(leaky):
    data = prepare(leaky, [], splitting=Splitting(keep_leaks=True))
    assert data.counts == data.source_counts and not data.notes
    assert data.leaks == (
        "The splits leak: 4 of 8 test images and 1 of 6 val images share a subject (patient_id) or a picture "
        "with train, and 1 of 8 test images with val."
    )
    assert data.test_digest == prepare(leaky, []).test_digest


def test_a_val_that_all_leaks_into_test_is_made_anew(tmp_path, rows):
    write_table(tmp_path / "t.csv", rows.assign(split=["train"] * 30 + ["val", "test", "test"] * 2))
    data = prepare(tmp_path / "t.csv", [])
    assert data.counts == {"train": 24, "val": 6, "test": 4} and "no val split left" in data.notes[0]


# Folds


def test_folds_pool_the_given_splits_and_test_every_image_once(leaky, capsys):
    data = prepare(leaky, [4], splitting=Splitting(folds=3))
    folds = [data.fold(number) for number in (1, 2, 3)]
    tested = np.concatenate([fold.split("test").names for fold in folds])
    assert len(set(tested)) == len(tested) == data.tested == 37
    assert len({each.digest for each in [data, *folds]}) == 4 and data.counts == folds[0].counts
    for fold in folds:
        units = [set(fold.split(split).units) for split in SPLITS]
        assert sum(map(len, units)) == len(set.union(*units)) == 12
        assert fold.files(4) == data.files(4) and len(fold.images("val", 4)) == fold.counts["val"]
    summarise(data)
    assert "The data's own splits (train, val, test) are pooled" in capsys.readouterr().err


def test_people_with_random_labels_score_chance(tmp_path):
    table = write_table(tmp_path / "t.csv", write_people(tmp_path, people=40, each=10))

    def accuracy(name, **options):
        run = undisturbed(GRID, data=table, out=tmp_path / name, epochs=8, lr=0.02, select="last", **options)
        return pd.read_parquet(run / "results.parquet").test_acc.mean()

    assert accuracy("by image", subject="none") > 0.9
    assert accuracy("by person", folds=3) == pytest.approx(0.5, abs=0.16)  # two standard errors of 40 people


# The file of splits


@pytest.mark.parametrize("folds", [0, 3])
def test_a_file_of_splits_gives_the_same_dataset_also_as_a_spreadsheet_saves_it(tmp_path, leaky, folds):
    first = prepare(leaky, [], splitting=Splitting(folds=folds))
    rows = saved(first, tmp_path / "s.csv")
    assert list(rows) == ["image", "split", "subject", "reason", "fold"][: 5 if folds else 4]
    assert set(rows.split) == ({"test"} if folds else {*SPLITS, "dropped"})
    assert prepare(leaky, [], splitting=by_file(tmp_path / "s.csv")).digest == first.digest

    resaved = rows[::-1].replace({"1": "1.0", "test": "Test"}).rename(columns=str.title)
    write_table(tmp_path / "s.csv", resaved, sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    assert prepare(leaky, [], splitting=by_file(tmp_path / "s.csv")).digest == first.digest
    stored = StoredSplits.from_columns(stored_splits(first).to_columns())
    assert identify(leaky, splits=stored).digest == first.digest


def test_names_survive_a_spreadsheet(tmp_path, rows):
    names = ["=1+1", "-2", "a,b", *(f"{number:03}" for number in range(3, 36))]
    for old, name in zip(rows.filename, names, strict=True):
        (tmp_path / old).rename(tmp_path / f"images/{name}.png")
    table = write_table(tmp_path / "t.csv", rows.assign(filename=names))
    first = prepare(table, [])
    filed = saved(first, tmp_path / "s.csv")
    assert "'=1+1" in filed.image.tolist()
    write_table(tmp_path / "s.csv", filed.assign(image=filed.image.str.lstrip("0")))
    assert prepare(table, [], splitting=by_file(tmp_path / "s.csv")).digest == first.digest


def test_names_that_repeat_across_splits_are_told_apart(tmp_path, toy):
    first = prepare(toy, [], splitting=Splitting(folds=2))
    filed = saved(first, tmp_path / "s.csv")
    assert prepare(toy, [], splitting=by_file(tmp_path / "s.csv")).digest == first.digest
    write_table(tmp_path / "s.csv", filed.drop(columns="source_split"))
    with pytest.raises(InputError, match="Give it a column source_split"):
        identify(toy, splitting=by_file(tmp_path / "s.csv"))


def test_another_label_shares_the_test_set(tmp_path, rows):
    table = write_table(tmp_path / "t.csv", rows.assign(other=rows.index // 18))
    first = prepare(table, [])
    saved(first, tmp_path / "s.csv")
    assert (
        prepare(table, [], Columns("other")).split("test").names.tolist()
        != first.split("test").names.tolist()
    )
    other = prepare(table, [], Columns("other"), splitting=by_file(tmp_path / "s.csv"))
    assert account(other).split.equals(account(first).split)


@pytest.mark.parametrize("folds", [0, 9])
def test_leaks_in_a_file_are_treated_as_in_given_splits(tmp_path, table, folds):
    by_image = prepare(table, [], Columns(subject="none"), splitting=Splitting(folds=folds))
    filed = saved(by_image, tmp_path / "s.csv")
    cleared = prepare(table, [], splitting=by_file(tmp_path / "s.csv"))
    assert cleared.dropped_count and cleared.leaks == ""
    assert saved(cleared, tmp_path / "again.csv").query("split == 'test'").image.tolist() == (
        filed.query("split == 'test'").image.tolist()
    )
    assert identify(table, splits=stored_splits(cleared)).digest == cleared.digest
    kept = prepare(table, [], splitting=by_file(tmp_path / "s.csv", keep_leaks=True))
    assert not kept.dropped_count and "share a subject (patient_id) with train" in kept.leaks


# In a run


def test_a_run_takes_its_folds_from_the_file_and_keeps_them_without_it(tmp_path, table):
    first = prepare(table, [], splitting=Splitting(folds=3))
    filed = saved(first, tmp_path / "s.csv")
    options = {"data": table, "out": tmp_path / "run"}
    begun = begin(splits=tmp_path / "s.csv", **options)
    assert begun.settings.folds == len(begun.trials) == 3 and begun.data.digest == first.digest
    assert plan_of(GRID, **options).manifest.data == begun.data
    assert plan_of(GRID, splits=tmp_path / "s.csv", **options).manifest.data == begun.data

    write_table(tmp_path / "s.csv", filed.assign(fold=np.roll(filed.fold, 3)))
    with pytest.raises(InputError, match="began with other splits than"):
        plan_of(GRID, splits=tmp_path / "s.csv", **options)


def test_a_run_with_a_subject_as_its_group_continues_by_the_same_command(tmp_path, table):
    options = {"data": table, "out": tmp_path / "run", "group": ["Patient ID"]}
    assert begin(**options).data == plan_of(GRID, **options).manifest.data


def test_an_older_run_keeps_its_splits_and_groups_and_learns_of_its_leaks(tmp_path, table):
    options = {"data": table, "out": tmp_path / "run", "group": ["patient_id"]}
    plan = plan_of(GRID, subject="none", keep_leaks=True, **options)
    then = prepare(table, [], plan.manifest.data.columns, split_as_format_2)
    write_splits(plan.storage, stored_splits(then))
    then = replace(then, columns=replace(then.columns, subject=[]), rows_key="", leaks=None, copy_count=None)
    plan.storage.write(FILE, replace(plan.manifest, data=then).to_json())

    now = plan_of(GRID, **options).manifest.data
    assert now.digest == then.digest and len(now.group_values) == 12
    assert now.leaks.startswith(
        "The splits leak: 12 of 12 test images and 12 of 12 val images share a subject"
    )


def test_a_dry_run_decodes_nothing_and_says_what_may_change(tmp_path, leaky, empty_cache):
    said = describe(GRID, Options(data=leaky, out=tmp_path / "run"))
    assert (
        "(18 / 4 / 8 images, of 12 subjects in all, without 7 that leak, before the search for near" in said
    )
    assert not empty_cache.exists()
