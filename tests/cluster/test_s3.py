"""Runs in S3, on a real server: SeaweedFS, whose `weed` must be on the PATH."""

import io
import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pandas as pd
import pytest
from pyarrow import fs

from sassy_ray.runs.storage import Storage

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
    assert storage.files("leases") == [] and len(storage.files("tensorboard")) == 1

    reader = user_of(server, machines)
    assert "1 done." in sassy(reader, "status", out)
    storage.delete("report.html")
    table = sassy(reader, "report", out).partition("\nWrote")[0]
    assert "mean_colour" in table and table in sweep.output
    assert b"mean_colour" in storage.read("report.html")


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
    for attempt in range(30):
        timer = threading.Timer(attempt / 1000, os.kill, (os.getpid(), signal.SIGUSR1))
        before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            while True:
                storage.write("file", b"content")
        signal.signal(signal.SIGUSR1, before)
        assert storage.read("file") == b"content"
