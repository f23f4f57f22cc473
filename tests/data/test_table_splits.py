"""Which tables of a dataset are read, and which split each of their images ends up in."""

import os
import shutil

import pandas as pd
import pytest
from toy_data import write_photos, write_table, write_zip

from sassy_ray import InputError
from sassy_ray.data.columns import Columns
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import identify, prepare
from sassy_ray.data.summary import summarise


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def rows(folder):
    return pd.DataFrame(write_photos(folder))


def write_splits(folder, rows, **names):
    """Write tables with no split column. Splits that are given the same name share one."""
    for name, some in rows.groupby(rows.split.map(names)):
        write_table(folder / f"{name}.csv", some.drop(columns="split"))


def moved(folder, rows, paths):
    """Move each row's image to its new path, and return the rows with those paths."""
    for old, new in zip(rows.filename, paths, strict=True):
        os.renames(folder / old, folder / new)
    return rows.assign(filename=paths)


def assert_kept(source, rows, splits=SPLITS):
    """Check that every image is read, and that these splits hold what the rows say. Return the dataset."""
    data = prepare(source, [])
    assert sum(data.counts.values()) == len(rows)
    for split in splits:
        assert sorted(data.split(split).names) == sorted(rows.filename[rows.split == split])
    return data


@pytest.mark.parametrize(
    "train", ["trainval", "train_val", "TrainVal", "trainLabels", "trainset", "data", "labels", "metadata"]
)
def test_the_table_beside_test_is_train(folder, rows, train):
    write_splits(folder, rows, train=train, val=train, test="test")
    for source in folder, write_zip(folder):
        (note,) = assert_kept(source, rows, ["test"]).notes
        assert "no val split, so it was made from 15% of train" in note


@pytest.mark.parametrize(
    "names",
    [
        ("train", "dev", "test"),
        ("labels", "dev", "test"),
        ("trainLabels", "validLabels", "testLabels"),
        ("train_split", "val_split", "test_split"),
    ],
)
def test_three_tables_are_three_splits(folder, rows, names):
    write_splits(folder, rows, **dict(zip(SPLITS, names, strict=True)))
    write_table(folder / "test_submission.csv", rows[:1])
    assert not assert_kept(folder, rows).notes


@pytest.mark.parametrize("spare", ["trainval", "dev", "extra", "splits"])
def test_a_table_that_is_left_out_is_named(folder, rows, spare):
    write_splits(folder, rows, train="train", val="val", test="test")
    assert not assert_kept(folder, rows).notes
    write_table(folder / f"{spare}.csv", rows[:3])
    read, left_out = assert_kept(folder, rows).account
    assert read == "Read train.csv, val.csv, test.csv." and f"{spare}.csv" in left_out


def test_a_split_column_is_completed_by_the_tables_of_other_splits_only(folder, rows):
    write_splits(folder, rows, test="test")
    write_table(folder / "data.csv", rows[rows.split != "test"])
    assert not assert_kept(folder, rows).notes
    write_table(folder / "data.csv", rows)
    assert assert_kept(folder, rows).account[1].startswith("Left out (data.csv gives the test split): test")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"test": "test"}, "test.csv lists the test images, and no table lists the train images"),
        ({"val": "dev", "test": "test"}, "dev.csv lists the val images, and no table"),
        ({"train": "a", "val": "b", "test": "test"}, "several tables of images: a.csv, b.csv"),
        ({"train": "train", "val": "labels"}, "several tables of images: labels.csv, train.csv"),
        ({"train": "train_1", "val": "train_2"}, "several tables of images: train_1.csv, train_2.csv"),
    ],
)
def test_tables_that_do_not_add_up_to_a_dataset_are_refused(folder, rows, names, message):
    write_splits(folder, rows, **names)
    with pytest.raises(InputError, match=message):
        identify(folder)


def test_a_table_of_all_images_is_not_taken_for_train(folder, rows):
    write_splits(folder, rows, test="test")
    write_table(folder / "labels.csv", rows.drop(columns="split"))
    with pytest.raises(InputError, match=r"test\.csv has 8 rows with an image that labels\.csv lists too"):
        identify(folder)


@pytest.mark.parametrize("val", ["val", "dev"])
@pytest.mark.parametrize("form", ["{split}", "images/{split}", "{split}_images", "{label}/{split}"])
def test_folders_give_the_splits_that_a_table_does_not(folder, rows, form, val):
    homes = [form.format(**row) for row in rows.replace("val", val).to_dict("records")]
    rows = moved(folder, rows, homes + rows.filename.str[6:])
    table = write_table(folder / "t.csv", rows.drop(columns="split"))
    for source in folder, table, write_zip(folder):
        assert not assert_kept(source, rows).notes


def test_an_image_outside_the_splits_folders_is_refused(folder, rows):
    rows = moved(folder, rows, rows.split.replace("val", "extra") + rows.filename.str[6:])
    write_table(folder / "t.csv", rows.drop(columns="split"))
    with pytest.raises(InputError, match=r"8 rows with an image outside .* row 18 \(extra/016\.png\)"):
        identify(folder)


@pytest.mark.parametrize("homes", [("car", "train"), ("bullet_train", "test_tube")])
def test_class_folders_are_not_taken_for_splits(folder, rows, homes):
    rows = moved(folder, rows, rows.label.map({"cat": homes[0], "dog": homes[1]}) + rows.filename.str[6:])
    write_table(folder / "t.csv", rows.drop(columns="split"))
    (note,) = identify(folder).notes
    assert "no val or test split" in note
    assert "depends on column label, whose errors are carried into val and test" in note


def test_a_dev_folder_is_val_unless_there_is_one(folder, rows):
    moved(folder, rows, rows.split + "/" + rows.label + rows.filename.str[6:])
    before = identify(folder)
    (folder / "val").rename(folder / "dev")
    assert identify(folder) == before
    shutil.copytree(folder / "dev", folder / "val")
    shutil.rmtree(folder / "dev/cat")
    assert identify(folder) == before


@pytest.mark.parametrize("home", ["", "a", "a/b", "a/b/train"])
def test_labelled_folders_keep_their_meaning_wherever_a_table_lies(folder, rows, home, capsys):
    rows = moved(folder, rows, "a/b/" + rows.split + "/" + rows.label + rows.filename.str[6:])
    before = identify(folder)
    names = [os.path.relpath(name, home or ".") for name in rows.filename]
    write_table(folder / home / "t.csv", {"filename": names, "label": rows.index % 3})
    for source in folder, write_zip(folder):
        assert prepare(source, []).digest == before.digest
        assert "come from its folders, and not from" in " ".join(capsys.readouterr().err.split())
    assert identify(folder, Columns("label")).classes == 3


def numbered_in_each_split(folder, rows, form="{}"):
    numbers = rows.groupby("split").cumcount().astype(str)
    moved(folder, rows, rows.split.map(form.format) + "/" + numbers + ".png")
    return rows.assign(filename=numbers + ".png")


@pytest.mark.parametrize("form", ["{}", "images/{}", "{}_images"])
@pytest.mark.parametrize("is_one_table", [True, False])
def test_a_missing_file_is_not_replaced_from_another_split(folder, rows, form, is_one_table):
    rows = numbered_in_each_split(folder, rows, form)
    if is_one_table:
        write_table(folder / "t.csv", rows)
    else:
        write_splits(folder, rows, train="train", val="val", test="test")
    assert not assert_kept(folder, rows).notes
    for split in "test", "val":  # first two others have that name, and then only one
        (folder / form.format(split) / "3.png").unlink()
        with pytest.raises(InputError, match=r"with no such file: row \d+ \(3\.png\)"):
            identify(folder)


def test_a_missing_folder_is_not_replaced_from_another_split(folder, rows):
    write_table(folder / "t.csv", numbered_in_each_split(folder, rows).query("split != 'val'"))
    for split in "val", "test":
        shutil.rmtree(folder / split)
    with pytest.raises(InputError, match="8 rows with an image that an earlier row lists"):
        identify(folder)


def test_val_may_be_taken_from_the_train_folder(folder, rows):
    moved(folder, rows, rows.split.replace("val", "train") + rows.filename.str[6:])
    rows = rows.assign(filename=rows.filename.str[7:])
    write_table(folder / "t.csv", rows)
    assert not assert_kept(folder, rows).notes


@pytest.mark.parametrize("key", ["filename", "image", "Photo", "id"])
def test_a_file_of_splits_may_name_its_column_otherwise(folder, rows, key):
    table = write_table(folder / "t.csv", rows.drop(columns="split").assign(id=rows.index))
    splits = pd.DataFrame({key: rows.index if key == "id" else rows.filename, "split": rows.split})[::-1]
    write_table(folder / "splits.csv", splits)
    for source in folder, table:
        assert not assert_kept(source, rows).notes
    for spoiled, message in (
        (splits[1:], r"1 row with no split in splits\.csv: row 33"),
        (pd.concat([splits, splits[:1].assign(split="train")]), "a second split for an image: row 34"),
    ):
        write_table(folder / "splits.csv", spoiled)
        with pytest.raises(InputError, match=message):
            identify(folder)


def test_a_file_of_splits_that_is_not_understood_is_refused(folder, rows):
    table = write_table(folder / "t.csv", rows.drop(columns="split"))
    write_table(folder / "train_test_split.csv", {"filename": rows.filename, "side": ["a", "b"] * 16})
    with pytest.raises(InputError, match=r"train_test_split\.csv seems to give splits"):
        identify(table)
    told = Columns(split_column="side", split_values=["a=train", "b=test"])
    assert identify(table, told).source_counts == {"train": 16, "test": 16}


def test_groups_that_only_test_has_get_a_warning(folder, rows, capsys):
    write_splits(folder, rows, test="test")
    write_splits(folder, rows.drop(columns="place"), train="train")
    summarise(prepare(folder, []))
    said = " ".join(capsys.readouterr().err.split())
    assert "warning: test.csv has a column place that train.csv lacks, so there are no groups" in said
    assert "lacks" not in " ".join(identify(folder, Columns(group=["none"])).notes)
