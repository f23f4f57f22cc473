"""A run's folder, on a local or shared disk or at a URI, with writes that are whole or absent."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError

LISTINGS = 20  # attempts, since Arrow fails on a folder that appears while it lists


class Storage:
    """Files by their path within the run, such as `tables/table3.md`."""

    def __init__(self, location: str | PathLike[str]) -> None:
        text = str(location)
        if text.startswith("file://"):
            text = fs.FileSystem.from_uri(text)[1]
        self.is_remote = bool(re.match(r"[a-zA-Z][\w+.-]+://", text))
        self.location = text if self.is_remote else str(Path(text).expanduser().absolute())
        self._shown = re.sub(r"(?<=//)[^/]*@|\?.*", "", text) if self.is_remote else text

    def __str__(self) -> str:
        """The location as the user gave it, without a URI's credentials or options."""
        return self._shown.rstrip("/") or "/"

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Storage, (self.location,)  # each node connects with its own credentials

    @cached_property
    def _root(self) -> tuple[fs.FileSystem, str]:
        if not self.is_remote:
            return fs.LocalFileSystem(), self.location
        try:
            system, path = fs.FileSystem.from_uri(self.location)
        except (OSError, pa.ArrowException) as error:
            cause = str(error).replace(self.location, str(self))
            raise InputError(f"cannot open {self}: {cause}") from error
        return system, path.rstrip("/")

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        system, root = self._root
        try:
            while True:
                with system.open_input_file(f"{root}/{name}") as file:
                    content = file.read()
                # An object's size and its bytes are two requests, and it may be replaced between them.
                if not self.is_remote or system.get_file_info(f"{root}/{name}").size == len(content):
                    return content
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        system, root = self._root
        if self.is_remote:
            # Closing the stream publishes whatever it holds, so the upload runs where Ctrl-C cannot cut it.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(_upload, system, f"{root}/{name}", content).result()
            return
        try:
            with atomic(Path(root, name)) as scratch:
                scratch.write_bytes(content)
        except OSError as error:  # name the file, not its scratch copy
            raise OSError(error.errno, error.strerror, f"{root}/{name}") from error

    def extend(self, name: str, content: bytes, written: int) -> None:
        """Bring a file that holds `content[:written]` up to `content`, for a reader that has it open."""
        if self.is_remote or not written:
            self.write(name, content)
        else:
            with Path(self.location, name).open("ab") as file:
                file.write(content[written:])

    def delete(self, name: str) -> None:
        system, root = self._root
        with suppress(FileNotFoundError):
            system.delete_file(f"{root}/{name}")

    def files(self, folder: str = "", recursive: bool = True) -> list[str]:
        """The files under a folder, as sorted paths within the run."""
        system, root = self._root
        selector = fs.FileSelector(f"{root}/{folder}".rstrip("/"), allow_not_found=True, recursive=recursive)
        for _ in range(LISTINGS - 1):
            with suppress(FileNotFoundError):
                found = system.get_file_info(selector)
                break
        else:
            found = system.get_file_info(selector)
        return sorted(info.path[len(root) + 1 :] for info in found if info.type == fs.FileType.File)


def _upload(system: fs.FileSystem, path: str, content: bytes) -> None:
    with system.open_output_stream(path, compression=None) as file:
        file.write(content)
