"""Runs functions in a separate process, so that they leave no trace in this one.

The process is a fresh interpreter, since a fork of one that has loaded torch can hang. It starts on the first
call and serves the later ones too, so it imports torch only once. It ends when this process does.
"""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cloudpickle

from sassy_ray.common.errors import InputError
from sassy_ray.common.imports import collect_garbage_rarely

Result = TypeVar("Result")

PATIENCE = 120  # seconds that a call may take, unless its caller allows more

# Its arguments are the socket's descriptor and then the module search path.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class _Call(NamedTuple):
    """A function, with the surroundings that it must find."""

    pickled_work: bytes  # loaded only once the surroundings are in place
    folder: Path
    environment: dict[str, str]
    module_path: list[str]


class _Process:
    """The separate process, and the socket that leads to it."""

    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def answer(self, call: _Call, patience: float) -> tuple[Any, Exception | None]:
        """Send a call, and return its result and its error."""
        try:
            self.connection.send(call)
            if not self.connection.poll(patience):
                raise RuntimeError(f"no answer in {patience} s")
            return self.connection.recv()
        except (EOFError, OSError):
            raise RuntimeError("it crashed") from None

    def end(self) -> None:
        self.child.kill()
        self.child.wait()
        self.connection.close()


_process: _Process | None = None
_lock = threading.RLock()


def in_other_process(work: Callable[[], Result], patience: float = PATIENCE) -> Result:
    """Return `work()`, as computed by the separate process in this one's folder and environment.

    An InputError comes back as it is. Any other failure, a crash, or no answer within `patience` seconds
    raises a RuntimeError.
    """
    global _process
    try:
        call = _Call(cloudpickle.dumps(work), Path.cwd(), dict(os.environ), list(sys.path))
    except Exception as error:
        raise plain_error(error) from error

    with _lock:
        if _process is None or _process.child.poll() is not None:
            stop()
            _process = _Process()
        try:
            result, failure = _process.answer(call, patience)
        except BaseException:  # also Ctrl-C. A late answer must not be taken for the next call's.
            stop()
            raise
    if failure is not None:
        raise failure
    return result


@atexit.register
def stop() -> None:
    """End the separate process, if there is one. The next call starts another."""
    global _process
    process, _process = _process, None
    if process is not None:
        process.end()


def plain_error(error: BaseException) -> Exception:
    """Return an error that any process can load: an InputError, or else a RuntimeError that names it."""
    if isinstance(error, InputError):
        return InputError(str(error))
    return RuntimeError(f"{type(error).__name__}: {error}")


def serve(descriptor: int) -> None:
    """Be the separate process: answer each call that comes through this socket."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller gets Ctrl-C too, and then ends this process
    collect_garbage_rarely()
    connection = Connection(descriptor)
    calls: queue.SimpleQueue[_Call] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, calls), daemon=True).start()
    while True:
        connection.send_bytes(_pickled_answer(calls.get()))


def _listen(connection: Connection, calls: queue.SimpleQueue[_Call]) -> None:
    """Queue the calls. Exit as soon as the caller is gone, even in the middle of one."""
    try:
        while True:
            calls.put(connection.recv())
    finally:
        os._exit(0)


def _pickled_answer(call: _Call) -> bytes:
    try:
        os.chdir(call.folder)
        os.environ.clear()
        os.environ.update(call.environment)
        sys.path[:] = call.module_path
        work = pickle.loads(call.pickled_work)
        return cloudpickle.dumps((work(), None))
    except BaseException as error:  # also a call of sys.exit
        return pickle.dumps((None, plain_error(error)))
    finally:
        sys.stdout.flush()
