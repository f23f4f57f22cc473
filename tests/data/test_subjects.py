"""Which columns hold subjects, and that each subject stays in one split."""

import shutil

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
        *("patient_id_hash", "anon_patient", "patients", "Patient ID (anonymised)", "Unique Patient Number"),
        *(
            "pat_no",
            "PATNO",
            "source_video",
            "video_file",
            "anonCaseId",
            "case_submitter_id",
            "patient_token",
        ),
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
        ("PatientSex", ["f", "m", "f"]),
        ("lesion_size", [3, 12, 40]),
        ("video_fps", [24, 30, 60]),
        ("lesion_contrast", [0.1, 0.25, 0.7]),
        ("patient_token", [30, 40, 50]),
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
    assert any(f"pass --subject {name}" in note for note in data.notes) == (
        name in ("lesion", "case", "patient_token")
    )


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


def test_a_column_in_doubt_is_named_beside_those_that_were_taken(rows, table):
    notes = identify(table(rows.assign(source_video=["intro", "outro"] * 18))).notes
    assert any("pass --subject patient_id source_video." in note for note in notes)


def test_a_subject_column_that_the_option_leaves_out_is_named(rows, table):
    path = table(rows.assign(visit=rows.index // 2, family=rows.index // 6))
    data = identify(path, Columns(subject="visit"))
    assert data.columns.subject == ["visit"]
    assert any("pass --subject visit patient_id." in note for note in data.notes)
    for subject in "none", "family", ["visit", "patient_id"]:  # a family holds whole patients
        assert not any("--subject" in note for note in identify(path, Columns(subject=subject)).notes)


def test_tables_may_spell_a_subject_and_its_column_differently(tmp_path):
    rows = write_people(tmp_path)
    train = rows[:28].assign(patient_id=rows.patient_id.str.replace("P", "0"))
    test = rows[28:].drop(columns="patient_id").assign(PatientID=rows.index[28:] // 3)
    write_table(tmp_path / "train.csv", train)
    write_table(tmp_path / "test.csv", test)
    data = prepare(tmp_path, [])
    assert (data.subject_count, data.dropped_count, data.leaks) == (12, 1, "")


@pytest.mark.parametrize("lacking", ["train", "test"])
def test_splits_are_not_called_clean_if_a_table_lacks_the_subjects(tmp_path, lacking, capsys):
    rows = write_people(tmp_path)
    for split, part in ("train", rows[:28]), ("test", rows[28:]):
        write_table(tmp_path / f"{split}.csv", part.drop(columns="patient_id") if split == lacking else part)
    data = prepare(tmp_path, [])
    summarise(data)
    assert data.leaks is None and "lies in two splits" not in capsys.readouterr().err
    assert any(note.startswith(f"{lacking}.csv has no column patient_id") for note in data.notes)
    assert prepare(tmp_path, [], data.columns).leaks is None  # as when a run is continued


def in_folders(people, root, folders):
    """Copy each image into its folder, and return the rows without their labels."""
    source, rows = people
    names = folders + "/" + rows.filename.str[7:]
    for old, new in zip(rows.filename, names, strict=True):
        (root / new).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source / old, root / new)
    return rows.drop(columns="label").assign(filename=names)


@pytest.mark.parametrize("name", ["patient_id", "subject"])
@pytest.mark.parametrize("layout", ["{label}", "{label}/{patient_id}", "{split}/{label}"])
def test_a_table_of_subjects_takes_its_labels_from_class_folders(people, rows, tmp_path, name, layout):
    rows["split"] = ["train"] * 27 + ["test"] * 9
    listed = in_folders(people, tmp_path, rows.apply(lambda row: layout.format(**row), axis=1))
    write_table(tmp_path / "t.csv", listed.rename(columns={"patient_id": name}))
    data = prepare(tmp_path, [])
    assert data.class_names == ["ill", "well"] and data.subject_count == 12 and data.leaks == ""
    assert str(data.columns) == f"labels from folders, subjects by {name}"
    assert prepare(tmp_path, [], data.columns).digest == data.digest


def test_folders_of_people_are_no_class_folders(people, rows, tmp_path):
    listed = in_folders(people, tmp_path, rows.patient_id)
    with pytest.raises(InputError, match="no column left for the label"):
        identify(write_table(tmp_path / "t.csv", listed))
    faces = write_table(tmp_path / "t.csv", listed.rename(columns={"patient_id": "person"}))
    assert identify(faces).columns.label == "person"


def test_an_image_outside_the_class_folders_is_refused(people, rows, tmp_path):
    listed = in_folders(people, tmp_path, rows.label.where(rows.index > 0, "."))
    with pytest.raises(InputError, match="1 row with an image outside the class folders"):
        identify(write_table(tmp_path / "t.csv", listed))
