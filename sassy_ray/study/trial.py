"""A trial's name, and the folder that it is stored in."""

from typing import NamedTuple
from urllib.parse import quote

from sassy_ray.common.errors import InputError

LONGEST_FOLDER_NAME = 200  # characters


class Trial(NamedTuple):
    """One model, trained under one complication with one seed."""

    model: str  # the row's name, with any method, as in `resnet+jtt`
    complication: str
    seed: int

    def __str__(self) -> str:
        return f"{self.model}/{self.complication}/{self.seed}"

    @property
    def path(self) -> str:
        """Its folder, relative to the run's `trials/` or `tensorboard/`."""
        return f"{folder_name(self.model)}/{folder_name(self.complication)}/{self.seed}"


def folder_name(name: str) -> str:
    """Turn a name into one path segment, by percent-encoding unusual characters and dots at either end."""
    encoded = quote(name, safe="@+")
    if encoded.startswith("."):
        encoded = "%2E" + encoded[1:]
    if encoded.endswith("."):
        encoded = encoded[:-1] + "%2E"
    return encoded


def check_name(kind: str, name: str) -> None:
    """Refuse a model's or a complication's name that could not be shown in a table or name a folder."""
    if not isinstance(name, str) or not name or name != name.strip() or not name.isprintable():
        raise InputError(f"a {kind}'s name must be printable text with no space at either end, not {name!r}.")
    if len(folder_name(name)) > LONGEST_FOLDER_NAME:
        raise InputError(f"the {kind} name {name!r} is too long for a folder name. Shorten it.")
