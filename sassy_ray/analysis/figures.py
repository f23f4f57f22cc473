"""Draws the report's figures. Call these functions inside `canvas.style`."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from sassy_ray.analysis import captions, ranking_figure
from sassy_ray.analysis.canvas import LINE, ROUND_STEPS, WIDTH, Look, line_count, looks, panels, wrapped
from sassy_ray.analysis.coverage import coverage_sentence
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.searches import search_title
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.trial_results import TEST_ACCURACY
from sassy_ray.analysis.wording import column_title, sentence_case, short_count, spaced
from sassy_ray.metrics import ACCURACY
from sassy_ray.runs.searches import SearchResult
from sassy_ray.study.selection import BALANCED_LOSS, BALANCED_SELECTION

CURVES_ACROSS = 4  # panels in a row of learning curves
MOST_CURVE_ROWS = 10  # more complications than this get one panel each, to keep the page short and quick
MOST_SEARCH_PANELS = 60
VAL_LOSS = "val_loss"
LOSSES = (VAL_LOSS, BALANCED_LOSS)
CAPTIONS = {
    "ranking": "{averaged}, with a dot for each seed. Bars are 95% intervals, "
    "and a lead is filled where established.",
    "figure5": "{score}: the mean over n seeds, with a dot for each seed. Bars are 95% intervals; two may "
    "overlap though one model's lead, on the same images, is established.",
}


def caption(study: Study, figure: str) -> str:
    """Return the caption of a figure in CAPTIONS, with its number if a published study has that figure."""
    averaged = sentence_case(captions.ranked_score(study))
    opening = CAPTIONS[figure].format(score=_score_label(study), averaged=averaged)
    if study.published and figure in study.published.figure_numbers:
        opening = f"Figure {study.published.figure_numbers[figure]}. {opening}"
    note = ranking_figure.mark_note(study) if figure == "ranking" else captions.given_sentence(study)
    return captions.figure_caption(study, spaced(opening, coverage_sentence(study), note))


def ranking(study: Study) -> Figure:
    """Draw a row for each model, best first: its score, and its lead over the one below."""
    return ranking_figure.draw(study)


def figure5(study: Study) -> Figure:
    """Draw each model's score under each complication, in as many rows as the complications need."""
    names = list(study.complications)
    most_across = max(2, min(7, 42 // len(study.models)))
    rows = math.ceil(len(names) / most_across)
    across = math.ceil(len(names) / rows)
    labels = {name: _complication_label(study, name, (WIDTH - 1) / across) for name in names}
    below = 0.2 + LINE * max(line_count(label) for label in labels.values())
    figure, axes = panels(study, [""] * rows, 1, 3.4 if rows == 1 else 2.2, below)

    for row, ax in enumerate(axes):
        shown = names[row * across : (row + 1) * across]
        _plot_complications(ax, study, shown)
        ax.set_xticks(range(len(shown)), [labels[name] for name in shown])
        ax.tick_params(axis="x", length=0, pad=6)
        ax.set(xlim=(-0.5, across - 0.5), ylabel=_score_label(study))
    _share_y_range(axes)
    if not study.results:
        axes[0].set_ylim(0, 1)
        axes[0].text(0.5, 0.5, "No trial has finished", ha="center", transform=axes[0].transAxes)
    return figure


def _complication_label(study: Study, complication: str, inches: float) -> str:
    """Write a complication's title above the number of seeds that its models have finished."""
    counts = [len(study.finished((model, complication))) for model in study.models_under(complication)]
    seeds = str(min(counts))
    if max(counts) > min(counts):
        seeds += f" to {max(counts)}"
    return f"{wrapped(study.complications[complication], inches)}\nn = {seeds}"


def _plot_complications(ax: Axes, study: Study, complications: list[str]) -> None:
    """Plot the models side by side under each complication, with a dot for each seed beside its mean."""
    look = looks(study)
    gap = min(0.16, 0.8 / len(study.models))
    for index, model in enumerate(study.models):
        positions = np.arange(len(complications)) + gap * (index - (len(study.models) - 1) / 2)
        estimates = [score(study, (model, name)) for name in complications]
        _plot_means(ax, list(positions), estimates, look[model], linestyle="none")
        scores = [study.scores((model, name)) for name in complications]
        dots = [values if len(values) > 1 else np.zeros(0) for values in scores]  # one seed is its own mean
        beside = np.repeat(positions + gap / 3, [len(values) for values in dots])
        ax.plot(
            beside, np.concatenate(dots), ".", color=look[model]["color"], alpha=0.35, markersize=4, mew=0
        )
    for edge in range(1, len(complications)):
        ax.axvline(edge - 0.5, color="#e6e6e6", linewidth=0.8)


def severity(study: Study) -> Figure | None:
    """Draw scores against strength, for each complication that has several strengths. None if none has."""
    series = _series_of_strengths(study)
    if not series:
        return None
    columns = 3 if len(series) in (3, 5, 6) else 2
    figure, axes = panels(study, [title for title, _ in series], columns, 2.3, 0.7)
    look = looks(study)
    for ax, (title, meaning) in zip(axes, series, strict=True):
        conditions = series[title, meaning]
        strengths = sorted(conditions)
        for model in study.models:
            scores = [score(study, (model, conditions[strength])) for strength in strengths]
            _plot_means(ax, strengths, scores, look[model], linewidth=1.2)
            base_scores = study.scores((model, study.base))
            if len(base_scores):
                ax.axhline(base_scores.mean(), color=look[model]["color"], linestyle=":", linewidth=1)
        ax.set(xlabel=wrapped(meaning, 2.6), ylabel=_score_label(study))
    _share_y_range(axes)
    return figure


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


def against_parameters(study: Study) -> Figure:
    """Draw scores against the models' sizes. Each complication has a panel, so no average hides a gap."""
    titles = list(study.complications.values())
    figure, axes = panels(study, titles, min(5, max(2, len(titles))), 1.9)
    look = looks(study)
    sizes = {model: max(1, study.manifest.models[model].parameters) for model in study.models}
    margin = 3.2  # as a factor, wide enough that the axis holds a power of ten
    low = min(sizes.values()) / margin
    high = max(sizes.values()) * margin
    powers = [10**power for power in range(13) if low <= 10**power <= high]
    ticks = powers[:: math.ceil(len(powers) / 3)]
    for ax, complication in zip(axes, study.complications, strict=True):
        for model, size in sizes.items():
            _plot_means(ax, [size], [score(study, (model, complication))], look[model])
        ax.set(xscale="log", xlim=(low, high), xlabel="Parameters")
        ax.set_xticks(ticks, [re.sub(r"\.0+", "", short_count(tick)) for tick in ticks])
        ax.xaxis.set_minor_locator(NullLocator())
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=ROUND_STEPS))
    axes[0].set_ylabel(_score_label(study))
    _share_y_range(axes)
    return figure


def learning_curves(study: Study) -> Figure:
    """Draw each model's mean scores at each epoch, with a row of panels for each complication."""
    complications = [name for name in study.complications if study.finished_models(name)]
    shown = list(product(complications, _curve_columns(study, len(complications))))
    titles = [study.complications[complication] for complication, _ in shown]
    figure, axes = panels(study, titles, CURVES_ACROSS, 1.25, 0.45)
    look = looks(study)
    score_axes = []
    for ax, (complication, column) in zip(axes, shown, strict=True):
        for model in study.finished_models(complication):
            curve = _mean_curve(study, (model, complication), column)
            epochs = np.arange(1, len(curve) + 1)
            ax.plot(epochs, curve, **look[model], markevery=[len(curve) - 1], markersize=3, linewidth=1.2)
        ax.xaxis.set_major_locator(MaxNLocator(3, integer=True, min_n_ticks=1))
        ax.yaxis.set_major_locator(MaxNLocator(3, steps=ROUND_STEPS))
        ax.set(xlabel="Epoch", ylabel=column_title(column))
        ax.xaxis.set_label_coords(0.5, -0.2)
        ax.yaxis.set_label_coords(-0.25, 0.5)
        if column not in LOSSES:
            score_axes.append(ax)
    _share_y_range(score_axes)
    return figure


def _curve_columns(study: Study, complications: int) -> list[str]:
    """Choose the columns of the history that get a panel under each complication."""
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


def search_samples(study: Study) -> Figure | None:
    """Draw each sample's validation score against each hyperparameter. None if no search has ended."""
    shown = [(search, name) for search in study.manifest.searches for name in search.space]
    shown = shown[:MOST_SEARCH_PANELS]
    if not shown:
        return None
    figure, axes = panels(study, [search_title(study, search) for search, _ in shown], 4, 1.25, 0.5)
    look = looks(study)
    for ax, (search, name) in zip(axes, shown, strict=True):
        positions = _set_hyperparameter_axis(ax, search, name)
        _plot_samples(ax, search, positions, look[search.model]["color"])
        ax.set(xlabel=name, ylabel=column_title(search.metric))
        ax.yaxis.set_major_locator(MaxNLocator(3, steps=ROUND_STEPS))
        ax.margins(0.12)
    return figure


def _set_hyperparameter_axis(ax: Axes, search: SearchResult, name: str) -> list[float]:
    """Lay the x axis out for a hyperparameter, and return each sample's position on it."""
    span = search.space[name]
    values = [sample.hyperparameters[name] for sample in search.samples]
    if "choices" in span:
        choices = list(dict.fromkeys([*span["choices"], values[0]]))  # the untuned value may be another
        ax.set_xticks(range(len(choices)), [str(choice) for choice in choices])
        return [choices.index(value) for value in values]
    if span["log"]:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(numticks=4))
        ax.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        ax.xaxis.set_minor_locator(NullLocator())
        return [value or math.nan for value in values]  # a log axis has no place for a weight decay of 0
    return values


def _plot_samples(ax: Axes, search: SearchResult, positions: list[float], colour: str) -> None:
    """Plot a dot for each sample in each round, larger and darker in later ones, and ring the winner."""
    highest = math.inf
    if search.metric in LOSSES:  # a few huge losses would flatten the rest
        losses = [loss for sample in search.samples for loss in sample.scores if loss is not None]
        highest = 2 * float(np.median(losses))
    for number, (position, sample) in enumerate(zip(positions, search.samples, strict=True)):
        marker = "s" if number == 0 else "o"  # the first is untuned
        for round_number, value in enumerate(sample.scores):
            if value is not None and value <= highest:
                size = 3 + 1.5 * round_number
                opacity = 0.35 + 0.3 * round_number
                ax.plot(position, value, marker, color=colour, markersize=size, alpha=opacity, mew=0)
    winning_score = search.samples[search.chosen].scores[-1] or 0
    ax.plot(positions[search.chosen], winning_score, "ko", markerfacecolor="none", markersize=10)


def _score_label(study: Study) -> str:
    return sentence_case(study.score_title)


def _plot_means(
    ax: Axes, positions: Sequence[float], scores: list[Estimate | None], look: Look, **line_style: Any
) -> None:
    """Plot the score at each position that has one, with a bar for its 95% interval."""
    points = []
    for position, estimate in zip(positions, scores, strict=True):
        if estimate:
            low, high = estimate.interval or (math.nan, math.nan)
            points.append((position, estimate.mean, low, high))
    if not points:
        return
    x, means, lows, highs = np.array(points).T
    ax.plot(x, means, **look, **line_style)
    ends = np.stack([lows, highs, np.full(len(x), np.nan)], axis=1)  # NaN lifts the pen
    ax.plot(np.repeat(x, 3), ends.ravel(), color=look["color"], linewidth=1.3)


def _share_y_range(axes: list[Axes]) -> None:
    """Give all these panels the range that holds those with data."""
    limits = [ax.get_ylim() for ax in axes if np.isfinite(ax.dataLim.intervaly).all()]
    if limits:
        for ax in axes:
            ax.set_ylim(np.min(limits), np.max(limits))
