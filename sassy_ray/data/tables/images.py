"""From what a table calls an image to its file."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from sassy_ray.data.files import File, Folder, Tree, walk
from sassy_ray.data.layout import IMAGE_SUFFIXES
from sassy_ray.data.tables.files import folder_split


def spelled(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name.replace("\\", "/")))


def below_shared_folder(files: Iterable[File]) -> list[str]:
    """Each file's path from the deepest folder that holds them all."""
    paths = list(map(str, files))
    start = len(posixpath.commonpath(map(posixpath.dirname, paths)).rstrip("/")) + 1
    return [path[start:] for path in paths]


class Images:
    """Paths are relative to the table. One that lacks folders or an extension must fit only one file."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self.tree, self.folder = tree, folder

    def find(self, name: str, split: str | None = None) -> list[File]:
        path = posixpath.normpath(posixpath.join(self.folder, name))
        if self._exists(path):
            return [self.tree.file(path)]
        wanted = _key(name)
        found = self._by_end.get(wanted, [])
        if not found and (name.startswith("/") or name[1:3] == ":/"):  # a whole path on another machine
            ends = ("/".join(wanted.split("/")[start:]) for start in range(wanted.count("/") + 1))
            found = next((self._by_path[end] for end in ends if end in self._by_path), [])
        if split in self._splits:  # Names repeat across splits, so another's file is another image.
            own = [each for each in found if self._split(each) == split]
            found = own or [each for each in found if self._split(each) in (None, folder_split(name))]
        return [self.tree.file(each) for each in found]

    def _split(self, path: str) -> str | None:
        return folder_split(path.removeprefix(self.folder))

    @cached_property
    def _splits(self) -> set[str]:
        """Those with a folder. The others may take their images from any, as val often does from train."""
        return {split for paths in self._by_path.values() if (split := self._split(paths[0]))}

    def _exists(self, path: str) -> bool:
        if isinstance(self.tree, Folder):
            return os.path.isfile(self.tree.path / path)  # noqa: PTH113
        return path in self.tree.members

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in walk(self.tree, self.folder):
            if path.lower().endswith(IMAGE_SUFFIXES):
                found[_key(path.removeprefix(self.folder))].append(path)
        return dict(found)

    @cached_property
    def _by_end(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = defaultdict(list)
        for key, paths in self._by_path.items():
            parts = key.split("/")
            for end in ("/".join(parts[start:]) for start in range(len(parts))):
                found[end] += paths
                found[end.rpartition(".")[0]] += paths
        return dict(found)


def _key(name: str) -> str:
    return spelled(name).casefold()
