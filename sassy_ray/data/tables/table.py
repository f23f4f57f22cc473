"""Opens the files that may be tables of a dataset's images."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import pandas as pd

from sassy_ray.common.errors import InputError
from sassy_ray.data.columns import Columns
from sassy_ray.data.files import File, Folder, Tree
from sassy_ray.data.tables import limits, parquet
from sassy_ray.data.tables.cells import header_of, plain, refuse_twins, without_twins
from sassy_ray.data.tables.columns import IMAGE_COLUMNS, LISTED, find_image_column, find_packed_column
from sassy_ray.data.tables.files import images_home, is_text_file, splits_by_name, table_name
from sassy_ray.data.tables.formats import IMAGE_SUFFIX
from sassy_ray.data.tables.images import ImageFinder, normal_path
from sassy_ray.data.tables.read_table import Sheet, read_sheets, sheet_of
from sassy_ray.data.tables.text_files import read_numbered_list, read_txt

SHARD = re.compile(r"(-\d+-of-(\d+)[\w-]*|(?<![^/])(part-)?\d+)\.parquet$")
NUMBERED_LISTS = ("images.txt", "train_test_split.txt")  # which come together


@dataclass(frozen=True, eq=False)
class Table:
    """A table, a sheet of a workbook, a list of images, or all the shards of a split."""

    paths: list[str]  # in the dataset's tree
    title: str  # its path, or its sheet's name
    where: str  # the whole path, for messages
    split: str | None  # that its name or folder gives
    cells: pd.DataFrame
    image_column: str  # empty if it has none
    finder: ImageFinder
    unread: dict[str, str] = field(default_factory=dict)  # the columns that are no cells, with the reason
    packed: pd.Series | None = None  # each row's image, if the table holds them itself

    @property
    def path(self) -> str:
        return self.paths[0]

    @property
    def is_list(self) -> bool:
        """Whether it has no header, or no column besides the images."""
        return LISTED in self.cells or (len(self.cells.columns) == 1 and self.packed is None)

    @cached_property
    def names(self) -> pd.Series:
        """Each row's name for its image. In a table without images, its first cell."""
        cells = without_twins(self.cells)
        return cells[self.image_column or cells.columns[0]].map(normal_path)

    def find_files(self, splits: Iterable[str | None]) -> pd.Series:
        """Return the files that each row may stand for. Its split tells files of the same name apart."""
        if self.packed is not None:
            return self.packed.map(lambda file: [file])
        return pd.Series(self.finder.find_all(self.names, splits), self.cells.index, object)

    @cached_property
    def identities(self) -> pd.Series:
        """Each row's file as text, or else its name. So two tables may spell an image differently."""
        found = self.find_files([self.split] * len(self.cells))
        texts = [
            str(files[0]) if len(files) == 1 else name for files, name in zip(found, self.names, strict=True)
        ]
        return pd.Series(texts, self.cells.index, str)


class TableOpener:
    """Opens the tables of one dataset, which share the indexes of its images."""

    def __init__(self, tree: Tree, given: Columns) -> None:
        self.tree = tree
        self.given = given
        self._finders: dict[str, ImageFinder] = {}

    def open(self, paths: list[str], split: str | None) -> list[Table]:
        """Return the tables in a file, or the one table of several shards."""
        if len(paths) == 1:
            return self._tables_in(paths[0], split)
        shards: list[Table] = []
        for path in paths:
            shards += self._tables_in(path, split)
            rows = sum(len(shard.cells) for shard in shards)
            limits.refuse_large(f"{self.tree.file(path)}, with the shards before it,", rows=rows)
        return [_joined(shards)] if shards else []

    def _tables_in(self, path: str, split: str | None) -> list[Table]:
        file = self.tree.file(path)
        finder = self._finder(path)
        if self._is_numbered_list(path):
            sheets = [read_numbered_list(file)]
        elif is_text_file(path):
            sheets = [read_txt(file, split, finder.names_file)]
        else:
            sheets = read_sheets(file)
        tables = [self._table(path, split, sheet, finder) for sheet in sheets if len(sheet.cells.columns)]
        if len(tables) < 2:
            return tables

        by_name = splits_by_name([f"{sheet.name}.sheet" for sheet in sheets])
        if sum(bool(table.image_column) for table in tables) < 2:
            by_name = dict.fromkeys(by_name)
        return [
            replace(table, title=sheet.name, where=f"{file}, sheet {sheet.name}", split=named or split)
            for table, sheet, named in zip(tables, sheets, by_name.values(), strict=True)
        ]

    def _is_numbered_list(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        if name not in NUMBERED_LISTS:
            return False
        beside = self.tree.children(f"{folder}/" if folder else "")
        return {*NUMBERED_LISTS, "image_class_labels.txt"} <= set(map(posixpath.basename, beside))

    def _table(self, path: str, split: str | None, sheet: Sheet, finder: ImageFinder) -> Table:
        file = self.tree.file(path)
        where = str(file)
        cells = sheet.cells
        column = find_packed_column(sheet.packed, self.given.image_column, where)
        if column and parquet.holds_bytes(file, header_of(cells, column)):
            return _with_packed_images(Table([path], path, where, split, cells, column, finder), file, sheet)

        column = find_image_column(cells, self.given.image_column, where, finder)
        if column and _header_is_an_image(cells, column, finder):
            if len(cells.columns) > 1:
                raise InputError(f"{where} has no header. Add a first row such as filename,label.")
            names = [header_of(cells, column), *cells[column]]
            cells = sheet_of(file, enumerate([[name] for name in [LISTED, *names]])).cells
            column = LISTED
        refuse_twins(cells, [column], where)
        return Table([path], path, where, split, cells, column or "", finder, sheet.unread)

    def _finder(self, path: str) -> ImageFinder:
        folder = path[: path.rfind("/") + 1]
        if folder not in self._finders:
            if self.given.image_folder:
                self._finders[folder] = self._finder_in_given_folder(folder, self.given.image_folder)
            else:
                self._finders[folder] = ImageFinder(self.tree, images_home(self.tree, path), folder)
        return self._finders[folder]

    def _finder_in_given_folder(self, table_folder: str, given: str) -> ImageFinder:
        """Look for --image-folder from the table's folder, and then from the dataset's."""
        for start in table_folder, images_home(self.tree, table_folder):
            folder = normal_path(posixpath.join(start, given))
            if isinstance(self.tree, Folder):
                if (self.tree.path / folder).is_dir():
                    return ImageFinder(Folder(Path(os.path.normpath(self.tree.path / folder))), "", "")
            elif any(member.startswith(f"{folder}/") for member in self.tree.members):
                return ImageFinder(self.tree, f"{folder}/", f"{folder}/")
        raise InputError(
            f"--image-folder: there is no {given} in {self.tree.file(table_folder)}. Correct the path."
        )


def group_shards(paths: Iterable[str]) -> list[list[str]]:
    """Put together the shards of each Parquet table, which are named like train-00000-of-00002."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(SHARD.sub("*", path), []).append(path)
    return list(groups.values())


def missing_shards(table: Table) -> int:
    """Return how many of the shards that a table's name announces are not among its files."""
    shard = SHARD.search(table.path)
    return max(0, int(shard[2]) - len(table.paths)) if shard and shard[2] else 0


def _header_is_an_image(cells: pd.DataFrame, column: str, finder: ImageFinder) -> bool:
    header = header_of(cells, column)
    if plain(header) in IMAGE_COLUMNS or without_twins(cells)[column].eq(header).any():
        return False
    return bool(re.search(f"{IMAGE_SUFFIX.pattern}$", header.lower())) or finder.names_file(header)


def _with_packed_images(table: Table, file: File, sheet: Sheet) -> Table:
    """Give each row its image. One that was stored without a path is named by its file and its row."""
    cells = table.cells.drop(columns=[name for name in sheet.packed if name != table.image_column])
    spool = parquet.packed_images(file, header_of(cells, table.image_column))
    packed = pd.Series([spool.file(row - 1, f"row {row}") for row in cells.index], cells.index, object)
    names = cells[table.image_column]
    if names.eq("").any() or not names.is_unique:
        cells[table.image_column] = _places(table)
    unread = dict.fromkeys(set(sheet.packed) - {table.image_column}, "it holds other images")
    return replace(table, cells=cells, packed=packed, unread=sheet.unread | unread)


def _places(table: Table) -> list[str]:
    return [f"{table_name(table.path)}/{row:07}" for row in table.cells.index]


def _joined(shards: list[Table]) -> Table:
    """Make one table of its shards, with its rows numbered through."""
    first = shards[0]
    for shard in shards:
        if not shard.cells.columns.equals(first.cells.columns):
            raise InputError(f"{shard.where} has other columns than {first.path}. Fetch or write it again.")
    index = pd.RangeIndex(1, sum(len(shard.cells) for shard in shards) + 1)
    cells = pd.concat([shard.cells for shard in shards]).set_axis(index)
    packed = None
    if first.packed is not None:
        packed = pd.concat([shard.packed for shard in shards]).set_axis(index)
        if not cells[first.image_column].is_unique:
            cells[first.image_column] = [place for shard in shards for place in _places(shard)]
    return replace(first, paths=[shard.path for shard in shards], cells=cells, packed=packed)
