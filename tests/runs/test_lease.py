"""Only one sweep at a time holds a run, and a dead one does not keep it."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from threading import Barrier

import pytest
from small_study import wait_until

from sassy_ray import InputError
from sassy_ray.runs import lease as lease_module
from sassy_ray.runs.lease import Holder, Lease, holders
from sassy_ray.runs.storage import Storage

HOLD = """
import sys, time
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.storage import Storage
with Lease(Storage(sys.argv[1])):
    print(flush=True)
    time.sleep(600)
"""


@pytest.fixture
def storage(tmp_path):
    return Storage(tmp_path / "run")


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(lease_module, "HEARTBEAT", 0.05)
    monkeypatch.setattr(lease_module, "TIMEOUT", 2)


def test_a_live_holder_refuses_and_a_dead_one_on_this_host_is_taken_over(storage, monkeypatch):
    monkeypatch.setattr(lease_module, "TIMEOUT", 1e9)  # so no waiting could get us past
    with subprocess.Popen([sys.executable, "-c", HOLD, storage.location], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            with pytest.raises(InputError, match=f"in use .*process {holder.pid}"), Lease(storage):
                pass
            assert len(holders(storage)) == 1
        finally:
            holder.kill()
    with Lease(storage) as lease:
        assert list(holders(storage)) == [lease.file]


def test_a_reused_process_id_is_not_the_holder(storage):
    storage.write("leases/old.json", json.dumps(asdict(Holder(birth=-100))).encode())
    with Lease(storage) as lease:
        assert list(holders(storage)) == [lease.file]


def test_a_heartbeat_that_a_kill_cut_short_is_cleared_away(storage):
    storage.write("leases/.b46b271009fc.partial.json", b"{")
    with Lease(storage) as lease:
        assert storage.files() == [lease.file]


def test_a_holder_elsewhere_refuses_while_its_heart_beats(storage, quick):
    elsewhere = Lease(storage)
    elsewhere.holder = Holder(host="far", space="far")
    with elsewhere, pytest.raises(InputError, match="in use by a sweep on far"), Lease(storage):
        pass


@pytest.mark.parametrize("clock_ahead", [-1e6, 0, 1e6])
def test_a_silent_holder_elsewhere_is_outwaited(storage, quick, clock_ahead):
    gone = Holder(host="far", space="far", heartbeat=time.time() + clock_ahead)
    storage.write("leases/old.json", json.dumps(asdict(gone)).encode())
    with Lease(storage) as lease:
        assert list(holders(storage)) == [lease.file]


def test_a_holder_that_loses_its_lease_stops(storage, quick):
    with pytest.raises(KeyboardInterrupt), Lease(storage) as lease:
        wait_until(lambda: storage.delete(lease.file), limit=30)
    assert lease.lost


def test_sweeps_that_start_together_never_both_hold_the_run(storage):
    storage.write("manifest.json", b"")
    for _ in range(10):
        together = Barrier(4)

        def attempt(_, together=together):
            together.wait()
            with suppress(InputError), Lease(storage):
                together.wait()
                return 1
            together.wait()
            return 0

        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(attempt, range(4))) <= 1


def test_a_run_that_never_began_leaves_no_folder(storage, tmp_path):
    with Lease(storage):
        assert (tmp_path / "run").exists()
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("clock_ahead", [-1e6, 1e6])
def test_a_live_holder_with_a_wrong_clock_keeps_the_run(storage, monkeypatch, clock_ahead):
    class Elsewhere(Lease):
        def _write(self):
            far = Holder(host="far", space="far", heartbeat=time.time() + clock_ahead)
            storage.write(self.file, json.dumps(asdict(far)).encode())

    monkeypatch.setattr(lease_module, "HEARTBEAT", 1)
    with Elsewhere(storage), pytest.raises(InputError, match="in use by a sweep on far"), Lease(storage):
        pass


def test_a_background_job_that_loses_its_lease_stops_too(storage, quick):
    before = (
        signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.signal(signal.SIGTERM, signal.default_int_handler),
    )
    try:
        with pytest.raises(KeyboardInterrupt), Lease(storage) as lease:
            wait_until(lambda: storage.delete(lease.file), limit=30)
    finally:
        signal.signal(signal.SIGINT, before[0])
        signal.signal(signal.SIGTERM, before[1])
