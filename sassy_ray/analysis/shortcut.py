"""Test accuracy by whether an image's confounder holds, in data where that is known."""

import numpy as np

from sassy_ray.analysis.formats import Table, entries
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.trial_results import BROKEN, HOLDS
from sassy_ray.analysis.wording import NOTHING, mean_and_spread


def can_compare(study: Study) -> bool:
    """Tell whether some class has test images both with and without its confounder."""
    return bool(_test_images(study).all(axis=0).any())


def change_when_broken(study: Study, cell: Cell) -> np.ndarray:
    """Return each seed's accuracy where the confounder is broken less where it holds, as a class mean."""
    images = _test_images(study)
    has_both = images.all(axis=0)
    accuracies = _right_answers(study, cell)[:, :, has_both] / images[:, has_both]
    return (accuracies[:, BROKEN] - accuracies[:, HOLDS]).mean(axis=1)


def by_confounder(study: Study) -> Table:
    """Tabulate test accuracy where the confounder holds and where it is broken, over all classes."""
    images = _test_images(study).sum(axis=1)
    rows = []
    for model, complication in study.finished_cells():
        right = _right_answers(study, (model, complication)).sum(axis=2)
        scores = [
            mean_and_spread(right[:, state] / images[state]) if images[state] else NOTHING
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
