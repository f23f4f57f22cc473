"""Which of a dataset's tables list its images."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data.dataset import Columns
from sassy_ray.data.files import Tree
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.tables.columns import KNOWN, image_column, split_column
from sassy_ray.data.tables.files import is_splits_file, stem
from sassy_ray.data.tables.images import Images
from sassy_ray.data.tables.read_table import plain, read_sheet

USUAL, OTHER, OF_SPLITS = RANKS = range(3)  # a table is read only if none of a better rank lists images


@dataclass(frozen=True, eq=False)
class Table:
    path: str
    where: str  # for messages
    split: str | None  # that its name or folder gives
    cells: pd.DataFrame
    image: str  # the column
    images: Images

    def has_split_column(self) -> bool:
        return bool(split_column(self.cells, self.where, [self.image]))


def choose_tables(tree: Tree, tables: Mapping[str, str | None], given: Columns) -> list[Table]:
    """At most one that is named for no split, and then at most one for each split."""
    chosen: dict[str | None, Table] = {}
    for split in (*SPLITS, None):
        for rank in [USUAL] if not split and "train" in chosen else RANKS:
            paths = [path for path in tables if tables[path] == split and _rank(path) == rank]
            if found := [table for path in paths if (table := _read(tree, path, split, given))]:
                chosen[split] = _one(tree, found, given)
                break
    if None in chosen and "train" in chosen and not chosen[None].has_split_column():
        table = _one(tree, [chosen.pop(None), chosen.pop("train")], given)
        chosen[table.split] = table
    ordered = [chosen[split] for split in (None, *SPLITS) if split in chosen]
    if ordered and (first := ordered[0]).split in ("val", "test") and not first.has_split_column():
        raise InputError(
            f"{first.where} lists the {first.split} images, and no table lists the train images. "
            "Add one named train, or pass this table itself to --data to have all splits made from it."
        )
    return ordered


def _rank(path: str) -> int:
    if stem(path).lower() in ("metadata", "labels"):
        return USUAL
    return OF_SPLITS if is_splits_file(path) else OTHER


def _read(tree: Tree, path: str, split: str | None, given: Columns) -> Table | None:
    """None if it has no column of images."""
    where, images = str(tree.file(path)), Images(tree, path[: path.rfind("/") + 1])
    header = [*KNOWN, *(plain(name) for name in (given.label, given.image) if name)]
    cells = read_sheet(tree.file(path), header)
    if not (image := image_column(cells, given.image, where, images.find)):
        return None
    if cells.empty:
        raise InputError(f"{where} has a header and no rows. Add a row for each image.")
    return Table(path, where, split, cells, image, images)


def _one(tree: Tree, found: list[Table], given: Columns) -> Table:
    labelled = [table for table in found if given.label and plain(given.label) in table.cells]
    if len(labelled or found) > 1:
        raise InputError(
            f"{tree.path} holds several tables of images: {first_few([table.path for table in found])}. "
            "Pass one of them to --data, or name a column that only one has with --label."
        )
    return (labelled or found)[0]
