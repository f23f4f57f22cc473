"""Runs in S3, on a real server: SeaweedFS, whose `weed` must be on the PATH."""

import http.client
import io
import json
import os
import pickle
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle

import pandas as pd
import pytest
from clinics import FROZEN, trained, write_clinic
from pyarrow import fs
from small_study import colours
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from sassy_ray import Grid
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.common.errors import InputError
from sassy_ray.evaluation.driver import evaluate_run
from sassy_ray.runs.records import has_curves, read_record
from sassy_ray.runs.storage import Storage
from sassy_ray.training.curves import redraw

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS's `weed` is not on the PATH"),
]
KEY, SECRET = "tester", "a-secret-for-this-test"


@pytest.fixture(scope="module")
def server(machines, ports):
    """The address of a server that has the bucket `runs`, and lets in nobody without the key."""
    machine, port = machines(), ports()
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (machine.folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    options = ["-ip=127.0.0.1", "-dir=.", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    options += ["-volume.max=20", "-volume.minFreeSpace=0", "-master.peers=none"]
    options += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    options += ["-s3", "-s3.config=s3.json", f"-s3.port={port}", "-s3.port.iceberg=0"]
    options += [f"-{part}.port={ports()}" for part in ("master", "volume", "filer")]
    options += [f"-{part}.port.grpc={ports()}" for part in ("master", "volume", "filer", "s3")]
    address = f"127.0.0.1:{port}"

    def is_ready():
        with suppress(OSError):
            settings = {"endpoint_override": address, "scheme": "http", "region": "us-east-1"}
            system = fs.S3FileSystem(
                access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **settings
            )
            system.create_dir("runs")
            Storage(uri(address, "ready")).write("file", b"content")
            return True

    with pytest.MonkeyPatch.context() as patch, machine.start("weed", "server", *options) as weed:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        weed.until(is_ready)
        yield address


def uri(server, folder):
    return f"s3://{KEY}:{SECRET}@runs/{folder}?endpoint_override={server}&scheme=http&region=us-east-1"


def user_of(server, machines, secret=SECRET):
    """A machine whose only credentials are in its home, where a local Ray's workers must find them."""
    machine = machines(AWS_ENDPOINT_URL=f"http://{server}", AWS_DEFAULT_REGION="us-east-1")
    (machine.home / ".aws").mkdir()
    credentials = f"[default]\naws_access_key_id = {KEY}\naws_secret_access_key = {secret}\n"
    (machine.home / ".aws" / "credentials").write_text(credentials)
    return machine


def sassy(machine, *words, status=0):
    with machine.python("-m", "sassy_ray", *words) as command:
        assert command.wait() == status, command.output
    return command.output


def test_a_killed_sweep_continues_from_s3_and_is_reported_from_there(server, machines, tmp_path):
    user, out, storage = user_of(server, machines), "s3://runs/killed", Storage(uri(server, "killed"))
    options = ["--out", out, "--epochs", 3, "--checkpoint-seconds", 0]
    with user.sweep(*options, gates=tmp_path) as sweep:
        sweep.until(lambda: any(tmp_path.iterdir()))
    assert "waiting  epoch 1/3" in sassy(user, "status", out)
    (checkpoint,) = storage.files("trials")
    assert "checkpoint-00001" in checkpoint

    # A trial that started again would take a second step, and stop at the gate while still at epoch 1.
    for file in tmp_path.iterdir():
        file.unlink()
    with user.sweep(*options, gates=tmp_path) as sweep:
        sweep.until(lambda: any(tmp_path.iterdir()))
        assert any("checkpoint-00002" in name for name in storage.files("trials"))
        (tmp_path / "open").touch()
        assert sweep.wait() == 0, sweep.output
    assert list(pd.read_parquet(io.BytesIO(storage.read("epochs.parquet"))).epoch) == [1, 2, 3]
    assert storage.files("leases") == []

    reader = user_of(server, machines)
    assert "1 done." in sassy(reader, "status", out)
    storage.delete("report.html")
    table = sassy(reader, "report", out).partition("\nWrote")[0]
    assert "mean_colour" in table and table in sweep.output
    assert b"mean_colour" in storage.read("report.html")


def test_a_run_in_s3_is_evaluated_there_with_nothing_in_the_cache(server, tmp_path, request):
    write_clinic(tmp_path / "home", "h", patients=12)
    options = {"data": tmp_path / "home", "label": "dx", "subject": "owner", "epochs": 1}
    run = trained(Grid([FROZEN], ["none"], [0]), out=uri(server, "evaluated"), **options)
    request.getfixturevalue("empty_cache")
    home = tmp_path / "home"
    evaluated = evaluate_run(run, home, "a/b?c", {}, False, home, False, True, {})
    (study,) = studies_of([run])
    (result,) = study.results.values()
    assert evaluated.scores[0]["accuracy"] == result.score("test_acc") and evaluated.scores[0]["left_out"]
    assert study.outside_sets[0].results.keys() == study.results.keys() and SECRET not in evaluated.file


def test_a_bucket_that_cannot_be_used_is_bad_input(server, machines):
    words = ["sweep", "--preset", "smoke", "--out", "s3://runs/denied"]
    said = sassy(user_of(server, machines, "wrong"), *words, status=2)
    assert said.startswith("error: ") and "s3://runs/denied" in said and "ACCESS_DENIED" in said


def test_a_file_that_is_being_replaced_is_read_whole(server):
    """A lease that is read in part counts as damaged, which would let a second sweep in."""
    storage = Storage(uri(server, "replaced"))
    versions = [b"x" * size + b"." for size in range(100)]
    storage.write("file", versions[0])
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [storage.write("file", version) for version in versions])
        while not writing.done():
            assert storage.read("file") in versions
        writing.result()


def test_an_interrupt_never_leaves_part_of_a_file(server):
    storage = Storage(uri(server, "interrupted"))
    storage.write("file", b"content")
    before, interrupts = signal.signal(signal.SIGUSR1, signal.default_int_handler), 0
    for attempt in range(30):
        timer = threading.Timer(attempt / 1000, os.kill, (os.getpid(), signal.SIGUSR1))
        try:
            timer.start()
            while timer.is_alive():  # not until the interrupt, which Python drops if a finalizer meets it
                storage.write("file", b"content")
        except KeyboardInterrupt:
            interrupts += 1
        assert storage.read("file") == b"content"
    signal.signal(signal.SIGUSR1, before)
    assert interrupts > 15


class Proxy(BaseHTTPRequestHandler):
    """Passes each request on to `server.target`, but for what `server.fault()` does to it."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        body, fault = self.rfile.read(int(self.headers["Content-Length"] or 0)), self.server.fault()
        while self.headers["Transfer-Encoding"] and not body.endswith(b"\r\n0\r\n\r\n"):
            body += (size := self.rfile.readline()) + self.rfile.read(int(size, 16) + 2)
        self.close_connection = True
        if fault == "request dropped":
            return
        if fault == "busy":
            return self.send_error(503)
        target = http.client.HTTPConnection(self.server.target)
        target.request(self.command, self.path, body, dict(self.headers))
        content = (answer := target.getresponse()).read()
        if fault == "answer dropped":
            return
        self.send_response_only(answer.status)
        size = answer.headers["Content-Length"] or len(content)
        for name, value in (dict(answer.headers) | {"Content-Length": size, "Connection": "close"}).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if fault == "answer cut" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *_):
        pass


@contextmanager
def behind_a_proxy(server, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.target, proxy.fault = server, lambda: None
        threading.Thread(target=proxy.serve_forever, args=[0.005], daemon=True).start()
        yield proxy, Storage(uri(f"127.0.0.1:{proxy.server_port}", folder))
        proxy.shutdown()


@pytest.mark.parametrize("fault", ["request dropped", "busy", "answer dropped", "answer cut"])
def test_every_request_may_fail_once(server, fault):
    with behind_a_proxy(server, fault.replace(" ", "%20")) as (proxy, storage):
        proxy.fault = cycle([fault, None]).__next__
        storage.write("file", content := os.urandom(100_000))
        assert Storage(uri(server, "")).read(f"{fault}/file") == content
        assert storage.files() == ["file"] and storage.read("file") == content
        storage.delete("file")
        assert storage.read("file") is None


def test_an_outage_is_outlasted_but_a_wrong_address_is_not_waited_for(server, ports):
    with behind_a_proxy(server, "outage") as (proxy, storage), ThreadPoolExecutor(5) as pool:
        for name in "kept", "deleted":
            storage.write(f"{name}/file", b"content")
        ends = time.monotonic() + 7  # by itself, Arrow gives up after 6 s
        proxy.fault = lambda: time.monotonic() < ends and "request dropped"
        on_a_new_worker = pickle.loads(pickle.dumps(storage))
        wrong = pool.submit(Storage(uri(f"127.0.0.1:{ports()}", "run")).read, "file")
        steps = [
            pool.submit(storage.read, "kept/file"),
            pool.submit(storage.write, "new/file", b"new"),
            pool.submit(storage.delete, "deleted/file"),
            pool.submit(on_a_new_worker.files, "kept"),
        ]
        assert [step.result() for step in steps] == [b"content", None, None, ["kept/file"]]
        assert storage.files() == ["kept/file", "new/file"]
        with pytest.raises(InputError, match=r"cannot open s3://runs/run: .*NETWORK_CONNECTION"):
            wrong.result(timeout=0)


def test_the_samples_of_a_search_share_a_connection(server):
    search = Storage(uri(server, "search"))
    samples = [pickle.loads(pickle.dumps(search.within(name))) for name in "ab"]
    for sample in samples:
        sample.write("score", b"")
    assert search.files() == ["a/score", "b/score"] and samples[0]._root[0] is samples[1]._root[0]


@pytest.mark.parametrize("place", ["S3", "disk"])
def test_an_open_tensorboard_follows_a_resumed_trial_and_rebuilt_curves(
    server, planned, monkeypatch, tmp_path, place
):
    for name in [name for name in os.environ if name.startswith("AWS")]:
        monkeypatch.delenv(name)
    ours = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": f"http://{server}"}
    for name, value in (ours | {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    storage = Storage(uri(server, "watched") if place == "S3" else tmp_path / "watched")
    plan = planned(models=[colours], epochs=4)._replace(storage=storage)
    trial, board = plan.spec.trial, EventMultiplexer()

    def assert_shows(board, history):
        """As the `tensorboard` command does, again and again, for as long as nothing is raised."""
        board.AddRunsFromDirectory(f"{storage}/tensorboard").Reload()
        shown = [(each.step, *each.tensor_proto.float_val) for each in board.Tensors(trial.path, "loss/val")]
        assert shown == [(row["epoch"], pytest.approx(row["val_loss"])) for row in history]

    plan.job(trial, 0).advance(0)
    lost = plan.job(trial, 1e9)
    lost.trainer.history[0]["val_loss"] += 1  # as on a GPU, where no two attempts agree
    for _ in range(2):
        lost.advance(0)
    assert_shows(board, lost.trainer.history)
    job = plan.job(trial, 1e9)
    for seconds in 0, 1e9:
        job.advance(seconds)
        assert_shows(board, job.trainer.history)

    newest = storage.files("tensorboard")[-1]
    storage.write(newest, storage.read(newest)[:-200] + bytes(200))
    assert not has_curves(storage, trial, read_record(storage, trial))
    redraw(storage, plan.manifest, [trial])
    assert has_curves(storage, trial, read_record(storage, trial))
    for reader in board, EventMultiplexer(purge_orphaned_data=False):
        assert_shows(reader, job.trainer.history)
