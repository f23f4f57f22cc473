"""The split that a source gives each row of a table: in a column, in a file of splits, or by folders."""

import pandas as pd

from sassy_ray.data.layout import SPLIT_WORDS, SPLITS
from sassy_ray.data.tables.choice import ImageTable
from sassy_ray.data.tables.columns import KNOWN_COLUMNS, find_image_column, find_split_column, refuse_twins
from sassy_ray.data.tables.files import folder_split, is_splits_file, tables_in
from sassy_ray.data.tables.images import below_shared_folder, normal_path
from sassy_ray.data.tables.read_table import read_cells, refuse_rows, tidy

# The split that each word or number in a cell stands for.
SPLIT_CELLS = SPLIT_WORDS | {str(number): split for number, split in enumerate(SPLITS)}


def from_column(cells: pd.DataFrame, where: str, taken: list[str | None]) -> pd.Series | None:
    """Return each row's split from a column that is none of `taken`, or None if there is no such column."""
    column = find_split_column(cells, where, taken)
    if column is None:
        return None
    splits = tidy(cells[column]).str.casefold().map(SPLIT_CELLS)
    advice = "Use train, val and test, or 0, 1 and 2."
    refuse_rows(where, "an unknown split", splits.isna(), cells[column], advice)
    return splits


def splits_files(table: ImageTable) -> list[str]:
    """List the tables beside this one whose names say that they hold the splits."""
    beside = tables_in(table.finder.tree, table.finder.folder)
    return [path for path in beside if is_splits_file(path) and path != table.path]


def from_file(table: ImageTable, path: str) -> pd.Series | None:
    """Return each row's split from another table, as CelebA has it, or None if that one gives no splits."""
    file = table.finder.tree.file(path)
    where = str(file)
    other = read_cells(file, KNOWN_COLUMNS)
    if other.empty:
        return None
    other_splits = from_column(other, where, [table.image_column])
    if other_splits is None:
        return None
    other = other.drop(columns=find_split_column(other, where, [table.image_column]))
    other_key = _key_column(table, other, where)
    if other_key is None:
        return None
    own_key = other_key if other_key in table.cells else table.image_column
    refuse_twins(other, [other_key], where)
    refuse_twins(table.cells, [own_key], table.where)

    pairs = pd.DataFrame({"name": other[other_key].map(normal_path), "split": other_splits}).drop_duplicates()
    is_repeated = pairs.name.duplicated()
    refuse_rows(where, "a second split for an image", is_repeated, pairs.name, "Keep one split for each.")
    splits = table.cells[own_key].map(normal_path).map(pairs.set_index("name").split)
    advice = "Add them there, under the same names."
    refuse_rows(table.where, f"no split in {path}", splits.isna(), table.cells[own_key], advice)
    return splits


def _key_column(table: ImageTable, other: pd.DataFrame, where: str) -> str | None:
    """Return the column by which a file of splits names a table's rows: its images, or else its first."""
    if table.image_column in other:
        return table.image_column
    return find_image_column(other, None, where, table.finder.find) or next(iter(other), None)


def from_folders(files: pd.Series, where: str) -> pd.Series | None:
    """Return each file's split from its folders, or None unless some lie under val or test.

    A folder named train is not enough, since it may be a class's.
    """
    paths = pd.Series(below_shared_folder(files), files.index)
    splits = paths.map(folder_split)
    if not splits.isin(["val", "test"]).any():
        return None
    advice = "Move them into one, or add a split column."
    refuse_rows(where, "an image outside the splits' folders", splits.isna(), paths, advice)
    return splits
