"""A folder on disk as a tree of files, and which entries of any tree are never data."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sassy_ray.common.cache import cache_dir
from sassy_ray.data.file_kinds import File, reading
from sassy_ray.data.own_output import OwnOutput

# Files and folders that operating systems and tools leave behind, in lower case.
IGNORED_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"}
# Why an entry is never data.
HIDDEN = "hidden, or the system's"
NOT_REGULAR = "not a regular file"
OWN_OUTPUT = "a run, a report or the cache"


class Folder:
    """A folder on disk, seen as a tree of files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._own_output = OwnOutput(self)

    def file(self, path: str) -> File:
        """Return the file at a path within the tree."""
        return self.path / path

    def children(self, folder: str) -> Iterator[str]:
        """Yield the paths of the files and folders directly in `folder` that may be data, in no order."""
        return (path for path, reason in self.entries(folder) if not reason)

    def entries(self, folder: str) -> Iterator[tuple[str, str]]:
        """Yield every path directly in `folder`, with the reason if it is never data."""
        with reading(self.path / folder), os.scandir(self.path / folder) as items:
            for item in items:
                name = _name_in_tree(item)
                yield folder + name, self._why_no_data(folder, name, item)

    def every_subfolder(self, folder: str) -> list[str]:
        """Return the sorted paths of the folders directly in `folder`, including empty ones."""
        return sorted(path for path in self.children(folder) if path.endswith("/"))

    def names(self, folder: str) -> Iterator[str]:
        """Yield the names in a folder but for system files, or none if it cannot be read."""
        with suppress(OSError), os.scandir(self.path / folder) as items:
            yield from (_name_in_tree(item) for item in items if not is_ignored(item.name))

    def has(self, path: str) -> bool:
        """Tell whether there is a regular file at a path, or a folder if the path ends in `/`."""
        is_there = (
            os.path.isdir if path.endswith("/") else os.path.isfile
        )  # Path's would raise without access
        return is_there(f"{self.path}/{path}")

    def start_of(self, path: str, size: int) -> bytes:
        """Return the first bytes of a file, or none if it cannot be read."""
        with suppress(OSError), (self.path / path).open("rb") as stream:
            return stream.read(size)
        return b""

    def is_the_cache(self, folder: str) -> bool:
        with suppress(OSError):
            return cache_dir().samefile(self.path / folder)
        return False

    def _why_no_data(self, folder: str, name: str, item: os.DirEntry) -> str:
        if is_ignored(item.name):
            return HIDDEN
        if not item.is_file() and not item.is_dir() and Path(item).exists():  # a broken link is refused later
            return NOT_REGULAR
        return OWN_OUTPUT if self._own_output.includes(folder, name) else ""


def _name_in_tree(item: os.DirEntry) -> str:
    return f"{item.name}/" if item.is_dir() else item.name


def is_ignored(name: str) -> bool:
    """Tell whether a name is hidden, or one that systems and tools leave behind."""
    return name.startswith(".") or name.lower() in IGNORED_NAMES
