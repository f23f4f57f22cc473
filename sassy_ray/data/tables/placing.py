"""Gives each row of the chosen tables its file and its split."""

from dataclasses import dataclass, field, replace

import pandas as pd

from sassy_ray.common.errors import InputError, first_few, unknown
from sassy_ray.common.terminal import count
from sassy_ray.data.columns import Columns
from sassy_ray.data.tables import given_splits
from sassy_ray.data.tables.cells import plain
from sassy_ray.data.tables.columns import LABEL_COLUMNS, used_columns
from sassy_ray.data.tables.lending import Lenders
from sassy_ray.data.tables.split_columns import (
    DROPPED,
    find_split_columns,
    read_splits,
    refuse_doubtful_columns,
)
from sassy_ray.data.tables.table import Table, missing_shards


@dataclass(eq=False)
class Part:
    """A chosen table, with what is known of its rows so far."""

    table: Table
    rows: pd.DataFrame  # with name, files (how many fit), file and split, and later label, group and truth
    split_columns: list[str]
    has_given_splits: bool  # from a column, another table or lists
    notes: list[str] = field(default_factory=list)
    left_out: str = ""  # why, if the whole table is

    @property
    def cells(self) -> pd.DataFrame:
        """The cells of the rows that are still kept."""
        if len(self.rows) == len(self.table.cells):
            return self.table.cells
        return self.table.cells.loc[self.rows.index]

    @property
    def taken(self) -> list[str]:
        """The columns of the image and the split."""
        return [self.table.image_column, *self.split_columns]

    def drop(self, is_dropped: pd.Series, reason: str) -> None:
        """Leave these rows out, and say so."""
        if is_dropped.any():
            names = self.rows.name[is_dropped].tolist()
            self.notes.append(
                f"Left out {count(len(names), 'row')} of {self.table.title} {reason}: {first_few(names, 3)}."
            )
            self.rows = self.rows[~is_dropped].copy()


def place_tables(tables: list[Table], given: Columns, lenders: Lenders) -> list[Part]:
    """Return a part for each table. One is left out if a table of the whole dataset has given its split."""
    parts: list[Part] = []
    for table in tables:
        if parts and not tables[0].split and parts[0].rows.split.eq(table.split).any():
            reason = f"{tables[0].title} gives the {table.split} split"
            parts.append(Part(table, pd.DataFrame(), [], False, left_out=reason))
            continue
        part = _place_rows(lenders.with_columns(table), given, lenders, [each.split for each in tables])
        part.drop(part.rows.split.eq(DROPPED), "in no split")
        if missing := missing_shards(table):
            part.notes.append(f"{table.title} is read without {count(missing, 'other shard')} of its split.")
        parts.append(part)
    return parts


def with_split_column(columns: Columns, parts: list[Part], lenders: Lenders) -> Columns:
    """Add the column that gave the splits, or refuse a --split-column that no table has."""
    asked = columns.split_column
    tables = [*(part.table for part in parts), *lenders.used]
    if asked and not any(plain(asked) in table.cells for table in tables):
        raise InputError(
            f"--split-column: {tables[0].where} has an {unknown('column', asked, tables[0].cells)}"
        )
    found = next((part.split_columns for part in parts if part.split_columns), [])
    if len(found) == 1 and not asked:
        return replace(columns, split_column=found[0])
    return columns


def refuse_unread_splits(parts: list[Part], columns: Columns, lenders: Lenders) -> None:
    """Refuse to make a test split where a column or a file that was not used may give one."""
    if any(part.rows.split.eq("test").any() for part in parts):
        return
    lenders.refuse_unused_test_lists(parts[0].table)
    if any(part.has_given_splits or part.rows.split.eq("val").any() for part in parts):
        return
    for part in parts:
        used = used_columns(part.table.cells, columns).union(part.taken)
        unused = [name for name in part.table.cells if name not in used]
        refuse_doubtful_columns(part.table.cells, unused, part.table.where)
    lenders.refuse_unused_splits_files(parts[0].table)
    lenders.refuse_unnamed_lists(parts[0].table)
    lenders.refuse_unused_labelled_tables(parts[0].table, columns.label)


def _place_rows(table: Table, given: Columns, lenders: Lenders, all_splits: list[str | None]) -> Part:
    """Find each row's file and split.

    The split comes from the first of these that gives one: a column, another table or lists, the images'
    folders, and the table's name. It is train if none does. `all_splits` are those of all the tables' names.
    """
    taken = {table.image_column, *used_columns(table.cells, given)}
    if not given.label:
        taken.update(LABEL_COLUMNS)
    columns = find_split_columns(table.cells, given, table.where, taken)
    is_alone = len(all_splits) == 1
    may_hold_all = is_alone or not table.split
    if columns:
        held_out = None
        if table.split == "val" or (table.split != "test" and "test" in all_splits):
            held_out = "val"
        splits = read_splits(table.cells, columns, given, table.where, not table.is_list, held_out)
    else:
        splits = lenders.splits(table, may_hold_all)
    has_given_splits = splits is not None
    if splits is None:
        splits = pd.Series("", table.cells.index)

    by_name = table.split or "train"
    has_unknown_splits = is_alone and not table.split
    files = table.find_files(splits if has_unknown_splits else splits.replace("", by_name))
    rows = pd.DataFrame({"name": table.names, "files": files.map(len), "split": splits})
    rows["file"] = files.map(lambda found: found[0] if found else None)

    is_open = rows.split.eq("") & rows.files.eq(1)
    if may_hold_all and is_open.any() and table.packed is None:
        by_folder = given_splits.from_folders(rows.file[rows.files.eq(1)], given, table.where)
        if by_folder is not None:
            if has_given_splits:  # what a flag leaves out of val is not val
                by_folder = by_folder.mask(by_folder.isin(splits), "train")
            rows.loc[is_open, "split"] = by_folder[is_open]
    rows["split"] = rows.split.replace("", by_name)
    return Part(table, rows, columns, has_given_splits)
