"""What every command does with mistakes: a short message and an exit status, with no traceback."""

import argparse
import atexit
import gc
from collections.abc import Callable
from typing import NoReturn

from sassy_ray.common.errors import InputError, full_disk
from sassy_ray.common.imports import collect_garbage_rarely
from sassy_ray.common.machine import refuse_windows
from sassy_ray.common.terminal import say, visible


class Parser(argparse.ArgumentParser):
    """A parser whose errors show a user's control characters, and do not obey them."""

    def error(self, message: str) -> NoReturn:
        super().error(visible(message))


def exit_status(command: Callable[[], int]) -> int:
    """Run a command and return its status: 2 for bad input, 1 for a failed disk, and 130 after Ctrl-C."""
    collect_garbage_rarely()
    atexit.register(gc.freeze)  # or Python would spend seconds at exit collecting PyTorch's objects
    try:
        refuse_windows()
        return command()
    except InputError as error:
        say(f"error: {error}")
        return 2
    except OSError as error:  # a full disk, or a lost mount
        say(f"error: {full_disk(error) or error}")
        return 1
    except KeyboardInterrupt:
        say("Interrupted.")
        return 130
