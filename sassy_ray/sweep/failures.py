"""Turns a trial's exception into a cause that a user can act on."""

import errno
import traceback
from typing import NamedTuple

import ray
import torch

from sassy_ray.common.errors import Diverged, InputError

WORKER_DIED = "its worker died again and again: it crashed, ran out of memory, or lost its node."


class Failure(NamedTuple):
    cause: str  # one line
    details: str  # the traceback


def explain(error: BaseException) -> Failure:
    details = "".join(traceback.format_exception(error))
    if isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    if isinstance(error, torch.OutOfMemoryError):
        cause = (
            "it ran out of GPU memory. A trial may use only its share of a GPU, so raise --gpus-per-trial "
            "(up to 1), or start another run with a smaller --batch-size."
        )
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
