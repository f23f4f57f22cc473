"""When Ctrl-C and SIGTERM take effect."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


def sigterm_as_interrupt() -> AbstractContextManager:
    """Make SIGTERM act as Ctrl-C does, for the length of a `with` block."""
    return _handled(signal.SIGTERM, signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C or SIGTERM until the block ends. A second signal interrupts at once."""
    heard: list[int] = []

    def hold(number: int, _: object) -> None:
        if heard:
            raise KeyboardInterrupt
        heard.append(number)

    try:
        with _handled(signal.SIGINT, hold), _handled(signal.SIGTERM, hold):
            yield
    finally:
        if heard:
            signal.raise_signal(heard[0])


@contextmanager
def _handled(number: int, handler: Callable[..., object]) -> Iterator[None]:
    """Set a signal's handler for a block. A handler that the block sets, as Ray does, is removed too."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before or signal.SIG_DFL)
