"""A run's folder, on a local or shared disk or at a URI, with writes that are whole or absent."""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import shell_word, visible

# How many times a request to S3 is tried again. The pauses double, and come to 51 seconds in all.
RETRIES = 11
LARGE_FILE = 2**26  # bytes

_SCHEME = re.compile(r"[a-zA-Z][\w+.-]+://")
_CREDENTIALS_OR_OPTIONS = re.compile(r"(?<=//)[^/]*@|\?.*")  # of a URI


class Storage:
    """Reads and writes a run's files by their path within it, such as `tables/table3.md`."""

    def __init__(self, location: str | PathLike[str], region: str | None = None) -> None:
        """Point at a folder or a URI, without touching it.

        A process that has reached the bucket hands on its `region`, even an empty one, to other processes.
        """
        text = str(location)
        if text.startswith("file://"):
            text = fs.FileSystem.from_uri(text)[1]
        self._region = region
        self.is_remote = bool(_SCHEME.match(text))
        if self.is_remote:
            self.location = text
            self._shown = _CREDENTIALS_OR_OPTIONS.sub("", text)
        else:
            self.location = str(Path(text).expanduser().absolute())
            self._shown = text
        # Whether messages show the location just as it was given, with nothing hidden or escaped.
        self.is_named_whole = visible(self._shown) == text

    def __str__(self) -> str:
        """Return the location as the user gave it, without a URI's credentials or options."""
        return visible(self._shown.rstrip("/")) or "/"

    def quoted(self, name: str = "") -> str:
        """Return the location, or a path within it, as one word for a shell."""
        return shell_word(f"{self._shown.rstrip('/')}/{name}".rstrip("/") or "/")

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """Pickle only the location and the region, so that each node connects with its own credentials."""
        region = ""
        if self.is_remote:
            system, _ = self._root
            region = getattr(system, "region", "")
        return Storage, (self.location, region)

    def within(self, folder: str) -> "Storage":
        """Return the storage of a folder inside this one."""
        if not self.is_remote:
            return Storage(f"{self.location.rstrip('/')}/{folder}", self._region)
        path, question_mark, options = self.location.partition("?")
        return Storage(f"{path.rstrip('/')}/{folder}{question_mark}{options}", self._region)

    @cached_property
    def _root(self) -> tuple[fs.FileSystem, str]:
        """The remote file system, and the run's path in it."""
        opened = self.location  # the URI that Arrow is given, which its errors repeat with any credentials
        try:
            uri = urlsplit(self.location)
            if uri.scheme == "s3":
                opened = uri._replace(path="").geturl()
                system, bucket = _bucket(opened, self._region)
                path = bucket + unquote(uri.path)
            else:
                system, path = fs.FileSystem.from_uri(opened)
        except (OSError, ValueError, pa.ArrowException) as error:
            cause = str(error).replace(opened, str(self))
            raise InputError(f"cannot open {self}: {cause}") from error
        return system, path.rstrip("/")

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        try:
            if not self.is_remote:  # not through Arrow, which takes only names in UTF-8
                return Path(self.location, name).read_bytes()
            system, root = self._root
            while True:
                with system.open_input_file(f"{root}/{name}") as file:
                    content = file.read()
                # An object's size and its bytes are two requests, and it may be replaced between them.
                if system.get_file_info(f"{root}/{name}").size == len(content):
                    return content
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self, name: str) -> pa.NativeFile | None:
        """Open a file that may be too large to read at once, or return None if there is no such file.

        Only a large file on a disk is streamed. Any other is read whole, since another host may replace it.
        """
        if not self.is_remote:
            path = Path(self.location, name)
            with suppress(FileNotFoundError, NotADirectoryError):
                if path.stat().st_size > LARGE_FILE:
                    return pa.OSFile(os.fsencode(path))
        content = self.read(name)
        return None if content is None else pa.BufferReader(content)

    def write(self, name: str, content: bytes) -> None:
        """Write a file. A reader finds the old file or the new one, and never half of one."""
        self.write_parts(name, [content])

    def write_parts(self, name: str, parts: Iterable[bytes]) -> None:
        """Write a file as `write` does, holding only one of its parts in memory at a time."""
        if self.is_remote:
            system, root = self._root
            # Closing the stream publishes whatever it holds, so the upload runs where Ctrl-C cannot cut it.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(_upload, system, f"{root}/{name}", parts).result()
            return
        try:
            with atomic(Path(self.location, name)) as scratch, scratch.open("wb") as file:
                file.writelines(parts)
        except OSError as error:  # name the file, not its scratch copy
            raise OSError(error.errno, error.strerror, f"{self.location}/{name}") from error

    def extend(self, name: str, content: bytes, written: int) -> None:
        """Bring a file that holds `content[:written]` up to `content`, for a reader that has it open.

        A kill or a power cut may leave it short, so it suits only a file that can be written again.
        """
        if self.is_remote:
            self.write(name, content)
            return
        path = Path(self.location, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if written else "wb") as file:
            file.write(content[written:])

    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""
        with suppress(FileNotFoundError):
            if self.is_remote:
                system, root = self._root
                system.delete_file(f"{root}/{name}")
            else:
                Path(self.location, name).unlink()

    def files(self, folder: str = "") -> list[str]:
        """List the files under a folder, at any depth, as sorted paths within the run."""
        if self.is_remote:
            system, root = self._root
            selector = fs.FileSelector(f"{root}/{folder}".rstrip("/"), allow_not_found=True, recursive=True)
            paths = [info.path for info in system.get_file_info(selector) if info.is_file]
        else:
            root = self.location.rstrip("/")
            walk = os.walk(Path(self.location, folder), onerror=_raise_unless_absent, followlinks=True)
            paths = [f"{parent}/{name}" for parent, _, names in walk for name in names]
        return sorted(path[len(root) + 1 :] for path in paths)


@cache
def _bucket(uri: str, region: str | None) -> tuple[fs.FileSystem, str]:
    """Connect to an S3 bucket, once in each process, and return its file system and its name.

    The connection outlasts a short outage. A URI cannot ask for that, so it is rebuilt from a first one.
    """
    if region and "region=" not in uri:  # Arrow would look it up, and not try again
        separator = "&" if "?" in uri else "?"
        uri += f"{separator}region={region}"
    first_connection, name = fs.FileSystem.from_uri(uri)
    if region is None:  # no process has reached the bucket yet, so fail quickly if its server is mistyped
        try:
            first_connection.get_file_info(name)
        except OSError as error:
            if "NETWORK_CONNECTION" in str(error):  # any other may mean that a key is allowed only a folder
                raise
    _, (settings,) = first_connection.__reduce__()
    # Arrow's other strategy allows a connection 100 retries in all, and never refills them.
    return fs.S3FileSystem(**settings, retry_strategy=fs.AwsDefaultS3RetryStrategy(RETRIES)), name


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _upload(system: fs.FileSystem, path: str, parts: Iterable[bytes]) -> None:
    with system.open_output_stream(path, compression=None) as file:
        file.writelines(parts)
