"""Why work on a worker failed, in words that a user can act on, and the one rule for trying it again."""

import traceback
from typing import NamedTuple

import ray

from sassy_ray.cluster.resources import Resources
from sassy_ray.common.errors import Diverged, InputError, full_disk
from sassy_ray.common.terminal import warn
from sassy_ray.training.gpu import is_out_of_memory

OUT_OF_GPU_MEMORY = (
    "it ran out of GPU memory, and no --gpus-per-trial can give it more. "
    "Use a smaller --batch-size, with another --out."
)
WORKER_DIED = "its worker died again and again: it crashed, ran out of memory, or lost its node."
LONGEST_CAUSE = 500  # characters


class Failure(NamedTuple):
    """Why a trial, a search's sample or a precomputation failed."""

    cause: str  # one line
    details: str = ""  # the traceback


def explain(error: BaseException) -> Failure:
    """Turn an exception from a worker into a failure."""
    details = "".join(traceback.format_exception(error))
    if isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    one_line = " ".join(_cause_of(error).split())
    return Failure(one_line[:LONGEST_CAUSE], details)


def _cause_of(error: BaseException) -> str:
    if is_out_of_memory(error):
        return OUT_OF_GPU_MEMORY
    if isinstance(error, ray.exceptions.OutOfMemoryError | MemoryError):
        return "its node ran out of memory. Raise --cpus-per-trial, so that fewer trials run at once."
    if isinstance(error, ray.exceptions.RayActorError | ray.exceptions.WorkerCrashedError):
        return WORKER_DIED
    if isinstance(error, Diverged | InputError):
        return str(error)
    return full_disk(error) or f"{type(error).__name__}: {error}"


class Allocation:
    """What one kind of work, such as a row's trials, asks Ray for. It grows when GPU memory runs out."""

    def __init__(self, name: str, resources: Resources) -> None:
        self.name = name
        self.resources = resources

    def grow_for_retry(self, failure: Failure, used: Resources) -> bool:
        """Tell whether work that failed on `used` should be tried again, and make room for it if so.

        Work that runs out of GPU memory is retried with twice its share. If it already had more than a
        third, it gets the whole GPU. Any other failure is final.
        """
        if failure.cause != OUT_OF_GPU_MEMORY or not 0 < used.gpus < 1:
            return False
        if used == self.resources:  # else work that ran beside it has made room already
            share = 1.0 if used.gpus > 1 / 3 else 2 * used.gpus
            warn(f"{self.name} ran out of memory on {used.gpus:g} of a GPU, and goes on with {share:g}.")
            self.resources = used._replace(gpus=share)
        return True
