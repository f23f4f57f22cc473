"""Download files into the cache. A cut download is resumed, and a file is checked before it is used.

Beside a file NAME lie NAME.sha256, its checksum, and while it is incomplete NAME.part, the bytes so far, and
NAME.part.json, which says what version of the remote file those bytes belong to.
"""

import json
import re
import time
import zipfile
import zlib
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import urlsplit

import requests

from sassy_ray.common import terminal
from sassy_ray.common.cache import atomic, cache_dir, digest, file_digest, require_room, writing
from sassy_ray.common.errors import InputError
from sassy_ray.data.sources import Remote

TIMEOUTS = (5, 30)  # seconds to connect, and seconds of silence once connected
PAUSES = (0.5, 2.0, 5.0)  # seconds to wait after each attempt in a row that gained nothing
CHUNK_BYTES = 25_000  # how much is read at a time; a cut loses the chunk that it falls in
SIZE_MARGIN_BYTES = 100_000_000  # a file may be this much larger than twice its expected size
TEMPORARY_STATUSES = (429, 500, 502, 503, 504)  # the HTTP errors that are worth another attempt
DSPACE_LINK = re.compile(r"(?P<site>.+)/bitstream/handle/(?P<handle>[^/]+/[^/]+)/(?P<filename>[^/]+)")
CONTENT_RANGE = re.compile(r"bytes (?P<start>\d+)-\d+/(?P<size>\d+)")
WEB_PAGE_START = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)", re.IGNORECASE)


class _PermanentFailure(Exception):
    """A download failed, and another attempt would not help."""


class _TemporaryFailure(Exception):
    """A download failed, and another attempt may help."""


class _RemoteVersion(NamedTuple):
    """One version of a remote file, as far as its server describes it."""

    tag: str | None = None  # its ETag, or else its time of modification
    size: int | None = None  # bytes


def location(remote: Remote) -> Path:
    """Return the path that a remote file has in the cache, once it is downloaded."""
    name = PurePosixPath(urlsplit(remote.url).path).name or "file"
    return cache_dir() / "downloads" / digest(remote.url, remote.sha256)[:16] / name


def is_downloaded(remote: Remote) -> bool:
    """Return whether the cache has a complete, checked copy of a remote file."""
    return location(remote).is_file() and _beside(location(remote), "sha256").is_file()


def downloaded_sha256(remote: Remote) -> str:
    """Return the SHA-256 that a downloaded file had when it arrived."""
    return _beside(location(remote), "sha256").read_text().strip()


def download(remote: Remote) -> Path:
    """Return the path of a remote file's copy in the cache, downloading it first if it is not there."""
    path = location(remote)
    if is_downloaded(remote):
        return path
    with writing(path.parent):
        if is_downloaded(remote):  # by another process, while this one waited for the lock
            return path
        try:
            _fetch_from_link_or_api(remote, path)
        except _PermanentFailure as cause:
            raise InputError(
                f"cannot download {remote.url}: {cause}. Run the command again to retry, "
                f"or fetch the file another way and pass it to {remote.option}."
            ) from cause
    return path


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


def _fetch_from_link_or_api(remote: Remote, path: Path) -> None:
    """Fetch a file from its URL. If that fails in a DSpace repository, ask its API where the file is.

    Since DSpace 7, a link in the older form may lead to a web page.
    """
    try:
        _fetch(remote, path)
    except _PermanentFailure as link_failure:
        link = DSPACE_LINK.fullmatch(remote.url)
        if not link:
            raise
        try:
            _fetch(replace(remote, url=_url_from_dspace_api(link)), path)
        except (requests.RequestException, _PermanentFailure) as error:
            cause = error if isinstance(error, _PermanentFailure) else _root_cause(error)
            raise _PermanentFailure(f"{link_failure}; and through the site's API, {cause}") from error


def _url_from_dspace_api(link: re.Match[str]) -> str:
    """Ask a DSpace repository for the current URL of the file that a link names."""
    api = f"{link['site']}/server/api/core/bitstreams"
    query = {"handle": link["handle"], "filename": link["filename"]}
    response = requests.get(f"{api}/search/byItemHandle", query, timeout=TIMEOUTS)
    uuid = re.search(r'"uuid"\s*:\s*"([\w-]+)"', response.text)
    if not uuid:
        raise _PermanentFailure(f"it named no such file ({response.status_code} {response.reason})")
    return f"{api}/{uuid[1]}/content"


def _fetch(remote: Remote, path: Path) -> None:
    """Download a file, check it, and move it to `path` with its checksum beside it."""
    part = _beside(path, "part")
    was_resumed = _complete(remote, part)
    try:
        checksum = _verified_checksum(remote, part)
    except _PermanentFailure:
        if not was_resumed:
            raise
        checksum = None
    if checksum is None:  # the pieces may have come from two versions of the file
        _complete(remote, part)
        checksum = _verified_checksum(remote, part)

    with atomic(_beside(path, "sha256")) as scratch:
        scratch.write_text(f"{checksum}\n")
    with atomic(path) as scratch:
        part.replace(scratch)
    _beside(part, "json").unlink()


def _verified_checksum(remote: Remote, part: Path) -> str:
    """Return the SHA-256 of a complete download. If the file is wrong or damaged, delete it and raise."""
    checksum = file_digest(part)
    problem = None
    if remote.sha256 and not checksum.startswith(remote.sha256.lower()):
        problem = f"its SHA-256 is {checksum}, and {remote.sha256} was expected"
    elif _is_zip(part):
        problem = _zip_problem(part)
    if problem:
        part.unlink()
        raise _PermanentFailure(problem)
    return checksum


def _is_zip(part: Path) -> bool:
    return part.stem.endswith(".zip")


def _zip_problem(path: Path) -> str | None:
    """Return what is wrong with a zip archive, or None if it is sound."""
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        return f"what arrived is not a sound zip archive ({error})"
    if damaged:
        return f"{damaged} in the archive fails its checksum"
    return None


def _complete(remote: Remote, part: Path) -> bool:
    """Download the rest of `part`, retrying for as long as it grows. Return whether it came in pieces."""
    part.touch()
    initial_size = part.stat().st_size
    largest_size = initial_size
    pauses = list(PAUSES)
    while True:
        try:
            _request_rest(remote, part)
            return largest_size > 0
        except (requests.RequestException, _TemporaryFailure) as error:
            size = part.stat().st_size
            if size > largest_size:
                largest_size = size
                pauses = list(PAUSES)
                continue
            nothing_arrived = size == largest_size == initial_size
            is_unreachable = isinstance(error, requests.ConnectionError) and nothing_arrived
            if is_unreachable or not pauses:
                raise _PermanentFailure(_root_cause(error)) from error
            time.sleep(pauses.pop(0))


def _request_rest(remote: Remote, part: Path) -> None:
    """Make one attempt to complete `part`, from where it ends if that is safe, else from the start."""
    version_file = _beside(part, "json")
    if version_file.exists():
        version = _RemoteVersion(*json.loads(version_file.read_text()))
        # Resume only if a file that is spliced from two versions would be noticed.
        can_be_checked = version.tag or remote.sha256 or _is_zip(part)
        offset = part.stat().st_size
        if can_be_checked and offset > 0:
            if offset == version.size:
                return
            if _resume(remote, part, version, offset):
                return
    with _get(remote.url, {}) as response:
        _save_whole_file(remote, part, response)


def _resume(remote: Remote, part: Path, version: _RemoteVersion, offset: int) -> bool:
    """Ask for the bytes from `offset` on, and save them. Return False if they would not continue `part`."""
    headers = {"Range": f"bytes={offset}-"}
    if version.tag:
        headers["If-Range"] = version.tag
    with _get(remote.url, headers) as response:
        range_statuses = (HTTPStatus.PARTIAL_CONTENT, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
        if response.status_code not in range_statuses:
            _save_whole_file(remote, part, response)
            return True

        sent = CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if not sent or int(sent["start"]) != offset:
            return False
        size = int(sent["size"])
        is_same_version = version.size in (None, size) and _version_tag(response) in (None, version.tag)
        if not is_same_version:
            return False
        _save_body(remote, part, response, _RemoteVersion(version.tag, size), offset)
        return True


def _get(url: str, headers: dict[str, str]) -> requests.Response:
    uncompressed = {"Accept-Encoding": "identity"}  # a range must count the file's own bytes
    return requests.get(url, headers=uncompressed | headers, stream=True, timeout=TIMEOUTS)


def _save_whole_file(remote: Remote, part: Path, response: requests.Response) -> None:
    """Replace `part` with the body of a response that should hold the file from its start."""
    if response.status_code != HTTPStatus.OK:
        message = f"the server answered {response.status_code} {response.reason}"
        if response.status_code in TEMPORARY_STATUSES:
            raise _TemporaryFailure(message)
        raise _PermanentFailure(message)
    length = response.headers.get("Content-Length", "")
    is_uncompressed = response.headers.get("Content-Encoding", "identity") == "identity"
    size = int(length) if length.isdecimal() and is_uncompressed else None
    _save_body(remote, part, response, _RemoteVersion(_version_tag(response), size), offset=0)


def _save_body(
    remote: Remote, part: Path, response: requests.Response, version: _RemoteVersion, offset: int
) -> None:
    """Write a response's body into `part`, where it belongs from byte `offset` on."""
    expected_size = version.size or remote.size
    _refuse_if_far_too_large(remote, expected_size)
    require_room(part.parent, expected_size - part.stat().st_size)

    size = offset
    title = f"Downloading {part.stem} ({expected_size / 1e6:,.0f} MB)"
    with part.open("ab") as file, terminal.progress(title, expected_size, offset) as advance:
        for chunk in response.iter_content(CHUNK_BYTES):
            if size == 0:
                if WEB_PAGE_START.match(chunk):
                    raise _PermanentFailure("the server sent a web page in place of the file")
                file.truncate(0)  # not sooner, so that an error page costs no earlier progress
                with atomic(_beside(part, "json")) as scratch:
                    scratch.write_text(json.dumps(version))
            size += file.write(chunk)
            _refuse_if_far_too_large(remote, size)
            advance(len(chunk))

    if size == 0:
        raise _PermanentFailure("the server sent an empty file")
    if version.size and size < version.size:
        raise _TemporaryFailure("the connection was cut")


def _refuse_if_far_too_large(remote: Remote, size: int) -> None:
    if size > 2 * remote.size + SIZE_MARGIN_BYTES:
        raise _PermanentFailure(f"it is far larger than the {remote.size:,} bytes expected")


def _version_tag(response: requests.Response) -> str | None:
    """Return what identifies the version of the file in a response, in a form that If-Range takes."""
    etag = response.headers.get("ETag")
    if etag and not etag.startswith("W/"):  # If-Range does not take weak tags
        return etag
    return response.headers.get("Last-Modified")


def _root_cause(error: BaseException) -> str:
    """Return the innermost reason for an error, without the layers that requests wraps it in."""
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection was cut"
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)
