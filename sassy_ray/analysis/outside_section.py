"""The report's section on outside sets: the change in each score, the classes that fell, and the ranking."""

from collections.abc import Mapping

from sassy_ray.analysis.formats import Table
from sassy_ray.analysis.outside import ClassResult, OutsideComparison
from sassy_ray.analysis.outside_tables import (
    MOST_NAMED,
    VERDICTS,
    classes_table,
    notes_on,
    row_title,
    scores_table,
    warnings_on,
)
from sassy_ray.analysis.recommendation import recommended
from sassy_ray.analysis.sections import SECTIONS, Finding, Section
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.templating import render
from sassy_ray.analysis.wording import (
    estimate_text,
    listed,
    mean_text,
    spaced,
)
from sassy_ray.common.terminal import count


class OutsideSection(Section):
    """Sets each outside set beside the run's own test split."""

    heading = "How it does elsewhere"
    order = 5

    def summary(self, study: Study) -> list[Finding]:
        return [_summary(each, cell) for each, cell in _with_recommended_cell(study)]

    def findings(self, study: Study) -> list[Finding]:
        found: list[Finding] = []
        for each, cell in _with_recommended_cell(study):
            found += filter(None, [_fallen_classes(each, cell), _ranking(each, cell), _doubts(each)])
        return found

    def tables(self, study: Study) -> Mapping[str, Table]:
        if not (sets := _with_recommended_cell(study)):
            return {}
        return {
            "outside": scores_table([each for each, _ in sets]),
            "outside_classes": classes_table([each for each, _ in sets], sets[0][1]),
        }

    def html(self, study: Study) -> str:
        parts = []
        for each, cell in _with_recommended_cell(study):
            parts.append(
                {
                    "name": each.outside_set.name,
                    "source": each.outside_set.evaluation.source,
                    "images": count(int(each.outside_set.class_sizes.sum()), "image"),
                    "warnings": warnings_on(each),
                    "notes": notes_on(each),
                    "scores": scores_table([each], is_on_page=True),
                    "ranking": _ranking(each, cell),
                    "classes": classes_table([each], cell, is_on_page=True),
                }
            )
        return render("sassy_ray.analysis", "outside.html", parts=parts) if parts else ""


def text_on(study: Study, name: str) -> tuple[Table, list[Finding]] | None:
    """Return the table and the findings of one outside set, for a terminal. None if it has no result."""
    for each, cell in _with_recommended_cell(study):
        if each.outside_set.evaluation.name == name and each.results:
            found = [_fallen_classes(each, cell), _ranking(each, cell)]
            if cell in each.results:
                found.insert(
                    0, Finding(f"{row_title(study, cell)} is recommended.", each.results[cell].sentence)
                )
            return scores_table([each], is_on_page=True), [finding for finding in found if finding]
    return None


def _with_recommended_cell(study: Study) -> list[tuple[OutsideComparison, Cell]]:
    if not study.outside_sets or not (recommendation := recommended(study)):
        return []
    return [(OutsideComparison(study, each), recommendation.cell) for each in study.outside_sets]


def _summary(comparison: OutsideComparison, cell: Cell) -> Finding:
    """Say in one sentence how the recommended row does on a set."""
    name = comparison.outside_set.name
    if cell not in comparison.trials:
        return Finding(f"It has not been scored on {name}.")
    if cell not in comparison.results:
        return Finding(f"{name} has no class that the test split has,", "so the two cannot be compared.")
    result = comparison.results[cell]
    has_all_seeds = result.outside.seeds == len(comparison.study.finished(cell))
    if result.scope or result.metric != comparison.study.metric or not has_all_seeds:
        return Finding(result.sentence)  # which gives the score on test that this one compares with
    score = estimate_text(result.outside)
    if result.comparison.sign:
        return Finding(f"On {name} it {VERDICTS[result.comparison.sign]} to {score}.", result.caution)
    if mean_text(result.outside) == mean_text(result.on_test):
        return Finding(f"On {name} it scores {score},", spaced("as on test.", result.caution))
    direction = "lower" if result.change.mean < 0 else "higher"
    detail = f"{direction} than on test, though {result.doubt}."
    return Finding(f"On {name} it scores {score},", spaced(detail, result.caution))


def _fallen_classes(comparison: OutsideComparison, cell: Cell) -> Finding | None:
    """Name the classes that are shown to fall, or else the one that reads furthest down."""
    if cell not in comparison.results or len(comparison.classes) < 2:
        return None
    data = comparison.study.manifest.data
    name = comparison.outside_set.name

    def described(each: ClassResult) -> str:
        scores = f"from {mean_text(each.result.on_test)} to {mean_text(each.result.outside)}"
        return f"{data.class_title(each.label)}, {scores}"

    by_class = comparison.by_class(cell)
    if fallen := [each for each in by_class if each.result.comparison.sign < 0]:
        classes = "1 class" if len(fallen) == 1 else f"{len(fallen):,} classes"
        return Finding(
            f"On {name}, recall falls in {classes}:", f"{listed(map(described, fallen), MOST_NAMED, '; ')}."
        )
    if comparison.results[cell].change.mean < 0 and by_class[0].result.change.mean < 0:
        return Finding(
            f"On {name}, no single class is shown to fall.",
            f"Recall is furthest down in {described(by_class[0])}.",
        )
    return None


def _ranking(comparison: OutsideComparison, cell: Cell) -> Finding | None:
    """Say whether the rows that compete with the recommended one keep their order on test."""
    study, results = comparison.study, comparison.results
    model, complication = cell
    cells = [(rival, complication) for rival in study.tiers[study.given(model)]]
    on_test = sorted(
        (each for each in cells if each in results), key=lambda each: -results[each].on_test.mean
    )
    if len(on_test) < 2:
        return None
    name = spaced(comparison.outside_set.name, study.where(complication))
    scope = results[on_test[0]].scope
    if scope or comparison.metric != study.metric:  # so the order on test may not be the report's ranking
        name = spaced(f"{name}, by {comparison.metric.title}", scope)
    leads = comparison.leads(on_test)
    titles = {each: study.models[each[0]] for each in on_test}
    overturned = {pair: lead for pair, lead in leads.items() if lead.sign < 0}
    if overturned:
        (higher, lower), lead = next(iter(overturned.items()))
        behind, ahead = (mean_text(results[each].on_test) for each in (lower, higher))
        return Finding(
            f"The ranking does not hold on {name}.",
            f"{titles[lower]} is ahead of {titles[higher]} there, by {estimate_text(-lead.difference)}. "
            f"On test it scores {behind} against {ahead}.",
        )
    shown = sum(lead.sign > 0 for lead in leads.values())
    outside = sorted(on_test, key=lambda each: -results[each].outside.mean)
    if shown and shown == len(leads):
        return Finding(f"The ranking holds on {name}.", "Every lead is shown there.")
    evidence = (
        f"{shown:,} of its {count(len(leads), 'lead')} can be shown there, and none is shown to reverse."
    )
    if not shown:
        evidence = "No row is shown to be ahead of another there."
    if outside == on_test:
        return Finding(f"The rows keep their order on {name}.", evidence)
    return Finding(
        f"The order differs on {name}, which may be luck.",
        f"{titles[outside[0]]} scores highest there. {evidence}",
    )


def _doubts(comparison: OutsideComparison) -> Finding | None:
    if warnings := warnings_on(comparison):
        return Finding(f"Read {comparison.outside_set.name} with care.", spaced(*warnings))
    return None


SECTIONS.register("outside", OutsideSection())
