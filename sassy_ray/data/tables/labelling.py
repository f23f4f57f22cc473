"""Gives each row of the chosen tables its class, and deals with the rows that have no class or no file."""

from dataclasses import replace

import pandas as pd

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import shell_word
from sassy_ray.data.columns import FROM_FOLDERS, Columns
from sassy_ray.data.files import File
from sassy_ray.data.tables.cells import plain, refuse_rows, tidy
from sassy_ray.data.tables.columns import (
    NEVER_THE_LABEL,
    choose_label,
    existing,
    find_group_columns,
    find_subject_columns,
    label_candidates,
)
from sassy_ray.data.tables.labels import label_columns, read_labels, single_labels
from sassy_ray.data.tables.placing import Part
from sassy_ray.data.tables.subjects import subject_cells
from sassy_ray.data.tables.values import labels_from_folders

OR_SKIP_THEM = "or leave them out with --skip-incomplete."


def add_labels(parts: list[Part], given: Columns) -> Columns:
    """Add each row's label and true label, and return the columns with those two settled.

    The first table settles them for the others. A val or test split that has no labels is left out.
    """
    first = parts[0]
    folders = _labels_from_folders(parts, given)
    columns = choose_label(first.table.cells, given, first.taken, first.table.where, folders is None)
    for part in parts:
        if folders is not None:
            part.rows["label"] = part.rows.file.map(lambda file: folders.get(file, ""))
        elif label_columns(part.table.cells, columns.label):
            part.rows["label"] = read_labels(part.cells, columns, part.rows.name, part.table.where)
        else:
            part.rows["label"] = ""
        _drop_unlabelled_splits(part, columns, part is first)

    parts = [part for part in parts if not part.left_out]
    for part in parts:
        if given.skip_incomplete:
            part.drop(part.rows.files.eq(0), "with no file")
            if not given.finding:
                part.drop(part.rows.label.eq(""), "with no label")
        _refuse_incomplete_rows(part, columns, has_label_column=folders is None)

    values = {label for part in parts for label in part.rows.label.unique()}
    as_written = columns if folders is None else replace(columns, cells="text")
    class_of = single_labels(sorted(values), as_written, first.table.where)
    for part in parts:
        part.rows["label"] = part.rows.label.map(class_of)
        part.rows["truth"] = _true_labels(part, columns)
    return columns


def _labels_from_folders(parts: list[Part], given: Columns) -> dict[File, str] | None:
    """Return each file's class folder, if --label asks for them or no column could be the label."""
    first = parts[0]
    cells = first.table.cells
    if given.label == FROM_FOLDERS and FROM_FOLDERS not in cells:
        if folders := _class_folders(parts, given):
            return folders
        raise InputError(
            f"--label: the images of {first.table.where} lie in no class folders. Name a column."
        )
    if given.label or set(label_candidates(cells, given, first.taken)) - set(NEVER_THE_LABEL):
        return None
    if folders := _class_folders(parts, given):
        return folders
    if not given.skip_incomplete:  # without the files, nobody can tell whether they have class folders
        _refuse_unclear_files(first)
    return None


def _class_folders(parts: list[Part], given: Columns) -> dict[File, str] | None:
    """Return each file's class folder, if the images have any. Folders of subjects or groups are none."""
    first = parts[0].table
    files = [file for part in parts for file in part.rows.file[part.rows.files == 1]]
    if first.packed is not None or not files:
        return None
    names = find_subject_columns(first.cells, given) + find_group_columns(first.cells, None)
    names += [name for name in map(plain, (*given.subject, *given.group)) if name in first.cells]
    columns = []
    for name in names:
        columns.append(
            [cell for part in parts for cell in subject_cells(part.cells, name)[part.rows.files == 1]]
        )
    folders = labels_from_folders(files, columns)
    return None if folders is None else dict(zip(files, folders, strict=True))


def _drop_unlabelled_splits(part: Part, columns: Columns, is_first: bool) -> None:
    """Leave out a val or test split whose labels are withheld, as in a competition."""
    rows = part.rows
    is_withheld = ~rows.split.isin([*rows.split[rows.label != ""].unique(), "train"])
    if is_withheld.all() and not is_first:
        part.left_out = "it has no labels"
        part.notes.append(
            f"{part.table.title} has no labels in {columns.label or FROM_FOLDERS}, and is left out."
        )
    elif not is_withheld.all():
        part.drop(is_withheld, "in a split that has no labels")


def _refuse_incomplete_rows(part: Part, columns: Columns, has_label_column: bool) -> None:
    rows = part.rows
    where = part.table.where
    fill_them_in = f"Fill them in, {OR_SKIP_THEM}"
    refuse_rows(where, "no image's name", part.cells[part.table.image_column] == "", rows.label, fill_them_in)
    _refuse_unclear_files(part)

    is_unlabelled = rows.label == ""
    label = label_columns(part.table.cells, columns.label)
    if not has_label_column:
        advice = f"Move them into one, {OR_SKIP_THEM}"
        refuse_rows(where, "an image outside the class folders", is_unlabelled, rows.name, advice)
    elif len(label) > 1:
        advice = (
            f"Study one finding against its absence, as with --label {shell_word(label[0])}, {OR_SKIP_THEM}"
        )
        refuse_rows(where, "a 1 for no class", is_unlabelled, rows.name, advice)
    elif not columns.finding:  # with which an empty cell lacks the finding
        refuse_rows(where, f"an empty {columns.label}", is_unlabelled, rows.name, fill_them_in)


def _refuse_unclear_files(part: Part) -> None:
    rows = part.rows
    advice = f"Correct them, or say where the images are with --image-folder, {OR_SKIP_THEM}"
    refuse_rows(part.table.where, "no such file", rows.files == 0, rows.name, advice)
    advice = "Give their folders too, or choose one with --image-folder."
    refuse_rows(part.table.where, "several files of that name", rows.files > 1, rows.name, advice)


def _true_labels(part: Part, columns: Columns) -> pd.Series | str:
    if not columns.true_label:
        return ""
    truths = part.cells[existing("--true-label", columns.true_label, part.cells, part.table.where)]
    return truths.str.normalize("NFC") if columns.cells == "text" else tidy(truths)
