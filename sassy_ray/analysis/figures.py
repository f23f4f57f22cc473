"""Draws the figures that are also written as files. Call these functions inside `canvas.style`."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sassy_ray.analysis import captions, ranking_figure
from sassy_ray.analysis.canvas import LINE, WIDTH, Look, line_count, looks, panels, wrapped
from sassy_ray.analysis.coverage import has_intervals, intervals_sentence
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import sentence_case, spaced

CAPTIONS = {
    "ranking": "{averaged}, with a dot for each seed.",
    "figure5": "{score}: the mean over n seeds, with a dot for each seed.",
}
VERDICT_NOTES = {  # for a study with enough seeds for a test
    "ranking": "A lead is filled where it is established.",
    "figure5": "Two bars may overlap though one model's lead, on the same images, is established.",
}


def caption(study: Study, figure: str) -> str:
    """Return the caption of a figure in CAPTIONS, with its number if a published study has that figure."""
    averaged = sentence_case(captions.ranked_score(study))
    opening = CAPTIONS[figure].format(score=_score_label(study), averaged=averaged)
    if study.published and figure in study.published.figure_numbers:
        opening = f"Figure {study.published.figure_numbers[figure]}. {opening}"
    note = ranking_figure.mark_note(study) if figure == "ranking" else captions.given_sentence(study)
    verdicts = VERDICT_NOTES[figure] if has_intervals(study) else ""
    return captions.figure_caption(study, spaced(opening, intervals_sentence(study), verdicts, note))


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
    figure, axes = panels(study, rows, 3.4 if rows == 1 else 2.2, below)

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
        _plot_means(ax, list(positions), estimates, look[model])
        scores = [study.scores((model, name)) for name in complications]
        dots = [values if len(values) > 1 else np.zeros(0) for values in scores]  # one seed is its own mean
        beside = np.repeat(positions + gap / 3, [len(values) for values in dots])
        ax.plot(
            beside, np.concatenate(dots), ".", color=look[model]["color"], alpha=0.35, markersize=4, mew=0
        )
    for edge in range(1, len(complications)):
        ax.axvline(edge - 0.5, color="#e6e6e6", linewidth=0.8)


def _score_label(study: Study) -> str:
    return sentence_case(study.score_title)


def _plot_means(ax: Axes, positions: Sequence[float], scores: list[Estimate | None], look: Look) -> None:
    """Plot the score at each position that has one, with a bar for its 95% interval."""
    points = []
    for position, estimate in zip(positions, scores, strict=True):
        if estimate:
            low, high = estimate.interval or (math.nan, math.nan)
            points.append((position, estimate.mean, low, high))
    if not points:
        return
    x, means, lows, highs = np.array(points).T
    ax.plot(x, means, **look, linestyle="none")
    ends = np.stack([lows, highs, np.full(len(x), np.nan)], axis=1)  # NaN lifts the pen
    ax.plot(np.repeat(x, 3), ends.ravel(), color=look["color"], linewidth=1.3)


def _share_y_range(axes: list[Axes]) -> None:
    """Give all these panels the range that holds those with data."""
    limits = [ax.get_ylim() for ax in axes if np.isfinite(ax.dataLim.intervaly).all()]
    if limits:
        for ax in axes:
            ax.set_ylim(np.min(limits), np.max(limits))
