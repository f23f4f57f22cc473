"""How lists, numbers and the names of scores are written in a report."""

from collections.abc import Iterable, Sequence

import numpy as np

from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.statistics import Interval
from sassy_ray.metrics import METRICS, WORST_GROUP, Metric

NOTHING = "–"  # in a table, where there is no number
SPREAD = "mean ± sample standard deviation over n seeds, which leaves out the test set's sampling error"
SIGNED = "+z.3f"  # the format of a difference


def listed(items: Iterable[object], most: int = 12, separator: str = ", ") -> str:
    """Join the first `most` items, and count the rest."""
    words = [str(item) for item in items]
    text = separator.join(words[:most])
    if len(words) > most:
        text += f" and {len(words) - most} more"
    return text


def in_words(items: Sequence[str], most: int = 6) -> str:
    """Join items as `a, b and c`, or as `listed` does if there are more than `most`."""
    if 1 < len(items) <= most:
        return f"{', '.join(items[:-1])} and {items[-1]}"
    return listed(items, most)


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


def signed(value: float) -> str:
    """Write a difference, as in `+0.012`."""
    return number_text(value, SIGNED)


def p_text(p: float | None) -> str:
    """Write a p value. None stands for a test that could not be made."""
    if p is None:
        return NOTHING
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"


def mean_and_spread(values: np.ndarray) -> str:
    """Write a score's mean and standard deviation over seeds, as in `0.804 ± 0.026`."""
    if len(values) == 0:
        return NOTHING
    if len(values) == 1:
        return f"{values[0]:.3f}"
    return f"{values.mean():.3f} ± {values.std(ddof=1):.3f}"


def interval_text(estimate: Estimate | None, spec: str) -> str:
    """Write an estimate's 95% interval, or why there is none."""
    if estimate is None:
        return NOTHING
    if estimate.interval is None:
        return "too few seeds"
    return f"{number_text(estimate.interval.low, spec)} to {number_text(estimate.interval.high, spec)}"


def interval_fields(estimate: Estimate | None) -> dict[str, float | None]:
    """Return the two fields that a CSV file has for a 95% interval."""
    if estimate is None or estimate.interval is None:
        return {"low": None, "high": None}
    return {"low": estimate.interval.low, "high": estimate.interval.high}


def estimate_text(estimate: Estimate, covered: str = "") -> str:
    """Write an estimate with its interval, as in `0.11 (0.08 to 0.14)`. `covered` ends the brackets."""
    return with_interval(estimate.mean, estimate.interval, covered)


def score_text(value: float) -> str:
    """Write a score with two decimals, or with more where it would read as 0."""
    return number_text(value, _format_that_shows_signs([value]))


def with_interval(value: float, interval: Interval | None, covered: str = "") -> str:
    """Write a number and any interval, with enough decimals to show which side of 0 each is on."""
    if interval is None:
        return score_text(value)
    spec = _format_that_shows_signs([value, *interval])
    bracket = f"{number_text(interval.low, spec)} to {number_text(interval.high, spec)}"
    if covered:
        bracket += f", {covered}"
    return f"{number_text(value, spec)} ({bracket})"


def _format_that_shows_signs(values: Sequence[float]) -> str:
    """Return the format with the fewest decimals, from two to four, that rounds none of the values to 0."""
    for decimals in (2, 3):
        if all(np.isclose(value, 0) or round(value, decimals) != 0 for value in values):
            return f"z.{decimals}f"
    return "z.4f"


def short_count(number: float) -> str:
    """Write a count to three significant digits, as in `11.2M` or `539K`."""
    rounded = float(f"{number:.3g}")
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if rounded >= size:
            return f"{rounded / size:#.3g}".rstrip(".") + suffix
    return f"{number:.0f}"
