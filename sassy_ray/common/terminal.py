"""Messages and progress, always on standard error. Users' text is never read as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

LOG_EVERY = 30.0  # seconds between progress lines where there is no terminal to redraw


def say(message: str) -> None:
    console.print(message)


def warn(message: str) -> None:
    console.print(f"warning: {message}", style="yellow")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    """A rounded span of time, such as `45 s`, `12 min` or `3.5 h`."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.{int(seconds < 300)}f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def progress(title: str, total: float | None, done: float = 0) -> Iterator[Callable[[float], None]]:
    """Show a bar with the time left, or occasional lines in a log. Yields `advance(amount)`."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    bar = Progress(*columns, TimeRemainingColumn(), console=console, disable=not console.is_terminal)
    task = bar.add_task(title, total=total, completed=int(done))
    started = logged = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal logged
        bar.advance(task, amount)
        now, completed = time.monotonic(), bar.tasks[0].completed
        if bar.disable and total and completed > done and now - logged > LOG_EVERY:
            logged = now
            left = (now - started) * (total - completed) / (completed - done)
            say(f"{title}: {completed / total:.0%}, about {duration(left)} left")

    if bar.disable:
        say(title)
        yield advance
    else:
        with bar:
            yield advance
