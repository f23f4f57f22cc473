"""Each format of table gives the same rows however it was saved, or a refusal that says how to save it."""

import json
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from listed import Listed, expected, twelve_rows, write_lines
from toy_data import write_table, write_zip

from sassy_ray import InputError
from sassy_ray.data.splits_file import read_splits_file
from sassy_ray.data.tables import limits
from sassy_ray.data.tables.read_table import read_sheets


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def rows(folder):
    return twelve_rows(folder)


def write_workbook(file, **sheets):
    with pd.ExcelWriter(file) as workbook:
        for name, rows in sheets.items():
            rows.to_excel(workbook, sheet_name=name, index=False)
    return file


def as_json_lines(rows):
    return [json.dumps(row) for row in rows.to_dict("records")]


WRITERS = {
    "t.xlsx": lambda rows, file: write_workbook(file, Sheet1=rows),
    "t.XLSX": lambda rows, file: write_workbook(file.with_name("x.xlsx"), Sheet1=rows).rename(file),
    "t.jsonl": lambda rows, file: write_lines(file, as_json_lines(rows)),
    "t.ndjson": lambda rows, file: write_lines(file, ["", *as_json_lines(rows)], "\r\n", "utf-16"),
    "unicode.txt": lambda rows, file: write_table(file, rows, sep="\t", encoding="utf-16"),
    "spaces.txt": lambda rows, file: write_table(file, rows, sep=" "),
    "t.csv": lambda rows, file: write_table(file, rows, sep=";", encoding="utf-16-be"),
    "t.tsv": lambda rows, file: write_table(file, rows, sep="\t", encoding="utf-8-sig"),
    "t.parquet": lambda rows, file: rows.astype("category").to_parquet(file),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(folder, rows, name):
    rows["label"] = ["007", "café"] * 6
    WRITERS[name](rows.assign(filename=rows.filename.str.replace("/", "\\")), folder / name)
    for source in folder / name, write_zip(folder):
        assert Listed(source).rows == expected(rows)


@pytest.mark.parametrize("name", ["t.xlsx", "unicode.txt", "t.csv"])
def test_a_file_for_the_option_splits_may_be_saved_in_those_ways_too(folder, rows, name):
    WRITERS[name](rows.rename(columns={"filename": "image"}), folder / name)
    assert [image.split for image in read_splits_file(str(folder / name)).images] == list(rows.split)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.jsonl"])
def test_codes_that_are_one_number_are_three_classes_or_one_as_the_user_says(folder, rows, name):
    codes = ["250", "250.0", "250.00", "401.9"] * 3
    rows["label"] = codes
    if name == "t.jsonl":
        write_lines(
            folder / name, [f'{{"file": "{row.filename}", "dx": {row.label}}}' for row in rows.itertuples()]
        )
    elif name == "t.xlsx":
        workbook = openpyxl.Workbook()
        workbook.active.append(["file", "dx"])
        for number, row in enumerate(rows.itertuples(), 2):
            workbook.active.append([row.filename, float(row.label)])
            workbook.active.cell(number, 2).number_format = ["0", "0.0", "0.00", "0"][(number - 2) % 4]
        workbook.save(folder / name)
    else:
        write_table(folder / name, rows)
    with pytest.raises(InputError, match=r"several ways: 250, 250\.0, 250\.00\. Pass --cells text"):
        Listed(folder)
    assert Listed(folder, cells="text").listing.class_names == codes[:4]
    assert Listed(folder, cells="numbers").listing.class_names == ["250", "401.9"]


@pytest.mark.parametrize("labels", [("Y", "N"), ("class", "name"), ("0", "1")])
def test_the_first_row_is_the_header_whatever_the_others_hold(folder, rows, labels):
    rows["label"] = labels * 6
    names = rows.filename.str[:-4].where(rows.index < 5, rows.filename)
    write_table(folder / "t.csv", {"scan": names, "result": rows.label})
    assert Listed(folder).rows == expected(rows.assign(split="train"))
    write_table(folder / "t.csv", {"scan": names, "result": rows.label}, header=False)
    with pytest.raises(InputError, match="has no header"):
        Listed(folder)


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "note", ["dark, small, " * 200, "a;b;c;d;e;f", "1,5", "A|B|C|D|E", 'a "b"\nc'], ids=lambda note: note[:9]
)
def test_no_cell_changes_the_delimiter(tmp_path, delimiter, note):
    file = write_table(tmp_path / "t.csv", {"id": ["a", "b"], "note": note}, sep=delimiter)
    (sheet,) = read_sheets(file)
    assert sheet.cells.note.tolist() == [note.strip()] * 2


def test_sheets_are_chosen_as_tables_are(folder, rows):
    notes = pd.DataFrame({"term": ["cat"], "meaning": ["a cat"]})
    file = write_workbook(folder / "t.xlsx", Legend=notes, Data=rows)
    assert Listed(file).rows == expected(rows) and "Sheet Legend of t.xlsx is left out" in Listed(file).notes

    write_workbook(
        file, **{split.title(): some.drop(columns="split") for split, some in rows.groupby("split")}
    )
    assert Listed(file).rows == Listed(folder).rows == expected(rows)

    write_workbook(file, Ann=rows.assign(label="cat"), Bob=rows)
    with pytest.raises(
        InputError, match=r"several tables of images: Ann, Bob. Name those to read with --table"
    ):
        Listed(file)
    assert Listed(file, table="Bob").rows == expected(rows)


def test_a_workbook_gives_way_to_its_export(folder, rows):
    write_workbook(folder / "t.xlsx", Sheet1=rows.assign(label="old"))
    write_table(folder / "t.csv", rows)
    listed = Listed(folder)
    assert listed.rows == expected(rows) and "t.xlsx" in listed.account
    assert Listed(folder, table="t.xlsx").listing.class_names == ["old"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "filename,label\na.png,café".encode("cp1252"), "Save it again as CSV UTF-8"),
        ("t.txt", "filename\tlabel\na.png\tщи".encode("cp1251"), "Save it again as CSV UTF-8"),
        ("t.csv", b"filename,label\na.png,cat\nb.png,big,dog\nc.png,cat", "row 3 has more cells"),
        ("t.csv", b'id, label\na, "cat\nb, dog', "a cell in row 2 runs on"),
        ("t.xlsx", b"filename,label", "no workbook.*Save it again"),
        ("t.xls", b"\xd0\xcf", "Save it again as CSV UTF-8, or as .xlsx"),
        ("t.jsonl", b'{"file": "a.png"}\n[1]', "line 2 is no JSON object"),
        ("t.jsonl", b"[" * 10**5, "line 1 is no JSON object"),
        ("t.parquet", b"PAR1", "cannot be read as Parquet"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        Listed(tmp_path / name)


def test_prose_beside_the_images_is_no_obstacle(folder, rows):
    write_table(folder / "t.csv", rows)
    write_lines(folder / "notes.txt", ["Crème brûlée, 2021", "images/p01.png is dark"], encoding="cp1252")
    write_lines(folder / "blurred.txt", rows.filename[:3])
    write_table(folder / "classes.csv", {"id": [1, 2], "name": ["cat", "dog"]})
    listed = Listed(folder)
    assert listed.rows == expected(rows)
    assert all(name in listed.account for name in ("notes.txt", "blurred.txt", "classes.csv"))


def write_shard(file, rows, names=("dog", "cat"), has_paths=True, **options):
    """Write a Parquet file as Hugging Face does. Each image's bytes are its name."""
    images = [{"bytes": name.encode(), "path": name[7:] if has_paths else None} for name in rows.filename]
    labels = [names.index(label) if label else -1 for label in rows.label]
    image_type = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"image": pa.array(images, image_type), "label": labels, "boxes": [[1]] * len(rows)})
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}),
        file,
        **options,
    )


@pytest.mark.parametrize("has_paths", [True, False])
@pytest.mark.parametrize(
    "form", ["data/{split}-0000{shard}-of-00002-a1b2.parquet", "en/{split}/000{shard}.parquet"]
)
def test_parquet_files_that_hold_the_images(tmp_path, rows, form, has_paths):
    hub = tmp_path / "hub"
    write_lines(hub / "README.md", ["A dataset"])
    for split, some in rows.groupby("split"):
        for shard in 0, 1:
            file = hub / form.format(split=split.replace("val", "validation"), shard=shard)
            write_shard(file, some[shard::2], has_paths=has_paths, row_group_size=2)
    for source in hub, write_zip(hub):
        listed = Listed(source)
        assert listed.rows == expected(rows) and "boxes" in listed.account and not listed.notes


def test_withheld_labels_and_missing_shards_are_named(tmp_path, rows):
    write_shard(tmp_path / "hub/train-00000-of-00003.parquet", rows[:8])
    write_shard(tmp_path / "hub/test-00000-of-00001.parquet", rows[8:].assign(label=""))
    listed = Listed(tmp_path / "hub")
    assert listed.rows == expected(rows[:8].assign(split="train"))
    assert (
        "without 2 other shards" in listed.notes
        and "test-00000-of-00001.parquet has no labels" in listed.notes
    )


def test_a_parquet_file_may_hold_only_the_images_paths(folder, rows):
    images = pa.array(
        [{"path": name} for name in rows.filename], pa.struct({"bytes": pa.binary(), "path": pa.string()})
    )
    pq.write_table(
        pa.table({"image": images, "label": rows.label, "split": rows.split}), folder / "t.parquet"
    )
    assert Listed(folder).rows == expected(rows)


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.jsonl", "t.parquet", "spaces.txt"])
@pytest.mark.parametrize(("limit", "most"), [("ROWS", 11), ("COLUMNS", 2), ("CELLS", 30), ("CHARACTERS", 99)])
def test_each_format_has_each_limit(folder, rows, monkeypatch, name, limit, most):
    WRITERS[name](rows, folder / name)
    monkeypatch.setattr(limits, f"MAX_{limit}", most)
    with pytest.raises(InputError, match=f"over the limit of {most} {limit.lower()}"):
        Listed(folder / name)


def test_files_that_inflate_are_refused_before_they_do(tmp_path, rows, monkeypatch):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "filename"
    workbook.active["XFD5000"] = "far away"
    workbook.save(tmp_path / "sparse.xlsx")
    with pytest.raises(InputError, match="50,000,000 cells"):
        read_sheets(tmp_path / "sparse.xlsx")

    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 10**6)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2 * 10**6)
    with pytest.raises(InputError, match="unpacks to over the limit"):
        read_sheets(tmp_path / "packed.xlsx")

    repeated = pa.DictionaryArray.from_arrays([0] * 1000, ["x" * 10**6])
    pq.write_table(
        pa.table({"note": repeated}),
        tmp_path / "t.parquet",
        store_schema=False,
        dictionary_pagesize_limit=10**7,
    )
    with pytest.raises(InputError, match="256,000,000 characters"):
        read_sheets(tmp_path / "t.parquet")

    monkeypatch.setattr(limits, "MAX_ROW_GROUP_BYTES", 99)
    write_shard(tmp_path / "t.parquet", rows)
    with pytest.raises(InputError, match="a row group over the limit"):
        Listed(tmp_path / "t.parquet")
