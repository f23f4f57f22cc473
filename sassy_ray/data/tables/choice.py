"""Chooses which of a dataset's tables list its images. The others may lend columns or splits."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from sassy_ray.common.errors import InputError, first_few, unknown
from sassy_ray.data.columns import NO_SPLIT, Columns
from sassy_ray.data.files import Tree, reading
from sassy_ray.data.layout import IMAGE_SUFFIXES, SPLITS
from sassy_ray.data.tables.cells import plain
from sassy_ray.data.tables.columns import IMAGE_SAMPLE, has_label_column
from sassy_ray.data.tables.files import (
    JSON_LINES,
    OTHER_SPREADSHEETS,
    SUFFIXES,
    WORKBOOKS,
    images_home,
    is_splits_file,
    name_words,
    splits_by_name,
    table_name,
    tables_around,
    whole_name,
)
from sassy_ray.data.tables.labels import label_columns
from sassy_ray.data.tables.split_columns import find_split_columns, told_splits
from sassy_ray.data.tables.table import SHARD, Table, TableOpener, group_shards
from sassy_ray.data.tables.train_folders import table_of_train_folders

# Past these, the tables beside the one of --data are opened only if they are named for splits.
MOST_NEIGHBOURS = 20
LARGEST_NEIGHBOUR = 30 * 10**6  # bytes
SPLITS_OF_A_RUN = {"image", "split", "subject", "reason"}  # the columns of a run's tables/splits.csv


class TableRank(IntEnum):
    """How promising a table's name is. A table is chosen only if none of a better rank lists images."""

    USUAL = 0  # metadata or labels
    OTHER = 1
    OF_SPLITS = 2


@dataclass
class Choice:
    """What became of each table."""

    # At most one that is named for no split, and then at most one for each split.
    chosen: list[Table] = field(default_factory=list)
    spare: list[Table] = field(default_factory=list)  # the others that could be opened
    unopened: dict[str, str] = field(default_factory=dict)  # the reason, by the path
    is_named: bool = False  # whether --data or --table made the choice


def choose_tables(
    tree: Tree, paths: Mapping[str, str | None], given: Columns, is_named: bool, needs_train: bool = True
) -> Choice:
    """Open the tables at these paths and choose among them. With `is_named`, --data gave the only path."""
    choice = Choice(is_named=is_named)
    paths = {**_named_paths(tree, paths, given), **paths}
    neighbours = {}
    if is_named:
        neighbours = _as_told(_neighbours(tree, next(iter(paths))), given)
    else:
        paths = _as_told(paths, given)
    opener = TableOpener(tree, given)
    tables: list[Table] = []
    failures: dict[str, InputError] = {}
    splits = {**neighbours, **paths}
    for shards in group_shards(paths) + group_shards(neighbours):
        if export := _export_of(shards[0], paths, given):
            choice.unopened[shards[0]] = f"{export} has the same name, and is read instead"
            continue
        try:
            opened = opener.open(shards, splits[shards[0]])
        except InputError as error:
            failures[shards[0]] = error
            choice.unopened[shards[0]] = "it cannot be read as a table"
            continue
        is_chosen = is_named and shards[0] in paths
        if not is_chosen and any(SPLITS_OF_A_RUN.issubset(table.cells) for table in opened):
            choice.unopened[shards[0]] = "it has the splits of a run, which only --splits reads"
        else:
            tables += opened

    candidates = [table for table in tables if table.path in paths and _may_list_images(table, is_named)]
    if given.image_column:
        candidates = _with_image_column(candidates, plain(given.image_column))
    if given.split_column == NO_SPLIT and not is_named:
        candidates = [table for table in candidates if not (table.is_list and table.split)]
    if given.table:
        named = _named_tables(tables, failures, given)
        candidates = [table for table in candidates if table in named or not table.is_list]
        if any(table in named and not table.is_list for table in candidates):
            candidates = [table for table in candidates if table in named]
            choice.is_named = True
    choice.chosen = _choose(tree, _most_telling(candidates), given, needs_train)
    choice.spare = [table for table in tables if table not in choice.chosen]

    for path, failure in failures.items():
        if _is_needed(path, splits[path], path in paths, choice):
            raise failure
    return choice


def is_named_by(table: Table, given: Columns) -> bool:
    """Tell whether --table names a table, by its sheet, its path or its file's name."""
    names = {table.title, *table.paths, *map(posixpath.basename, table.paths)}
    return not names.isdisjoint(name.replace("\\", "/") for name in given.table)


def plainest(tables: list[Table]) -> list[Table]:
    """Return only test.csv if the others are named like test_hard.csv. Else return them all."""
    words = {table: set(name_words(table_name(table.title) or table.title)) for table in tables}
    for table in tables:
        if all(words[table] < words[other] for other in tables if other is not table):
            return [table]
    return tables


def _as_told(paths: Mapping[str, str | None], given: Columns) -> dict[str, str | None]:
    """Give each table the split that --split-values gives its name, if it does."""
    told = {name: split for name, split in told_splits(given).items() if split in SPLITS}
    return {path: told.get(whole_name(path).casefold(), split) for path, split in paths.items()}


def _named_paths(tree: Tree, paths: Mapping[str, str | None], given: Columns) -> dict[str, str | None]:
    """Return the files of --table that lie where no table is looked for."""
    known = {*paths, *map(posixpath.basename, paths)}
    names = [name for name in given.table if name.lower().endswith(SUFFIXES) and name not in known]
    return splits_by_name(names)


def _neighbours(tree: Tree, path: str) -> dict[str, str | None]:
    """Return the tables and lists beside the one that --data names."""
    beside = tables_around(tree, images_home(tree, path))
    beside.pop(path, None)
    neighbours = {}
    for other, split in beside.items():
        is_cheap = len(beside) <= MOST_NEIGHBOURS and _size(tree, other) <= LARGEST_NEIGHBOUR
        if (is_cheap or split or is_splits_file(other)) and not SHARD.search(other):
            neighbours[other] = split
    return neighbours


def _size(tree: Tree, path: str) -> int:
    with reading(tree.file(path)):
        return (tree.path / path).lstat().st_size


def _export_of(path: str, paths: Mapping[str, str | None], given: Columns) -> str | None:
    """Return the table that takes the place of a workbook with the same name, as labels.csv does."""
    stem, suffix = posixpath.splitext(path)
    if (
        given.table
        or path not in paths
        or suffix.lower() not in (*WORKBOOKS, *JSON_LINES, *OTHER_SPREADSHEETS)
    ):
        return None
    better = SUFFIXES[: SUFFIXES.index(suffix.lower())]
    return next((stem + other for other in better if stem + other in paths and other != ".txt"), None)


def _named_tables(tables: list[Table], failures: Mapping[str, InputError], given: Columns) -> list[Table]:
    """Return the tables of --table, or refuse a name that stands for none."""
    for name in given.table:
        for path, error in failures.items():
            if name in (path, posixpath.basename(path)):
                raise error
        if not any(is_named_by(table, Columns(table=[name])) for table in tables):
            raise InputError(f"--table: {unknown('table', name, [table.title for table in tables])}")
    return [table for table in tables if is_named_by(table, given)]


def _may_list_images(table: Table, is_named: bool) -> bool:
    """Tell whether a table has images, and is more than a list of some, such as those to be checked."""
    if not table.image_column:
        return False
    is_expected = is_named or table.split is not None or _rank(table.path) == TableRank.USUAL
    if len(table.cells.columns) == 1 and not is_expected:
        return False
    # A column named id is a table's images only if that table is expected to have some.
    sample = table.names.head(IMAGE_SAMPLE)
    if table.packed is not None or table.cells.empty or sample.str.lower().str.endswith(IMAGE_SUFFIXES).any():
        return True
    return is_named or table.split is not None or any(table.finder.find_all(sample))


def _with_image_column(tables: list[Table], column: str) -> list[Table]:
    """Return the tables that have this column. If any has, val and test may name theirs otherwise."""
    if not any(table.image_column == column for table in tables):
        return []
    return [table for table in tables if table.image_column == column or table.split in ("val", "test")]


def _most_telling(tables: list[Table]) -> list[Table]:
    """Return those with a header, or else the lists with labels, or else all. The rest may give splits."""
    with_header = [table for table in tables if not table.is_list]
    with_fields = [table for table in tables if len(table.cells.columns) > 1]
    return with_header or with_fields or tables


def _rank(path: str) -> TableRank:
    if table_name(path).lower() in ("metadata", "labels"):
        return TableRank.USUAL
    if is_splits_file(path):
        return TableRank.OF_SPLITS
    return TableRank.OTHER


def _choose(tree: Tree, tables: list[Table], given: Columns, needs_train: bool) -> list[Table]:
    chosen: dict[str | None, Table] = {}
    for split in (*SPLITS, None):
        rivals = [table for table in tables if table.split == split]
        if split is None and "train" in chosen:  # only a usual name competes with a table of train
            rivals = [table for table in rivals if _rank(table.path) == TableRank.USUAL]
        if rivals:
            chosen[split] = _best(tree, rivals, given)

    if None in chosen and "train" in chosen and not _has_split_column(chosen[None], given):
        table = _only(tree, [chosen.pop(None), chosen.pop("train")], given)  # both would be train
        chosen[table.split] = table
    ordered = [chosen[split] for split in (None, *SPLITS) if split in chosen]
    for table in ordered:
        if table.cells.empty:
            raise InputError(f"{table.where} has a header and no rows. Add a row for each image.")
    if ordered and ordered[0].split in ("val", "test") and not _has_split_column(ordered[0], given):
        if train := table_of_train_folders(tree, ordered[0]):
            return [train, *ordered]
        if needs_train:
            raise InputError(
                f"{ordered[0].where} lists the {ordered[0].split} images, and no table lists the train "
                "images. Add one named train, or pass this table itself to --data to have all splits made "
                "from it."
            )
    return ordered


def _best(tree: Tree, rivals: list[Table], given: Columns) -> Table:
    """Choose among the tables of one split: by --label, by their names, and by which has the labels."""
    rivals = [table for table in rivals if label_columns(table.cells, given.label)] or rivals
    best_rank = min(_rank(table.path) for table in rivals)
    rivals = [table for table in rivals if _rank(table.path) == best_rank]
    if len(rivals) > 1 and len({frozenset(table.names) for table in rivals}) == 1:
        rivals = [table for table in rivals if has_label_column(table.cells)] or rivals
    return _only(tree, plainest(rivals) if rivals[0].split else rivals, given)


def _only(tree: Tree, tables: list[Table], given: Columns) -> Table:
    """Return the only table, or the only one that has the column of --label."""
    candidates = [table for table in tables if label_columns(table.cells, given.label)] or tables
    if len(candidates) > 1:
        raise InputError(
            f"{tree.path} holds several tables of images: {first_few([table.title for table in tables])}. "
            "Name those to read with --table, or a column that only one has with --label."
        )
    return candidates[0]


def _has_split_column(table: Table, given: Columns) -> bool:
    return bool(find_split_columns(table.cells, given, table.where, [table.image_column]))


def _is_needed(path: str, split: str | None, is_candidate: bool, choice: Choice) -> bool:
    """Tell whether a file that cannot be read might have been chosen, or might have given the splits."""
    is_text = path.lower().endswith(".txt")
    if choice.is_named and choice.chosen:
        return is_splits_file(path) or (is_text and split is not None)
    if choice.is_named:
        return is_candidate
    if is_splits_file(path):
        return True
    ranks = {table.split: _rank(table.path) for table in choice.chosen}
    if split is None and (is_text or path.lower().endswith(OTHER_SPREADSHEETS) or "train" in ranks):
        return _rank(path) == TableRank.USUAL
    return _rank(path) <= ranks.get(split, TableRank.OF_SPLITS)
