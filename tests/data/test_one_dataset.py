"""One dataset, in many layouts, spellings and formats, gives one result or a refusal that names the cause."""

import hashlib
import io
import os
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from toy_data import write_zip

from sassy_ray import InputError
from sassy_ray.config.options import Options
from sassy_ray.data.columns import Columns
from sassy_ray.data.identity import ReadSource
from sassy_ray.data.layout import SPLITS, local_path
from sassy_ray.data.local_data import LocalData
from sassy_ray.data.splits import Splitting

STUDIES = int(os.environ.get("SASSY_TEST_STUDIES", "4"))
CLASSES = ["cat", "Dog", "sea lion", "été", "NA", "bullet_train", "mask", "n10", "n2", "007"]
SPELLINGS = [
    ("train", "val", "test"),
    ("Training", "Validation", "Testing"),
    ("training_set", "valid_set", "test_set"),
    ("train", "dev", "eval"),
    ("seg_train", "seg_val", "seg_test"),
    ("learn", "tune", "unseen"),
]


class Row(NamedTuple):
    name: str
    label: str
    split: str
    data: bytes


class Study(NamedTuple):
    """The images, and the choices that any layout of them leaves."""

    rows: list[Row]
    words: dict[str, str]  # for each split
    image_column: str
    label_column: str
    split_column: str

    @property
    def has_splits(self):
        return any(row.split != "train" for row in self.rows)

    def folder(self, row):
        return f"{self.words[row.split]}/" if self.has_splits else ""


def png(number):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(number).integers(0, 256, (4, 4, 3), np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


PNGS = [png(number) for number in range(30)]


@st.composite
def studies(draw):
    classes = draw(st.lists(st.sampled_from(CLASSES), min_size=2, max_size=3, unique=True))
    held_out = draw(st.sampled_from([["val", "test"], ["test"], ["val", "val"], []]))
    cells = draw(st.permutations(list(product(classes, ["train"] * 3 + held_out))))
    words = draw(st.sampled_from(SPELLINGS))
    # A column phase that has no word for a split in it may as well hold the phases of a scan.
    split_columns = ["split", "Set"] if "learn" in words else ["split", "Set", "phase"]
    return Study(
        rows=[Row(f"im{number:02}.png", *cell, PNGS[number]) for number, cell in enumerate(cells)],
        words=dict(zip(SPLITS, words, strict=True)),
        image_column=draw(st.sampled_from(["filename", "File Name", "image", "photo"])),
        label_column=draw(st.sampled_from(["label", "Class", "species"])),
        split_column=draw(st.sampled_from(split_columns)),
    )


def write_images(study, top, path_of):
    for row in study.rows:
        file = top / path_of(row)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(row.data)


def table_of(study, name_of=lambda row: f"images/{row.name}"):
    columns = {
        study.image_column: [name_of(row) for row in study.rows],
        study.label_column: [row.label for row in study.rows],
    }
    if study.has_splits:
        columns[study.split_column] = [study.words[row.split] for row in study.rows]
    return pd.DataFrame(columns)


def beside_images(study, top, **keywords):
    write_images(study, top, lambda row: f"images/{row.name}")
    return table_of(study, **keywords)


def parts_of(study, table):
    """Yield each split's word, with its rows without their split."""
    splits = pd.Series([study.words[row.split] for row in study.rows])
    yield from table.drop(columns=study.split_column, errors="ignore").groupby(splits)


# Each layout writes a study into a folder, and may return something else to pass as the data.


def class_folders(study, top):
    write_images(study, top, lambda row: f"{study.folder(row)}{row.label}/{row.name}")


def enclosed_and_zipped(study, top):
    write_images(study, top, lambda row: f"v1/{study.folder(row) * 2}{row.label}/images/{row.name}")
    return write_zip(top)


def with_masks_and_a_run(study, top):
    class_folders(study, top)
    write_images(study, top, lambda row: f"{study.folder(row)}{row.label}/{row.name[:-4]}_mask.png")
    write_images(study, top, lambda row: f"runs/own/{row.name}")
    (top / "runs/own/manifest.json").write_text('{"format": 3, "preset": "own"}')


def folders_and_a_stray_table(study, top):
    class_folders(study, top)
    names = [f"{study.folder(row)}{row.label}/{row.name}" for row in study.rows[:4]]
    pd.DataFrame({"filename": names, "reason": ["dark", "blurry"] * 2}).to_csv(
        top / "review.csv", index=False
    )


def folders_and_json_lines(study, top):
    write_images(study, top, lambda row: f"{row.label}/{row.name}")
    table = table_of(study, lambda row: f"{row.label}/{row.name}")
    table.to_json(top / "metadata.jsonl", orient="records", lines=True)


def csv_from_windows(study, top):
    table = beside_images(study, top, name_of=lambda row: f"images\\{row.name}")
    table.to_csv(top / "labels.csv", index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n")


def tsv_without_extensions(study, top):
    table = beside_images(study, top, name_of=lambda row: row.name[:-4])
    table.to_csv(top / "data.tsv", index=False, sep="\t")
    return top / "data.tsv"


def spreadsheet(study, top):
    beside_images(study, top).to_excel(top / "labels.xlsx", index=False)


def parquet(study, top):
    beside_images(study, top).to_parquet(top / "rows.parquet")


def table_for_each_split(study, top):
    for word, part in parts_of(study, beside_images(study, top)):
        part.to_csv(top / f"{word}.csv", index=False)


def column_for_each_class(study, top):
    table = beside_images(study, top)
    classes = pd.get_dummies(table.pop(study.label_column), dtype=int)
    table.join(classes).to_csv(top / "labels.csv", index=False)


def lists_of_names(study, top):
    table = beside_images(study, top)
    table.drop(columns=study.split_column, errors="ignore").to_csv(top / "labels.csv", index=False)
    for word, part in parts_of(study, table):
        (top / f"{word}_list.txt").write_text("\n".join(part[study.image_column]))


def parquet_with_the_images(study, top):
    table = table_of(study, lambda row: {"bytes": row.data, "path": row.name})
    (top / "data").mkdir()
    for word, part in parts_of(study, table):
        part.to_parquet(top / f"data/{word}-00000-of-00001.parquet", index=False)


def data_frame(study, top):
    return beside_images(study, top, name_of=lambda row: top / "images" / row.name)


def arrays(study, top):
    table = table_of(study, lambda row: np.asarray(Image.open(io.BytesIO(row.data))))
    return {
        word: (np.stack(part[study.image_column]), part[study.label_column])
        for word, part in parts_of(study, table)
    }


LAYOUTS = [
    *(class_folders, enclosed_and_zipped, with_masks_and_a_run, folders_and_a_stray_table),
    *(folders_and_json_lines, csv_from_windows, tsv_without_extensions, spreadsheet, parquet),
    *(table_for_each_split, column_for_each_class, lists_of_names, parquet_with_the_images),
    *(data_frame, arrays),
]


def read(data):
    """Return the class and the split of each image, by its checksum."""
    path = local_path(Options(data=data).scope.data)
    with LocalData(path, Columns(), Splitting()).listing() as listing:
        listed = ReadSource(listing, path, Splitting(), None).identified(None)
    rows = zip(listed.rows.checksums, listed.rows.labels, listed.partition.codes[0], strict=True)
    return {checksum: (listed.dataset.class_name(label), SPLITS[code]) for checksum, label, code in rows}


def causes_of_refusal(study, layout):
    """Return the words that a refusal may name. There are none for what must be read."""
    causes = []
    if study.words["train"] == "learn":
        causes += ["learn", "tune", "unseen", study.split_column.lower()]
    if layout is folders_and_a_stray_table:
        causes.append("review.csv")
    return causes


@settings(max_examples=STUDIES, phases=[Phase.generate])  # shrinking would write files for minutes
@given(study=studies())
def test_every_layout_gives_the_same_rows_labels_and_splits(tmp_path_factory, study):
    top = tmp_path_factory.mktemp("layouts")
    class_folders(study._replace(words=dict(zip(SPLITS, SPLITS, strict=True))), top / "plain")
    expected = read(top / "plain")
    for row in study.rows:
        label, split = expected[hashlib.sha256(row.data).digest()]
        assert label == row.label and (split == "test" or row.split != "test")
        assert split != "train" or row.split == "train"

    for number, layout in enumerate(LAYOUTS):
        folder = top / str(number)
        folder.mkdir()
        data = layout(study, folder)
        try:
            found = read(folder if data is None else data)
        except InputError as error:
            causes = causes_of_refusal(study, layout)
            assert any(cause in str(error) for cause in causes), (layout.__name__, error)
        else:
            assert found == expected, layout.__name__
