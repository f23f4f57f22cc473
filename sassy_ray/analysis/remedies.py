"""What each method gained over plain training of the same architecture, under the same complication."""

from itertools import pairwise
from typing import Any

from sassy_ray.analysis import captions, caveats
from sassy_ray.analysis.advice import advice_on, brief_advice
from sassy_ray.analysis.comparisons import Comparison, method_gains
from sassy_ray.analysis.coverage import coverage_sentence, covered
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import difference
from sassy_ray.analysis.formats import Entry, Table, entries
from sassy_ray.analysis.judging_notes import rows_that_find_groups, val_groups_note
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.statistics import ALPHA
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.verdicts import (
    TEST_HEADER,
    UNDECIDED,
    change_entry,
    may_be_luck,
    measured_entries,
    measured_fields,
    verdict_entry,
    verdict_notes,
)
from sassy_ray.analysis.wording import estimate_text, in_words, listed, sentence_case, spaced
from sassy_ray.metrics import ACCURACY

VERDICTS = {1: "helped", -1: "hurt", 0: UNDECIDED}  # by a comparison's sign
NO_MISTAKE = "no image weighted up"  # in place of a verdict
MOST_NAMED = 3  # cells in a sentence


def finding(study: Study) -> Finding | None:
    """Name the methods that are shown to help, with their gains, and any that are shown to hurt."""
    all_gains = method_gains(study)
    largest_first = sorted(all_gains, key=lambda cell: -all_gains[cell].difference.mean)
    gains = {cell: all_gains[cell] for cell in largest_first if not is_idle(study, cell)}
    if not gains:
        return None
    helped = [cell for cell, gain in gains.items() if gain.sign > 0]
    hurt = _naming("Shown to hurt", study, [cell for cell, gain in gains.items() if gain.sign < 0])

    if not helped:
        cell, gain = next(iter(gains.items()))
        return Finding(
            "No method is shown to help.", spaced(_closest(study, cell, gain, len(all_gains)), hurt)
        )

    largest: dict[str, Cell] = {}
    for cell in helped:
        largest.setdefault(cell[1], cell)
    # Each complication's largest gain comes first, and then the others while there is room.
    named = [largest[name] for name in study.complications if name in largest]
    named = list(dict.fromkeys([*named, *helped]))[:MOST_NAMED]
    first = named[0]
    sentences = [_gain_text(study, first, gains[first], covered(study, gains[first].difference))]
    for before, cell in pairwise(named):
        sentences += [_helped_text(study, cell, before), _gain_text(study, cell, gains[cell])]
    sentences.append(_naming("Also shown to help", study, [cell for cell in helped if cell not in named]))
    unhelped = {complication for _, complication in gains} - set(largest)
    if study.base in unhelped:
        sentences.append(f"No method is shown to help {study.where(study.base)}.")
    if titles := [title for name, title in study.complications.items() if name in unhelped - {study.base}]:
        sentences.append(f"No method is shown to help under {in_words(titles)}.")
    return Finding(_helped_text(study, first), spaced(*sentences, hurt))


def _closest(study: Study, cell: Cell, gain: Comparison, tests: int) -> str:
    """Describe the highest change where none is shown to be a gain, and say what would decide it."""
    amount = estimate_text(gain.difference, covered(study, gain.difference))
    text = f"The closest is {_cell_title(study, cell)}, which changed {study.score_title} by {amount}."
    if gain.sign != 0:
        return text
    advice = advice_on(study, [gain.difference], ALPHA / tests)
    return spaced(text, f"That {may_be_luck(gain)}.", advice.text)


def idle_finding(study: Study) -> Finding | None:
    """Name the cells in which a method found no mistake to weight up, and so trained plainly."""
    finders = rows_that_find_groups(study)  # which have another reason, and a finding of their own
    cases = []
    for cell in study.finished_cells():
        idle, trials = _idle_trials(study, cell)
        if idle and cell[0] not in finders:
            cases.append(f"{_cell_title(study, cell)}, in {idle} of {trials} trials")
    if not cases:
        return None
    return Finding(
        "No image was weighted up",
        f"by {listed(cases, MOST_NAMED, '; ')}. The first model made no mistake on train, so those trials "
        "are plain training, and say nothing of the method.",
    )


def _idle_trials(study: Study, cell: Cell) -> tuple[int, int]:
    """Count a cell's trials that weighted no image up, and all of its finished trials. Each fold is one."""
    counts = [count for result in study.finished(cell).values() for count in result.upweighted]
    return counts.count(0), len(counts)


def is_idle(study: Study, cell: Cell) -> bool:
    """Tell whether a cell's method weighted no image up in any trial, and so trained plainly."""
    idle, trials = _idle_trials(study, cell)
    return idle == trials > 0


def _cell_title(study: Study, cell: Cell) -> str:
    return spaced(study.models[cell[0]], study.where(cell[1]))


def _naming(opening: str, study: Study, cells: list[Cell]) -> str:
    if not cells:
        return ""
    return f"{opening}: {listed((_cell_title(study, cell) for cell in cells), MOST_NAMED, '; ')}."


def method_title(study: Study, row: str) -> str:
    """Return the part of a row's title that names its method."""
    info = study.manifest.models[row]
    plain = study.manifest.models.get(info.architecture)
    if plain and info.title.startswith(f"{plain.title} + "):
        return info.title.removeprefix(f"{plain.title} + ")
    return info.method


def _helped_text(study: Study, cell: Cell, before: Cell | None = None) -> str:
    """Say which method helped which model, where, and with what knowledge. `before` has just been named."""
    row, complication = cell
    subject = _training_text(study, row)
    if before and _training_text(study, before[0]) == subject:
        subject = "The method also"
    plain = study.models[study.manifest.models[row].architecture]
    return spaced(subject, "helped", plain, study.where(complication)) + "."


def _training_text(study: Study, row: str) -> str:
    text = f"Training with {method_title(study, row)}"
    if given := study.given(row):
        text += f", given {given},"
    return text


def _gain_text(study: Study, cell: Cell, gain: Comparison, coverage: str = "") -> str:
    """Say how much a method helped, and what that did to accuracy."""
    text = f"{sentence_case(study.score_title)} rose by {estimate_text(gain.difference, coverage)}"
    if study.metric != ACCURACY:
        change = _accuracy_change(study, cell)
        if change.interval and change.interval.high < 0:
            text += f", but accuracy fell by {estimate_text(-change)}"
        else:
            text += f", and accuracy changed by {estimate_text(change)}"
    if study.has_failed(cell):
        return f"{text}. Even so, it did no better than chance."
    return f"{text}."


def _accuracy_change(study: Study, cell: Cell) -> Estimate:
    row, complication = cell
    change = difference(study, cell, (study.manifest.models[row].architecture, complication), ACCURACY)
    assert change is not None
    return change


def methods(study: Study) -> Table:
    """Tabulate each method's gain. The table has no rows if no method can be compared."""
    gains = method_gains(study)
    header = ["Complication", "Model", "Verdict", "Would decide it", "Change", *TEST_HEADER]
    if study.metric != ACCURACY:
        header.append("Accuracy")
    rows = []
    records = []
    for cell, gain in gains.items():
        advice = "" if is_idle(study, cell) else brief_advice(study, gain, len(gains))
        rows.append(_row(study, cell, gain, advice))
        records.append(_record(study, cell, gain) | {"would_decide": advice})
    caption = (
        f"The change in {study.score_title} from plain training of the same architecture, paired by seed "
        "and by image. Verdicts and p have Holm's correction over this table."
    )
    return Table(
        "Methods",
        spaced(caption, coverage_sentence(study)),
        header,
        rows,
        labels=4,
        grouped=True,
        notes=[*verdict_notes(rows), _what_methods_were_given(study)],
        records=records,
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def _row(study: Study, cell: Cell, gain: Comparison, advice: str) -> list[Entry]:
    model, complication = cell
    row = entries(study.complications[complication], study.models[model])
    row.append(Entry(NO_MISTAKE) if is_idle(study, cell) else verdict_entry(gain, VERDICTS))
    row += [Entry(advice), *measured_entries(gain)]
    if study.metric != ACCURACY:
        row.append(change_entry(_accuracy_change(study, cell)))
    return row


def _record(study: Study, cell: Cell, gain: Comparison) -> dict[str, Any]:
    model, complication = cell
    return {
        "model": model,
        "complication": complication,
        "verdict": NO_MISTAKE if is_idle(study, cell) else VERDICTS[gain.sign],
        "metric": study.score_column,
        **measured_fields(gain),
        "test_acc_change": _accuracy_change(study, cell).mean,
        "given": study.given(model),
    }


def _what_methods_were_given(study: Study) -> str:
    models = {row: study.manifest.models[row] for row in study.models}
    given = {method_title(study, row): info.told for row, info in models.items() if info.method and info.told}
    note = "No method was given more than the training labels."
    if given:
        clauses = [f"{method} was given {what}" for method, what in given.items()]
        note = f"Besides the training labels, {'; '.join(clauses)}."
    return spaced(note, val_groups_note(study))
