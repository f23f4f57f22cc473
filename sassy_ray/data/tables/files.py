"""Finds the tables that may describe a dataset, and what their names say. It opens none of them."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import Folder, Tree, open_tree, subfolders
from sassy_ray.data.layout import SPLIT_WORDS, SPLITS, find_layout, split_folders

SUFFIXES = (".csv", ".tsv", ".parquet")
FILLER = re.compile("labels?|images?|imgs?|data|set|seg")  # words that say no split, as in test_images
NOT_DATA = re.compile(r"^~\$|submission")  # a spreadsheet's lock file, or a competition's sample answers
SEARCH_DEPTH = 5  # folders, each alone in the last, in which tables are looked for


def is_table(path: Path) -> bool:
    """Tell whether `--data` is read from a table when no option names a column."""
    _, tables = find_tables(path)
    return bool(tables) and not has_labelled_folders(path)


def has_labelled_folders(path: Path) -> bool:
    """Tell whether there are three splits that show their labels. Those win over any table beside them."""
    with suppress(InputError):
        layout = find_layout(path)
        return len(layout.splits) == len(SPLITS) and layout.shows_labels()
    return False


def find_tables(path: Path) -> tuple[Tree, dict[str, str | None]]:
    """Return the tree at a path and the tables in it, each with the split that its name or folder gives."""
    if path.suffix.lower() in SUFFIXES and not path.is_dir():
        return Folder(path.parent), {path.name: None}
    tree = open_tree(path)
    root = ""
    for _ in range(SEARCH_DEPTH):
        splits = split_folders(tree, root)
        tables = _splits_by_name(tables_in(tree, root))
        for split, folder in splits.items():
            tables.update(dict.fromkeys(tables_in(tree, folder), split))
        if tables or splits:
            return tree, tables
        inner = subfolders(tree, root)
        if len(inner) != 1:
            break
        root = inner[0]
    return tree, {}


def tables_in(tree: Tree, folder: str) -> list[str]:
    """List the tables in a folder that may hold data."""
    tables = (path for path in tree.children(folder) if path.lower().endswith(SUFFIXES))
    return sorted(path for path in tables if not NOT_DATA.search(table_name(path).lower()))


def table_name(path: str) -> str:
    """Return a table's file name without its extension."""
    return path.rpartition("/")[2].rpartition(".")[0]


def is_splits_file(path: str) -> bool:
    """Tell whether a table's name says that it holds the splits."""
    return bool(re.search("split|partition", table_name(path).lower()))


def folder_split(path: str) -> str | None:
    """Return the split of the outermost folder that is named for one.

    A folder train_images is named for a split, and a folder bullet_train is not.
    """
    for folder in path.split("/")[:-1]:
        words = _words(folder)
        if len(words) == 1 and words[0] in SPLIT_WORDS:
            return SPLIT_WORDS[words[0]]
    return None


def _splits_by_name(tables: list[str]) -> dict[str, str | None]:
    """Return the split that each table is named for, or None.

    A dev table stands in for val, and a trainval table for train, unless that split has a table of its own.
    """
    named: dict[str, str | None] = dict.fromkeys(tables)
    stand_ins = {}
    for table in tables:
        words = _words(table_name(table))
        splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
        if splits == {"train", "val"} and not is_splits_file(table):
            stand_ins[table] = "train"
        elif splits == {"val"} and "dev" in words:
            stand_ins[table] = "val"
        elif len(splits) == 1:
            named[table] = splits.pop()
    return named | {table: split for table, split in stand_ins.items() if split not in named.values()}


@lru_cache(maxsize=1024)  # the folders of every image are asked about
def _words(name: str) -> list[str]:
    """Split a name such as TrainImages or val_set into its words, without the fillers."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("trainval", "train val")
    return re.findall("[a-z]+", FILLER.sub(" ", spaced))
