"""Downloads, from a server on this machine that fails in the ways that real ones do."""

import hashlib
import io
import json
import random
import socket
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from toy_data import write_dataset, write_zip

from sassy_ray.common.errors import InputError
from sassy_ray.data import download as module
from sassy_ray.data.download import download, downloaded_sha256, is_downloaded
from sassy_ray.data.preparation import prepare
from sassy_ray.data.published import PublishedDataset
from sassy_ray.data.sources import SOURCES, Remote

BODY = random.Random(0).randbytes(300_000)
OTHER = random.Random(1).randbytes(300_000)
HASH = hashlib.sha256(BODY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    """Follows `server.script`, a step per request: a status, or ("cut", bytes to send). Then it behaves."""

    def do_GET(self):
        server = self.server
        body = server.body
        start = 0
        server.ranges.append(self.headers["Range"])
        step = server.script.pop(0) if server.script else ("cut", None)
        if isinstance(step, int):
            return self.send_error(step)
        tag = f'"{hashlib.sha256(body).hexdigest()}"'
        current = self.headers["If-Range"] in (None, tag) or not server.heeds_if_range
        if self.headers["Range"] and server.heeds_range and current:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            if start >= len(body):
                return self.send_error(416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        if server.tags:
            self.send_header("ETag", tag)
        self.send_header("Content-Length", str(server.claimed or len(body) - start))
        self.end_headers()
        self.wfile.write(body[start:][: step[1]])

    def log_message(self, *_):
        pass


class DSpace(Handler):
    """A repository with one file, whose old link answers with the status `server.link`."""

    ID = "8d33bdfb-0000-43e6-a93a-f445b7e8a1e2"
    API = "/server/api/core/bitstreams"

    def do_GET(self):
        server = self.server
        url = urlsplit(self.path)
        server.paths.append(url.path)
        is_link = url.path.startswith("/bitstream/")
        if url.path == f"{self.API}/{self.ID}/content" or (is_link and server.link == 200):
            return super().do_GET()
        if is_link:
            status, body = server.link, ""
        elif url.path == f"{self.API}/search/byItemHandle":
            is_ours = parse_qs(url.query) == {"handle": ["tudatalib/2611"], "filename": ["CLEVR-Hans3.zip"]}
            status, body = (200, json.dumps({"id": self.ID, "uuid": self.ID})) if is_ours else (204, "")
        else:
            status, body = (416, "") if self.headers["Range"] else (200, "<!DOCTYPE html><ds-app></ds-app>")
        self.send_response(status)
        self.send_header("Location", f"/bitstreams/{self.ID}/download")
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def server(empty_cache, monkeypatch):
    monkeypatch.setattr(module, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body = BODY
        server.script = []
        server.ranges = []  # the Range header of each request so far
        server.claimed = None  # a false Content-Length
        server.heeds_range = server.heeds_if_range = server.tags = True
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


def remote(server, sha256=None, name="weights.pt"):
    return Remote(f"http://127.0.0.1:{server.server_port}/{name}", sha256, len(BODY), "--slot-weights")


def publish(patch, name, file, counts):
    """Make --data take this name for a remote archive, until the MonkeyPatch is undone."""
    patch.setitem(SOURCES._things, name, PublishedDataset(name, file, counts))


def refused(file, cause):
    with pytest.raises(InputError) as caught:
        download(file)
    assert all(part in str(caught.value) for part in (file.url, cause, file.option)), caught.value
    assert not is_downloaded(file)


@pytest.mark.parametrize("sha256", [None, HASH, HASH[:8]])
def test_downloads_once_and_records_the_hash(server, empty_cache, sha256):
    file = remote(server, sha256)
    assert not is_downloaded(file) and not empty_cache.exists() and not server.ranges
    assert download(file).read_bytes() == BODY
    assert download(file).is_relative_to(empty_cache)
    assert is_downloaded(file) and downloaded_sha256(file) == HASH and server.ranges == [None]


def test_resumes_for_as_long_as_it_gains(server):
    server.script = [("cut", 50_000)] * 5
    assert download(remote(server)).read_bytes() == BODY
    assert server.ranges == [None] + [f"bytes={50_000 * n}-" for n in range(1, 6)]


def test_resumes_in_a_later_run_even_after_an_error_page(server):
    server.script = [("cut", 100_000), 404]
    refused(remote(server), "404")
    server.body = b"\n<!DOCTYPE html><p>Please log in"
    refused(remote(server), "web page")
    server.body = BODY
    assert download(remote(server)).read_bytes() == BODY
    assert server.ranges[-1] == "bytes=100000-"


def test_a_server_that_ignores_ranges(server):
    server.heeds_range = False
    server.script = [("cut", 100_000)]
    assert download(remote(server)).read_bytes() == BODY


@pytest.mark.parametrize("new", [OTHER, OTHER[:50_000], OTHER * 2], ids=["same size", "shorter", "longer"])
@pytest.mark.parametrize("hashed", [False, True])
@pytest.mark.parametrize("lacks", ["nothing", "heeds_if_range", "tags"])
def test_two_versions_are_never_spliced(server, new, hashed, lacks):
    file = remote(server, hashlib.sha256(new).hexdigest() if hashed else None)
    setattr(server, lacks, False)
    server.script = [("cut", 100_000), 404]
    refused(file, "404")
    server.body = new
    assert download(file).read_bytes() == new


def test_a_busy_server_is_asked_again(server):
    server.script = [503, 503]
    assert download(remote(server)).read_bytes() == BODY


@pytest.mark.parametrize(
    ("state", "cause", "requests"),
    [
        ({"script": [404]}, "404", 1),
        ({"script": [503] * 9}, "503", 3),
        ({"script": [("cut", 50_000)] * 9, "heeds_range": False}, "cut", 4),
        ({"script": [("cut", 10)] * 9}, "cut", 3),
        ({"body": OTHER}, f"{HASH} was expected", 1),
        ({"body": b"<html>Not here</html>"}, "web page", 1),
        ({"body": b""}, "empty", 1),
        ({"claimed": 10**12}, "far larger", 1),
    ],
)
def test_failures_name_the_url_the_cause_and_the_option(server, state, cause, requests):
    vars(server).update(state)
    refused(remote(server, HASH), cause)
    assert len(server.ranges) == requests
    vars(server).update(body=BODY, script=[], claimed=None)
    assert download(remote(server, HASH)).read_bytes() == BODY


def test_no_server(empty_cache, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(module, "PAUSES", ("must not be slept",))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused(Remote(f"http://127.0.0.1:{closed.getsockname()[1]}/a", None, 1, "--data"), "refused")


def test_concurrent_callers_share_one_download(server):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: download(remote(server)).read_bytes(), range(4))) == {BODY}
    assert server.ranges == [None]


def test_a_named_dataset(server, tmp_path, monkeypatch):
    folder = write_dataset(tmp_path / "toy")
    archive = write_zip(folder).read_bytes()
    file = remote(server, name="Toy.zip")
    publish(monkeypatch, "toy-hans", file, (18, 9, 9))
    middle = archive.index(b"IDAT") + 50
    for damaged in (archive[:-100], archive[:middle] + b"damage" + archive[middle + 6 :]):
        server.body = damaged
        refused(file, "archive")

    server.body = archive
    dataset = prepare("toy-hans", [8])
    assert (dataset.name, dataset.archive_sha256) == ("toy-hans", hashlib.sha256(archive).hexdigest())
    assert dataset == prepare("toy-hans", [8]) and dataset.digest == prepare(folder, []).digest
    publish(monkeypatch, "toy-hans", file, (18, 9, 12))
    with pytest.raises(InputError, match=r"holds \(18, 9, 9\)"):
        prepare("toy-hans", [8])


@pytest.fixture
def dspace(server):
    """The published datasets' links, on that server."""
    server.RequestHandlerClass = DSpace
    server.paths = []
    server.link = 301
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("image", BODY)
    server.body = content.getvalue()
    links = [SOURCES[name].remote.url for name in ("clevr-hans3", "clevr-hans7")]
    return [remote(server, name=urlsplit(link).path[1:]) for link in links]


@pytest.mark.parametrize("link", [200, 301, 404])
def test_the_api_is_asked_if_the_link_gives_no_zip(server, dspace, link):
    server.link = link
    assert download(dspace[0]).read_bytes() == server.body and is_downloaded(dspace[0])
    assert any(path.startswith(DSpace.API) for path in server.paths) == (link != 200)


def test_a_download_through_the_api_resumes_in_a_later_run(server, dspace):
    server.script = [("cut", 100_000), 403]
    refused(dspace[0], "web page in place of the file; and through the site's API, the server answered 403")
    assert download(dspace[0]).read_bytes() == server.body
    assert server.ranges[-1] == "bytes=100000-"


def test_a_file_that_the_api_does_not_know(dspace):
    refused(dspace[1], "it named no such file (204")
