"""Counts a trial's right answers on test, by class and by the groups that are large enough to measure."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sassy_ray.data.dataset import Dataset
from sassy_ray.metrics import UNMEASURED, Answers, group_counts, measured_groups


class GroupScore(NamedTuple):
    """How a trial did on one group of test images."""

    accuracy: float
    images: int


def measured_scores(answers: Answers, group_names: Sequence[str], data: Dataset) -> dict[str, GroupScore]:
    """Score the groups that the worst group is taken from, by name. Some may be whole classes."""
    measured = measured_groups(answers.labels, answers.groups)
    first_class = int(answers.groups.max()) + 1
    scores = {}
    for shifted, (right, images) in group_counts(replace(answers, groups=measured - UNMEASURED)).items():
        number = shifted + UNMEASURED
        if number >= first_class:
            scores[data.class_title(number - first_class)] = GroupScore(right / images, images)
        elif number != UNMEASURED:
            scores[group_names[number]] = GroupScore(right / images, images)
    return scores
