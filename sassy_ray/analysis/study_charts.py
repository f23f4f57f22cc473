"""The page's charts of all the rows: scores by strength and by size, learning curves and searches."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sassy_ray.analysis.canvas import Look, looks
from sassy_ray.analysis.charts import Axis, Chart, Panels, Series, linear_axis, log_axis
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.searches import search_title
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.trial_results import TEST_ACCURACY
from sassy_ray.analysis.wording import column_title, sentence_case, short_count
from sassy_ray.metrics import ACCURACY
from sassy_ray.runs.searches import SearchResult
from sassy_ray.study.selection import BALANCED_LOSS, BALANCED_SELECTION

MOST_CURVE_ROWS = 10  # more complications than this get one chart each, to keep the page short
MOST_SEARCH_CHARTS = 60
VAL_LOSS = "val_loss"
LOSSES = (VAL_LOSS, BALANCED_LOSS)


def severity(study: Study) -> Panels | None:
    """Chart scores against strength, for each complication that has several strengths. None if none has."""
    look = looks(study)
    charts = []
    for (title, meaning), conditions in _series_of_strengths(study).items():
        strengths = sorted(conditions)
        across = linear_axis(meaning, [strengths])
        series = []
        for model in study.models:
            scores = [score(study, (model, conditions[strength])) for strength in strengths]
            series.append(replace(_means(strengths, scores, look[model]), line="solid"))
            if base := score(study, (model, study.base)):
                ends = [across.low, across.high]
                series.append(Series(ends, [base.mean] * 2, look[model]["color"], line="dotted"))
        charts.append(Chart(title, across, _score_axis(study, series), series))
    return _with_one_y_range(study, charts) if charts else None


def _series_of_strengths(study: Study) -> dict[tuple[str, str], dict[float, str]]:
    """Find the sets of conditions that differ only in one complication's strength.

    A set's key is its title and what the strength measures. It holds the conditions' names by strength.
    """
    series: dict[tuple[str, str], dict[float, str]] = defaultdict(dict)
    for name in study.complications:
        parts = study.manifest.complications[name].parts
        for part in parts:
            fixed = sorted(f"{other.name}@{other.strength:.4g}" for other in parts if other is not part)
            title = " + ".join([part.name, *fixed])
            series[title, part.meaning][part.strength] = name
    return {key: conditions for key, conditions in series.items() if len(conditions) > 1}


def against_parameters(study: Study) -> Panels:
    """Chart scores against the models' sizes. Each complication has a chart, so no average hides a gap."""
    look = looks(study)
    sizes = {model: max(1, study.manifest.models[model].parameters) for model in study.models}
    across = log_axis("Parameters", list(sizes.values()), lambda tick: re.sub(r"\.0+", "", short_count(tick)))
    charts = []
    for complication, title in study.complications.items():
        series = [
            _means([size], [score(study, (model, complication))], look[model])
            for model, size in sizes.items()
        ]
        charts.append(Chart(title, across, _score_axis(study, series), series))
    return _with_one_y_range(study, charts)


def learning_curves(study: Study) -> Panels:
    """Chart each model's mean scores at each epoch, under each complication. Scores share one range."""
    complications = [name for name in study.complications if study.finished_models(name)]
    columns = _curve_columns(study, len(complications))
    curves = {
        (cell, column): _mean_curve(study, cell, column)
        for cell in study.finished_cells()
        for column in columns
    }
    of_scores = linear_axis("", [curve for (_, column), curve in curves.items() if column not in LOSSES])
    epochs = linear_axis("Epoch", [1, max(len(curve) for curve in curves.values())], whole=True)

    look = looks(study)
    charts = []
    for complication in complications:
        for column in columns:
            series = []
            for model in study.finished_models(complication):
                curve, colour = curves[(model, complication), column], look[model]["color"]
                series.append(Series(np.arange(1, len(curve) + 1), curve, colour, line="solid"))
                series.append(Series([len(curve)], curve[-1:], colour, look[model]["marker"], size=5))
            up = linear_axis("", [each.y for each in series]) if column in LOSSES else of_scores
            title = study.complications[complication]
            charts.append(Chart(title, epochs, up._replace(label=column_title(column)), series))
    return Panels(charts, _legend(study))


def _curve_columns(study: Study, complications: int) -> list[str]:
    """Choose the columns of the history that get a chart under each complication."""
    val_score = study.metric.column("val")
    is_recorded = not any(
        np.isnan(result.history[column]).all()
        for result in study.results.values()
        for column in (val_score, study.score_column)
    )
    if complications > MOST_CURVE_ROWS:
        return [val_score if is_recorded else ACCURACY.column("val")]
    loss = BALANCED_LOSS if study.selection == BALANCED_SELECTION else VAL_LOSS
    if study.metric == ACCURACY or not is_recorded:
        return [ACCURACY.column("train"), loss, ACCURACY.column("val"), TEST_ACCURACY]
    return [val_score, study.score_column, loss, TEST_ACCURACY]


def _mean_curve(study: Study, cell: Cell, column: str) -> np.ndarray:
    """Average a cell's curves over its seeds, as far as all of them ran. Some may have stopped early."""
    curves = [result.history[column] for result in study.finished(cell).values()]
    shortest = min(len(curve) for curve in curves)
    return np.mean([curve[:shortest] for curve in curves], axis=0)


def search_samples(study: Study) -> Panels | None:
    """Chart each sample's validation score against each hyperparameter. None if no search has ended."""
    shown = [(search, name) for search in study.manifest.searches for name in search.space]
    look = looks(study)
    charts = []
    for search, name in shown[:MOST_SEARCH_CHARTS]:
        across, positions = _hyperparameter_axis(search, name)
        series = _samples(search, positions, look[search.model]["color"])
        up = linear_axis(column_title(search.metric), [each.y for each in series])
        charts.append(Chart(search_title(study, search), across, up, series))
    return Panels(charts) if charts else None


def _hyperparameter_axis(search: SearchResult, name: str) -> tuple[Axis, list[float]]:
    """Return the axis for a hyperparameter, and each sample's position on it."""
    span = search.space[name]
    values = [sample.hyperparameters[name] for sample in search.samples]
    if "choices" in span:
        choices = list(dict.fromkeys([*span["choices"], values[0]]))  # the untuned value may be another
        axis = Axis(name, -0.5, len(choices) - 0.5, dict(enumerate(map(str, choices))))
        return axis, [choices.index(value) for value in values]
    if span["log"] and any(values):
        axis = log_axis(name, [value for value in values if value], "{:g}".format)
        return axis, [value or math.nan for value in values]  # it has no place for a weight decay of 0
    positions = np.array(values, float).tolist()  # an untuned value of None is left out
    return linear_axis(name, [positions]), positions


def _samples(search: SearchResult, positions: list[float], colour: str) -> list[Series]:
    """Return a dot for each sample in each round, larger and darker in later ones, and the winner's ring."""
    highest = math.inf
    if search.metric in LOSSES:  # a few huge losses would flatten the rest
        losses = [loss for sample in search.samples for loss in sample.scores if loss is not None]
        highest = 2 * float(np.median(losses))
    series = []
    for number, (position, sample) in enumerate(zip(positions, search.samples, strict=True)):
        marker = "s" if number == 0 else "o"  # the first is untuned
        for round_number, value in enumerate(sample.scores):
            if value is not None and value <= highest:
                size, opacity = 4 + 2 * round_number, min(1, 0.35 + 0.3 * round_number)
                series.append(Series([position], [value], colour, marker, size=size, opacity=opacity))
    winning_score = search.samples[search.chosen].scores[-1] or 0
    return [
        *series,
        Series([positions[search.chosen]], [winning_score], "#000", "o", size=14, is_hollow=True),
    ]


def _means(positions: Sequence[float], scores: list[Estimate | None], look: Look) -> Series:
    """Return the score at each position that has one, with its 95% interval."""
    no_interval = (math.nan, math.nan)
    means = [each.mean if each else math.nan for each in scores]
    intervals = [(each and each.interval) or no_interval for each in scores]
    return Series(positions, means, look["color"], look["marker"], intervals=intervals)


def _score_axis(study: Study, series: list[Series]) -> Axis:
    values = [values for each in series for values in (each.y, each.intervals)]
    return linear_axis(sentence_case(study.score_title), values)


def _with_one_y_range(study: Study, charts: list[Chart]) -> Panels:
    shared = _score_axis(study, [series for chart in charts for series in chart.series])
    return Panels([replace(chart, y=shared) for chart in charts], _legend(study))


def _legend(study: Study) -> dict[str, Look]:
    look = looks(study)
    return {title: look[model] for model, title in study.models.items()}
