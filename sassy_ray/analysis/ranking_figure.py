"""Draws the ranking: each model's score, and its lead over the next of those that were given the same."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sassy_ray.analysis.canvas import LINE, ROUND_STEPS, line_count, looks, wrapped
from sassy_ray.analysis.comparisons import Ranking, rankings
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.verdicts import MARK, fails_only_the_correction
from sassy_ray.analysis.wording import estimate_text, mean_text, sentence_case, spaced
from sassy_ray.common.terminal import count

WIDTH = 5.0  # inches: a column of a paper, or a phone
LABEL_WIDTH = 2.7
BELOW = 0.63  # for the axes' ticks and labels
HEADING = 0.6  # the height of the heading above rows that were given the same, as a share of a row's


def draw(study: Study) -> Figure:
    """Draw a row for each model, best first, under a heading for what it was given if any was."""
    ranked = rankings(study)
    if not ranked:
        figure = Figure((WIDTH, 1))
        figure.text(0.5, 0.5, "Too few trials have finished to rank the models", ha="center")
        return figure

    heading = 0 if list(study.tiers) == [""] else HEADING
    labels = [_label(study, ranking, model) for ranking in ranked.values() for model in ranking.scores]
    rows = len(labels) + heading * len(ranked)
    height = rows * (0.3 + LINE * max(line_count(label) for label in labels))
    total_height = height + BELOW + 0.07
    figure = Figure((WIDTH, total_height))
    left = figure.add_axes((0.04, BELOW / total_height, 0.52, height / total_height))
    right = figure.add_axes((0.63, BELOW / total_height, 0.33, height / total_height))

    top = 0.0
    for given, ranking in ranked.items():
        if heading:
            _label_row(left, top - 0.1, f"Given {given or 'nothing extra'}", fontweight="bold")
        top += heading
        _plot_scores(left, study, ranking, top)
        _plot_leads(right, study, ranking, top)
        top += len(ranking.scores)

    left.set_xlabel(f"{sentence_case(study.score_title)}\n({_trials_text(study, list(ranked.values()))})")
    right.set_xlabel("Lead over the next")
    right.update_datalim([(0.005, 0)])  # or a tie would be drawn at the scale of rounding
    right.axvline(0, color="#555555", linewidth=0.8, zorder=1)
    right.set_visible(any(ranking.leads for ranking in ranked.values()))
    for ax in (left, right):
        ax.set(ylim=(rows - 0.6, -0.65), yticks=[])
        ax.margins(x=0.1)
        ax.xaxis.set_major_locator(MaxNLocator(4, steps=ROUND_STEPS))
        ax.grid(True, axis="x")
        ax.spines["left"].set_visible(False)
    return figure


def _trials_text(study: Study, ranked: list[Ranking]) -> str:
    """Say which trials were ranked. In an unfinished run, those may differ from one heading to the next."""
    first = ranked[0]
    if any((each.complications, each.seeds) != (first.complications, first.seeds) for each in ranked):
        return "on other trials under each heading"
    seeds = count(len(first.seeds), "seed")
    if len(study.complications) == 1:
        return seeds
    return f"{count(len(first.complications), 'complication')}, {seeds}"


def mark_note(study: Study) -> str:
    """Explain the mark on a lead that is hollow though its interval leaves out 0. Empty if none has it."""
    for ranking in rankings(study).values():
        if any(_is_marked(ranking, *pair) for pair in pairwise(ranking.scores)):
            return f"{MARK} Clear of 0, but among this many leads one can be so by luck."
    return ""


def _is_marked(ranking: Ranking, model: str, below: str) -> bool:
    return fails_only_the_correction(ranking.leads[model, below]) and not ranking.is_established(model, below)


def _label(study: Study, ranking: Ranking, model: str) -> str:
    title = study.models[model]
    if all(study.has_failed((model, name)) for name in ranking.complications):
        title += " (did not learn)"
    return wrapped(f"{title}  {mean_text(ranking.scores[model])}", LABEL_WIDTH)


def _label_row(ax: Axes, row: float, text: str, **text_style: Any) -> None:
    backing = {"facecolor": "white", "linewidth": 0, "pad": 1}
    ax.text(
        0.01, row - 0.2, text, transform=ax.get_yaxis_transform(), va="bottom", bbox=backing, **text_style
    )


def _plot_scores(ax: Axes, study: Study, ranking: Ranking, top: float) -> None:
    look = looks(study)
    for place, (model, score) in enumerate(ranking.scores.items()):
        row = top + place
        colour = look[model]["color"]
        _label_row(ax, row, _label(study, ranking, model))
        if score.interval:
            ax.plot(score.interval, [row, row], color=colour, linewidth=1.6)
        ax.plot(score.by_seed, np.full(score.seeds, row + 0.16), ".", color=colour, alpha=0.5, mew=0)
        ax.plot(score.mean, row, **look[model], markersize=7)


def _plot_leads(ax: Axes, study: Study, ranking: Ranking, top: float) -> None:
    look = looks(study)
    for place, (model, below) in enumerate(pairwise(ranking.scores)):
        row = top + place
        lead = ranking.leads[model, below].difference
        colour = look[model]["color"]
        mark = MARK if _is_marked(ranking, model, below) else ""
        _label_row(ax, row, spaced(estimate_text(lead), mark), color="#444444")
        if lead.interval:
            ax.plot(lead.interval, [row, row], color=colour, linewidth=1.6)
        fill = colour if ranking.is_established(model, below) else "white"
        ax.plot(lead.mean, row, "o", color=colour, markerfacecolor=fill)
