"""Accounts for all that lies in a dataset's folder: it was read, or it is left out for a reason."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import islice

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data.files import File, Packed, Tree, name_of, walk
from sassy_ray.data.image_files import is_image, masks_among

FILES_SAMPLED = 1000  # of a folder that is left out, which may be vast
NAMES_SHOWN = 3  # for each reason
COLUMNS_SHOWN = 8
OWN_NOTES = (".sassy-", ".recipe.json")  # hidden files that this program keeps beside what it writes
OUTSIDE = "images outside the splits and class folders"
MASK = "masks"
NO_IMAGE = "not images"


def tree_paths(tree: Tree, files: Iterable[File]) -> list[str]:
    """Return the path in a tree of each file, or of the table that holds it. Outside files stay absolute."""
    start = f"{str(tree.path).rstrip('/')}/"
    return [str(file.container if isinstance(file, Packed) else file).removeprefix(start) for file in files]


def left_out(tree: Tree, used: Collection[str], reasons: Mapping[str, str], unlisted: str) -> dict[str, str]:
    """Return each path of a tree that is not `used`, with the reason. An unused folder stands for its files.

    `reasons` has those that a reader gave. `unlisted` is the reason for any other image.
    """
    found = {}
    opened = _enclosing_folders([*used, *reasons])
    pending = [""]
    while pending:
        folder = pending.pop()
        entries = dict(tree.entries(folder))
        unused = [path for path in entries if path not in used and not name_of(path).startswith(OWN_NOTES)]
        masks = masks_among(list(entries)) if unused else set()
        for path in unused:
            if path in opened:
                pending.append(path)
            elif known := reasons.get(path) or entries[path]:
                found[path] = known
            elif path in masks:
                found[path] = MASK
            else:
                found[path] = unlisted if any(map(is_image, some_files(tree, path))) else NO_IMAGE
    return dict(sorted(found.items()))


def some_files(tree: Tree, path: str) -> list[str]:
    """Return a file itself, or the first of the files below a folder, as far as they can be listed."""
    if not path.endswith("/"):
        return [path]
    files = []
    with suppress(InputError):  # what is left out may be locked, or deep
        for file in islice(walk(tree, path), FILES_SAMPLED):
            files.append(file)
    return files


def account_lines(read: list[str], paths: Mapping[str, str], columns: Mapping[str, str]) -> list[str]:
    """Say what was read, and what was left out, in a line for each reason."""
    lines = [f"Read {first_few(read, 6)}."] if read else []
    for reason, names in _by_reason(paths).items():
        lines.append(f"Left out ({reason}): {first_few(names, NAMES_SHOWN)}")
    for reason, names in _by_reason(columns).items():
        lines.append(f"Not used ({reason}): {first_few(names, COLUMNS_SHOWN)}")
    return lines


def _by_reason(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    """Group names by their reasons. Folders come first, and then the outermost files."""
    names = defaultdict(list)
    for name in sorted(reasons, key=lambda name: (not name.endswith("/"), name.count("/"))):
        names[reasons[name]].append(name)
    return names


def _enclosing_folders(paths: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        folder = posixpath.dirname(path.rstrip("/"))
        while folder.strip("/") and f"{folder}/" not in folders:
            folders.add(f"{folder}/")
            folder = posixpath.dirname(folder)
    return folders
