"""Test accuracy in the worst group, and in every group. Without groups, each class is one."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from sassy_ray.analysis import captions, caveats
from sassy_ray.analysis.coverage import coverage_sentence
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.formats import Entry, Table, entries
from sassy_ray.analysis.judging_notes import small_groups_note
from sassy_ray.analysis.precision import interval_beside_spread, spread_text, untested_decimals
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.tables import cell_record, row_groups, seed_count, shown_best
from sassy_ray.analysis.trial_results import TEST_ACCURACY, TEST_WORST_GROUP
from sassy_ray.analysis.wording import SPREAD, interval_fields, mean_and_spread, spaced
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
    """Tabulate each cell's worst-group accuracy. The best is marked only if the study is ranked by that."""
    best = shown_best(study) if study.metric == WORST_GROUP else set()
    is_defined = study.is_defined(WORST_GROUP)
    rows = []
    records = []
    for heading, cells in row_groups(study):
        for cell in cells:
            model, complication = cell
            estimate = score(study, cell, WORST_GROUP) if is_defined else None
            usually = _usual_worst_text(study, cell)
            rows.append(
                [
                    *entries(heading, study.models[model], usually),
                    Entry(spread_text(study, cell, TEST_WORST_GROUP), bold=cell in best),
                    Entry(interval_beside_spread(study, estimate)),
                    Entry(spread_text(study, cell, TEST_ACCURACY)),
                    Entry(seed_count(study, cell)),
                ]
            )
            records.append(
                {
                    "model": model,
                    "complication": complication,
                    "best": cell in best,
                    f"worst_{study.group_word}": usually,
                    **cell_record(study, cell, [TEST_WORST_GROUP, TEST_ACCURACY]),
                    **interval_fields(estimate),
                }
            )
    note = small_groups_note(study)
    return Table(
        f"The worst {study.group_word}",
        _caption(study, has_marks=bool(best)),
        ["Complication", "Model", "Lowest", f"Worst {study.group_word}", "95% interval", "All images", "n"],
        rows,
        labels=3,
        grouped=True,
        notes=[note] if note else [],
        records=records,
        protocol=captions.provenance(study),
        warnings=caveats.warnings(study),
    )


def _caption(study: Study, has_marks: bool) -> str:
    word = study.group_word
    return spaced(
        f"Test accuracy in each seed's lowest {word}, and on all images, as the {SPREAD}.",
        "Brackets count test images.",
        f"Even among equal {study.group_word_plural} one is lowest by chance, so that score reads too low.",
        "Its interval allows for that.",
        coverage_sentence(study),
        "Bold marks a model that is shown to be best." if has_marks else "",
    )


def _usual_worst_text(study: Study, cell: Cell) -> str:
    finished = len(study.finished(cell))
    if len(study.scores(cell, TEST_WORST_GROUP)) == 0:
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
            row.append(Entry(mean_and_spread(np.array(accuracies), untested_decimals(study))))
        rows.append(row)
    headings = [f"{name} ({size:,})" for name, size in images.items()]
    return Table("", "", ["Complication", "Model", *headings], rows, labels=2, grouped=True)


def confusion(study: Study, cell: Cell) -> np.ndarray:
    """Return a cell's confusion matrix over all its seeds, as shares of each true class (a row).

    The row of a class that has no test image is NaN.
    """
    counts = np.sum([result.confusion for result in study.finished(cell).values()], axis=0)
    images = counts.sum(axis=1, keepdims=True)
    return np.divide(counts, images, out=np.full(counts.shape, np.nan), where=images > 0)
