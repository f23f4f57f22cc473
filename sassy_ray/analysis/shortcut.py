"""Test accuracy by whether an image's confounder holds, in data where that is known."""

import numpy as np

from sassy_ray.analysis.advice import advice_on
from sassy_ray.analysis.comparisons import family
from sassy_ray.analysis.coverage import covered_by_each
from sassy_ray.analysis.estimation import confounder_change
from sassy_ray.analysis.formats import Table, entries
from sassy_ray.analysis.precision import untested_decimals
from sassy_ray.analysis.sections import Finding
from sassy_ray.analysis.statistics import ALPHA
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.trial_results import BROKEN, HOLDS
from sassy_ray.analysis.verdicts import fails_only_the_correction, verdict_sentences
from sassy_ray.analysis.wording import NOTHING, mean_and_spread, sentence_case, spaced

# How the finding's sentences open, by a comparison's sign.
OPENINGS = {-1: "accuracy falls by", 1: "accuracy rises by", 0: "the fall in accuracy is undecided, at"}
MOST_NAMED = 4  # models in each of those


def can_compare(study: Study) -> bool:
    """Tell whether some class has test images both with and without its confounder."""
    return bool(_test_images(study).all(axis=0).any())


def finding(study: Study, complication: str) -> Finding | None:
    """Say how each model's accuracy changes where the confounder is broken, as a mean over the classes."""
    estimates = {
        model: confounder_change(study, (model, complication))
        for model in study.finished_models(complication)
    }
    changes = family(estimates)
    if not changes:
        return None

    largest_fall_first = sorted(changes, key=lambda model: changes[model].difference.mean)
    by_title = {study.models[model]: changes[model] for model in largest_fall_first}
    first, *others = verdict_sentences(by_title, OPENINGS, "{amount} for {title}", MOST_NAMED)
    sentences = [first, *map(sentence_case, others)]
    coverage = covered_by_each(study, [change.difference for change in changes.values()])
    scope = spaced(
        "This is measured", study.where(complication), "against the images where the shortcut holds"
    )
    sentences.append(f"{scope}, {coverage}.")
    if any(fails_only_the_correction(change) for change in changes.values()):
        sentences.append(f"An interval clear of 0 is not enough here, as {len(changes)} models were tested.")
    if undecided := {model: change.difference for model, change in changes.items() if change.sign == 0}:
        model = min(undecided, key=lambda model: undecided[model].mean)
        if len(undecided) > 1:
            sentences.append(f"The largest undecided fall is that of {study.models[model]}.")
        sentences.append(advice_on(study, [undecided[model]], ALPHA / len(changes)).text)

    if len(changes) == len(study.models) > 1 and all(change.sign < 0 for change in changes.values()):
        return Finding("Every model does worse where the shortcut is broken:", spaced(*sentences))
    return Finding("Where the shortcut is broken,", spaced(*sentences))


def by_confounder(study: Study) -> Table:
    """Tabulate test accuracy where the confounder holds and where it is broken, over all classes."""
    images = _test_images(study).sum(axis=1)
    decimals = untested_decimals(study)
    rows = []
    for model, complication in study.finished_cells():
        right = _right_answers(study, (model, complication)).sum(axis=2)
        scores = [
            mean_and_spread(right[:, state] / images[state], decimals) if images[state] else NOTHING
            for state in (HOLDS, BROKEN)
        ]
        rows.append(entries(study.complications[complication], study.models[model], *scores, str(len(right))))
    headings = [f"Confounder holds ({images[HOLDS]:,})", f"Confounder broken ({images[BROKEN]:,})"]
    return Table("", "", ["Complication", "Model", *headings, "n"], rows, labels=2, grouped=True)


def _test_images(study: Study) -> np.ndarray:
    """Count the test images, as (holds or broken, class). Every trial of a study has the same ones."""
    return next(iter(study.results.values())).by_confounder.images


def _right_answers(study: Study, cell: Cell) -> np.ndarray:
    """Count a cell's right answers, as (seed, holds or broken, class)."""
    return np.array([result.by_confounder.right for result in study.finished(cell).values()])
