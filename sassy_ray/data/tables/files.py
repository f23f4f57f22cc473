"""Finds the tables that may describe a dataset, and what their names say. It opens none of them."""

import re
from functools import lru_cache
from pathlib import Path

from sassy_ray.data.files import Folder, Tree, filled_subfolders, open_tree, subfolders, walk
from sassy_ray.data.layout import IMAGE_SUFFIXES, split_folders
from sassy_ray.data.split_names import HELD_OUT_WORDS, SPLIT_WORDS

WORKBOOKS = (".xlsx", ".xlsm")
JSON_LINES = (".jsonl", ".ndjson")
OTHER_SPREADSHEETS = (".xls", ".ods", ".numbers")  # known, so that they are refused by name
# A workbook or JSON Lines file gives way to a table of the same name in an earlier format.
SUFFIXES = (".csv", ".tsv", ".parquet", *JSON_LINES, *WORKBOOKS, ".txt", *OTHER_SPREADSHEETS)

FILLER = re.compile("labels?|images?|imgs?|data|set|seg")  # words that say no split, as in test_images
# A spreadsheet's lock file, a competition's sample answers, and prose.
NOT_DATA = re.compile(r"^~\$|submission|readme|licen[cs]e|citation|requirements")
# Folders that hold tables and lists for the images beside them.
TABLE_FOLDER = re.compile(
    r"(meta(data)?|anno(t|tations?)?|eval|labels?|lists?|image_lists?|(train_test_)?splits?|csvs?|tables?"
    r"|imagesets|main)/$",
    re.IGNORECASE,
)
SEARCH_DEPTH = 5  # folders, each alone in the last, in which tables are looked for
MOST_TEXT_FILES = 50  # in a folder. More are captions or boxes, one file for each image.


def find_tables(path: Path) -> tuple[Tree, dict[str, str | None]]:
    """Return the tree at a path and the tables in it, each with the split that its name or folder gives."""
    if is_table_file(path):
        if _is_table_folder(Folder(path.parent.parent), f"{path.parent.name}/"):
            return Folder(path.parent.parent), {f"{path.parent.name}/{path.name}": None}
        return Folder(path.parent), {path.name: None}

    tree = open_tree(path)
    root = ""
    tables: dict[str, str | None] = {}
    for _ in range(SEARCH_DEPTH):
        splits = split_folders(tree, root)
        tables |= tables_around(tree, root)
        for split, folder in splits.items():
            if not _is_table_folder(tree, folder):
                tables |= dict.fromkeys(_tables_in(tree, folder), split)
        inner = filled_subfolders(tree, root)
        if splits or len(inner) != 1 or not all(map(is_text_file, tables)):
            break
        root = inner[0]
    return tree, tables


def is_table_file(path: Path) -> bool:
    """Tell whether `--data` names a table itself."""
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def tables_around(tree: Tree, folder: str) -> dict[str, str | None]:
    """Return the tables in a folder and in its folders for tables, with the splits of their names."""
    own = _tables_in(tree, folder)
    inner = _in_table_folders(tree, folder)
    if not all(map(is_text_file, own)):  # the folder's own tables come first, but may need lists or splits
        inner = [path for path in inner if is_text_file(path) or is_splits_file(path)]
    return splits_by_name([*own, *inner])


def images_home(tree: Tree, table: str) -> str:
    """Return the folder below which a table's images lie: its own, unless that is a folder for tables."""
    folder = _folder_of(table)
    while _is_table_folder(tree, folder):
        folder = _folder_of(folder[:-1])
    return folder


def _folder_of(path: str) -> str:
    return path[: path.rfind("/") + 1]


def _is_table_folder(tree: Tree, folder: str) -> bool:
    """Tell whether a folder is named for tables, such as annotations, and holds no images."""
    if not TABLE_FOLDER.fullmatch(folder.removeprefix(_folder_of(folder[:-1]))):
        return False
    images = (path for path in walk(tree, folder) if path.lower().endswith(IMAGE_SUFFIXES))
    return all(map(is_among_masks, images))  # masks are annotations too


def is_among_masks(path: str) -> bool:
    """Tell whether a file lies in a folder that is named for masks."""
    return bool(re.search(r"(?<![^/])(trimaps|masks?|segmentations?)/", path, re.IGNORECASE))


def _in_table_folders(tree: Tree, folder: str) -> list[str]:
    found = []
    for inner in subfolders(tree, folder):
        if _is_table_folder(tree, inner):
            found += _tables_in(tree, inner) + _in_table_folders(tree, inner)
    return found


def _tables_in(tree: Tree, folder: str) -> list[str]:
    """List the tables in a folder that may hold data."""
    tables = [path for path in tree.children(folder) if path.lower().endswith(SUFFIXES)]
    if sum(map(is_text_file, tables)) > MOST_TEXT_FILES:
        tables = [path for path in tables if not is_text_file(path) or _is_named_only_for_data(path)]
    return sorted(path for path in tables if not NOT_DATA.search(table_name(path).lower()))


def _is_named_only_for_data(path: str) -> bool:
    name = table_name(path).lower()
    return bool(re.fullmatch(r"((train|val|valid|test)(ing|ation)?|labels?|metadata|splits?|list|_)+", name))


def table_name(path: str) -> str:
    """Return a table's file name without its extension."""
    return path.rpartition("/")[2].rpartition(".")[0]


def whole_name(path: str) -> str:
    """Return a table's name without the number of its shard."""
    return re.sub(r"-\d+-of-\d+[\w-]*$", "", table_name(path))


def is_text_file(path: str) -> bool:
    return path.lower().endswith(".txt")


def is_splits_file(path: str) -> bool:
    """Tell whether a table's name says that it holds the splits."""
    return bool(re.search("split|partition", table_name(path).lower()))


def folder_split(path: str) -> str | None:
    """Return the split of the outermost folder that is named for one.

    A folder train_images is named for a split, and a folder bullet_train is not.
    """
    for folder in path.split("/")[:-1]:
        words = name_words(folder)
        if len(words) == 1 and words[0] in SPLIT_WORDS:
            return SPLIT_WORDS[words[0]]
    return None


def splits_by_name(tables: list[str]) -> dict[str, str | None]:
    """Return the split that each table is named for, or None.

    A dev table stands in for val, and a trainval table for train, unless that split has a table of its own.
    """
    named: dict[str, str | None] = dict.fromkeys(tables)
    stand_ins = {}
    held_out = []
    for table in tables:
        words = name_words(whole_name(table))
        splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
        if splits == {"train", "val"} and not is_splits_file(table):
            stand_ins[table] = "train"
        elif splits == {"val"} and "dev" in words:
            stand_ins[table] = "val"
        elif len(splits) == 1:
            named[table] = splits.pop()
        elif set(words) - {"list"} in [{word} for word in HELD_OUT_WORDS]:
            held_out.append(table)
    stand_ins |= dict.fromkeys(held_out, "val" if "test" in named.values() else "test")
    return named | {table: split for table, split in stand_ins.items() if split not in named.values()}


@lru_cache(maxsize=1024)  # the folders of every image are asked about
def name_words(name: str) -> list[str]:
    """Split a name such as TrainImages or val_set into its words, without the fillers."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("trainval", "train val")
    joined = re.sub(r"\b(hold|held)[ _-]out", r"\1out", spaced)
    return re.findall("[a-z]+", FILLER.sub(" ", joined))
