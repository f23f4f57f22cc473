"""What a hyperparameter search tried and chose. The manifest keeps it, and `search.parquet` repeats it."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pyarrow as pa

FOLDER = "search"  # holds the samples' files until their search's result is in the manifest
SEARCH_FILE = re.compile(rf"{FOLDER}/[0-9a-f]{{16}}/.+")  # any other file in that folder is the user's
SCORE = "score.json"  # in the folder of a sample that has finished a round
EDGE = 0.1  # the share of a range, at either end, that counts as its edge


@dataclass(frozen=True)
class Sample:
    """One set of hyperparameters that a search tried."""

    hyperparameters: dict[str, Any]
    scores: list[float | None]  # on the validation set, in each round that it reached. None if it diverged.
    epochs: list[int]  # that it ran in each of those rounds, over all its stages


@dataclass(frozen=True)
class SearchResult:
    """One row's finished search, under one complication, and under --folds on one fold."""

    model: str
    complication: str
    space: dict[str, dict[str, Any]]  # each hyperparameter has `choices`, or `low`, `high` and `log`
    metric: str  # the column of the history that samples were compared by
    rounds: list[int]  # the epochs of each
    samples: list[Sample]  # the first has the row's untuned hyperparameters
    chosen: int  # an index of `samples`
    fold: int | None = None

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Those that the search chose."""
        return self.samples[self.chosen].hyperparameters

    @property
    def edges(self) -> list[str]:
        """The hyperparameters whose chosen value is at the edge of their space, which may be too narrow."""
        if self.chosen == 0:  # the untuned values were not sampled from the space
            return []
        return [name for name, span in self.space.items() if _is_at_edge(self.hyperparameters[name], span)]


def hyperparameters_text(hyperparameters: dict[str, Any]) -> str:
    """Put hyperparameters in words, as in `lr 0.00312, optimizer sgd`."""
    parts = []
    for name, value in hyperparameters.items():
        shown = f"{value:.3g}" if isinstance(value, float) else value
        parts.append(f"{name} {shown}")
    return ", ".join(parts)


def search_table(searches: Sequence[SearchResult]) -> pa.Table:
    """Return the content of `search.parquet`: a row for each sample, and a column for each hyperparameter."""
    rows: list[dict[str, Any]] = []
    samples: list[Sample] = []
    for search in searches:
        samples += search.samples
        rows += [_sample_row(search, number) for number in range(len(search.samples))]
    table = pa.Table.from_pylist(rows, _SAMPLE_COLUMNS)

    for name in dict.fromkeys(name for search in searches for name in search.space):
        values = [sample.hyperparameters.get(name) for sample in samples]
        column = f"setting_{name}" if name in (*table.column_names, "fold") else name
        table = table.append_column(column, _as_column(values))
    folds = [search.fold for search in searches for _ in search.samples]
    return table.append_column("fold", pa.array(folds, pa.int64()))


_SAMPLE_COLUMNS = pa.schema(
    {
        "model": pa.string(),
        "complication": pa.string(),
        "draw": pa.int64(),  # the sample's number
        "metric": pa.string(),
        "val_score": pa.float64(),
        "epochs": pa.int64(),
        "total_epochs": pa.int64(),
        "chosen": pa.bool_(),
    }
)


def _sample_row(search: SearchResult, number: int) -> dict[str, Any]:
    sample = search.samples[number]
    return {
        "model": search.model,
        "complication": search.complication,
        "draw": number,
        "metric": search.metric,
        "val_score": sample.scores[-1],
        "epochs": sample.epochs[-1],
        "total_epochs": sum(sample.epochs),
        "chosen": number == search.chosen,
    }


def _as_column(values: list[Any]) -> pa.Array:
    """Make a column of one hyperparameter. It is text if its values mix text, booleans and numbers."""
    kinds = {_kind(value) for value in values if value is not None}
    if len(kinds) > 1:
        values = [None if value is None else str(value) for value in values]
    return pa.array(values)


def _kind(value: Any) -> str:
    if isinstance(value, str):
        return "text"
    return "boolean" if isinstance(value, bool) else "number"


def _is_at_edge(value: Any, span: dict[str, Any]) -> bool:
    """Tell whether a value is near an end of its range, or is the least or most of three or more choices."""
    if choices := span.get("choices"):
        is_ordered = len(choices) > 2 and all(isinstance(choice, Real) for choice in choices)
        return is_ordered and value in (min(choices), max(choices))
    scale = math.log if span["log"] else float
    low = scale(span["low"])
    high = scale(span["high"])
    position = scale(value)
    return min(position - low, high - position) < EDGE * (high - low)
