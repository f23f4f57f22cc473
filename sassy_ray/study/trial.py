"""A trial's name, and the folder that it is stored in."""

from typing import Any, NamedTuple
from urllib.parse import quote

from sassy_ray.common.errors import InputError

LONGEST_FOLDER_NAME = 200  # characters


class Trial(NamedTuple):
    """One model, trained under one complication with one seed, and under --folds on one fold."""

    model: str  # the row's name, with any method, as in `resnet+jtt`
    complication: str
    seed: int
    fold: int | None = None  # counted from 1

    def __str__(self) -> str:
        return f"{self.model}/{self.complication}/{self.seed}{fold_suffix(self.fold)}"

    @property
    def path(self) -> str:
        """Its folder, relative to the run's `trials/` or `tensorboard/`."""
        cell = f"{folder_name(self.model)}/{folder_name(self.complication)}"
        return f"{cell}/{self.seed}{fold_suffix(self.fold)}"

    @property
    def pooled(self) -> "Trial":
        """What a report calls this trial together with its other folds."""
        return self._replace(fold=None)

    def as_dict(self) -> dict[str, Any]:
        """Return its model, complication and seed by name, and its fold if it has one."""
        return {name: value for name, value in self._asdict().items() if value is not None}


def fold_numbers(folds: int | None) -> list[int | None]:
    """List the `fold` of each trial that one seed takes: 1 to `folds`, or only None without folds."""
    if not folds:
        return [None]
    return list(range(1, folds + 1))


def fold_suffix(fold: int | None) -> str:
    """Return what a fold adds to a name or a path, as in `/fold-2`. Empty without folds."""
    return "" if fold is None else f"/fold-{fold}"


def in_fold(fold: int | None) -> str:
    """Return what a fold adds to a sentence, as in ` in fold 2`. Empty without folds."""
    return "" if fold is None else f" in fold {fold}"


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
