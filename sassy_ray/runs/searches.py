"""What a search tried and chose. The manifest keeps it, and `search.parquet` repeats it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pyarrow as pa

FOLDER = "search"  # of the draws, until their choice is in the manifest
SCORE = "score.json"
EDGE = 0.1  # of a range


@dataclass(frozen=True)
class Draw:
    settings: dict[str, Any]
    scores: list[float | None]  # on validation, in each round that it reached. None if it diverged.
    epochs: list[int]  # that it ran in each, over all its stages


@dataclass(frozen=True)
class Tuning:
    """One row's search, under one complication. Draw 0 is its untuned settings."""

    model: str
    complication: str
    space: dict[str, dict[str, Any]]  # each has `choices`, or `low`, `high` and `log`
    metric: str
    rounds: list[int]  # their epochs
    draws: list[Draw]
    chosen: int

    @property
    def settings(self) -> dict[str, Any]:
        return self.draws[self.chosen].settings

    @property
    def edges(self) -> list[str]:
        """The settings that were drawn in the outer tenth of a range, or at an end of three or more."""
        return [
            name
            for name, each in self.space.items()
            if self.chosen and _is_at_edge(self.settings[name], each)
        ]


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} {f'{v:.3g}' if isinstance(v, float) else v}" for name, v in settings.items())


def _is_at_edge(value: Any, span: dict[str, Any]) -> bool:
    if choices := span.get("choices"):
        is_ordered = len(choices) > 2 and all(isinstance(each, Real) for each in choices)
        return is_ordered and value in (min(choices), max(choices))
    low, place, high = (
        math.log(each) if span["log"] else each for each in (span["low"], value, span["high"])
    )
    return min(place - low, high - place) < EDGE * (high - low)


def search_table(tunings: Sequence[Tuning]) -> pa.Table:
    drawn = [(tuning, number, draw) for tuning in tunings for number, draw in enumerate(tuning.draws)]
    columns: dict[str, Any] = {
        "model": [tuning.model for tuning, _, _ in drawn],
        "complication": [tuning.complication for tuning, _, _ in drawn],
        "draw": [number for _, number, _ in drawn],
        "metric": [tuning.metric for tuning, _, _ in drawn],
        "val_score": pa.array([draw.scores[-1] for _, _, draw in drawn], pa.float64()),
        "epochs": [draw.epochs[-1] for _, _, draw in drawn],
        "total_epochs": [sum(draw.epochs) for _, _, draw in drawn],
        "chosen": [number == tuning.chosen for tuning, number, _ in drawn],
    }
    for name in dict.fromkeys(name for tuning in tunings for name in tuning.space):
        values = [draw.settings.get(name) for _, _, draw in drawn]
        if (
            len({isinstance(each, str) + 2 * isinstance(each, bool) for each in values if each is not None})
            > 1
        ):
            values = [None if each is None else str(each) for each in values]
        columns[f"setting_{name}" if name in columns else name] = values
    return pa.table(columns)
