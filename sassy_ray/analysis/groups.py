"""Test accuracy in the worst group, and in every group. Without groups, each class is one."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sassy_ray.analysis import captions, caveats
from sassy_ray.analysis.comparisons import Comparison, compare, pairs
from sassy_ray.analysis.formats import Entry, Table, entries
from sassy_ray.analysis.judging_notes import small_groups_note
from sassy_ray.analysis.statistics import t_interval
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.tables import cell_record, leaders, seed_count
from sassy_ray.analysis.trial_results import TEST_ACCURACY, TEST_WORST_GROUP
from sassy_ray.analysis.wording import NOTHING, SPREAD, interval_text, mean_and_spread, p_text, signed
from sassy_ray.metrics import WORST_GROUP


class UsualWorst(NamedTuple):
    """The group that is the worst for most of a cell's seeds."""

    name: str
    images: int  # of test
    seeds: int  # for which it is the worst


def usual_worst(study: Study, cell: Cell) -> UsualWorst:
    """Find the group that is most often the worst in a cell, which must have a finished trial.

    One that is too small to measure counts only in a trial that has no others.
    """
    times = Counter[str]()
    images: dict[str, int] = {}
    for result in study.finished(cell).values():
        candidates = result.measured or result.groups
        lowest = min(group.accuracy for group in candidates.values())
        for name, group in candidates.items():
            images.setdefault(name, group.images)
            if group.accuracy == lowest:
                times[name] += 1
    name, seeds = times.most_common(1)[0]
    return UsualWorst(name, images[name], seeds)


def worst_group(study: Study) -> Table:
    """Tabulate each cell's worst-group accuracy, and test it against the best under its complication."""
    protocol = captions.provenance(study)
    study = replace(study, metric=WORST_GROUP)
    can_rank = study.is_defined(WORST_GROUP)
    comparisons = compare(study, pairs(study)) if can_rank else {}
    rows = []
    records = []
    for complication in study.complications:
        best = leaders(study, complication) if can_rank else []
        for model in study.models_under(complication):
            against_best = comparisons.get((model, best[0], complication)) if best else None
            record = _record(study, (model, complication), model in best, against_best)
            records.append(record)
            rows.append(_row(study, (model, complication), record))
    note = small_groups_note(study)
    worst = f"Worst {study.group_word}"
    return Table(
        f"The worst {study.group_word}",
        f"Test accuracy in each seed's worst {study.group_word}, and on all images, as the {SPREAD}. "
        "Brackets count test images. "
        "Bold marks the highest under each complication. The others are tested against it, paired by seed, "
        "with Holm's correction over all pairs of models and all complications.",
        ["Complication", "Model", "Usually", worst, "95% over seeds", "All images", "From best", "p", "n"],
        rows,
        labels=3,
        grouped=True,
        notes=[note] if note else [],
        records=records,
        protocol=protocol,
        warnings=caveats.warnings(study),
    )


def _record(study: Study, cell: Cell, is_best: bool, against_best: Comparison | None) -> dict[str, Any]:
    model, complication = cell
    low, high = t_interval(study.scores(cell)) or (None, None)
    record = {
        "model": model,
        "complication": complication,
        "best": is_best,
        f"worst_{study.group_word}": _usual_worst_text(study, cell),
        **cell_record(study, cell, [TEST_WORST_GROUP, TEST_ACCURACY]),
        "low": low,
        "high": high,
        "from_best": None,
        "p_holm": None,
    }
    if against_best and len(against_best.differences):
        record["from_best"] = against_best.differences.mean()
        record["p_holm"] = against_best.shown_p
    return record


def _row(study: Study, cell: Cell, record: dict[str, Any]) -> list[Entry]:
    model, complication = cell
    scores = study.scores(cell)
    return [
        Entry(study.complications[complication]),
        Entry(study.models[model]),
        Entry(_usual_worst_text(study, cell)),
        Entry(mean_and_spread(scores), bold=record["best"]),
        Entry(interval_text(scores, ".3f") if len(scores) else NOTHING),
        Entry(mean_and_spread(study.scores(cell, TEST_ACCURACY))),
        Entry(NOTHING if record["from_best"] is None else signed(record["from_best"])),
        Entry(p_text(record["p_holm"])),
        Entry(seed_count(study, cell)),
    ]


def _usual_worst_text(study: Study, cell: Cell) -> str:
    finished = len(study.finished(cell))
    if len(study.scores(cell)) == 0:
        return ""
    worst = usual_worst(study, cell)
    text = f"{worst.name} ({worst.images:,})"
    if worst.seeds < finished:
        text += f" in {worst.seeds} of {finished} seeds"
    return text


def by_group(study: Study) -> Table:
    """Tabulate each cell's test accuracy in every group."""
    images: dict[str, int] = {}
    for cell in study.finished_cells():
        for result in study.finished(cell).values():
            images |= {name: group.images for name, group in result.groups.items()}
    rows = []
    for model, complication in study.finished_cells():
        results = study.finished((model, complication)).values()
        row = entries(study.complications[complication], study.models[model])
        for name in images:
            accuracies = [result.groups[name].accuracy for result in results if name in result.groups]
            row.append(Entry(mean_and_spread(np.array(accuracies))))
        rows.append(row)
    headings = [f"{name} ({size:,})" for name, size in images.items()]
    return Table("", "", ["Complication", "Model", *headings], rows, labels=2, grouped=True)


def confusion(study: Study, cell: Cell) -> np.ndarray:
    """Return a cell's confusion matrix over all its seeds, as shares of each true class (a row).

    The row of a class that has no test image is NaN.
    """
    counts = np.sum([result.confusion for result in study.finished(cell).values()], axis=0)
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(axis=1, keepdims=True)
