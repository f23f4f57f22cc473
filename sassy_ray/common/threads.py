"""Work on a stream of items in parallel, with only a few in memory.

It uses threads because they, unlike processes, cannot outlive a kill.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from sassy_ray.common.machine import cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None, batch: int = 16
) -> Generator[tuple[Item, Result], None, None]:
    """Yield each item with the result of `work` on it, in order. A thread takes `batch` items at a time."""

    def work_on_batch(some: list[Item]) -> list[tuple[Item, Result]]:
        return [(item, work(item)) for item in some]

    threads = threads or min(cores(), 16)
    items = iter(items)
    pending: deque[Future[list[tuple[Item, Result]]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while some := list(islice(items, batch)):
            pending.append(pool.submit(work_on_batch, some))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
