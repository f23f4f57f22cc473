"""Joins the subjects of all the tables that were read, and warns of those that may lie in two splits."""

import pandas as pd

from sassy_ray.data.columns import NO_SUBJECT, Columns
from sassy_ray.data.tables.columns import doubtful_subject_columns, find_subject_columns
from sassy_ray.data.tables.subjects import lies_within, names_any_subject, subject_cells, subject_names


class Subjects:
    """The subjects in the cells of several tables, which are known by their titles."""

    def __init__(self, tables: dict[str, pd.DataFrame], columns: Columns) -> None:
        self.tables = tables
        self.columns = columns

    def names(self) -> list[str] | str:
        """Return the subject of each row, or "" for all if none is known."""
        if not self.columns.has_subjects:
            return ""
        columns = self.columns.subject
        return subject_names(pd.DataFrame({name: self._in_all_tables(name) for name in columns}), columns)

    def lacking(self) -> dict[str, str]:
        """Return each table that lacks a subject column of another's, or leaves it empty, with its name."""
        if len(self.tables) == 1:
            return {}
        names = self.columns.subject
        if not self.columns.has_subjects:  # the first table has none, but a later one may
            names = [
                name for cells in self.tables.values() for name in find_subject_columns(cells, self.columns)
            ]
        lacking = {}
        for title, cells in self.tables.items():
            if absent := [name for name in names if not names_any_subject(subject_cells(cells, name))]:
                lacking[title] = absent[0]
        return lacking

    def notes(self, given: Columns) -> list[str]:
        """Warn of each way in which a subject may still lie in two splits."""
        if given.subject == [NO_SUBJECT]:
            return []
        notes = [
            f"{title} has no column {name}, or an empty one, so its subjects may be in another split "
            "too. Add that column to it."
            for title, name in self.lacking().items()
        ]
        first = next(iter(self.tables.values()))
        used = self.columns.subject if self.columns.has_subjects else []
        if not given.subject:
            for name in doubtful_subject_columns(first, self.columns):
                notes.append(
                    f"Column {name} was not taken for subjects, as its cells do not look like ids. If images "
                    f"that share its value must stay in one split, pass --subject {' '.join([*used, name])}."
                )
        else:
            for name in find_subject_columns(first, self.columns):
                if name not in used and not lies_within(self._in_all_tables(name), self.names()):
                    notes.append(
                        f"Column {name} holds subjects, but --subject leaves it out, so they may lie in two "
                        f"splits. To keep each in one, pass --subject {' '.join([*used, name])}."
                    )
        return notes

    def _in_all_tables(self, subject: str) -> pd.Series:
        return pd.concat((subject_cells(cells, subject) for cells in self.tables.values()), ignore_index=True)
