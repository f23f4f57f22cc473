"""The small charts that only report.html has, as data. `templates/charts.html` writes them as SVG.

A page may have dozens. They reflow on a phone, and cost far less than matplotlib's axes would.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
from matplotlib.markers import MarkerStyle
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from sassy_ray.analysis.canvas import ROUND_STEPS, Look
from sassy_ray.analysis.wording import number_text

MARGIN = 0.06  # at each end of an axis, as a share of its data's range


class Axis(NamedTuple):
    """What an axis measures, and the range that it shows."""

    label: str
    low: float
    high: float
    ticks: Mapping[float, str]
    is_log: bool = False

    def shares(self, values: ArrayLike) -> np.ndarray:
        """Return how far along the axis each value lies, from 0 to 1."""
        scale = np.log if self.is_log else np.asarray
        return (scale(values) - scale(self.low)) / (scale(self.high) - scale(self.low))


def linear_axis(label: str, values: Sequence[ArrayLike], whole: bool = False) -> Axis:
    """Make an axis that holds the finite numbers in some arrays, with round ticks, or `whole` numbers."""
    numbers = np.concatenate([np.zeros(0), *(np.ravel(each) for each in values)])
    numbers = numbers[np.isfinite(numbers)]
    low, high = (numbers.min(), numbers.max()) if len(numbers) else (0, 1)
    margin = MARGIN * (high - low if not math.isclose(low, high) else abs(high) or 1)
    low, high = low - margin, high + margin
    ticks = MaxNLocator(4, steps=ROUND_STEPS, integer=whole, min_n_ticks=1 if whole else 2).tick_values(
        low, high
    )
    return Axis(label, low, high, {tick: number_text(tick, "zg") for tick in ticks if low <= tick <= high})


def log_axis(label: str, values: Sequence[float], tick_text: Callable[[float], str]) -> Axis:
    """Make a logarithmic axis that holds some positive numbers, with ticks at up to three powers of ten."""
    margin = 3.2  # as a factor, wide enough that the axis holds a power of ten
    low, high = min(values) / margin, max(values) * margin
    powers = range(math.ceil(math.log10(low)), math.floor(math.log10(high)) + 1)
    ticks = [10.0**power for power in powers[:: math.ceil(len(powers) / 3)]]
    return Axis(label, low, high, {tick: tick_text(tick) for tick in ticks}, is_log=True)


def share_axis(label: str) -> Axis:
    """Make an axis from 0 to 1."""
    return Axis(label, 0, 1, {0: "0", 0.25: "", 0.5: "0.5", 0.75: "", 1: "1"})


@dataclass(frozen=True)
class Series:
    """Some points in one colour. Any that is not finite is left out."""

    x: ArrayLike
    y: ArrayLike
    colour: str
    marker: str = ""  # as matplotlib names it
    line: str = ""  # "solid" or "dotted", to join the points
    intervals: ArrayLike = ()  # (points, 2), drawn as upright bars
    size: float = 7  # of the markers, in pixels
    opacity: float = 1
    is_hollow: bool = False


@dataclass(frozen=True)
class Chart:
    """One pair of axes. Its methods give places in pixels, and paths in SVG's language."""

    title: str
    x: Axis
    y: Axis
    series: list[Series]
    width: int = 180  # between the axes' ends
    height: int = 120

    def across(self, values: ArrayLike) -> np.ndarray:
        return (self.width * self.x.shares(values)).round(1)

    def down(self, values: ArrayLike) -> np.ndarray:
        return (self.height * (1 - self.y.shares(values))).round(1)

    def line_path(self, series: Series) -> str:
        points = self._points(series.x, series.y) if series.line else []
        return "M" + "L".join(points) if points else ""

    def bars_path(self, series: Series) -> str:
        if not np.size(series.intervals):
            return ""
        lows, highs = (self._points(series.x, ends) for ends in np.asarray(series.intervals).T)
        return "".join(f"M{low}L{high}" for low, high in zip(lows, highs, strict=True))

    def markers_path(self, series: Series) -> str:
        points = self._points(series.x, series.y) if series.marker else []
        return "".join(f"M{point}{marker_path(series.marker, series.size)}" for point in points)

    def _points(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        places = zip(self.across(x).tolist(), self.down(y).tolist(), strict=True)
        return [f"{across} {down}" for across, down in places if math.isfinite(across + down)]


@cache
def marker_path(marker: str, size: float) -> str:
    """Return the outline of one of matplotlib's markers, around wherever the pen is."""
    style = MarkerStyle(marker)
    enlarged = style.get_transform() + Affine2D().scale(100)  # so that a circle gets many corners
    corners = np.asarray(style.get_path().to_polygons(enlarged)[0])
    steps = np.diff(corners * [size / 100, -size / 100], axis=0, prepend=0)
    return "m" + " ".join(f"{across:.2f} {down:.2f}" for across, down in steps) + "z"


@dataclass(frozen=True)
class Panels:
    """Some charts under one legend."""

    charts: list[Chart]
    legend: Mapping[str, Look] = field(default_factory=dict)
