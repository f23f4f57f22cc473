"""Messages and progress on standard error, and results on standard output. Users' text stays text."""

import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

LOG_EVERY = 30.0  # seconds between progress lines where there is no terminal to redraw


# Control characters, those that reorder or break a line, and bytes of a file's name that are not UTF-8.
_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
PLAIN_BYTES = set(range(32, 127)) - set(b"'\\")


def visible(text: str) -> str:
    """Make text safe for one line of a terminal, by writing each unseen character as an escape."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1].replace("udc", "x"), text)


def one_line(title: str) -> str:
    """Make a title visible, with spaces in place of its tabs and line breaks."""
    return visible(re.sub(r"[\t\r\n]+", " ", title))


def visible_lines(text: str) -> str:
    """Make each line of a text visible, and keep the line breaks."""
    return "\n".join(map(visible, text.split("\n")))


def shell_word(text: str) -> str:
    """Quote text for a command that the user may copy. Bash and zsh read the escapes in `$'...'`."""
    if visible(text) == text:
        return shlex.quote(text)
    escaped = "".join(chr(byte) if byte in PLAIN_BYTES else f"\\x{byte:02x}" for byte in os.fsencode(text))
    return f"$'{escaped}'"


def show(result: str) -> None:
    """Print a result on standard output."""
    print(visible_lines(result), flush=True)


def say(message: str) -> None:
    """Print a message on standard error."""
    console.print(visible_lines(message))


def warn(message: str) -> None:
    """Print a warning on standard error."""
    console.print(f"warning: {visible(message)}", style="yellow")


@contextmanager
def phase(title: str) -> Iterator[None]:
    """Announce a step of unknown length, and repeat that now and then while it lasts."""
    ended = threading.Event()
    started = time.monotonic()

    def remind() -> None:
        while not ended.wait(LOG_EVERY):
            say(f"{title}: {duration(time.monotonic() - started)} so far")

    say(title)
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def count(number: int, noun: str) -> str:
    """Write a number with its noun: `1 trial`, `1,200 trials`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    """Write a rounded span of time, such as `45 s`, `12 min` or `3.5 h`."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 300:
        return f"{seconds / 60:.1f} min"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


@contextmanager
def progress(title: str, total: float | None, done: float = 0) -> Iterator[Callable[[float], None]]:
    """Show a bar with the time left, or occasional lines in a log. Yields `advance(amount)`."""
    title = visible(title)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    bar = Progress(*columns, TimeRemainingColumn(), console=console, disable=not console.is_terminal)
    task = bar.add_task(title, total=total, completed=int(done))
    started = logged = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal logged
        bar.advance(task, amount)
        now = time.monotonic()
        if not (bar.disable and total and now - logged > LOG_EVERY):
            return
        logged = now
        completed = bar.tasks[0].completed
        line = f"{title}: {completed / total:.0%}"
        if done < completed < total:
            left = (now - started) * (total - completed) / (completed - done)
            line += f", about {duration(left)} left"
        say(line)

    if bar.disable:
        say(title)
        yield advance
    else:
        with bar:
            yield advance
