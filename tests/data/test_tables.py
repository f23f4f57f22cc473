"""Datasets that a table describes, class folders of any name, and the splits that either lacks."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from toy_data import write_photos, write_table, write_zip

from sassy_ray import Grid, InputError
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.data.columns import Columns
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import identify, prepare
from sassy_ray.data.summary import summarise


@pytest.fixture
def folder(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "photos")


@pytest.fixture
def rows(folder):
    table = pd.read_csv(folder / "labels.csv")
    (folder / "labels.csv").unlink()
    return table


def test_the_clean_table(photos):
    data = prepare(photos, [4])
    assert (data.class_names, data.group_values) == (["cat", "dog"], ["place indoors", "place outdoors"])
    assert data.counts == {"train": 16, "val": 8, "test": 8} and not data.notes
    listed = pd.read_csv(photos / "labels.csv").query("split == 'val'")
    val = data.split("val")
    assert val.names.tolist() == listed.filename.tolist()
    assert [data.class_names[label] for label in val.labels] == listed.label.tolist()
    assert [data.group_values[value] for value in val.attributes] == ("place " + listed.place).tolist()
    assert (data.images("val", 4)[val.labels == 0][..., 0] > 190).all()


SAVED = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "header": lambda text: text.replace("filename,label,split,place", " FileName , Label,SPLIT,Place "),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n,,,\n\n", 3),
    "title": lambda text: "Our labels\n,Final,,\n\n" + text,
    "Excel's hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "backslashes": lambda text: text.replace("images/", ".\\images\\"),
    "splits": lambda text: text.replace("train", "Train").replace(",val", ",1").replace("test", "2.0"),
    "spaces and quotes": lambda text: text.replace(",cat", ', "cat"').replace("dog", "dog\xa0"),
    "trailing commas": lambda text: text.replace("\n", ",,\n"),
    "reversed": lambda text: "\n".join([*text.splitlines()[:1], *text.splitlines()[:0:-1]]),
}


CELLS = [
    "reversed",
    "header",
    "splits",
    "spaces and quotes",
    "backslashes",
    "trailing commas",
    "blank rows",
    "title",
]


@given(
    st.sets(st.sampled_from(CELLS)),
    st.sampled_from(["semicolons", "Excel's hint", ""]),
    st.sampled_from(["CR", "BOM and CRLF", ""]),
)
def test_a_table_as_people_save_it(photos, tmp_path_factory, ways, delimiter, ends):
    text = (photos / "labels.csv").read_text()
    for way in [*sorted(ways, key=CELLS.index), delimiter, ends]:
        if way:
            text = SAVED[way](text)
    folder = tmp_path_factory.mktemp("saved")
    (folder / "images").symlink_to(photos / "images")
    (folder / "t.csv").write_bytes(text.encode())
    assert identify(folder / "t.csv").digest == identify(photos).digest


@pytest.mark.parametrize("way", SAVED)
def test_each_way_alone(photos, folder, way):
    (folder / "labels.csv").write_bytes(SAVED[way]((photos / "labels.csv").read_text()).encode())
    assert identify(folder).digest == identify(write_zip(folder)).digest == identify(photos).digest


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("cat", "dog", "names"),
    [
        ("NA", "None", ["NA", "None"]),
        ("007", "7", ["007", "7"]),
        (10.0, 9.0, ["9", "10"]),
        (-1, 1, ["-1", "1"]),
    ],
)
def test_labels_stay_text(folder, rows, kind, cat, dog, names):
    rows["label"] = rows.label.map({"cat": cat, "dog": dog})
    getattr(rows, f"to_{kind}")(folder / f"t.{kind}")
    assert identify(folder).class_names == names


def numbered(rows):
    """Return the rows' splits, labels and places as numbers."""
    labels = (rows.label == "dog").astype(int)
    places = (rows.place == "outdoors").astype(int)
    return rows.split.map(SPLITS.index), labels, places


def waterbirds(folder, rows):
    split, y, place = numbered(rows)
    columns = {"img_id": rows.index, "img_filename": rows.filename, "y": y, "split": split, "place": place}
    write_table(folder / "metadata.csv", columns | {"place_filename": "/b/bamboo/1.jpg"})


def subpopbench(folder, rows):
    _, y, a = numbered(rows)
    write_table(
        folder / "m.csv",
        {"id": rows.index, "filename": "/data/old/" + rows.filename, "split": rows.split, "y": y, "a": a},
    )


def celeba(folder, rows):
    split, y, a = numbered(rows)
    names = rows.filename.str[7:]
    write_table(
        folder / "list_attr.csv", {"image_id": names, "Blond_Hair": 2 * y - 1, "Male": 2 * a - 1, "Young": 1}
    )
    write_table(
        folder / "list_eval_partition.csv", pd.DataFrame({"image_id": names, "partition": split})[::-1]
    )
    write_table(folder / "list_bbox.csv", {"image_id": names, "x_1": 3})
    return Columns(label="Blond_Hair", group=["Male"])


def hugging_face(folder, rows):
    for split, some in rows.groupby("split"):
        home = folder / split.replace("val", "validation")
        for name in some.filename:
            os.renames(folder / name, home / name[7:])
        write_table(
            home / "metadata.csv",
            {"file_name": some.filename.str[7:], "label": some.label, "group": some.place},
        )


def kaggle(folder, rows):
    for split, some in rows.groupby("split"):
        write_table(
            folder / f"{split}.csv", {"id": some.filename.str[7:-4], "breed": some.label, "place": some.place}
        )
    write_table(folder / "sample_submission.csv", {"id": ["000"], "breed": ["cat"]})
    return Columns("breed")


@pytest.mark.parametrize("form", [waterbirds, subpopbench, celeba, hugging_face, kaggle])
def test_the_forms_that_people_have(photos, folder, rows, form):
    columns = form(folder, rows) or Columns()
    clean = prepare(photos, [4])
    for source in folder, write_zip(folder):
        data = prepare(source, [4], columns)
        assert data.index().store == clean.index().store
        if form is celeba:
            assert "list_bbox.csv" in " ".join(data.account)
        assert not data.notes
        for split in SPLITS:
            assert np.array_equal(data.images(split, 4), clean.images(split, 4))
            assert data.split(split).labels.tolist() == clean.split(split).labels.tolist()
            assert data.split(split).attributes.tolist() == clean.split(split).attributes.tolist()
    assert resolve(Grid(), Options(data=folder, models=["pure_resnet18"])).preset.name == "own"


def test_other_labels_are_other_data_with_the_same_images(folder, rows):
    write_table(folder / "t.csv", rows.assign(crowd=rows.label.where(rows.index > 2, "dog")))
    clean = prepare(folder, [4])
    crowd = prepare(folder, [4], Columns(label="crowd", true_label="label"))
    assert clean.digest != crowd.digest and clean.test_digest == crowd.test_digest
    assert clean.index().store == crowd.index().store
    assert crowd.split("train").truths.tolist() == clean.split("train").labels.tolist()
    assert (crowd.split("train").labels != crowd.split("train").truths).sum() == 3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda t: t.assign(label=t.label.where(t.index % 4 > 0)),
            r"8 rows with an empty label: row 2 \(images/000.png\), row 6 .* and 3 more",
        ),
        (
            lambda t: t.replace("images/003.png", "other/003.png"),
            r"1 row with no such file: row 5 \(other/003.png\)",
        ),
        (
            lambda t: t.replace("val", "extra"),
            r"8 rows with an unknown split in column split: row 18 \(extra",
        ),
        (lambda t: t.assign(target=t.place), "label could be in any of label, target. Choose with --label"),
        (
            lambda t: t.rename(columns={"label": "kind", "place": "where"}),
            "any of kind, where. Choose with --label",
        ),
        (lambda t: t.assign(group=1), "any of group, place. Choose with --group"),
        (
            lambda t: t.replace("images/001.png", "images/000.png"),
            "an image that an earlier row lists: row 3",
        ),
    ],
)
def test_bad_rows_are_refused_by_row(folder, rows, spoil, message):
    write_table(folder / "t.csv", spoil(rows))
    with pytest.raises(InputError, match=message):
        identify(folder)


def test_what_was_understood_is_said(folder, rows, capsys):
    shutil.copy(folder / "images/000.png", folder / "images/031.png")
    write_table(folder / "t.csv", rows.replace("val", "train"))
    summarise(prepare(folder, []))
    said = " ".join(capsys.readouterr().err.split())
    assert (
        "32 images, 2 classes from column label, images from filename," in said and "groups by place" in said
    )
    assert "cat, place indoors 4 1 2 1" in said and "no val split, so it was made from 15% of train" in said
    assert "Dropped 1 train image that would leak into val or test: 1 by a picture" in said
    assert "too few test images to score a group well" in said


def in_folders(tmp_path, classes, splits=SPLITS):
    """Write class folders within these splits, or at the top if there are none."""
    rest = "train" if splits else ""
    for row in write_photos(tmp_path / "flat", (4, 1, 1), classes):
        split = row["split"] if row["split"] in splits else rest
        os.renames(
            tmp_path / "flat" / row["filename"],
            tmp_path / "data" / split / row["label"] / row["filename"][7:],
        )
    return tmp_path / "data"


@pytest.mark.parametrize("splits", [SPLITS, ("train", "test"), ("train", "val"), ("train",), ()])
@pytest.mark.parametrize(
    "classes", [["1", "2", "3"], ["0", "90", "180", "270"], ["cats", "images"], ["car", "train"]]
)
def test_class_folders_of_any_name_with_any_splits(tmp_path, classes, splits):
    folder = in_folders(tmp_path, classes, splits)
    for data in prepare(folder, []), prepare(write_zip(folder), []):
        assert data.class_names == classes and sum(data.counts.values()) == 12 * len(classes)
        assert all(set(data.split(split).labels) == set(range(len(classes))) for split in SPLITS)
        assert bool(data.notes) == (splits != SPLITS)
    assert resolve(Grid(), Options(data=folder)).preset.name == "own"


def test_a_dangling_class_folder_is_an_error_and_an_empty_one_a_warning(tmp_path, capsys):
    folder = in_folders(tmp_path, ["cat", "dog"])
    (folder / "train/eel").mkdir()
    for source in folder, write_zip(folder):
        assert prepare(source, []).classes == 2 and "train/eel" in capsys.readouterr().err
    for link in "train/fox", "valid":
        (folder / link).symlink_to("unmounted")
        with pytest.raises(InputError, match=f"{link} is a link to unmounted"):
            prepare(folder, [])
        (folder / link).unlink()


def test_dim_images_get_a_warning_and_all_damaged_ones_are_counted(folder, capsys):
    Image.fromarray(np.full((4, 4), 200, np.uint16)).save(folder / "images/000.png")
    prepare(folder, [4])
    assert "000.png is blank, or nearly, after conversion" in capsys.readouterr().err
    for number in range(1, 8):
        (folder / f"images/00{number}.png").write_bytes(bytes([number]))
    with pytest.raises(InputError, match=r"(?s)7 images cannot be read.*001\.png.*005\.png.* and 2 more"):
        prepare(folder, [4])
