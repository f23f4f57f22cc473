"""What the top of report.html shows around the summary: pictures, two charts of bars, and a command."""

import shlex
from typing import Any, NamedTuple

from sassy_ray.analysis import captions, recall, summary, weak_spots
from sassy_ray.analysis.choice_on_test import MAY_BE_BETTER
from sassy_ray.analysis.coverage import covered_by_each, unit_noun
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.main_mistake import main_mistake
from sassy_ray.analysis.recommendation import Recommendation
from sassy_ray.analysis.sections import Picture, ordered_sections
from sassy_ray.analysis.statistics import FEWEST_SEEDS
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.wording import sentence_case, spaced
from sassy_ray.common.terminal import count

MOST_BARS = 9  # in each chart
MOST_PICTURES = 6


class Bar(NamedTuple):
    """A score from 0 to 1, with its interval."""

    title: str
    aside: str  # in small print, after the title
    estimate: Estimate
    remark: str = ""  # in a last column
    is_marked: bool = False
    no_interval: str = ""  # words that stand for an interval which says nothing


class Bars(NamedTuple):
    """A chart of bars, which the page sets as a table."""

    header: list[str]  # of the titles, the bars and any remarks
    bars: list[Bar]
    caption: str


class Gallery(NamedTuple):
    """Some pictures, and what they show."""

    pictures: list[Picture]
    caption: str


def values(study: Study, best: Recommendation) -> dict[str, Any]:
    """Return what the templates show of the recommended row."""
    warnings = [line for line in summary.summary(study) if line.point == MAY_BE_BETTER]
    return {
        "in_bold": [*summary.headlines(study), *warnings],
        "weak_spot": weak_spots.weak_spot(study, best.cell),
        "mistakes": mistakes(study, best.cell),
        "recall_bars": recall_bars(study, best.cell),
        "score_bars": score_bars(study, best),
        "export_command": export_command(study, best),
    }


def mistakes(study: Study, cell: Cell) -> Gallery | None:
    """Return test images on which a cell made its main mistake, from the first section that has some."""
    mistake = main_mistake(study, cell)
    if mistake is None:
        return None
    group = weak_spots.group_in_words(study, mistake)
    answer = study.manifest.data.class_title(mistake.taken_for)
    for section in ordered_sections():
        if pictures := section.pictures_of(study, cell, mistake):
            return Gallery(pictures[:MOST_PICTURES], f"Test images of {group} that it mistook for {answer}.")
    return None


def recall_bars(study: Study, cell: Cell) -> Bars:
    """Chart a cell's lowest recalls."""
    model, complication = cell
    recalls = recall.lowest_first(study, cell)
    bars = []
    for each in recalls[:MOST_BARS]:
        title = study.manifest.data.class_title(each.label)
        bar = Bar(title, f"{each.images:,}", each.recall, recall.mistake_text(study, each))
        if each.recall.interval == each.recall.limits:
            bar = bar._replace(no_interval=f"only {count(each.recall.units, unit_noun(study))}")
        bars.append(bar)

    gets_right = spaced(study.models[model], "gets right", study.where(complication))
    sentences = [
        f"Recall is the share of a class that {gets_right}.",
        "Brackets after a class count its test images.",
    ]
    if recalls[0].recall.interval:
        sentences.append("Bars are 95% intervals.")
    if any(bar.no_interval for bar in bars):
        sentences.append("A class without one is too small to judge.")
    if len(recalls) > MOST_BARS:
        sentences.append(f"These are the lowest {MOST_BARS} of {len(recalls):,}, partly by luck.")
    return Bars(["Class", "Recall", "Main mistake"], bars, spaced(*sentences))


def score_bars(study: Study, best: Recommendation) -> Bars:
    """Chart the recommended row's score on test, and the highest others under the same complication."""
    complication = best.trial.complication
    bars = []
    for model in study.finished_models(complication):
        estimate = score(study, (model, complication))
        assert estimate is not None
        aside = f"given {study.given(model)}" if study.given(model) else ""
        if study.has_failed((model, complication)):
            aside = "did not learn"
        is_marked = model == best.model and not study.has_failed(best.cell)
        bars.append(Bar(study.models[model], aside, estimate, is_marked=is_marked))
    bars.sort(key=lambda bar: -bar.estimate.mean)
    shown = [bar for place, bar in enumerate(bars) if place < MOST_BARS or bar.is_marked]

    sentences = [spaced("Each model's score on test", study.where(complication)) + "."]
    if len(bars) > MOST_BARS:
        sentences.append(f"It shows {len(shown)} of {len(bars):,} models.")
    if with_intervals := [bar.estimate for bar in shown if bar.estimate.interval]:
        sentences.append(f"Bars are 95% intervals, {covered_by_each(study, with_intervals)}.")
    else:
        sentences.append(f"Intervals need {FEWEST_SEEDS} seeds.")
    sentences.append(captions.full_names(study))
    return Bars(["Model", sentence_case(study.score_title)], shown, spaced(*sentences))


def export_command(study: Study, best: Recommendation) -> str:
    """Return the command that exports the recommended row. Empty if the study is not of a run that could."""
    has_its_weights = study.can_continue and study.selection == study.manifest.settings.select
    if not has_its_weights or not study.is_users_data or study.has_failed(best.cell):
        return ""
    (run,) = study.runs
    words = ["sassy", "export", f"./{run}" if run.startswith("-") else run, "--model", best.model]
    if best.trial.complication != study.base:
        words += ["--complication", best.trial.complication]
    return shlex.join([*words, "--out", "model.onnx"])
