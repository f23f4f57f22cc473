"""One sweep at a time: a lease on the run, kept alive by a heartbeat.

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
HEARTBEAT = 3.0  # seconds
TIMEOUT = 60.0  # seconds without a heartbeat, after which a holder elsewhere counts as gone


def _process_space() -> str:
    """Names the set of processes whose ids mean the same as ours."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _birth(pid: int) -> float | None:
    """When a live process began, in seconds after boot. This tells it from a later one with its id."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return None


@dataclass
class Holder:
    host: str = field(default_factory=socket.gethostname)
    space: str = field(default_factory=_process_space)
    pid: int = field(default_factory=os.getpid)
    birth: float = field(default_factory=lambda: _birth(os.getpid()) or 0.0)
    heartbeat: float = field(default_factory=time.time)
    running: dict[str, int] = field(default_factory=dict)  # epochs done, by trial path

    @property
    def is_local(self) -> bool:
        return self.space == _process_space()

    def seems_alive(self) -> bool:
        if self.is_local:
            birth = _birth(self.pid)
            return birth is not None and abs(birth - self.birth) < 2
        return time.time() - self.heartbeat < TIMEOUT


def holders(storage: Storage) -> dict[str, Holder]:
    """Every lease on a run, live or not, by file."""
    found = {}
    for name in storage.files(FOLDER):
        if not name.startswith(f"{FOLDER}/."):
            with suppress(ValueError, TypeError):  # gone since the listing, or damaged
                found[name] = Holder(**json.loads(storage.read(name) or b""))
    return found


class Lease:
    """Holds a run for the length of a `with` block. If it is lost, the main thread is interrupted."""

    def __init__(self, storage: Storage) -> None:
        self.storage, self.holder = storage, Holder()
        self.file = f"{FOLDER}/{uuid.uuid4().hex}.json"
        self.lost = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        try:
            self._write()
        except OSError as error:
            raise InputError(f"--out: cannot write to {self.storage}: {error}") from error
        self._thread.start()
        try:
            for name, other in holders(self.storage).items():
                if name != self.file:
                    self._outlast(name, other)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        with suppress(OSError):
            self.storage.delete(self.file)
            if not self.storage.is_remote:  # leave nothing behind if the run never began
                Path(self.storage.location, FOLDER).rmdir()
                Path(self.storage.location).rmdir()

    def _outlast(self, name: str, other: Holder) -> None:
        """Remove another sweep's lease once it is known to be dead; refuse once it is known to be alive."""
        watched = time.monotonic()
        if not other.is_local and other.seems_alive():
            say(f"A sweep on {other.host} holds this run. Waiting up to {TIMEOUT:.0f} s for its heartbeat.")
        # An old heartbeat may only be another host's slow clock.
        least = 0 if other.is_local else 2 * HEARTBEAT
        while time.monotonic() - watched < (TIMEOUT if other.seems_alive() else least):
            if (now := holders(self.storage).get(name)) is None:
                return
            if other.is_local or now.heartbeat != other.heartbeat:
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
        while not self._stop.wait(HEARTBEAT):
            with suppress(OSError):  # a full disk or a network fault: try again at the next beat
                if self.storage.read(self.file) is None:
                    self.lost = True
                    # A script's background job ignores SIGINT.
                    heard = callable(signal.getsignal(signal.SIGINT))
                    _thread.interrupt_main(signal.SIGINT if heard else signal.SIGTERM)
                    return
                self._write()
