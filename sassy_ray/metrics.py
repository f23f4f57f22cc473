"""The metrics that a model is scored by. Each is a function of its answers on one split.

To add one, write its function and register it at the foot of this file. Every trial then records it in each
epoch, and it appears in the Parquet files, in TensorBoard and in the report.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sassy_ray.common.registry import Registry


@dataclass(frozen=True, eq=False)
class Answers:
    """What a model said of each image of a split, beside the truth."""

    labels: np.ndarray  # (images,)
    predictions: np.ndarray  # (images,): the class with the highest logit
    probabilities: np.ndarray | None  # (images, classes), or None for a trial that did not store them
    groups: np.ndarray  # (images,): each image's group, as a number from 0

    @property
    def is_right(self) -> np.ndarray:
        """A boolean for each image."""
        return self.labels == self.predictions


@dataclass(frozen=True)
class Metric:
    """One way to score a model's answers. Call it with them."""

    name: str  # as a user types it
    title: str  # in the middle of a sentence
    suffix: str  # of its columns, as `acc` is of `test_acc`
    function: Callable[[Answers], float]
    higher_is_better: bool = True
    needs_probabilities: bool = False

    def column(self, split: str) -> str:
        """Name its column for a split in the history and the Parquet files."""
        return f"{split}_{self.suffix}"

    def __call__(self, answers: Answers) -> float | None:
        """Return the score, or None if it needs probabilities and the answers have none."""
        if self.needs_probabilities and answers.probabilities is None:
            return None
        return float(self.function(answers))


METRICS = Registry[Metric]("metric")


def register(metric: Metric) -> Metric:
    """Make a metric one of those that every trial is scored by."""
    return METRICS.register(metric.name, metric)


def measure(answers: Answers, split: str) -> dict[str, float]:
    """Score a split's answers by every metric that they allow, and return the scores by column."""
    scores = {metric.column(split): metric(answers) for metric in METRICS.values()}
    return {column: score for column, score in scores.items() if score is not None}


def accuracy(answers: Answers) -> float:
    """Return the share of images that are classified rightly."""
    return answers.is_right.sum() / len(answers.labels)


def group_counts(answers: Answers) -> dict[int, tuple[int, int]]:
    """Return the right answers and the number of images in each group that has any."""
    sizes = np.bincount(answers.groups)
    right = np.bincount(answers.groups[answers.is_right], minlength=len(sizes))
    return {int(group): (int(right[group]), int(sizes[group])) for group in np.flatnonzero(sizes)}


def group_accuracies(answers: Answers) -> dict[int, float]:
    """Return the accuracy of each group that has images."""
    return {group: right / size for group, (right, size) in group_counts(answers).items()}


def worst_group(answers: Answers) -> int:
    """Return the group with the lowest accuracy, or the first of those that tie."""
    accuracies = group_accuracies(answers)
    return min(accuracies, key=accuracies.__getitem__)


def worst_group_accuracy(answers: Answers) -> float:
    """Return the lowest accuracy of any group."""
    return min(group_accuracies(answers).values())


ACCURACY = register(Metric("accuracy", "accuracy", "acc", accuracy))
WORST_GROUP = register(Metric("worst-group", "worst-group accuracy", "worst_group_acc", worst_group_accuracy))
