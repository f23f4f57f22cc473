"""Tests each method against plain training, on the same architecture, complication and seed."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sassy_ray.analysis import captions, caveats
from sassy_ray.analysis.comparisons import Comparison, family
from sassy_ray.analysis.formats import Entry, Table
from sassy_ray.analysis.judging_notes import val_groups_note
from sassy_ray.analysis.statistics import t_interval
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.wording import SIGNED, interval_text, p_text, signed, spaced
from sassy_ray.metrics import ACCURACY

VERDICTS = {1: "helped", -1: "hurt", 0: "undecided"}  # by a comparison's sign


class Effect(NamedTuple):
    """What a method changed, compared with plain training."""

    gain: Comparison  # in the score that the study ranks by
    accuracy_change: np.ndarray  # in test accuracy, for each seed


def effects(study: Study) -> dict[Cell, Effect]:
    """Return each method's effect, by its cell. They are one family of tests."""
    by_accuracy = replace(study, metric=ACCURACY)
    gains = {}
    accuracy_changes = {}
    for row, complication in study.finished_cells():
        model = study.manifest.models[row]
        if not model.method:
            continue
        cell = (row, complication)
        plain_cell = (model.architecture, complication)
        gain = study.differences(cell, plain_cell)
        if len(gain):
            gains[cell] = gain
            accuracy_changes[cell] = by_accuracy.differences(cell, plain_cell)
    return {cell: Effect(gain, accuracy_changes[cell]) for cell, gain in family(gains).items()}


def methods(study: Study) -> Table:
    """Tabulate each method's effect. The table has no rows if no method can be compared."""
    found = effects(study)
    header = ["Complication", "Model", "Verdict", "Change", "95% over seeds", "p"]
    if study.metric != ACCURACY:
        header.append("Accuracy")
    return Table(
        "Methods",
        f"The change in {study.score_title} from plain training of the same architecture, paired by seed, "
        "with Holm's correction over this table.",
        [*header, "n"],
        [_row(study, cell, effect) for cell, effect in found.items()],
        labels=3,
        grouped=True,
        notes=[_what_methods_were_given(study)],
        records=[_record(study, cell, effect) for cell, effect in found.items()],
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def _row(study: Study, cell: Cell, effect: Effect) -> list[Entry]:
    model, complication = cell
    gain = effect.gain
    row = [
        Entry(study.complications[complication]),
        Entry(study.models[model]),
        Entry(VERDICTS[gain.sign], bold=gain.sign > 0),
        Entry(signed(gain.differences.mean())),
        Entry(interval_text(gain.differences, SIGNED)),
        Entry(p_text(gain.shown_p)),
    ]
    if study.metric != ACCURACY:
        row.append(Entry(signed(effect.accuracy_change.mean())))
    return [*row, Entry(str(len(gain.differences)))]


def _record(study: Study, cell: Cell, effect: Effect) -> dict[str, Any]:
    model, complication = cell
    gain = effect.gain
    low, high = t_interval(gain.differences) or (None, None)
    return {
        "model": model,
        "complication": complication,
        "verdict": VERDICTS[gain.sign],
        "metric": study.score_column,
        "change": gain.differences.mean(),
        "low": low,
        "high": high,
        "p_holm": gain.shown_p,
        "test_acc_change": effect.accuracy_change.mean(),
        "n": len(gain.differences),
    }


def _what_methods_were_given(study: Study) -> str:
    models = [study.manifest.models[row] for row in study.models]
    given = {model.method: model.told or "nothing" for model in models if model.method}
    clauses = [f"{method}, {what}" for method, what in given.items()]
    note = f"Given besides the training labels: {'; '.join(clauses)}."
    return spaced(note, val_groups_note(study))
