"""torchvision's weights and their copy, from a local server that stands for both hosts."""

import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants
from safetensors.torch import save
from torchvision.models import resnet18

from sassy_ray import InputError
from sassy_ray.data.sources import Remote
from sassy_ray.models.imagenet import IMAGENET_WEIGHTS, TORCHVISION_COPY
from sassy_ray.models.weights import Mirror

COPY = f"/{TORCHVISION_COPY}/resolve/main/model.safetensors"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path)
        if body is None:
            return self.send_error(403)
        self.send_response(200)
        headers = {
            "Content-Length": len(body),
            "ETag": hashlib.sha256(body).hexdigest(),
            "X-Repo-Commit": "0" * 40,
        }
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def tensors():
    return save(resnet18().state_dict())


@pytest.fixture
def hosts(empty_cache, tensors, tmp_path, monkeypatch):
    """The server. Its `weights` are the option's, with `tensors` and their `digest` taken for the paper's."""
    (tmp_path / "any name").write_bytes(tensors)
    digest = IMAGENET_WEIGHTS.fetch(str(tmp_path / "any name")).digest
    shutil.rmtree(empty_cache)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.files = {}
        server.asked = []
        server.digest = digest
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        remote = Remote(f"{url}/resnet18.pth", None, len(tensors), "--imagenet-weights")
        server.weights = replace(
            IMAGENET_WEIGHTS,
            named={"torchvision": remote},
            mirrors={"torchvision": Mirror(TORCHVISION_COPY, digest)},
        )
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


def test_the_copy_serves_when_the_host_does_not_and_is_not_fetched_twice(hosts, tensors, tmp_path, capsys):
    hosts.files[COPY] = tensors
    fetched = hosts.weights.fetch("torchvision")
    assert (fetched.name, fetched.digest) == ("torchvision", hosts.digest)
    assert f"come from {TORCHVISION_COPY}" in capsys.readouterr().err
    hosts.asked.clear()
    assert hosts.weights.fetch("torchvision") == fetched
    assert not hosts.weights.downloads("torchvision")
    for source in (TORCHVISION_COPY, str(tmp_path / "any name")):
        assert hosts.weights.fetch(source).digest == hosts.digest
    assert not hosts.asked


def test_tensors_from_a_file_spare_the_download(hosts, tmp_path):
    digest = hosts.weights.fetch(str(tmp_path / "any name")).digest
    assert hosts.weights.fetch("torchvision").digest == digest
    assert not hosts.asked


def test_the_host_is_asked_first(hosts, tensors):
    hosts.files["/resnet18.pth"] = tensors
    assert hosts.weights.fetch("torchvision").digest == hosts.digest
    assert hosts.asked == ["/resnet18.pth"]


def test_other_tensors_never_stand_in(hosts):
    with pytest.raises(InputError, match=r"resnet18\.pth.*copy failed too.*--imagenet-weights none"):
        hosts.weights.fetch("torchvision")
    hosts.files[COPY] = save(resnet18().state_dict())
    with pytest.raises(InputError, match="holds other tensors"):
        hosts.weights.fetch("torchvision")
    assert hosts.weights.fetch(TORCHVISION_COPY).digest != hosts.digest
