"""What a table's columns and cells are taken to mean, and what is refused as unclear."""

import os

import pandas as pd
import pytest
from toy_data import write_photos, write_table

from sassy_ray import InputError
from sassy_ray.data.columns import Columns
from sassy_ray.data.preparation import identify, prepare


@pytest.fixture
def rows(tmp_path):
    return pd.DataFrame(write_photos(tmp_path))


@pytest.fixture
def table(tmp_path):
    return tmp_path / "t.csv"


@pytest.mark.parametrize("other", ["photo_id", "PhotoID", "image_id", "picture"])
def test_of_two_ids_the_image_is_the_only_one_that_names_files(table, rows, other):
    ids = rows.filename.str[7:-4]
    rest = rows.drop(columns="filename").assign(owner_id="001")
    write_table(table, rest.assign(id=rows.index + 500, **{other: ids}))
    assert identify(table).columns.image_column == other.lower()
    write_table(table, rest.assign(id=ids, **{other: rows.index + 500}))
    assert identify(table).columns.image_column == "id"
    write_table(table, rest.assign(id=ids.tolist()[::-1], **{other: ids}))
    with pytest.raises(InputError, match=f"any of id, {other.lower()}. Choose with --image-column"):
        identify(table)


@pytest.mark.parametrize("group", ["place", "a", "group", "domain"])
@pytest.mark.parametrize("groups", [[], ["none"]])
def test_a_group_column_does_not_stand_in_for_a_missing_label(table, rows, group, groups):
    write_table(table, rows.drop(columns="label").rename(columns={"place": group}))
    with pytest.raises(InputError, match="no column left for the label"):
        identify(table, Columns(group=groups))
    assert identify(table, Columns(group)).class_names == ["indoors", "outdoors"]


def test_y_beside_x_is_a_coordinate_unless_x_is_the_image(table, rows):
    points = rows.drop(columns="place").assign(x=rows.index % 2, y=rows.index % 2)
    for name in "label", "breed":
        write_table(table, points.rename(columns={"label": name}))
        assert identify(table).columns.label == name
    write_table(table, points.drop(columns="label"))
    with pytest.raises(InputError, match="no column left for the label"):
        identify(table)
    write_table(table, rows.rename(columns={"filename": "x", "label": "y"}))
    assert identify(table).columns.label == "y"


@pytest.mark.parametrize("truth", ["Cat", "0", "fox"])
def test_a_true_label_is_a_class_or_empty(table, rows, truth):
    write_table(table, rows.assign(clean=rows.label.where(rows.index != 1, truth)))
    with pytest.raises(InputError, match=rf"1 row with a true label that is no class: row 3 \({truth}\)"):
        identify(table, Columns(true_label="clean"))
    write_table(table, rows.assign(clean=rows.label.where(rows.index != 1, "")))
    assert prepare(table, [], Columns(true_label="clean")).split("train").truths[:3].tolist() == [0, -1, 0]


@pytest.mark.parametrize("name", ["filename", "label", "split", "place"])
def test_a_column_in_two_spellings_is_refused(table, rows, name):
    write_table(table, rows.assign(**{name.title(): rows[name]}))
    with pytest.raises(InputError, match=f"two columns named {name}"):
        identify(table)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_table_with_no_rows_is_refused(tmp_path, rows, kind):
    file = tmp_path / f"t.{kind}"
    getattr(rows[:0], f"to_{kind}")(file, index=False)
    for source in file, tmp_path:
        with pytest.raises(InputError, match=f"t.{kind} has a header and no rows"):
            identify(source)


@pytest.mark.parametrize("ends", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("suffix", [".png", ""])
@pytest.mark.parametrize("column", ["filename", "label", "note"])
def test_rows_between_stray_quotes_are_not_lost(table, rows, column, suffix, ends):
    rows = rows.assign(filename=rows.filename.str[:-4] + suffix, note="fine")
    rows.loc[3, column] = '"' + rows[column][3]
    rows.loc[6, column] = rows[column][6] + '"'
    table.write_bytes(ends.join(map(",".join, [rows.columns, *rows.to_numpy()])).encode())
    with pytest.raises(InputError, match="a cell in row 5 runs on into the next rows"):
        identify(table)


def test_a_note_may_have_several_lines(table, rows):
    write_table(table, rows.assign(note='Blurred, dark,\nsmall, and "odd", too'))
    assert sum(identify(table).counts.values()) == len(rows)


@pytest.mark.parametrize(
    ("homes", "names"),
    [
        (lambda t: t.label, ["dog", "cat"]),
        (lambda t: "all/" + t.label + "/" + t.place, ["dog", "cat"]),
        (lambda t: t.label.where(t.index > 0, "dog"), ["0", "1"]),
        (lambda t: t.label + t.place, ["0", "1"]),
        (lambda t: t.label.map({"cat": "0", "dog": "1"}), ["0", "1"]),
    ],
)
def test_numbered_classes_are_named_by_folders_that_match_them(tmp_path, table, rows, homes, names):
    paths = homes(rows) + rows.filename.str[6:]
    for old, new in zip(rows.filename, paths, strict=True):
        os.renames(tmp_path / old, tmp_path / new)
    y = (rows.label == "cat").astype(int)
    write_table(table, rows.assign(filename=paths, label=y, noisy=y.where(rows.index > 0, 0)))
    data = identify(table)
    assert data.class_names == names
    assert data.test_digest == identify(table, Columns("noisy")).test_digest
