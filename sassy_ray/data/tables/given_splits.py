"""The splits that a table's rows get from outside it: from another table, from lists, or from folders."""

from dataclasses import replace

import pandas as pd

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data.columns import NO_SPLIT, Columns
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.split_names import splits_among
from sassy_ray.data.tables.cells import refuse_rows, refuse_twins, without_twins
from sassy_ray.data.tables.choice import is_named_by, plainest
from sassy_ray.data.tables.files import folder_split, name_words, table_name
from sassy_ray.data.tables.images import below_shared_folder, normal_path
from sassy_ray.data.tables.split_columns import DROPPED, find_split_columns, read_splits, told_splits
from sassy_ray.data.tables.table import Table

OR_MAKE_THEM = f"pass --split-column {NO_SPLIT} to have splits made."


def shared_keys(table: Table, other: Table) -> tuple[pd.Series, pd.Series]:
    """Return what names a row in each of two tables: its image, or else the other's first column."""
    if table.image_column in other.cells:
        refuse_twins(other.cells, [table.image_column], other.where)
        keys = other.cells[table.image_column].map(normal_path)
        if table.names.isin(keys).all() or other.image_column != table.image_column:
            return table.names, keys
    key = other.image_column or other.cells.columns[0]
    if key in table.cells and key != table.image_column:
        refuse_twins(table.cells, [key], table.where)
        return table.cells[key].map(normal_path), other.names
    if table.names.isin(other.names).all() or table.packed is not None:
        return table.names, other.names
    return table.identities, other.identities


def from_table(table: Table, other: Table, given: Columns) -> pd.Series | None:
    """Return each row's split from another table, as CelebA has it, or None if that one gives no splits."""
    names = find_split_columns(other.cells, given, other.where, [other.image_column, table.image_column])
    if not names or other.cells.empty or len(names) == len(other.cells.columns):
        return None
    other_splits = read_splits(other.cells, names, given, other.where, has_header=not other.is_list)
    keys, other_keys = shared_keys(table, replace(other, cells=other.cells.drop(columns=names)))

    pairs = pd.DataFrame({"key": other_keys, "split": other_splits}).drop_duplicates()
    is_repeated = pairs.key.duplicated()
    advice = f"Keep one split for each, or {OR_MAKE_THEM}"
    refuse_rows(other.where, "a second split for an image", is_repeated, pairs.key, advice)
    splits = keys.map(pairs.set_index("key").split)
    advice = f"Add them there, under the same names, or {OR_MAKE_THEM}"
    refuse_rows(table.where, f"no split in {other.title}", splits.isna(), table.names, advice)
    return splits


def from_lists(table: Table, lists: list[Table], given: Columns) -> tuple[pd.Series | None, list[Table]]:
    """Return each row's split from lists that are named for splits, and the lists that name any of its rows.

    A row that no list names is dropped if train has a list, and else has an empty split.
    """
    lists = [each for each in lists if is_named_by(each, given)] or lists
    is_listed = {each: listed_rows(table, each) for each in lists}
    splits = pd.Series("", table.cells.index)
    used: list[Table] = []
    for split in SPLITS:
        rivals = plainest([each for each in lists if each.split == split and is_listed[each].any()])
        if not rivals:
            continue
        if len({tuple(is_listed[each]) for each in rivals}) > 1:
            raise InputError(
                f"{table.where} has several lists for {split}: {first_few([each.title for each in rivals])}. "
                "Name one for each split with --table."
            )
        chosen = rivals[0]
        is_taken = splits.ne("")
        if split == "val" and used and "val" in name_words(table_name(used[0].path)):
            is_taken = splits.eq("val")  # a list named trainval holds val too
        advice = f"Keep each in one list, or {OR_MAKE_THEM}"
        fault = f"an image that {chosen.title} shares with another list"
        refuse_rows(table.where, fault, is_listed[chosen] & is_taken, table.names, advice)
        splits = splits.mask(is_listed[chosen], split)
        used.append(chosen)

    if not used:
        return None, []
    if used[0].split == "train":
        return splits.replace("", DROPPED), used
    return splits, used


def listed_rows(table: Table, listed: Table) -> pd.Series:
    """Tell which rows a list names: by their images, or else by another column, such as patients."""
    if listed.image_column:
        is_listed = table.names.isin(listed.names)
        if is_listed.sum() == listed.names.nunique():
            return is_listed
        return is_listed | table.identities.isin(listed.identities)
    cells = without_twins(table.cells)
    entries = set(listed.names)
    matching = [name for name in cells if len(entries.intersection(cells[name].unique())) > len(entries) / 2]
    if len(matching) != 1:
        return pd.Series(False, cells.index)
    return cells[matching[0]].isin(entries)


def from_folders(files: pd.Series, given: Columns, where: str) -> pd.Series | None:
    """Return each file's split from its folders, or None unless some lie under val or test.

    A folder named train is not enough, since it may be a class's.
    """
    paths = pd.Series(below_shared_folder(files), files.index)
    splits = paths.map(folder_split).astype(object)
    if splits.isna().any() and given.split_column != NO_SPLIT:
        splits = splits.fillna(_by_other_names(paths, given))
    if not splits.isin(["val", "test"]).any():
        return None
    advice = "Move them into one, or say what their folder is, as in --split-values extra=train."
    refuse_rows(where, "an image outside the splits' folders", splits.isna(), paths, advice)
    return splits


def _by_other_names(paths: pd.Series, given: Columns) -> pd.Series:
    """Find splits in folders whose names tell only together, such as cars_train and cars_test."""
    folders = paths.map(lambda path: path.split("/")[:-1])
    names = set(folders.explode().dropna())
    among = splits_among(names)
    meanings = {name: split for split in among for name in among[split]} if "train" in among else {}
    told = told_splits(given)
    meanings |= {name: told[name.casefold()] for name in names if name.casefold() in told}
    return folders.map(lambda outermost_first: next(filter(None, map(meanings.get, outermost_first)), None))
