"""Running a user's model without a trace: what its forward pass sets would else travel to every trial."""

import multiprocessing
import warnings
from collections.abc import Callable
from typing import TypeVar, cast

Result = TypeVar("Result")


def apart(work: Callable[[], Result], patience: float = 120) -> Result:
    """In a fork of this process. Its exception comes back as a RuntimeError."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def run() -> None:
        try:
            theirs.send((True, work()))
        except BaseException as error:
            theirs.send((False, f"{type(error).__name__}: {error}"))

    with warnings.catch_warnings(action="ignore"):  # that this process has threads
        (child := context.Process(target=run)).start()
    theirs.close()
    try:
        succeeded, result = ours.recv() if ours.poll(patience) else (False, f"no answer in {patience} s")
    except EOFError:
        succeeded, result = False, "it crashed"
    finally:
        child.kill()
        child.join()
    if not succeeded:
        raise RuntimeError(result)
    return cast(Result, result)
