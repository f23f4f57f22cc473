"""The rules that select which of a trial's epochs is kept and reported. None of them looks at test."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from sassy_ray.metrics import ACCURACY, WORST_GROUP, Metric

Selection = Literal["best-val-loss", "best-val-acc", "last", "best-val-worst-group"]
SELECTIONS: tuple[str, ...] = get_args(Selection)
DEFAULT_SELECTION: Selection = "best-val-loss"


class Criterion(NamedTuple):
    """The validation score that a rule goes by."""

    column: str  # of the history
    sign: int  # 1 or -1, so that a lower `sign * score` is better


def _criterion(metric: Metric) -> Criterion:
    return Criterion(metric.column("val"), -1 if metric.higher_is_better else 1)


_CRITERIA = {
    "best-val-loss": Criterion("val_loss", 1),
    "best-val-acc": _criterion(ACCURACY),
    "last": _criterion(ACCURACY),  # which picks no epoch, but a search needs a score
    "best-val-worst-group": _criterion(WORST_GROUP),
}


def judged_by(selection: str) -> Criterion:
    """Return the validation score by which a rule compares epochs, and a search its samples."""
    return _CRITERIA[selection]


def selected_epoch(history: Sequence[Mapping[str, float]], selection: str) -> int:
    """Return the epoch that a rule selects, counted from 1. A tie goes to the earliest."""
    if selection == "last":
        return len(history)
    column, sign = judged_by(selection)
    return 1 + min(range(len(history)), key=lambda epoch: sign * history[epoch][column])
