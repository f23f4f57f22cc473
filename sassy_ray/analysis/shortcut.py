"""Test accuracy by class, and by whether the confounder holds where that is known."""

import numpy as np

from sassy_ray.analysis.formats import Entry, Table
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.tables import NOTHING, mean_and_spread

STATES = (", holds", ", broken", "")  # the first axis of `Outcome.answers`


def group_sizes(study: Study) -> np.ndarray:
    """Test images, (state of the confounder, class). Every trial of a study sees the same ones."""
    return next(iter(study.outcomes.values())).answers.sum(axis=2)


def confusion(study: Study, cell: Cell) -> np.ndarray:
    """(true class, predicted class): shares of each true class over all seeds. NaN for an absent class."""
    counts = np.sum([outcome.confusion for outcome in study.finished(cell).values()], axis=0)
    with np.errstate(invalid="ignore"):
        return counts / counts.sum(axis=1, keepdims=True)


def can_split(study: Study) -> bool:
    """Whether some class has test images both with and without its confounder."""
    return bool(group_sizes(study)[:2].all(axis=0).any())


def change_when_broken(study: Study, cell: Cell) -> np.ndarray:
    """(seeds,): accuracy where the confounder is broken less where it holds, as a mean over classes."""
    sizes = group_sizes(study)[:2]
    both = sizes.all(axis=0)
    scores = np.array([o.answers[:2, both, 1] for o in study.finished(cell).values()]) / sizes[:, both]
    return (scores[:, 1] - scores[:, 0]).mean(axis=1)


def worst_group(study: Study, cell: Cell) -> np.ndarray:
    """(seeds,)"""
    sizes = group_sizes(study)
    return np.array([min(o.answers[sizes > 0, 1] / sizes[sizes > 0]) for o in study.finished(cell).values()])


def by_confounder(study: Study) -> Table:
    """All classes with a confounder together, and each seed's worst group."""
    sizes = group_sizes(study)
    states = (0, 1) if sizes[:2].any() else ()
    rows, groups = [], _groups(sizes)
    for words, right in _right_answers(study):
        pooled = [
            mean_and_spread(right[:, state].sum(axis=1) / sizes[state].sum())
            if sizes[state].any()
            else NOTHING
            for state in states
        ]
        scores = np.array([right[:, *group] / sizes[group] for group in groups])  # (groups, seeds)
        times = (scores == scores.min(axis=0)).sum(axis=1)
        usual = list(groups.values())[times.argmax()]
        if times.max() < len(right):
            usual += f" in {times.max()} of {len(right)} seeds"
        entries = [*map(Entry, pooled), Entry(mean_and_spread(scores.min(axis=0)), aside=usual)]
        rows.append([*words, *entries, Entry(str(len(right)))])
    names = [f"Confounder{STATES[state][1:]} ({sizes[state].sum():,})" for state in states]
    names.append("Worst group" if states else "Worst class")
    return Table("", "", ["Complication", "Model", *names, "n"], rows, labels=2, grouped=True)


def by_group(study: Study) -> Table:
    sizes = group_sizes(study)
    groups = _groups(sizes)
    rows = [
        words + [Entry(mean_and_spread(right[:, *group] / sizes[group])) for group in groups]
        for words, right in _right_answers(study)
    ]
    return Table("", "", ["Complication", "Model", *groups.values()], rows, labels=2, grouped=True)


def _groups(sizes: np.ndarray) -> dict[tuple[int, int], str]:
    """The name of each (state, class) that has test images."""
    return {
        (state, label): f"Class {label}{STATES[state]} ({sizes[state, label]:,})"
        for label, state in np.argwhere(sizes.T)
    }


def _right_answers(study: Study) -> list[tuple[list[Entry], np.ndarray]]:
    """Each cell's row labels and its counts of right answers, (seeds, state, class)."""
    return [
        ([Entry(heading), Entry(title)], np.array([o.answers[..., 1] for o in outcomes]))
        for complication, heading in study.complications.items()
        for model, title in study.models.items()
        if (outcomes := study.finished((model, complication)).values())
    ]
