"""Finds the file that a table's name for an image stands for."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import repeat

from sassy_ray.data.files import File, Folder, Tree, walk
from sassy_ray.data.layout import IMAGE_SUFFIXES
from sassy_ray.data.tables.files import folder_split, is_among_masks

WHOLE_PATH = re.compile(r"/|~/|\w+:/")  # also with a drive's letter, or as a URL


def normal_path(name: str) -> str:
    """Return one spelling of a path, whichever system wrote it."""
    return posixpath.normpath(unicodedata.normalize("NFC", name.replace("\\", "/")))


def below_shared_folder(files: Iterable[File]) -> list[str]:
    """Return each file's path from the deepest folder that holds them all."""
    paths = [str(file) for file in files]
    shared = posixpath.commonpath(posixpath.dirname(path) for path in paths)
    start = len(shared.rstrip("/")) + 1
    return [path[start:] for path in paths]


class ImageFinder:
    """Looks up the images below `folder`, by the names that a table in `table_folder` gives them."""

    def __init__(self, tree: Tree, folder: str, table_folder: str) -> None:
        self.tree = tree
        self.folder = folder
        self._starts = list(dict.fromkeys([table_folder, folder]))  # to which paths may be relative

    def find_all(self, names: Iterable[str], splits: Iterable[str | None] = repeat(None)) -> list[list[File]]:
        """Return every file that each name of a column may stand for.

        A name may lack its folders or its extension. Its leading folders are ignored if it is a whole path
        from another machine, or if no name of the column is found with them.
        """
        rows = list(zip(map(normal_path, names), splits, strict=False))
        found = [self._find(name, split) for name, split in rows]
        has_prefix = not any(found)
        for row, (name, split) in enumerate(rows):
            if not found[row] and (has_prefix or WHOLE_PATH.match(name)):
                found[row] = self._of_split(self._without_prefix(name), split, name)
        return [[self.tree.file(path) for path in paths] for paths in found]

    def names_file(self, name: str) -> bool:
        """Tell whether a name stands for any image as it is."""
        return bool(self._find(normal_path(name), None))

    def _find(self, name: str, split: str | None) -> list[str]:
        for start in self._starts:
            path = posixpath.normpath(posixpath.join(start, name))
            if self._exists(path):
                return [path]
        paths = self._of_split(self._by_ending.get(_key(name), []), split, name)
        if len(paths) > 1:  # a mask often has its image's name
            return [path for path in paths if not is_among_masks(path)] or paths
        return paths

    def _exists(self, path: str) -> bool:
        if isinstance(self.tree, Folder):
            return os.path.isfile(self.tree.path / path)  # noqa: PTH113 (Path's raises for a long name)
        return path in self.tree.members

    def _without_prefix(self, name: str) -> list[str]:
        """Find files by the longest ending of a path.

        If the path says cat/1.jpg and there is a folder cat, then dog/1.jpg is another image.
        """
        parts = _key(name).split("/")
        endings = list(_endings(_key(name)))
        for ending in endings:
            if ending in self._by_path:
                return self._by_path[ending]
        for ignored, ending in zip(parts, endings[1:], strict=False):
            if paths := self._by_ending.get(ending):
                if ignored in self._folder_names or folder_split(f"{ignored}/"):
                    return [path for path in paths if self._lies_in(path, ignored)]
                return paths
        return []

    def _lies_in(self, path: str, folder: str) -> bool:
        """Tell whether a file lies in a folder of this name or, for a split's name, in no other split's."""
        if split := folder_split(f"{folder}/"):
            return self._split_of(path) in (None, split)
        return folder in _key(path).split("/")

    def _of_split(self, paths: list[str], split: str | None, name: str) -> list[str]:
        """Leave out the files of other splits. Names repeat across splits, so those are other images."""
        if not paths or split not in self._splits_with_folders:
            return paths
        own = [path for path in paths if self._split_of(path) == split]
        return own or [path for path in paths if self._split_of(path) in (None, folder_split(name))]

    def _split_of(self, path: str) -> str | None:
        return folder_split(path.removeprefix(self.folder))

    @cached_property
    def _splits_with_folders(self) -> set[str]:
        """A split with no folder may take its images from any, as val often does from train."""
        splits = (self._split_of(paths[0]) for paths in self._by_path.values())
        return {split for split in splits if split}

    @cached_property
    def _folder_names(self) -> set[str]:
        return {folder for path in self._by_path for folder in path.split("/")[:-1]}

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        """Every image below the folder, by its relative path in lower case."""
        found = defaultdict(list)
        for path in walk(self.tree, self.folder):
            if path.lower().endswith(IMAGE_SUFFIXES):
                found[_key(path.removeprefix(self.folder))].append(path)
        return dict(found)

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        """Every image by each ending of its path, with and without the extension."""
        found: dict[str, list[str]] = defaultdict(list)
        for key, paths in self._by_path.items():
            for ending in _endings(key):
                found[ending] += paths
                found[ending.rpartition(".")[0]] += paths
        return dict(found)


def _endings(path: str) -> Iterator[str]:
    """Yield a/b/c, b/c and c."""
    parts = path.split("/")
    for start in range(len(parts)):
        yield "/".join(parts[start:])


def _key(name: str) -> str:
    return normal_path(name).casefold()
