"""Lists a dataset that tables describe: each row's image, label, group, subject and split."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd

from sassy_ray.common.errors import InputError
from sassy_ray.data.columns import NO_GROUP, NO_SUBJECT, Columns
from sassy_ray.data.dataset import MAX_CLASSES, UNKNOWN
from sassy_ray.data.files import Tree
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedImage, Listing
from sassy_ray.data.tables import given_splits
from sassy_ray.data.tables.choice import ImageTable, choose_tables
from sassy_ray.data.tables.columns import (
    choose_columns,
    choose_subjects,
    doubtful_subject_columns,
    find_group_columns,
    find_subject_columns,
    has_only_subjects,
)
from sassy_ray.data.tables.images import normal_path
from sassy_ray.data.tables.read_table import plain, refuse_rows, tidy
from sassy_ray.data.tables.subjects import lies_within, names_any_subject, subject_cells, subject_names
from sassy_ray.data.tables.values import class_folders, distinct_values, labels_from_folders

MAX_GROUP_VALUES = 1000
FILL_THEM_IN = "Fill them in, or delete the rows."


def list_tables(
    tree: Tree, tables: Mapping[str, str | None], given: Columns, keeps_groups: bool
) -> Listing | None:
    """Read those of the tables that list images, or return None if none does.

    `tables` has each table's path, with the split that its name or folder gives. With `keeps_groups`, a
    subject's column makes groups if --group names it.
    """
    chosen = choose_tables(tree, tables, given)
    if not chosen:
        return None
    reader = _TableReader(chosen, given, tables, keeps_groups)
    for table in chosen:
        reader.add(table)
    _check_together(reader.rows)
    rows = pd.concat(reader.rows.values()).assign(subject=reader.subjects())
    listing = _listing(rows, reader.columns, reader.all_notes(), chosen[0].where)
    return replace(listing, lacks_subjects=bool(reader.lacking_subjects()))


class _TableReader:
    """Reads the chosen tables in turn. The first settles the columns, which the others must have too."""

    def __init__(
        self, chosen: list[ImageTable], given: Columns, paths: Iterable[str], keeps_groups: bool
    ) -> None:
        self.first = chosen[0]
        self.is_single_table = len(chosen) == 1
        self.given = given
        self.keeps_groups = keeps_groups
        self.columns = given
        self.rows: dict[ImageTable, pd.DataFrame] = {}  # with name, label, group, truth, file and split
        self.notes: list[str] = []
        self.is_read = dict.fromkeys(paths, False)
        self.folder_labels = self._labels_from_folders(chosen)

    def add(self, table: ImageTable) -> None:
        """Read a table's rows, unless it adds nothing."""
        if self._is_covered(table):
            return
        self.is_read[table.path] = True
        folders = self.folder_labels.get(table)
        if table is not self.first and folders is None and self.columns.label not in table.cells:
            # As a competition's test table is.
            self.notes.append(f"{table.path} has no column {self.columns.label}, and is left out.")
            return
        self.columns = choose_columns(
            table.cells, self.columns, table.image_column, table.where, needs_label=folders is None
        )
        if table is self.first:
            self._settle_subjects(table)
        unused_groups = find_group_columns(table.cells, self.columns.label)
        if unused_groups and not self.given.group and not self.columns.has_groups:
            self.notes.append(
                f"{table.path} has a column {unused_groups[0]} that {self.first.path} lacks, "
                "so there are no groups. Add it to every table to score them."
            )
        self.rows[table] = _labelled_rows(table, self.columns, folders).join(self._files_and_splits(table))

    def subjects(self) -> list[str] | str:
        """Return the subject of each row of the tables that were read, or "" for all if none is known."""
        if not self.columns.has_subjects:
            return ""
        columns = self.columns.subject
        return subject_names(pd.DataFrame({name: self._in_all_tables(name) for name in columns}), columns)

    def lacking_subjects(self) -> list[tuple[ImageTable, str]]:
        """Return each table that lacks a subject column of another's, or leaves it empty, with its name."""
        if len(self.rows) == 1:
            return []
        names = self.columns.subject
        if not self.columns.has_subjects:  # the first table has none, but a later one may
            names = [name for table in self.rows for name in find_subject_columns(table.cells, self.columns)]
        lacking = []
        for table in self.rows:
            absent = [name for name in names if not names_any_subject(subject_cells(table.cells, name))]
            lacking += [(table, name) for name in absent[:1]]
        return lacking

    def _in_all_tables(self, subject: str) -> pd.Series:
        return pd.concat((subject_cells(table.cells, subject) for table in self.rows), ignore_index=True)

    def _labels_from_folders(self, chosen: list[ImageTable]) -> dict[ImageTable, pd.Series]:
        """Return each table's labels, if the tables tell only of subjects and there are class folders."""
        first = self.first
        if not has_only_subjects(first.cells, self.given, first.image_column, first.where):
            return {}
        names = find_subject_columns(first.cells, replace(self.given, image_column=first.image_column))
        names += [name for name in map(plain, self.given.subject) if name in first.cells]
        subjects = [[cell for table in chosen for cell in subject_cells(table.cells, name)] for name in names]
        files = pd.concat([self._files_and_splits(table).file for table in chosen], keys=range(len(chosen)))
        labels = labels_from_folders(files, subjects)
        if labels is None:
            return {}
        self.notes.append(
            f"{first.path} has no column for the label, so the images' folders are the classes. "
            "If a column holds them, name it with --label."
        )
        by_table = pd.Series(labels, files.index)
        return {table: by_table.loc[number] for number, table in enumerate(chosen)}

    def _settle_subjects(self, table: ImageTable) -> None:
        """Choose the subject columns from the first table."""
        groups = self.columns.group
        self.columns = choose_subjects(table.cells, self.columns, table.where, self.keeps_groups)
        if moved := [name for name in groups if name not in (*self.columns.group, NO_GROUP)]:
            self.notes.append(
                f"--group {' '.join(moved)} names subjects, so each is kept in one split, "
                "and they make no groups."
            )

    def _subject_notes(self) -> list[str]:
        """Warn of each way in which a subject may still lie in two splits."""
        if self.given.subject == [NO_SUBJECT]:
            return []
        notes = [
            f"{table.path} has no column {name}, or an empty one, so its subjects may be in another split "
            "too. Add that column to it."
            for table, name in self.lacking_subjects()
        ]
        used = self.columns.subject if self.columns.has_subjects else []
        if not self.given.subject:
            for name in doubtful_subject_columns(self.first.cells, self.columns):
                notes.append(
                    f"Column {name} was not taken for subjects, as its cells do not look like ids. If images "
                    f"that share its value must stay in one split, pass --subject {' '.join([*used, name])}."
                )
        else:
            for name in find_subject_columns(self.first.cells, self.columns):
                if name not in used and not lies_within(self._in_all_tables(name), self.subjects()):
                    notes.append(
                        f"Column {name} holds subjects, but --subject leaves it out, so they may lie in two "
                        f"splits. To keep each in one, pass --subject {' '.join([*used, name])}."
                    )
        return notes

    def all_notes(self) -> list[str]:
        """Return the notes, with those on subjects, and one on the tables that were passed over."""
        notes = [*self.notes, *self._subject_notes()]
        unread = [path for path, is_read in self.is_read.items() if not is_read]
        if not unread:
            return notes
        read = [table.path for table in self.rows]
        return [*notes, f"Read from {', '.join(read)}. Left out: {', '.join(unread)}."]

    def _is_covered(self, table: ImageTable) -> bool:
        """Tell whether a table of the whole dataset has already given this table's split."""
        if table is self.first or self.first.split:
            return False
        return bool(self.rows[self.first].split.eq(table.split).any())

    def _files_and_splits(self, table: ImageTable) -> pd.DataFrame:
        """Return each row's file and split.

        The split comes from the first of these that gives one: a column, a file of splits, the images'
        folders, and the table's name. It is train if none does.
        """
        columns = self.columns
        taken = [table.image_column, columns.label, columns.true_label, *columns.group, *columns.subject]
        may_hold_all_splits = self.is_single_table or not table.split
        splits = given_splits.from_column(table.cells, table.where, taken)
        if splits is None and may_hold_all_splits:
            splits = self._splits_from_files(table)
        if splits is not None:
            return pd.DataFrame({"file": _find_files(table, splits), "split": splits})

        split_by_name = table.split or "train"
        has_unknown_splits = self.is_single_table and not table.split
        files = _find_files(table, [None if has_unknown_splits else split_by_name] * len(table.cells))
        if may_hold_all_splits:
            splits = given_splits.from_folders(files, table.where)
        return pd.DataFrame({"file": files, "split": split_by_name if splits is None else splits})

    def _splits_from_files(self, table: ImageTable) -> pd.Series | None:
        """Return the splits from the first file beside the table that gives them."""
        paths = given_splits.splits_files(table)
        for path in paths:
            self.is_read.setdefault(path, False)
        for path in paths:
            splits = given_splits.from_file(table, path)
            if splits is not None:
                self.is_read[path] = True
                return splits
        return None


def _labelled_rows(table: ImageTable, columns: Columns, folders: pd.Series | None) -> pd.DataFrame:
    """Return each row's image name, label, group and true label, as text. `folders` may give the labels."""
    cells = table.cells
    labels = tidy(cells[columns.label]) if folders is None else folders
    rows = pd.DataFrame({"name": cells[table.image_column], "label": labels})
    if folders is not None:
        advice = "Move them into one, or add a label column."
        refuse_rows(table.where, "an image outside the class folders", rows.label == "", rows.name, advice)
    rows["group"] = _group_values(table, columns)
    rows["truth"] = tidy(cells[columns.true_label]) if columns.true_label else ""
    refuse_rows(table.where, "no image's name", rows.name == "", rows.label, FILL_THEM_IN)
    refuse_rows(table.where, f"an empty {columns.label}", rows.label == "", rows.name, FILL_THEM_IN)
    return rows.assign(name=rows.name.map(normal_path))


def _group_values(table: ImageTable, columns: Columns) -> pd.Series:
    """Return each row's group within its class, such as `place 0, sex f`. It is empty if there are none."""
    cells = table.cells
    values = pd.Series("", cells.index)
    if not columns.has_groups:
        return values
    advice = f"Fill them in, or pass --group {NO_GROUP}."
    for column in columns.group:
        refuse_rows(table.where, f"an empty {column}", cells[column] == "", cells[table.image_column], advice)
        values = values + f", {column} " + tidy(cells[column])
    return values.str.removeprefix(", ")


def _find_files(table: ImageTable, splits: Iterable[str | None]) -> pd.Series:
    """Return each row's file. A row's split, where it is known, tells files of the same name apart."""
    names = table.cells[table.image_column].map(normal_path)
    found = pd.Series(map(table.finder.find, names, splits), names.index, object)
    matches = found.map(len)
    advice = "Paths are relative to the table. Correct them."
    refuse_rows(table.where, "no such file", matches == 0, names, advice)
    refuse_rows(table.where, "several files of that name", matches > 1, names, "Give their folders too.")
    return found.str[0]


def _check_together(tables: Mapping[ImageTable, pd.DataFrame]) -> None:
    """Refuse an image that is listed twice, a true label that is no class, and a lack of train rows."""
    classes = {label for rows in tables.values() for label in rows.label}
    listed_in: dict[str, str] = {}  # the table that lists each file
    for table, rows in tables.items():
        files = rows.file.map(str)
        advice = "Keep one row for each image."
        refuse_rows(table.where, "an image that an earlier row lists", files.duplicated(), rows.name, advice)
        other_table = next((listed_in[file] for file in files if file in listed_in), None)
        if other_table:
            is_in_both = files.map(listed_in) == other_table
            refuse_rows(table.where, f"an image that {other_table} lists too", is_in_both, rows.name, advice)
        listed_in.update(dict.fromkeys(files, table.path))

        is_no_class = ~rows.truth.isin([*classes, ""])
        advice = "Use the labels' own spelling, or leave them empty."
        refuse_rows(table.where, "a true label that is no class", is_no_class, rows.truth, advice)

    if not any(rows.split.eq("train").any() for rows in tables.values()):
        last = list(tables)[-1]
        raise InputError(
            f"{last.where} has no train rows. Add some, or remove the split column to have splits made."
        )


def _listing(rows: pd.DataFrame, columns: Columns, notes: list[str], where: str) -> Listing:
    """Number the classes and groups, and list each split's images by name."""
    classes = distinct_values(rows.label, "--label", MAX_CLASSES, where)
    groups = distinct_values(rows.group, "--group", MAX_GROUP_VALUES, where)
    class_number = {name: number for number, name in enumerate(classes)}
    group_number = {name: number for number, name in enumerate(groups)}

    by_split: dict[str, list[ListedImage]] = {split: [] for split in SPLITS}
    for row in rows.sort_values("name").itertuples():
        image = ListedImage(
            name=row.name,
            label=class_number[row.label],
            scene=None,
            file=row.file,
            group=group_number[row.group],
            truth=class_number.get(row.truth, UNKNOWN),
            subject=row.subject,
        )
        by_split[row.split].append(image)
    return Listing(
        by_split={split: images for split, images in by_split.items() if images},
        class_names=classes,
        group_values=groups if columns.has_groups else [],
        columns=columns,
        notes=notes,
        class_folders=class_folders(rows.label, rows.file, classes),
    )
