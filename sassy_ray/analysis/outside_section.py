"""The report's section on outside sets: the change in each score, the classes that fell, and the ranking."""

from collections.abc import Mapping, Sequence
from typing import Any

from sassy_ray.analysis import verdicts
from sassy_ray.analysis.formats import Entry, Table, entries
from sassy_ray.analysis.outside import ClassResult, OutsideComparison, OutsideResult
from sassy_ray.analysis.recommendation import recommended
from sassy_ray.analysis.sections import SECTIONS, Finding, Section
from sassy_ray.analysis.statistics import FEWEST_SEEDS
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.templating import render
from sassy_ray.analysis.wording import (
    NOTHING,
    estimate_text,
    in_words,
    interval_fields,
    listed,
    mean_text,
    sentence_case,
    spaced,
)
from sassy_ray.common.terminal import count, one_line
from sassy_ray.metrics import BALANCED_ACCURACY

VERDICTS = {-1: "falls", 1: "rises"}
MOST_NAMED = 3  # classes or trials, in a sentence
INTERVALS = "Brackets give 95% intervals over the seeds and each set's subjects or distinct pictures."
SCORE_HEADER = ["Test", "Outside", "Change", "Verdict"]


class OutsideSection(Section):
    """Sets each outside set beside the run's own test split."""

    heading = "How it does elsewhere"
    order = 5

    def summary(self, study: Study) -> list[Finding]:
        return [_summary(each, cell) for each, cell in _with_recommended_cell(study)]

    def findings(self, study: Study) -> list[Finding]:
        found = []
        for each, cell in _with_recommended_cell(study):
            found += filter(None, [_fallen_classes(each, cell), _ranking(each, cell), _doubts(each)])
        return found

    def tables(self, study: Study) -> Mapping[str, Table]:
        if not (sets := _with_recommended_cell(study)):
            return {}
        return {
            "outside": _scores_table([each for each, _ in sets]),
            "outside_classes": _classes_table([each for each, _ in sets], sets[0][1]),
        }

    def html(self, study: Study) -> str:
        parts = []
        for each, cell in _with_recommended_cell(study):
            parts.append(
                {
                    "name": each.outside_set.name,
                    "source": each.outside_set.evaluation.source,
                    "images": count(int(each.outside_set.class_sizes.sum()), "image"),
                    "warnings": _warnings(each),
                    "notes": _notes(each),
                    "scores": _scores_table([each], is_on_page=True),
                    "ranking": _ranking(each, cell),
                    "classes": _classes_table([each], cell, is_on_page=True),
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
                    0, Finding(f"{_row_title(study, cell)} is recommended.", each.results[cell].sentence)
                )
            return _scores_table([each], is_on_page=True), [finding for finding in found if finding]
    return None


def _scores_table(comparisons: Sequence[OutsideComparison], is_on_page: bool = False) -> Table:
    """Tabulate each cell's score on test and on each set. On the page, each set has a table to itself."""
    study = comparisons[0].study
    rows = []
    records = []
    notes = []
    titles = list(dict.fromkeys(each.metric.title for each in comparisons))
    for each in comparisons:
        for (model, complication), result in each.results.items():
            headings = [] if is_on_page else [result.name]
            if list(study.complications) != [study.base]:
                headings.append(study.complications[complication])
            rows.append([*entries(": ".join(headings), study.models[model]), *_result_entries(result)])
            records.append(
                {"set": result.name, "model": model, "complication": complication} | _fields(result)
            )
        own_notes = [f"By {each.metric.title}."] if len(titles) > 1 else []
        own_notes += [*_warnings(each), *_notes(each)]
        if own_notes and not is_on_page:
            notes.append(spaced(f"{each.outside_set.name}:", *own_notes))
    caption = (
        f"{sentence_case(' or '.join(titles))} on the run's own test split and outside. {INTERVALS} "
        "Verdicts have Holm's correction over the rows under one heading."
    )
    return _table("Outside sets", caption, ["Model", *SCORE_HEADER], rows, records, notes)


def _classes_table(comparisons: Sequence[OutsideComparison], cell: Cell, is_on_page: bool = False) -> Table:
    study = comparisons[0].study
    data = study.manifest.data
    rows = []
    records = []
    for each in comparisons:
        for label, result, mistaken_for in each.by_class(cell) if cell in each.results else ():
            mistake = None if mistaken_for is None else data.class_name(mistaken_for)
            labels = entries("" if is_on_page else result.name, data.class_title(label), f"{result.images:,}")
            rows.append([*labels, *_result_entries(result), Entry(mistake or NOTHING)])
            records.append(
                {
                    "set": result.name,
                    "model": cell[0],
                    "complication": cell[1],
                    "class": data.class_name(label),
                }
                | _fields(result)
                | {"metric": "recall", "mistaken_for": mistake}
            )
    caption = (
        f"The share of each class that {_row_title(study, cell)} gets right, from the largest fall. The last "
        "column has the commonest wrong answer outside."
    )
    if not is_on_page:
        caption += f" {INTERVALS} Verdicts have Holm's correction over one set's classes."
    header = ["Class", "Images", *SCORE_HEADER, "Mistaken for"]
    return _table("Each class outside", caption, header, rows, records, [])


def _table(
    title: str,
    caption: str,
    header: list[str],
    rows: list[list[Entry]],
    records: list[dict[str, Any]],
    notes: list[str],
) -> Table:
    """Make a table of rows that start with the heading that they stand under, which may be empty."""
    if any(entry.text.endswith(verdicts.MARK) for row in rows for entry in row):
        notes = [*notes, verdicts.MARK_NOTE]
    return Table(title, caption, ["Set", *header], rows, labels=2, grouped=True, notes=notes, records=records)


def _result_entries(result: OutsideResult) -> list[Entry]:
    verdict = verdicts.verdict_entry(result.comparison, VERDICTS)
    if result.change.seeds < FEWEST_SEEDS:
        verdict = Entry("too few seeds")
    return [*entries(*map(estimate_text, (result.on_test, result.outside, result.change))), verdict]


def _fields(result: OutsideResult) -> dict[str, Any]:
    fields: dict[str, Any] = {"metric": result.metric.name, "images": result.images}
    for name, estimate in ("test", result.on_test), ("outside", result.outside):
        fields[name] = estimate.mean
        fields |= {f"{name}_{end}": value for end, value in interval_fields(estimate).items()}
    return fields | verdicts.measured_fields(result.comparison)


def _with_recommended_cell(study: Study) -> list[tuple[OutsideComparison, Cell]]:
    if not study.outside_sets or not (recommendation := recommended(study)):
        return []
    return [(OutsideComparison(study, each), recommendation.cell) for each in study.outside_sets]


def _row_title(study: Study, cell: Cell) -> str:
    model, complication = cell
    return spaced(study.models[model], "" if complication == study.base else study.where(complication))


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
        return Finding(f"On {name} it {VERDICTS[result.comparison.sign]} to {score}.")
    if mean_text(result.outside) == mean_text(result.on_test):
        return Finding(f"On {name} it scores {score},", "as on test.")
    direction = "lower" if result.change.mean < 0 else "higher"
    return Finding(f"On {name} it scores {score},", f"{direction} than on test, though that may be luck.")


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
    name = comparison.outside_set.name
    leads = comparison.leads(on_test)
    titles = {each: study.models[each[0]] for each in on_test}
    overturned = {pair: lead for pair, lead in leads.items() if lead.sign < 0}
    if overturned:
        (higher, lower), lead = next(iter(overturned.items()))
        return Finding(
            f"The ranking does not hold on {name}.",
            f"{titles[lower]} is ahead of {titles[higher]} there, by {estimate_text(-lead.difference)}.",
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
        return Finding(f"The rows are in the same order on {name} as on test.", evidence)
    return Finding(
        f"The order differs on {name}, which may be luck.",
        f"{titles[outside[0]]} scores highest there. {evidence}",
    )


def _doubts(comparison: OutsideComparison) -> Finding | None:
    if warnings := _warnings(comparison):
        return Finding(f"Read {comparison.outside_set.name} with care.", spaced(*warnings))
    return None


def _warnings(comparison: OutsideComparison) -> list[str]:
    """Say what could not be checked, and which trials the set has yet to score."""
    warnings = list(map(one_line, comparison.outside_set.evaluation.warnings))
    if unscored := comparison.unscored:
        warnings.append(
            f"Not evaluated on it: {listed(unscored, MOST_NAMED)}, which finished or changed later. "
            "Run sassy evaluate again to add them."
        )
    return warnings


def _notes(comparison: OutsideComparison) -> list[str]:
    """Say what was left out, and how like is compared with like."""
    study = comparison.study
    evaluation = comparison.outside_set.evaluation
    notes = list(map(one_line, evaluation.notes))
    for row, reason in evaluation.unable.items():
        notes.append(f"{study.models.get(row, one_line(row))} is not scored: {reason}.")
    if not comparison.results:
        return notes
    if not comparison.has_all_classes:
        titles = [study.manifest.data.class_title(label) for label in comparison.classes]
        notes.append(f"Test and outside are both scored on the classes that both have: {in_words(titles)}.")
    if comparison.metric != study.metric:
        notes.append(
            f"They are compared by {BALANCED_ACCURACY.title}, since {study.metric.title} would also change "
            "with the mix of classes or groups."
        )
    if study.folds:
        notes.append("A seed's outside score is over the answers of all its folds' models.")
    if list(study.complications) != [study.base]:
        notes.append("Outside images are scored as they are, even where a complication edits the test split.")
    return notes


SECTIONS.register("outside", OutsideSection())
