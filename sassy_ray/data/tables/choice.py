"""Chooses which of a dataset's tables list its images."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

import pandas as pd

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data.columns import Columns
from sassy_ray.data.files import Tree
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.tables.columns import KNOWN_COLUMNS, find_image_column, find_split_column
from sassy_ray.data.tables.files import is_splits_file, table_name
from sassy_ray.data.tables.images import ImageFinder
from sassy_ray.data.tables.read_table import plain, read_cells


class TableRank(IntEnum):
    """How promising a table's name is. A table is read only if none of a better rank lists images."""

    USUAL = 0  # metadata or labels
    OTHER = 1
    OF_SPLITS = 2


@dataclass(frozen=True, eq=False)
class ImageTable:
    """A table that has a column of images."""

    path: str  # in the dataset's tree
    where: str  # the whole path, for messages
    split: str | None  # that its name or folder gives
    cells: pd.DataFrame
    image_column: str
    finder: ImageFinder

    def has_split_column(self) -> bool:
        return find_split_column(self.cells, self.where, [self.image_column]) is not None


def choose_tables(tree: Tree, tables: Mapping[str, str | None], given: Columns) -> list[ImageTable]:
    """Return at most one table that is named for no split, and then at most one for each split."""
    chosen: dict[str | None, ImageTable] = {}
    for split in (*SPLITS, None):
        paths = [path for path, named_for in tables.items() if named_for == split]
        if split is None and "train" in chosen:  # only a usual name competes with a table of train
            paths = [path for path in paths if _rank(path) == TableRank.USUAL]
        if table := _best_table(tree, paths, split, given):
            chosen[split] = table

    if None in chosen and "train" in chosen and not chosen[None].has_split_column():
        table = _only_table(tree, [chosen.pop(None), chosen.pop("train")], given)  # both would be train
        chosen[table.split] = table
    ordered = [chosen[split] for split in (None, *SPLITS) if split in chosen]
    if ordered:
        _require_train(ordered[0])
    return ordered


def _rank(path: str) -> TableRank:
    if table_name(path).lower() in ("metadata", "labels"):
        return TableRank.USUAL
    if is_splits_file(path):
        return TableRank.OF_SPLITS
    return TableRank.OTHER


def _best_table(tree: Tree, paths: list[str], split: str | None, given: Columns) -> ImageTable | None:
    """Return the table of images that has the best rank among these, if any lists images."""
    for rank in TableRank:
        read = [_read(tree, path, split, given) for path in paths if _rank(path) == rank]
        if with_images := [table for table in read if table]:
            return _only_table(tree, with_images, given)
    return None


def _read(tree: Tree, path: str, split: str | None, given: Columns) -> ImageTable | None:
    """Read a table, or return None if it has no column of images."""
    where = str(tree.file(path))
    finder = ImageFinder(tree, folder=path[: path.rfind("/") + 1])
    given_names = [plain(name) for name in (given.label, given.image_column) if name]
    cells = read_cells(tree.file(path), [*KNOWN_COLUMNS, *given_names])
    image_column = find_image_column(cells, given.image_column, where, finder.find)
    if image_column is None:
        return None
    if cells.empty:
        raise InputError(f"{where} has a header and no rows. Add a row for each image.")
    return ImageTable(path, where, split, cells, image_column, finder)


def _only_table(tree: Tree, tables: list[ImageTable], given: Columns) -> ImageTable:
    """Return the only table, or the only one that has the column of --label."""
    labelled = [table for table in tables if given.label and plain(given.label) in table.cells]
    candidates = labelled or tables
    if len(candidates) > 1:
        raise InputError(
            f"{tree.path} holds several tables of images: {first_few([table.path for table in tables])}. "
            "Pass one of them to --data, or name a column that only one has with --label."
        )
    return candidates[0]


def _require_train(first: ImageTable) -> None:
    if first.split in ("val", "test") and not first.has_split_column():
        raise InputError(
            f"{first.where} lists the {first.split} images, and no table lists the train images. "
            "Add one named train, or pass this table itself to --data to have all splits made from it."
        )
