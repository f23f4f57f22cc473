"""Which columns hold subjects, and that each subject stays in one split."""

import numpy as np
import pandas as pd
import pytest
from toy_data import write_people, write_table

from sassy_ray import InputError
from sassy_ray.data.columns import Columns
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import identify, prepare
from sassy_ray.data.summary import summarise


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    return folder, write_people(folder)


@pytest.fixture
def rows(people):
    """Three images of each of 12 patients."""
    return people[1].copy()


@pytest.fixture
def table(people):
    return lambda rows: write_table(people[0] / "t.csv", rows)


def splits_by(dataset, rows, column):
    """Return how many splits each value of a column lies in."""
    split_of = {name: split for split in SPLITS for name in dataset.split(split).names}
    return rows.filename.map(split_of).groupby(rows[column]).nunique()


@pytest.mark.parametrize(
    "name",
    [
        *("patient", "PatientID", "patient-id", "Patient No.", "Patient #", "AnonPatientId", "id_patient"),
        *("subject", "SUBJ_ID", "person", "video", "Video Name", "participant_code", "StudyInstanceUID"),
        *("lesion", "lesion_id", "case", "Case Number", "tcga_case_id", "slide", "animal_id"),
    ],
)
def test_a_subject_column_is_found_in_any_spelling_and_is_not_the_label(rows, table, name):
    data = identify(table(rows.rename(columns={"patient_id": name, "label": "finding"})))
    assert data.subject_count == 12 and data.columns.label == "finding"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("lesion_type", ["mole 1", "mole 2", "cyst 3"]),
        ("patient_age", [30, 40, 50]),
        ("lesion", ["mole", "cyst", "scar"]),
        ("case", [0, 1, 1]),
        ("person", ["yes", "no", "no"]),
        ("num_patients", [1, 2, 3]),
        ("showcase_id", [1, 2, 3]),
        ("patient", ["", "", ""]),
    ],
)
def test_a_column_of_kinds_is_no_subject(rows, table, name, cells):
    data = identify(table(rows.drop(columns="patient_id").assign(**{name: cells * 12})))
    assert data.columns.subject == ["none"] and data.subject_count == 0
    assert any(f"pass --subject {name}" in note for note in data.notes) == (name in ("lesion", "case"))


def test_the_label_and_the_image_are_no_subjects(rows, table):
    faces = rows.drop(columns="label").rename(columns={"patient_id": "person"})
    assert identify(table(faces)).classes == 12
    with pytest.raises(InputError, match="no column left for the label"):
        identify(table(rows.drop(columns="label")))
    with pytest.raises(InputError, match="--subject: label is the label"):
        identify(table(rows), Columns(subject="label"))

    ids = rows.filename.str[7:-4]
    numbered = pd.DataFrame({"image_id": ids, "patient_id": ids[rows.index // 3].tolist(), "dx": rows.label})
    columns = identify(table(numbered)).columns
    assert (columns.image_column, columns.subject) == ("image_id", ["patient_id"])


def test_each_subject_lies_in_one_split_unless_that_is_turned_off(rows, table, capsys):
    data = prepare(table(rows), [])
    assert splits_by(data, rows, "patient_id").eq(1).all() and data.leaks == ""
    test = data.split("test")
    assert test.subjects.tolist() == rows.set_index("filename").patient_id[test.names].tolist()
    assert len(set(test.units)) == len(set(test.subjects)) == 2
    summarise(data)
    assert "Found 12 subjects by column patient_id. No subject or picture lies" in capsys.readouterr().err

    assert splits_by(prepare(table(rows), [], Columns(subject="none")), rows, "patient_id").max() > 1
    owners = rows.assign(Owner=rows.index % 9)
    assert splits_by(prepare(table(owners), [], Columns(subject="Owner")), owners, "Owner").eq(1).all()


def test_several_columns_join_transitively_and_empty_cells_join_nothing(rows, table):
    rows["lesion_id"] = "L" + rows.index.astype(str)
    rows.loc[3, "lesion_id"] = "l2"  # joins P01 to P00
    rows.loc[6, "lesion_id"] = "L5"  # and P02 to P01
    rows.loc[30:, "patient_id"] = ["", "", "", "NA", "NA", "unknown"]
    rows.loc[32:, "lesion_id"] = ""
    data = prepare(table(rows), [])
    subject_of = {}
    for split in map(data.split, SPLITS):
        subject_of |= dict(zip(split.names, split.subjects, strict=True))
    subjects = rows.filename.map(subject_of).tolist()
    assert subjects[:10] == ["P00"] * 9 + ["P03"]
    assert subjects[30:] == ["lesion_id L30", "lesion_id L31", "", "", "", ""]
    assert len(np.unique(np.concatenate([data.split(split).units for split in SPLITS]))) == 1 + 7 + 6


def test_a_subject_column_that_is_passed_as_a_group_does_not_leak(rows, table):
    rows = rows.rename(columns={"patient_id": "patient"}).assign(sex=rows.index // 3 % 2)
    data = prepare(table(rows), [], Columns(group="patient"))
    assert splits_by(data, rows, "patient").eq(1).all()
    assert data.digest == prepare(table(rows), []).digest and not data.group_values
    assert any(note.startswith("--group patient names subjects") for note in data.notes)

    data = prepare(table(rows), [], Columns(group=["patient", "sex"], subject="filename"))
    assert splits_by(data, rows, "patient").eq(1).all() and data.group_values == ["sex 0", "sex 1"]


def test_too_few_subjects_are_refused_before_any_image_is_decoded(rows, table, empty_cache):
    rows["patient_id"] = rows.label + (rows.index % 2).astype(str)
    with pytest.raises(
        InputError, match="too few subjects to make a val split: 4 in all, and 2 of class ill"
    ):
        prepare(table(rows), [8])
    assert not list(empty_cache.rglob("*.npy"))
