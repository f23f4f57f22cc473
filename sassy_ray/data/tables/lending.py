"""Completes a table from those beside it: with the columns that it lacks, and with its rows' splits."""

import re
from dataclasses import replace

import pandas as pd

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import shell_word
from sassy_ray.data.columns import NO_SPLIT, Columns
from sassy_ray.data.files import name_of
from sassy_ray.data.image_files import stem_of
from sassy_ray.data.tables import given_splits
from sassy_ray.data.tables.cells import Headers, plain, without_twins
from sassy_ray.data.tables.choice import Choice, is_named_by
from sassy_ray.data.tables.columns import IMAGE_SAMPLE, find_subject_columns, has_label_column
from sassy_ray.data.tables.files import is_splits_file, whole_name
from sassy_ray.data.tables.labels import label_columns
from sassy_ray.data.tables.split_columns import find_split_columns, refuse_doubtful_columns
from sassy_ray.data.tables.table import Table
from sassy_ray.data.unread_files import has_splits_in_json, may_list_splits

SPLITS_IN_YAML = re.compile(r"(split|partition).*\.ya?ml$")
UNREAD_SPLITS = re.compile(r"(split|partition|^test|_test).*\.(json|mat|pkl|pickle|np[yz]|lst|list)$")


class Lenders:
    """The tables and lists that were not chosen, and which of them have been of use."""

    def __init__(self, choice: Choice, given: Columns) -> None:
        self.spare = [table for table in choice.spare if not table.cells.empty]
        self.is_named = choice.is_named
        self.given = given
        self.used: dict[Table, set[str]] = {}  # with the columns that each lent

    def with_columns(self, table: Table) -> Table:
        """Add the subjects and the columns of options from a table of the same images, as ISIC has one."""
        given = self.given
        asked = [plain(name) for name in (*given.group, *given.subject, given.true_label) if name]
        for other in self._side_tables(table):
            wanted = asked
            if not given.subject and not find_subject_columns(table.cells, _roles(table, given)):
                wanted = asked + find_subject_columns(other.cells, _roles(other, given))
            lent = [name for name in dict.fromkeys(wanted) if name in other.cells and name not in table.cells]
            if not lent or not self._lists_all_of(other, table):
                continue
            keys, other_keys = given_splits.shared_keys(table, other)
            columns = without_twins(other.cells)[lent].set_axis(other_keys).loc[keys]
            cells = pd.concat([table.cells, columns.set_axis(table.cells.index)], axis=1)
            cells.attrs["headers"] = Headers(other.cells.attrs["headers"] | table.cells.attrs["headers"])
            table = replace(table, cells=cells)
            self.used.setdefault(other, set()).update(lent)
        return table

    def splits(self, table: Table, may_hold_all: bool) -> pd.Series | None:
        """Return each row's split from a file of splits, from lists, or from a table of the same images."""
        if self.given.split_column == NO_SPLIT or table.split in ("val", "test"):
            return None
        if may_hold_all and (splits := self._from_tables(table, self._splits_files())) is not None:
            return splits
        splits, lists = given_splits.from_lists(table, self.lists(), self.given)
        self.used |= {each: {each.cells.columns[0]} for each in lists}
        if splits is None and may_hold_all:
            others = [other for other in self._side_tables(table) if self._lists_all_of(other, table)]
            return self._from_tables(table, others)
        return splits

    def lists(self) -> list[Table]:
        """Return the lists that are named for splits."""
        return [table for table in self.spare if table.is_list and table.split]

    def refuse_unused_test_lists(self, table: Table) -> None:
        """Refuse a list for test that names no row, unless it is only of other images, without labels."""
        for other in self.lists():
            if other.split != "test" or other in self.used:
                continue
            is_of_other_images = table.split or any(other.finder.find_all(other.names.head(IMAGE_SAMPLE)))
            if len(other.cells.columns) > 1 or not is_of_other_images:
                raise _unmatched(other, table)

    def refuse_unused_splits_files(self, table: Table) -> None:
        """Refuse a file that is named for splits, and gives none in a way that is understood."""
        for other in self._splits_files():
            if other not in self.used and other.paths != table.paths:
                refuse_doubtful_columns(other.cells, other.cells.columns[1:], other.where)
                raise _unmatched(other, table)
        for path in table.finder.tree.children(table.finder.folder):
            if _may_hold_splits(path, table):
                raise InputError(
                    f"{table.finder.tree.file(path)} may give the splits, but is in no format that is read. "
                    "Save it as splits.csv, with the columns filename and split, "
                    f"or {given_splits.OR_MAKE_THEM}"
                )

    def refuse_unnamed_lists(self, table: Table) -> None:
        """Refuse lists that divide most of a table's rows among them, under names that say no split."""
        unnamed = [each for each in self.spare if each.is_list and not each.split and each.image_column]
        rows = {each: given_splits.listed_rows(table, each) for each in unnamed}
        parts = [each for each in unnamed if rows[each].any() and not rows[each].all()]
        if len(parts) < 2 or pd.concat(map(rows.get, parts), axis=1).sum(axis=1).eq(1).mean() <= 0.5:
            return
        told = [
            f"{whole_name(each.path)}={split}" for each, split in zip(parts, ("train", "test"), strict=False)
        ]
        raise InputError(
            f"{first_few([each.title for each in parts])} divide the rows of {table.where}, as splits would. "
            f"Say which is which, as in --split-values {' '.join(map(shell_word, told))}, "
            f"or {given_splits.OR_MAKE_THEM}"
        )

    def refuse_unused_labelled_tables(self, train: Table, label: str | None) -> None:
        """Refuse a table of other labelled images beside that of train, since it may be the test split."""
        if self.is_named or train.split != "train":
            return
        for other in self.spare:
            if other.split or not other.image_column or not label_columns(other.cells, label):
                continue
            if other.packed is not None or not other.identities.isin(train.identities).any():
                told = shell_word(f"{whole_name(other.path)}=test")
                raise InputError(
                    f"{other.where} lists other labelled images than {train.title}, and is named for no "
                    f"split. If it is the test split, pass --split-values {told}. "
                    f"Else {given_splits.OR_MAKE_THEM}"
                )

    def _splits_files(self) -> list[Table]:
        return [table for table in self.spare if is_splits_file(table.path) and not table.split]

    def _from_tables(self, table: Table, others: list[Table]) -> pd.Series | None:
        """Return the splits that the other tables agree on, if any gives some."""
        others = [other for other in others if is_named_by(other, self.given)] or others
        offered: dict[Table, pd.Series] = {}
        for other in others:
            if (splits := given_splits.from_table(table, other, self.given)) is not None:
                offered[other] = splits
        if len({tuple(splits) for splits in offered.values()}) > 1:
            raise InputError(
                f"{table.where} has several files of splits: "
                f"{first_few([other.title for other in offered])}. Name one with --table."
            )
        for other, splits in offered.items():
            names = find_split_columns(other.cells, self.given, other.where, [other.image_column])
            self.used.setdefault(other, set()).update(names)
            return splits
        return None

    def _side_tables(self, table: Table) -> list[Table]:
        """Return the tables of images that are no other version of a table that the user has named."""
        others = [other for other in self.spare if other.image_column and not other.is_list]
        if table.packed is not None:
            return []
        if self.is_named:
            return [other for other in others if not self._is_rival(other, table)]
        return others

    def _is_rival(self, other: Table, table: Table) -> bool:
        if has_label_column(other.cells) or label_columns(other.cells, self.given.label):
            return True
        return len(set(other.cells) & set(table.cells) - {table.image_column}) > 0

    @staticmethod
    def _lists_all_of(other: Table, table: Table) -> bool:
        keys, other_keys = given_splits.shared_keys(table, other)
        return other_keys.is_unique and bool(keys.isin(other_keys).all())


def _may_hold_splits(path: str, table: Table) -> bool:
    """Tell whether a file that is no table may give a table's splits: by its name, or by what it lists."""
    name = name_of(path)
    if UNREAD_SPLITS.search(name) or SPLITS_IN_YAML.search(name):
        return True
    tree = table.finder.tree
    if not name.endswith((".yaml", ".yml")) and not has_splits_in_json(tree, path):
        return False
    return may_list_splits(tree, path, set(table.names.map(stem_of)))


def _unmatched(other: Table, table: Table) -> InputError:
    return InputError(
        f"{other.where} seems to give splits, but not for the rows of {table.title}. "
        f"List the images in both, under the same names, or {given_splits.OR_MAKE_THEM}"
    )


def _roles(table: Table, given: Columns) -> Columns:
    return replace(given, image_column=table.image_column)
