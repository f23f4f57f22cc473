"""The table that sets unlike studies side by side, and the reasons why they are not pooled."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from sassy_ray.analysis import captions, caveats
from sassy_ray.analysis.coverage import covered
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import change_between
from sassy_ray.analysis.formats import Table, entries
from sassy_ray.analysis.names import short_names
from sassy_ray.analysis.precision import spread_text
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.tables import ACCURACY_HEADINGS, cell_record, seed_count
from sassy_ray.analysis.wording import (
    NOTHING,
    SPREAD,
    interval_fields,
    interval_text,
    listed,
    mean_text,
    sentence_case,
    spaced,
)
from sassy_ray.metrics import ACCURACY
from sassy_ray.runs.comparison import differences, replaced_algorithms
from sassy_ray.study.complications import Identity


def side_by_side(studies: Mapping[str, Study]) -> Table:
    """Tabulate the studies' metric, or accuracy if theirs differ, with a column for each under its label."""
    notes = [_study_note(studies, label) for label in studies]
    if len({study.metric for study in studies.values()}) > 1:
        studies = {label: replace(study, metric=ACCURACY) for label, study in studies.items()}
    first_label, first = next(iter(studies.items()))
    models = short_names(
        {name: each.manifest.models[name] for each in studies.values() for name in each.models}
    )
    headings: dict[Identity, str] = {}
    for study in studies.values():
        for name, title in study.complications.items():
            headings.setdefault(study.manifest.complications[name].identity, title)

    rows = []
    records = []
    changes = []
    for identity, model in product(headings, models):
        texts = {}
        for label, study in studies.items():
            cell = _cell_in(study, model, identity)
            if cell in study.planned:
                change = _change(first, study, model, identity)
                if change:
                    changes.append(change)
                texts[label] = _cell_text(study, cell, change)
                records.append({"run": label} | _record(study, cell, change))
        if texts:
            scores = [texts.get(label, NOTHING) for label in studies]
            rows.append(entries(headings[identity], models[model], *scores))

    caption = f"{sentence_case(first.score_title)} as the {SPREAD}. {_why_apart(studies)}"
    if changes:
        caption += f" A change is from {first_label}, paired by seed and by image."
    if with_intervals := [change for change in changes if change.interval]:
        fewest_seeds = min(with_intervals, key=lambda change: change.seeds)
        caption += (
            f" Its 95% interval is {covered(first, fewest_seeds)}, or more seeds where both runs have them. "
            "It allows for chance in that one change only."
        )
    return Table(
        "Side by side",
        caption,
        ["Complication", "Model", *studies],
        rows,
        labels=2,
        grouped=True,
        records=records,
        warnings=notes,
    )


def changes_from_first(studies: Mapping[str, Study], label: str) -> str:
    """List how a study differs from the first. Empty for the first itself."""
    first = next(iter(studies.values()))
    return listed(differences(first.manifest, studies[label].manifest), 6, "; ")


def algorithm_note(studies: Mapping[str, Study], label: str) -> str:
    """Say where a study and an earlier one used different versions of an algorithm, and what to do."""
    sentences = []
    for earlier_label, earlier in studies.items():
        if earlier_label == label:
            break
        if replaced := replaced_algorithms(earlier.manifest, studies[label].manifest):
            sentences.append(
                f"{earlier_label} and {label} are never pooled, because an algorithm was replaced between "
                f"them ({listed(replaced, 6, '; ')})."
            )
    if not sentences:
        return ""
    return spaced(*sentences, "To pool them, run the older one's sweep again with another --out.")


def _why_apart(studies: Mapping[str, Study]) -> str:
    """Say why the studies are not pooled, and whether a change can be put down to one cause."""
    first, *others = studies.values()
    found = [line for study in others for line in differences(first.manifest, study.manifest)]
    if found and all(line.startswith("--fixes:") for line in found):
        return "These runs differ only in their fixes, and are scored on the same test images and labels."
    return (
        "These runs differ in data, weights, settings or code, so they are not averaged, "
        "and none is called better."
    )


def _study_note(studies: Mapping[str, Study], label: str) -> str:
    """Describe one study in full, since the table can stand alone."""
    study = studies[label]
    sentences = [f"{label}: {listed(study.runs)}.", captions.provenance(study)]
    if changes := changes_from_first(studies, label):
        sentences.append(f"Changes from {next(iter(studies))}: {changes}.")
    return spaced(*sentences, algorithm_note(studies, label), *caveats.warnings(study))


def _cell_in(study: Study, model: str, identity: Identity) -> Cell:
    """Return a cell under the study's own name for a condition, which is empty if the study lacks it."""
    return model, study.manifest.names.get(identity, "")


def _change(first: Study, study: Study, model: str, identity: Identity) -> Estimate | None:
    """Return the change in the score from the first study. None unless both have the same test images."""
    if study is first:
        return None
    return change_between(first, _cell_in(first, model, identity), study, _cell_in(study, model, identity))


def _cell_text(study: Study, cell: Cell, change: Estimate | None) -> str:
    text = f"{spread_text(study, cell)} (n = {seed_count(study, cell)})"
    if flag := study.flag(cell):
        text += f", {flag}"
    if change:
        text += f", change {mean_text(change, signed=True)}"
    if change and change.interval:
        text += f" ({interval_text(change, signed=True)})"
    return text


def _record(study: Study, cell: Cell, change: Estimate | None) -> dict[str, Any]:
    model, complication = cell
    return {
        "model": model,
        "complication": complication,
        "metric": study.metric.name,
        "change": change.mean if change else None,
        **interval_fields(change),
        **cell_record(study, cell, [*ACCURACY_HEADINGS, study.score_column]),
    }
