"""The rules that select which of a trial's epochs is kept and reported. None of them looks at test."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from sassy_ray.metrics import ACCURACY, WORST_GROUP, Metric

Selection = Literal["best-val-loss", "best-val-acc", "last", "best-val-worst-group", "best-val-balanced-loss"]
SELECTIONS: tuple[str, ...] = get_args(Selection)
DEFAULT_SELECTION: Selection = "best-val-loss"  # the paper's
BALANCED_SELECTION: Selection = "best-val-balanced-loss"  # the default on users' data
WORST_GROUP_SELECTION: Selection = "best-val-worst-group"

BALANCED_LOSS = "val_balanced_loss"  # the column of the loss that `judging.py` weighs
FOUND_GROUP_LOSS = "val_found_group_loss"  # of a method that finds its own groups, which weigh the same in it


class Criterion(NamedTuple):
    """The validation score that a rule goes by."""

    column: str  # of the history
    sign: int  # 1 or -1, so that a lower `sign * score` is better


def criterion_of(metric: Metric) -> Criterion:
    """Return the criterion that goes by a metric's score on validation."""
    return Criterion(metric.column("val"), -1 if metric.higher_is_better else 1)


BY_FOUND_GROUPS = Criterion(FOUND_GROUP_LOSS, 1)

_CRITERIA: dict[str, Criterion] = {
    DEFAULT_SELECTION: Criterion("val_loss", 1),
    "best-val-acc": criterion_of(ACCURACY),
    "last": criterion_of(ACCURACY),  # which picks no epoch, but a search needs a score
    WORST_GROUP_SELECTION: criterion_of(WORST_GROUP),
    BALANCED_SELECTION: Criterion(BALANCED_LOSS, 1),
}


def judged_by(selection: str) -> Criterion:
    """Return the validation score by which a rule compares epochs."""
    return _CRITERIA[selection]


def selected_epoch(history: Sequence[Mapping[str, float]], selection: str) -> int:
    """Return the epoch that a rule selects, counted from 1. A tie goes to the earliest.

    The worst group's score is often the same in many epochs, and is undefined if the groups are too small.
    So under that rule the balanced loss breaks ties first, in a run that records it.

    For a method that finds its own groups, their loss replaces both rules that could read the true ones.
    """
    if selection == "last":
        return len(history)
    criteria = [judged_by(selection)]
    if selection == WORST_GROUP_SELECTION:
        criteria.append(judged_by(BALANCED_SELECTION))
    has_found_groups = math.isfinite(_cost(history[0], BY_FOUND_GROUPS))
    if has_found_groups and selection in (BALANCED_SELECTION, WORST_GROUP_SELECTION):
        criteria = [BY_FOUND_GROUPS]

    costs = [[_cost(row, criterion) for row in history] for criterion in criteria]
    standings = list(zip(*costs, strict=True))
    return 1 + standings.index(min(standings))


def _cost(row: Mapping[str, float], criterion: Criterion) -> float:
    """Return an epoch's score with the sign that makes lower better. One that it lacks is the worst."""
    score = row.get(criterion.column)
    if score is None or math.isnan(score):
        return math.inf
    return criterion.sign * score
