"""The split of each row of a table, from a column, from a file of splits, or from the images' folders."""

import pandas as pd

from sassy_ray.data.layout import SPLIT_WORDS, SPLITS
from sassy_ray.data.tables.choice import Table
from sassy_ray.data.tables.columns import KNOWN, image_column, refuse_twins, split_column
from sassy_ray.data.tables.files import folder_split, is_splits_file, tables_in
from sassy_ray.data.tables.images import below_shared_folder, spelled
from sassy_ray.data.tables.read_table import read_sheet, refuse_rows, tidy


def from_column(cells: pd.DataFrame, where: str, taken: list[str | None]) -> pd.Series | None:
    if not (column := split_column(cells, where, taken)):
        return None
    words = cells[column]
    found = tidy(words).str.casefold().map(SPLIT_WORDS | {str(n): name for n, name in enumerate(SPLITS)})
    refuse_rows(where, "an unknown split", found.isna(), words, "Use train, val and test, or 0, 1 and 2.")
    return found


def splits_files(table: Table) -> list[str]:
    beside = tables_in(table.images.tree, table.images.folder)
    return [path for path in beside if is_splits_file(path) and path != table.path]


def from_file(table: Table, path: str) -> pd.Series | None:
    """From a table beside it, as CelebA has. None if that one has no column of splits."""
    where = str(file := table.images.tree.file(path))
    other = read_sheet(file, KNOWN)
    if other.empty or (splits := from_column(other, where, [table.image])) is None:
        return None
    other = other.drop(columns=split_column(other, where, [table.image]))
    key = table.image if table.image in other else image_column(other, None, where, table.images.find)
    if not (key := key or next(iter(other), None)):
        return None
    own = key if key in table.cells else table.image
    refuse_twins(other, [key], where)
    refuse_twins(table.cells, [own], table.where)
    pairs = pd.DataFrame({"name": other[key].map(spelled), "split": splits}).drop_duplicates()
    twice = pairs.name.duplicated()
    refuse_rows(where, "a second split for an image", twice, pairs.name, "Keep one split for each.")
    found = table.cells[own].map(spelled).map(pairs.set_index("name").split)
    advice = "Add them there, under the same names."
    refuse_rows(table.where, f"no split in {path}", found.isna(), table.cells[own], advice)
    return found


def from_folders(files: pd.Series, where: str) -> pd.Series | None:
    """None unless some files lie under a val or test folder. One named train may be a class's."""
    paths = pd.Series(below_shared_folder(files), files.index)
    if not (found := paths.map(folder_split)).isin(["val", "test"]).any():
        return None
    advice = "Move them into one, or add a split column."
    refuse_rows(where, "an image outside the splits' folders", found.isna(), paths, advice)
    return found
