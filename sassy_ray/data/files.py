"""Read a folder or a zip archive as one tree of files. Archives are read in place, never unpacked.

Paths within a tree are strings joined by `/`. A folder's path ends in `/`, and the root's path is empty.
"""

import io
import os
import re
import stat
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from sassy_ray.common.errors import InputError
from sassy_ray.data.file_kinds import File, Member, Packed, reading
from sassy_ray.data.folder_tree import HIDDEN, OWN_OUTPUT, Folder, is_ignored
from sassy_ray.data.own_output import LEDGERS, OwnOutput

MAX_ARCHIVE_BYTES = 500 * 10**9  # the size of an archive's contents, unpacked
MAX_ARCHIVE_FILES = 2_000_000  # entries in one archive
MAX_FILE_BYTES = 256 * 10**6  # the size of a file that is read into memory whole
MAX_DEPTH = 12  # levels of nested folders
CHUNK_BYTES = 10**6  # how much of a file is read at a time

_INDEX_ENTRY_SIGNATURE = b"PK\x01\x02"  # the bytes that start each entry of a zip archive's index
_UTF8_FLAG = 0x800  # set on a zip entry whose name is declared to be UTF-8
_EXTENSION = re.compile(r"\.[a-z]{2,4}$")


class Archive:
    """A zip archive, seen as a tree of files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.members: dict[str, zipfile.ZipInfo] = {}
        # The children of each folder that has a file somewhere below it.
        self._children: dict[str, list[str]] = {"": []}
        # The subfolders of each folder that have an entry of their own. Only these can be empty.
        self._listed_subfolders: dict[str, set[str]] = defaultdict(set)
        # What is never data in each folder, with the reason.
        self._no_data: dict[str, dict[str, str]] = defaultdict(dict)
        try:
            self.zip = zipfile.ZipFile(path)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InputError(
                f"{path} is not a zip archive, or is cut short ({error}). "
                "Pass a complete zip file, or the dataset's unpacked folder."
            ) from error
        entries = self.zip.infolist()
        unpacked_bytes = sum(entry.file_size for entry in entries)
        if len(entries) > MAX_ARCHIVE_FILES or unpacked_bytes > MAX_ARCHIVE_BYTES:
            raise InputError(
                f"{path} is past the limit for an archive, {MAX_ARCHIVE_FILES:,} files and "
                f"{MAX_ARCHIVE_BYTES // 10**9} GB unpacked. Unpack it and pass the folder."
            )
        for entry in entries:
            self._check_entry(entry)
            self._add_entry(entry)
        own_output = OwnOutput(self)
        for folder in self._children:
            for name in self.names(folder):
                if own_output.includes(folder, name):
                    self._no_data[folder][folder + name] = OWN_OUTPUT

    def file(self, path: str) -> File:
        """Return the file at a path within the tree."""
        return Member(self.path, path)

    def children(self, folder: str) -> Iterator[str]:
        """Yield the paths of the files and non-empty folders directly in `folder` that may be data."""
        return (path for path in self._children[folder] if path not in self._no_data[folder])

    def entries(self, folder: str) -> Iterator[tuple[str, str]]:
        """Yield every path directly in `folder`, with the reason if it is never data."""
        yield from ((path, "") for path in self.children(folder))
        yield from self._no_data[folder].items()

    def every_subfolder(self, folder: str) -> list[str]:
        """Return the sorted paths of the folders directly in `folder`, including empty ones."""
        listed = self._listed_subfolders[folder].difference(self._no_data[folder])
        return sorted(listed.union(subfolders(self, folder)))

    def names(self, folder: str) -> Iterator[str]:
        """Yield the names in a folder but for system files."""
        return (path.removeprefix(folder) for path in self._children[folder])

    def has(self, path: str) -> bool:
        """Tell whether there is a file at a path, or a folder if the path ends in `/`."""
        return path in self.members or path in self._children

    def start_of(self, path: str, size: int) -> bytes:
        """Return the first bytes of a file."""
        with reading(self.file(path)), self.zip.open(self.members[path]) as stream:
            return stream.read(size)

    def is_the_cache(self, folder: str) -> bool:
        return False

    def _check_entry(self, entry: zipfile.ZipInfo) -> None:
        """Refuse a damaged entry of the index, which has no checksum and could hide files without a sign."""
        try:
            self.zip.open(entry).close()  # compares the entry's name with the copy beside its data
            if _INDEX_ENTRY_SIGNATURE in entry.extra + entry.comment:
                raise ValueError("an entry runs into the next")
        except (zipfile.BadZipFile, ValueError) as error:
            raise InputError(f"{self.path} has a damaged index ({error}). Fetch it again.") from error

    def _add_entry(self, entry: zipfile.ZipInfo) -> None:
        """Add a file or a folder of the index to the tree."""
        name = _entry_name(entry)
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts or name.startswith("/"):
            raise InputError(f"{self.path} holds {name}, a path outside the archive. Pack the dataset again.")
        if not parts:
            return
        for depth, part in enumerate(parts):
            if is_ignored(part):
                parent = "".join(f"{outer}/" for outer in parts[:depth])
                ending = "/" if depth < len(parts) - 1 or name.endswith("/") else ""
                self._no_data[parent][parent + part + ending] = HIDDEN
                if part in LEDGERS:
                    self.members[parent + part] = entry
                return

        parent = "".join(f"{part}/" for part in parts[:-1])
        path = parent + parts[-1]
        if name.endswith("/"):
            self._listed_subfolders[parent].add(f"{path}/")
            return
        if path in self.members:
            raise InputError(f"{self.path} holds {path} twice. Pack the dataset again.")
        self._add_folders(parts[:-1])
        self._children[parent].append(path)
        self.members[path] = entry

    def _add_folders(self, names: list[str]) -> None:
        """Add a chain of nested folders, starting at the root."""
        parent = ""
        for name in names:
            folder = f"{parent}{name}/"
            if folder not in self._children:
                self._children[folder] = []
                self._children[parent].append(folder)
            parent = folder


Tree = Folder | Archive


def open_tree(path: Path) -> Tree:
    """Return the tree of files in a folder or a zip archive."""
    with reading(path):
        if path.is_dir():
            return Folder(path)
        if not path.is_file():  # opening a pipe would hang
            raise InputError(f"{path} is neither a folder nor a zip file.")
        info = path.stat()
        return _open_archive(path, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns, os.getpid())


@lru_cache(maxsize=2)
def _open_archive(path: Path, *cache_key: int) -> Archive:
    """Open an archive, and keep it open while the file is unchanged.

    The key includes the process id, because a forked process must not share the file's position.
    """
    return Archive(path)


def subfolders(tree: Tree, folder: str) -> list[str]:
    """Return the sorted paths of the folders directly in `folder`. An archive's empty ones are left out."""
    return sorted(path for path in tree.children(folder) if path.endswith("/"))


def filled_subfolders(tree: Tree, folder: str) -> list[str]:
    """Return the sorted paths of the folders directly in `folder` that have a file somewhere below."""
    return [path for path in subfolders(tree, folder) if any(walk(tree, path))]


def name_of(path: str) -> str:
    """Return the last name in the path of a file or a folder."""
    return path.rstrip("/").rpartition("/")[2]


def refuse_dangling_links(tree: Tree, folder: str, names: Collection[str] | None = None) -> None:
    """Raise an InputError if `folder` holds a broken link that may stand for a subfolder.

    Such a link looks like a file that is not an image, so it would be skipped without a word. The links
    checked are those with one of `names`, in lower case, or by default those with no file extension.
    """
    if not isinstance(tree, Folder):
        return
    for path in tree.children(folder):
        name = path.removeprefix(folder).lower()
        if names:
            may_stand_for_folder = name in names
        else:
            may_stand_for_folder = not name.endswith("/") and not _EXTENSION.search(name)
        link = tree.path / path
        if may_stand_for_folder and not link.exists():
            raise InputError(f"{link} is a link to {link.readlink()}, which is not there. Mend or remove it.")


def walk(tree: Tree, folder: str) -> Iterator[str]:
    """Yield the path of every file below a folder, in no particular order."""
    refuse_depth(tree, folder)
    for path in tree.children(folder):
        if path.endswith("/"):
            yield from walk(tree, path)
        else:
            yield path


def refuse_depth(tree: Tree, folder: str) -> None:
    """Refuse a folder that lies so deep that a link probably leads in a circle."""
    if folder.count("/") > MAX_DEPTH:
        raise InputError(f"{tree.file(folder)} is over {MAX_DEPTH} folders deep. Remove any circular link.")


@contextmanager
def open_file(file: File) -> Iterator[IO[bytes]]:
    """Open a file on disk or in an archive for binary reading."""
    with reading(file), _open(file) as stream:
        yield stream


def read_bytes(file: File) -> bytes:
    """Return the content of a file of at most MAX_FILE_BYTES."""
    chunks: list[bytes] = []
    with open_file(file) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            chunks.append(chunk)
            if len(chunks) * CHUNK_BYTES > MAX_FILE_BYTES:
                raise InputError(f"{file} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Shrink it.")
    return b"".join(chunks)


def _open(file: File) -> IO[bytes]:
    if isinstance(file, Packed):
        return io.BytesIO(file.read())
    if isinstance(file, Member):
        return _open_member(file)
    if not stat.S_ISREG(file.stat().st_mode):  # opening a pipe would hang
        raise InputError(f"{file} is not a regular file. Put one in its place, or remove it.")
    return file.open("rb")


def _open_member(member: Member) -> IO[bytes]:
    archive = open_tree(member.archive)
    if not isinstance(archive, Archive) or member.path not in archive.members:
        raise InputError(f"{member.archive} changed while it was being read. Run the command again.")
    return archive.zip.open(archive.members[member.path])


def _entry_name(entry: zipfile.ZipInfo) -> str:
    """Return the name of a zip entry, decoded and with forward slashes."""
    name = entry.filename.replace("\\", "/")
    if not entry.flag_bits & _UTF8_FLAG:  # macOS and Info-ZIP write UTF-8 without setting the flag
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name
