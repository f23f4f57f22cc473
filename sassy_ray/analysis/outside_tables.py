"""The tables that set outside sets beside a run's own test split, and the notes that go with them."""

from collections.abc import Sequence
from typing import Any

from sassy_ray.analysis import verdicts
from sassy_ray.analysis.formats import Entry, Table, entries
from sassy_ray.analysis.outside import OutsideComparison, OutsideResult
from sassy_ray.analysis.statistics import FEWEST_SEEDS
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.wording import (
    NOTHING,
    estimate_text,
    in_words,
    interval_fields,
    listed,
    sentence_case,
    spaced,
)
from sassy_ray.common.terminal import one_line
from sassy_ray.metrics import BALANCED_ACCURACY
from sassy_ray.study.complications import COMPLICATIONS

VERDICTS = {-1: "falls", 1: "rises"}
MOST_NAMED = 3  # classes or trials, in a sentence
MOST_CLASSES = 20  # in a table on the page
WIDTH = 120  # characters in a terminal, which three intervals need
INTERVALS = "Brackets give 95% intervals over the seeds and each set's subjects or distinct pictures."
SCORE_HEADER = ["Test", "Outside", "Change", "Verdict"]


def scores_table(comparisons: Sequence[OutsideComparison], is_on_page: bool = False) -> Table:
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
        own_notes += [*warnings_on(each), *notes_on(each)]
        if own_notes and not is_on_page:
            notes.append(spaced(f"{each.outside_set.name}:", *own_notes))
    caption = (
        f"{sentence_case(' or '.join(titles))} on the run's own test split and outside. {INTERVALS} "
        "Verdicts have Holm's correction over the rows under one heading."
    )
    return _table("Outside sets", caption, ["Model", *SCORE_HEADER], rows, records, notes)


def classes_table(comparisons: Sequence[OutsideComparison], cell: Cell, is_on_page: bool = False) -> Table:
    """Tabulate one cell's recall of each class, on test and on each set."""
    study = comparisons[0].study
    data = study.manifest.data
    rows = []
    records = []
    for each in comparisons:
        if cell not in each.results:
            continue
        for label, result, mistaken_for in each.by_class(cell):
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
        f"The share of each class that {row_title(study, cell)} gets right, from the largest fall. The last "
        "column has the commonest wrong answer outside."
    )
    notes = []
    if is_on_page and len(rows) > MOST_CLASSES:
        notes.append(f"tables/outside_classes.csv has the other {len(rows) - MOST_CLASSES:,} classes.")
        rows = rows[:MOST_CLASSES]
    if not is_on_page:
        caption += f" {INTERVALS} Verdicts have Holm's correction over one set's classes."
    header = ["Class", "Images", *SCORE_HEADER, "Mistaken for"]
    return _table("Each class outside", caption, header, rows, records, notes)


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
    header = ["Set", *header]
    return Table(
        title, caption, header, rows, labels=2, grouped=True, notes=notes, records=records, width=WIDTH
    )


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


def row_title(study: Study, cell: Cell) -> str:
    """Name a cell's row, with its complication if it has one."""
    model, complication = cell
    return spaced(study.models[model], "" if complication == study.base else study.where(complication))


def warnings_on(comparison: OutsideComparison) -> list[str]:
    """Say what could not be checked, and which trials the set has yet to score."""
    warnings = list(map(one_line, comparison.outside_set.evaluation.warnings))
    if unscored := comparison.unscored:
        warnings.append(
            f"Not evaluated on it: {listed(unscored, MOST_NAMED)}, which finished or changed later. "
            "Run sassy evaluate again to add them."
        )
    return warnings


def notes_on(comparison: OutsideComparison) -> list[str]:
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
    if editing := [title for name, title in study.complications.items() if _may_edit_test(study, name)]:
        notes.append(
            f"Outside images are scored as they are, though {in_words(editing)} may edit the test split."
        )
    return notes


def _may_edit_test(study: Study, complication: str) -> bool:
    """Tell whether a condition edits test images. A run does not record that of a user's own."""
    return any(
        part.code or part.name not in COMPLICATIONS or "test" in COMPLICATIONS[part.name].splits
        for part in study.manifest.complications[complication].parts
    )
