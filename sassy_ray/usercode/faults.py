"""Reports a fault in a user's own code as bad input."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from sassy_ray.common.errors import InputError
from sassy_ray.usercode.ownership import is_users


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Turn any exception in the block into an InputError that says `what` failed, and at which line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        users_frames = [frame for frame in frames if is_users("", frame.filename)]
        innermost = (users_frames or frames)[-1]
        raise InputError(f"{what} failed at {innermost.filename}:{innermost.lineno}: {error!r}") from error
