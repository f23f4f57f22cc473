"""Writes a table's mean ± spread with the decimals that the same score has in every sentence.

A study of a published paper's data, or of rendered scenes, keeps the paper's three decimals in those tables.
"""

from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.wording import (
    COARSE_DECIMALS,
    FINE_DECIMALS,
    decimals_of,
    interval_text,
    mean_and_spread,
)
from sassy_ray.metrics import ACCURACY, AUROC, WORST_GROUP


def spread_text(study: Study, cell: Cell, column: str = "") -> str:
    """Write a cell's mean ± spread in one column: by default, the one that the study ranks by."""
    column = column or study.score_column
    with_intervals = {
        metric.column("test"): metric for metric in (study.metric, ACCURACY, WORST_GROUP, AUROC)
    }
    decimals = untested_decimals(study)
    if study.is_users_data and column in with_intervals:
        decimals = decimals_of(score(study, cell, with_intervals[column]))
    return mean_and_spread(study.scores(cell, column), decimals)


def interval_beside_spread(study: Study, estimate: Estimate | None) -> str:
    """Write the interval that stands beside a `spread_text`."""
    return interval_text(estimate, decimals=None if study.is_users_data else FINE_DECIMALS)


def untested_decimals(study: Study) -> int:
    """Return the decimals of a table's score that the report gives no interval for."""
    return COARSE_DECIMALS if study.is_users_data else FINE_DECIMALS
