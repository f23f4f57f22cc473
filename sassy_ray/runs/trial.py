"""A trial's name, and the rules that choose which of its epochs is reported."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sassy_ray.names import folder_name

SELECTIONS = ("best-val-loss", "best-val-acc", "last")
DEFAULT_SELECTION = SELECTIONS[0]


class Trial(NamedTuple):
    model: str
    complication: str
    seed: int

    def __str__(self) -> str:
        return f"{self.model}/{self.complication}/{self.seed}"

    @property
    def path(self) -> str:
        return f"{folder_name(self.model)}/{folder_name(self.complication)}/{self.seed}"


def selected_epoch(history: Sequence[Mapping[str, float]], selection: str) -> int:
    """The epoch, counted from 1, that a rule picks. Ties go to the earliest. No rule looks at test."""
    if selection == "last":
        return len(history)
    column, sign = {"best-val-loss": ("val_loss", 1), "best-val-acc": ("val_acc", -1)}[selection]
    return 1 + min(range(len(history)), key=lambda epoch: sign * history[epoch][column])
