"""Lets one sweep at a time work on a run, by a lease that a heartbeat keeps alive.

Each sweep writes a lease file of its own and only then looks for others. Of two that start together, at
least one therefore sees the other. This needs no lock or rename, so it also holds on S3.
"""

import _thread
import json
import os
import signal
import socket
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import psutil

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say
from sassy_ray.runs.storage import Storage

FOLDER = "leases"
UNFINISHED = f"{FOLDER}/."  # how the name of a lease starts while it is being written
HEARTBEAT = 3.0  # seconds between two writes of a lease
TIMEOUT = 60.0  # seconds without a heartbeat, after which a holder on another host counts as gone
START_TOLERANCE = 2.0  # seconds by which two readings of a process's start time may differ


def _process_space() -> str:
    """Name the set of processes whose ids mean the same as ours: this boot, and this PID namespace."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _start_time(pid: int) -> float | None:
    """Return when a process began, in seconds after boot, or None if it is not alive."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return None


@dataclass
class Holder:
    """What a lease file says of the sweep that wrote it. By default that is this process."""

    host: str = field(default_factory=socket.gethostname)
    space: str = field(default_factory=_process_space)
    pid: int = field(default_factory=os.getpid)
    # The process's start time, which tells it from a later one with the same id.
    birth: float = field(default_factory=lambda: _start_time(os.getpid()) or 0.0)
    heartbeat: float = field(default_factory=time.time)  # when the file was last written
    running: dict[str, int] = field(default_factory=dict)  # epochs done, by the path of each running trial

    @property
    def is_local(self) -> bool:
        """Whether its process can be looked up from here."""
        return self.space == _process_space()

    def seems_alive(self) -> bool:
        """Tell whether it is at work: by its process if it is local, and else by its heartbeat."""
        if self.is_local:
            started = _start_time(self.pid)
            return started is not None and abs(started - self.birth) < START_TOLERANCE
        return time.time() - self.heartbeat < TIMEOUT


def holders(storage: Storage) -> dict[str, Holder]:
    """Read every lease on a run, live or not, and return them by file."""
    found = {}
    for name in storage.files(FOLDER):
        if name.startswith(UNFINISHED):
            continue
        with suppress(ValueError, TypeError):  # it has gone since the listing, or is damaged
            found[name] = Holder(**json.loads(storage.read(name) or b""))
    return found


def live_holders(storage: Storage) -> list[Holder]:
    """Return the sweeps that seem to be at work on a run."""
    return [holder for holder in holders(storage).values() if holder.seems_alive()]


class Lease:
    """Holds a run for the length of a `with` block. If the lease is lost, the main thread is interrupted."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.holder = Holder()
        self.file = f"{FOLDER}/{uuid.uuid4().hex}.json"
        self.lost = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        try:
            unfinished = [name for name in self.storage.files(FOLDER) if name.startswith(UNFINISHED)]
            self._write()
        except OSError as error:
            raise InputError(f"--out: cannot write to {self.storage}: {error}") from error
        self._thread.start()
        try:
            for name, other in holders(self.storage).items():
                if name != self.file:
                    self._take_over(name, other)
            for name in unfinished:  # left by a sweep that was killed in a heartbeat
                self.storage.delete(name)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        with suppress(OSError):
            self.storage.delete(self.file)
            if not self.storage.is_remote:  # leave no empty folder behind if the run never began
                Path(self.storage.location, FOLDER).rmdir()
                Path(self.storage.location).rmdir()

    def _take_over(self, name: str, other: Holder) -> None:
        """Remove another sweep's lease once it is known to be dead. Refuse once it is known to be alive."""
        started = time.monotonic()
        if not other.is_local and other.seems_alive():
            say(f"A sweep on {other.host} holds this run. Waiting up to {TIMEOUT:.0f} s for its heartbeat.")
        while time.monotonic() - started < _seconds_to_watch(other):
            current = holders(self.storage).get(name)
            if current is None:
                return
            if other.is_local or current.heartbeat != other.heartbeat:
                raise InputError(
                    f"{self.storage} is in use by a sweep on {other.host} (process {other.pid}). "
                    "Wait for it, stop it, or choose another --out."
                )
            time.sleep(HEARTBEAT / 6)
        self.storage.delete(name)

    def _write(self) -> None:
        self.holder.heartbeat = time.time()
        self.storage.write(self.file, json.dumps(asdict(self.holder)).encode())

    def _beat(self) -> None:
        """Renew the lease until told to stop, or until its file is gone."""
        while not self._stop.wait(HEARTBEAT):
            with suppress(OSError):  # a full disk or a network fault: try again at the next beat
                if self.storage.read(self.file) is None:
                    self.lost = True
                    _interrupt_main_thread()
                    return
                self._write()


def _seconds_to_watch(other: Holder) -> float:
    """Return how long a lease must show no sign of life before its holder counts as dead."""
    if other.seems_alive():
        return TIMEOUT
    if other.is_local:
        return 0
    return 2 * HEARTBEAT  # an old heartbeat may only be another host's slow clock


def _interrupt_main_thread() -> None:
    """Interrupt as Ctrl-C would. A script's background job ignores SIGINT, so that gets SIGTERM."""
    handles_sigint = callable(signal.getsignal(signal.SIGINT))
    _thread.interrupt_main(signal.SIGINT if handles_sigint else signal.SIGTERM)
