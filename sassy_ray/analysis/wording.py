"""How lists, numbers and the names of scores are written in a report."""

from collections.abc import Iterable, Sequence

import numpy as np

from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.statistics import Interval
from sassy_ray.metrics import METRICS, WORST_GROUP, Metric

NOTHING = "–"  # in a table, where there is no number
SPREAD = "mean ± sample standard deviation over n seeds, which leaves out the test set's sampling error"
COARSE_DECIMALS = 2
FINE_DECIMALS = 3
FINE_MARGIN = 0.005  # an interval that reaches less far to each side than this supports FINE_DECIMALS
MOST_DECIMALS = 4  # of a number that would otherwise read as 0


def listed(items: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    """Join the first `most` items, and count the rest. Semicolons divide items that have commas."""
    words = [str(item) for item in items]
    if any(", " in word for word in words):
        separator = "; "
    text = separator.join(words[:most])
    if len(words) > most:
        text += f" and {len(words) - most} more"
    return text


def in_words(items: Sequence[str], most: int = 6) -> str:
    """Join items as `a, b and c`, or as `listed` does if there are more than `most`."""
    if not 1 < len(items) <= most:
        return listed(items, most)
    if any(", " in item for item in items):
        return f"{'; '.join(items[:-1])}; and {items[-1]}"
    return f"{', '.join(items[:-1])} and {items[-1]}"


def spaced(*parts: str) -> str:
    """Join the parts that are not empty with spaces."""
    return " ".join(part for part in parts if part)


def sentence_case(text: str) -> str:
    """Make the first letter a capital, and leave any others, as in `Test AUROC`."""
    return text[:1].upper() + text[1:]


def seeds_text(seeds: Sequence[int]) -> str:
    """Name seeds, as in `seed 0` or `seeds 0, 5`."""
    noun = "seed" if len(seeds) == 1 else "seeds"
    return f"{noun} {listed(seeds)}"


def short_title(metric: Metric) -> str:
    """Name a metric briefly, for a table's heading or an axis."""
    return "worst group" if metric == WORST_GROUP else metric.title


def column_title(column: str) -> str:
    """Name a column of the history, as `Val accuracy` does `val_acc`."""
    split, _, suffix = column.partition("_")
    titles = {metric.suffix: short_title(metric) for metric in METRICS.values()}
    return f"{split.capitalize()} {titles.get(suffix, suffix.replace('_', ' '))}"


def number_text(value: float, spec: str) -> str:
    """Format a number, with a true minus sign."""
    return format(value, spec).replace("-", "−")


def p_text(p: float | None) -> str:
    """Write a p value. None stands for a test that could not be made."""
    if p is None:
        return NOTHING
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"


def decimals_of(estimate: Estimate | None) -> int:
    """Return the decimals that an estimate supports, wherever it is written.

    With too few seeds for an interval, the test set's part of one decides.
    """
    if estimate is None:
        return COARSE_DECIMALS
    return _decimals_within(estimate.interval or estimate.interval_of_these_models)


def _decimals_within(interval: Interval) -> int:
    return FINE_DECIMALS if interval.high - interval.low < 2 * FINE_MARGIN else COARSE_DECIMALS


def mean_and_spread(values: np.ndarray, decimals: int = FINE_DECIMALS) -> str:
    """Write a score's mean and standard deviation over seeds, as in `0.804 ± 0.026`."""
    if len(values) == 0:
        return NOTHING
    if len(values) == 1:
        return f"{values[0]:.{decimals}f}"
    return f"{values.mean():.{decimals}f} ± {values.std(ddof=1):.{decimals}f}"


def mean_text(estimate: Estimate, signed: bool = False) -> str:
    """Write an estimate's mean, as in `0.52`, or if `signed` as in `+0.05`."""
    return _rounded(estimate.mean, decimals_of(estimate), signed)


def interval_text(estimate: Estimate | None, signed: bool = False, decimals: int | None = None) -> str:
    """Write an estimate's 95% interval, or why there is none."""
    if estimate is None:
        return NOTHING
    if estimate.interval is None:
        return "too few seeds"
    return _range_text(estimate.interval, decimals or decimals_of(estimate), signed)


def interval_fields(estimate: Estimate | None) -> dict[str, float | None]:
    """Return the two fields that a CSV file has for a 95% interval."""
    if estimate is None or estimate.interval is None:
        return {"low": None, "high": None}
    return {"low": estimate.interval.low, "high": estimate.interval.high}


def estimate_text(estimate: Estimate, covered: str = "") -> str:
    """Write an estimate with its interval, as in `0.11 (0.08 to 0.14)`. `covered` ends the brackets."""
    if estimate.interval is None:
        return mean_text(estimate)
    return with_interval(estimate.mean, estimate.interval, covered)


def score_text(value: float) -> str:
    """Write a score with two decimals, or with more where it would read as 0."""
    return _clear_of_zero(value, COARSE_DECIMALS)


def with_interval(value: float, interval: Interval | None, covered: str = "") -> str:
    """Write a number and any interval, with the decimals that the interval supports."""
    if interval is None:
        return score_text(value)
    decimals = _decimals_within(interval)
    bracket = _range_text(interval, decimals)
    if covered:
        bracket += f", {covered}"
    return f"{_rounded(value, decimals)} ({bracket})"


def share_text(share: float) -> str:
    """Write a share as one would say it: `4 in 10`, or `3 in 100` near either end."""
    if share == 1:
        return "all"
    if 0.05 < share < 0.95:
        return f"{share * 10:.0f} in 10"
    if share < 0.005:
        return "under 1 in 100"
    return f"{min(99, round(share * 100))} in 100"


def _range_text(interval: Interval, decimals: int, signed: bool = False) -> str:
    low, high = (_clear_of_zero(end, decimals, signed) for end in interval)
    return f"{low} to {high}"


def _clear_of_zero(value: float, decimals: int, signed: bool = False) -> str:
    """Write a number with any further decimals that it takes to show which side of 0 it is on."""
    while decimals < MOST_DECIMALS and round(value, decimals) == 0 and not np.isclose(value, 0):
        decimals += 1
    return _rounded(value, decimals, signed)


def _rounded(value: float, decimals: int, signed: bool = False) -> str:
    sign = "+" if signed else ""
    return number_text(value, f"{sign}z.{decimals}f")


def short_count(number: float) -> str:
    """Write a count to three significant digits, as in `11.2M` or `539K`."""
    rounded = float(f"{number:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if rounded >= size:
            return f"{rounded / size:#.3g}".rstrip(".") + suffix
    return f"{number:.0f}"
