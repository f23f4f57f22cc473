"""Where a dataset keeps its tables, if it is described by any, and what their names say. This reads none."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import Folder, Tree, open_tree, subfolders
from sassy_ray.data.layout import SPLIT_WORDS, SPLITS, find_layout, split_folders

SUFFIXES = (".csv", ".tsv", ".parquet")
FILLER = re.compile("labels?|images?|imgs?|data|set|seg")  # as in trainset or test_images


def is_table(path: Path) -> bool:
    """Whether `--data` with no option on columns is read from a table."""
    return bool(find_tables(path)[1]) and not has_labelled_folders(path)


def has_labelled_folders(path: Path) -> bool:
    """Whether all three splits show their labels. The first release read those, whatever lay around them."""
    with suppress(InputError):
        layout = find_layout(path)
        return len(layout.splits) == len(SPLITS) and layout.shows_labels()
    return False


def find_tables(path: Path) -> tuple[Tree, dict[str, str | None]]:
    """Each table, with the split that its name or folder gives."""
    if path.suffix.lower() in SUFFIXES and not path.is_dir():
        return Folder(path.parent), {path.name: None}
    tree, root = open_tree(path), ""
    for _ in range(5):
        splits = split_folders(tree, root)
        found = _splits_named(tables_in(tree, root))
        found |= {file: split for split, folder in splits.items() for file in tables_in(tree, folder)}
        if found or splits or len(inner := subfolders(tree, root)) != 1:
            return tree, found
        root = inner[0]
    return tree, {}


def tables_in(tree: Tree, folder: str) -> list[str]:
    """But for a spreadsheet's lock files and a competition's sample answers."""
    files = (path for path in tree.children(folder) if path.lower().endswith(SUFFIXES))
    return sorted(path for path in files if not re.search(r"^~\$|submission", stem(path).lower()))


def stem(path: str) -> str:
    return path.rpartition("/")[2].rpartition(".")[0]


def is_splits_file(path: str) -> bool:
    return bool(re.search("split|partition", stem(path).lower()))


def folder_split(path: str) -> str | None:
    """Of the outermost folder that is named for a split, as train_images is and bullet_train is not."""
    for folder in path.split("/")[:-1]:
        if len(words := _words(folder)) == 1 and words[0] in SPLIT_WORDS:
            return SPLIT_WORDS[words[0]]
    return None


def _splits_named(files: list[str]) -> dict[str, str | None]:
    """A dev table stands in for val, and a trainval table for train, unless that split has its own."""
    named, stand_ins = dict[str, str | None](), dict[str, str]()
    for file in files:
        words = _words(stem(file))
        splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
        if splits == {"train", "val"} and not is_splits_file(file):
            stand_ins[file] = "train"
        elif splits == {"val"} and "dev" in words:
            stand_ins[file] = "val"
        named[file] = splits.pop() if len(splits) == 1 and file not in stand_ins else None
    return named | {file: split for file, split in stand_ins.items() if split not in named.values()}


@lru_cache(maxsize=1024)  # every image's folders are asked about
def _words(name: str) -> list[str]:
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("trainval", "train val")
    return re.findall("[a-z]+", FILLER.sub(" ", spaced))
