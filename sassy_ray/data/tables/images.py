"""Finds the file that a table's name for an image stands for."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from sassy_ray.data.files import File, Folder, Tree, walk
from sassy_ray.data.layout import IMAGE_SUFFIXES
from sassy_ray.data.tables.files import folder_split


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
    """Looks up the images of a table that lies in `folder`, to which their paths are relative."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self.tree = tree
        self.folder = folder

    def find(self, name: str, split: str | None = None) -> list[File]:
        """Return every file that a name may stand for. The name may lack its folders or its extension."""
        path = posixpath.normpath(posixpath.join(self.folder, name))
        if self._exists(path):
            return [self.tree.file(path)]
        paths = self._by_ending.get(_key(name), [])
        is_absolute = name.startswith("/") or name[1:3] == ":/"
        if not paths and is_absolute:
            paths = self._moved_here(name)
        if split in self._splits_with_folders:
            paths = self._of_split(paths, split, name)
        return [self.tree.file(path) for path in paths]

    def _exists(self, path: str) -> bool:
        if isinstance(self.tree, Folder):
            return os.path.isfile(self.tree.path / path)  # noqa: PTH113 (Path's raises for a long name)
        return path in self.tree.members

    def _moved_here(self, name: str) -> list[str]:
        """Find a file by the longest ending of the whole path that it had on another machine."""
        for ending in _endings(_key(name)):
            if ending in self._by_path:
                return self._by_path[ending]
        return []

    def _of_split(self, paths: list[str], split: str | None, name: str) -> list[str]:
        """Leave out the files of other splits. Names repeat across splits, so those are other images."""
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
    def _by_path(self) -> dict[str, list[str]]:
        """Every image below the table's folder, by its relative path in lower case."""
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
