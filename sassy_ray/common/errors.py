"""The exceptions that users are meant to see."""

import errno
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(Exception):
    """Bad input. The message says what is wrong, where, and what to do; commands exit 2 with it."""


class Diverged(Exception):
    """A trial's loss is no longer a number."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Make the error for a name that is not among the known ones. It suggests the nearest."""
    choices = list(known)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint} The choices are {', '.join(choices)}.")


def full_disk(error: BaseException) -> str:
    """Say that the disk is full and what to do, or return "" if the error has another cause."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk is full ({error}). Free some space."
    return ""


def first_few(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """Join the first few items, and count the rest."""
    text = separator.join(items[:most])
    if len(items) > most:
        text += f" and {len(items) - most:,} more"
    return text
