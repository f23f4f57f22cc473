"""Turns a trial's exception into a cause that a user can act on."""

import errno
import traceback
from typing import NamedTuple

import ray

from sassy_ray.common.errors import Diverged, InputError
from sassy_ray.training.gpu import is_out_of_memory

OUT_OF_GPU_MEMORY = (
    "it ran out of GPU memory, and no --gpus-per-trial can give it more. "
    "Use a smaller --batch-size, with another --out."
)
WORKER_DIED = "its worker died again and again: it crashed, ran out of memory, or lost its node."


class Failure(NamedTuple):
    cause: str  # one line
    details: str  # the traceback

    def wants_more_than(self, gpus: float) -> bool:
        """Whether a larger share of a GPU might mend it."""
        return self.cause == OUT_OF_GPU_MEMORY and 0 < gpus < 1


def explain(error: BaseException) -> Failure:
    details = "".join(traceback.format_exception(error))
    if isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    if is_out_of_memory(error):
        cause = OUT_OF_GPU_MEMORY
    elif isinstance(error, ray.exceptions.OutOfMemoryError | MemoryError):
        cause = "its node ran out of memory. Raise --cpus-per-trial, so that fewer trials run at once."
    elif isinstance(error, ray.exceptions.RayActorError | ray.exceptions.WorkerCrashedError):
        cause = WORKER_DIED
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        cause = f"the disk is full ({error}). Free some space."
    elif isinstance(error, Diverged | InputError):
        cause = str(error)
    else:
        cause = f"{type(error).__name__}: {error}"
    return Failure(" ".join(cause.split())[:500], details)
