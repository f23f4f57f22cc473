"""Sets environment variables for a while. Many of Ray's settings can be given in no other way."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables for the length of a block. Afterwards undo that, and whatever Ray set in the block.

    Only variables that differ are touched, so other threads never see the rest go missing.
    """
    before = dict(os.environ)
    try:
        os.environ.update(variables)
        yield
    finally:
        for name in set(os.environ) - set(before):
            os.environ.pop(name, None)
        for name, value in before.items():
            if os.environ.get(name) != value:
                os.environ[name] = value
