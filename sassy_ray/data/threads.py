"""Work on a stream of items in parallel, with only a few in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

BATCH = 16  # items that a thread takes at a time

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, in order. Threads, unlike processes, cannot outlive a kill."""
    threads, items = min(cores(), 16), iter(items)
    pending: deque[Future[list[tuple[Item, Result]]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while batch := list(islice(items, BATCH)):
            pending.append(pool.submit(lambda batch: [(item, work(item)) for item in batch], batch))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
