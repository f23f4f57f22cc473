"""Looks at the start of a file that is not read, to see whether it says something of the images."""

import re
from collections.abc import Collection

from sassy_ray.data.files import Tree
from sassy_ray.data.image_files import is_image, stem_of

BYTES_READ = 4000
NAMED_FOR_SPLITS = re.compile(r"(?<![a-z])(test|val|eval)|split|partition", re.IGNORECASE)
QUOTED_SPLIT = re.compile(r'"(train|training|val|valid|validation|test|testing)"', re.IGNORECASE)
CODE_AND_PROSE = (".py", ".ipynb", ".sh", ".m", ".r", ".md", ".html", ".log")


def may_list_splits(tree: Tree, path: str, image_stems: Collection[str]) -> bool:
    """Tell whether a file names an image, and has a word for a split in its name or in its JSON."""
    if path.lower().endswith(CODE_AND_PROSE):
        return False
    is_about_splits = NAMED_FOR_SPLITS.search(path) or has_splits_in_json(tree, path)
    return bool(is_about_splits) and names_an_image(tree, path, image_stems)


def has_splits_in_json(tree: Tree, path: str) -> bool:
    """Tell whether a JSON file has a split's name as a key or a value."""
    return path.lower().endswith(".json") and bool(QUOTED_SPLIT.search(_start_of(tree, path)))


def names_an_image(tree: Tree, path: str, image_stems: Collection[str]) -> bool:
    """Tell whether the name of one of the images stands near the start of a text file."""
    text = _start_of(tree, path)
    words = re.split(r"[\r\n\t,;\"'/\\]", text) + re.split(r"[\s/\\]", text)
    return any(stem_of(word) in image_stems for word in words if not word.isdecimal())


def _start_of(tree: Tree, path: str) -> str:
    if is_image(path) or not tree.has(path):
        return ""
    return tree.start_of(path, BYTES_READ).decode(errors="ignore").replace("\0", "")
