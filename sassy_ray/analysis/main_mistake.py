"""Finds the group or class in which a model is weakest on test, and what it takes those images for."""

from typing import NamedTuple

import numpy as np

from sassy_ray.analysis.gaps import Gap, gaps
from sassy_ray.analysis.study import Cell, Study, once_per_study
from sassy_ray.analysis.trial_results import TrialResult
from sassy_ray.metrics import UNMEASURED, measured_groups


class MainMistake(NamedTuple):
    """The commonest wrong answer in a cell's weakest group, over all its seeds and folds."""

    group: str  # its title, which is the class's if the group is a whole class
    label: int  # the group's class
    taken_for: int
    share: float  # of the group's images that get this answer
    missed: float  # the share that get any wrong answer
    images: int  # of test, in the group
    gap: Gap | None  # the test of its being weak. None if too few groups are large enough for one.


@once_per_study
def main_mistake(study: Study, cell: Cell) -> MainMistake | None:
    """Return the main mistake of a cell that has a finished trial. None if that group has no mistake."""
    results = list(study.finished(cell).values())
    model, complication = cell
    gap = gaps(study, complication).get(model)
    group = gap.group if gap else _lowest_group(results)
    answers = np.zeros(study.manifest.data.classes, int)
    for result in results:
        if group in result.groups or group in result.measured:
            labels, predictions = _answers_in(result, group)
            answers += np.bincount(predictions, minlength=len(answers))
    label = int(labels[0])
    shares = answers / answers.sum()
    shares[label] = 0
    if not shares.any():
        return None
    missed = float(1 - answers[label] / answers.sum())
    return MainMistake(group, label, int(shares.argmax()), float(shares.max()), missed, len(labels), gap)


def _lowest_group(results: list[TrialResult]) -> str:
    """Name the group with the lowest mean accuracy, whatever its size. A tie goes to the largest."""

    def standing(name: str) -> tuple[float, int]:
        scores = [result.groups[name] for result in results if name in result.groups]
        return float(np.mean([score.accuracy for score in scores])), -scores[0].images

    return min(results[0].groups, key=standing)


def _answers_in(result: TrialResult, group: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and the predictions of a group's test images."""
    answers = result.answers.unpacked()
    if group in result.measured:
        numbers, names = measured_groups(answers.labels, answers.groups), list(result.measured)
    else:
        numbers, names = answers.groups, list(result.groups)
    is_member = numbers == np.unique(numbers[numbers != UNMEASURED])[names.index(group)]
    return answers.labels[is_member], answers.predictions[is_member]
