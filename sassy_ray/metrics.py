"""The metrics that a model is scored by. Each is a function of its answers on one split.

To add one, write its function and register it at the foot of this file. Every trial then records it in each
epoch, and it appears in the Parquet files, in TensorBoard and in the report.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.registry import Registry

SMALLEST_GROUP = 10  # images. A smaller group is too small to measure, and so is never the worst.
UNMEASURED = -1  # in place of such a group's number
CALIBRATION_BINS = 15
SORTED_AT_ONCE = 2**22  # probabilities


@dataclass(frozen=True, eq=False)
class Answers:
    """What a model said of each image of a split, beside the truth."""

    labels: np.ndarray  # (images,)
    predictions: np.ndarray  # (images,): the class with the highest logit
    probabilities: np.ndarray | None  # (images, classes), or None for a trial that did not store them
    groups: np.ndarray  # (images,): each image's group, as a number from 0. A group lies within one class.
    confidences: np.ndarray | None = None  # (images,): the prediction's probability, if only that is known
    smallest_group: int = SMALLEST_GROUP  # that can be the worst

    @cached_property
    def is_right(self) -> np.ndarray:
        """A boolean for each image."""
        return self.labels == self.predictions

    @property
    def top_probabilities(self) -> np.ndarray | None:
        """The probability of each image's prediction, if that is known."""
        if self.confidences is None and self.probabilities is not None:
            return self.probabilities.max(axis=1)
        return self.confidences

    def take(self, images: np.ndarray) -> "Answers":
        """Return the answers on some of the images, given by their indices or by a boolean for each."""
        return Answers(
            labels=self.labels[images],
            predictions=self.predictions[images],
            probabilities=None if self.probabilities is None else self.probabilities[images],
            groups=self.groups[images],
            confidences=None if self.confidences is None else self.confidences[images],
            smallest_group=self.smallest_group,
        )


@dataclass(frozen=True)
class Metric:
    """One way to score a model's answers. Call it with them."""

    name: str  # as a user types it
    title: str  # in the middle of a sentence
    suffix: str  # of its columns, as `acc` is of `test_acc`
    function: Callable[[Answers], float | None]  # None where it is undefined
    higher_is_better: bool = True
    needs_probabilities: bool = False
    # What the best guess that ignores the images would score, given the size of each class that has any.
    guessing: Callable[[np.ndarray], float] | None = None
    weighs_classes_equally: bool = False  # so the validation loss that picks an epoch does too

    def column(self, split: str) -> str:
        """Name its column for a split in the history and the Parquet files."""
        return f"{split}_{self.suffix}"

    def __call__(self, answers: Answers) -> float | None:
        """Return the score, or None if it is undefined or needs probabilities that the answers lack."""
        if len(answers.labels) == 0 or (self.needs_probabilities and answers.probabilities is None):
            return None
        score = self.function(answers)
        return None if score is None else float(score)


METRICS = Registry[Metric]("metric")


def register(metric: Metric) -> Metric:
    """Make a metric one of those that every trial is scored by."""
    return METRICS.register(metric.name, metric)


def ranking_metrics() -> list[str]:
    """Name the metrics that `--metric` takes: those by which the best model scores highest."""
    return [name for name, metric in METRICS.items() if metric.higher_is_better]


def ranking_metric(name: str) -> Metric:
    """Return the metric that `--metric` names, or refuse with the choices."""
    if name in ranking_metrics():
        return METRICS[name]
    if name in METRICS:
        raise InputError(
            f"--metric {name}: {METRICS[name].title} is reported in tables/metrics.csv, but ranks no models. "
            f"The choices are {', '.join(ranking_metrics())}."
        )
    raise unknown("--metric", name, ranking_metrics())


def measure(answers: Answers, split: str) -> dict[str, float]:
    """Score a split's answers by every metric that they allow, and return the scores by column."""
    scores = {metric.column(split): metric(answers) for metric in METRICS.values()}
    return {column: score for column, score in scores.items() if score is not None}


def accuracy(answers: Answers) -> float:
    """Return the share of images that are classified rightly."""
    return answers.is_right.sum() / len(answers.labels)


class ClassCounts(NamedTuple):
    """Counts of images, with an entry for each class."""

    images: np.ndarray = np.zeros(0, int)  # that are of the class
    right: np.ndarray = np.zeros(0, int)  # that are of the class, and are called so
    predicted: np.ndarray = np.zeros(0, int)  # that are called so


def class_counts(answers: Answers) -> ClassCounts:
    """Count the images of each class, up to the last that is a label or a prediction."""
    classes = 1 + max(answers.labels.max(), answers.predictions.max())
    return ClassCounts(
        images=np.bincount(answers.labels, minlength=classes),
        right=np.bincount(answers.labels[answers.is_right], minlength=classes),
        predicted=np.bincount(answers.predictions, minlength=classes),
    )


def balanced_accuracy(answers: Answers) -> float:
    """Return the mean accuracy of the classes that have images."""
    counts = class_counts(answers)
    present = counts.images > 0
    return np.mean(counts.right[present] / counts.images[present])


def macro_f1(answers: Answers) -> float:
    """Return the mean F1 of the classes that are a label or a prediction."""
    counts = class_counts(answers)
    totals = counts.images + counts.predicted
    present = totals > 0
    return np.mean(2 * counts.right[present] / totals[present])


def macro_auroc(answers: Answers) -> float | None:
    """Return the mean area under the ROC curve of each class that has images, against all the others.

    It is undefined if all the images are of one class.
    """
    assert answers.probabilities is not None
    sizes = np.bincount(answers.labels)
    classes = np.flatnonzero(sizes)
    if len(classes) < 2:
        return None
    if answers.probabilities.shape[1] == 2:  # the first class's curve mirrors the second's
        classes = classes[1:]

    classes_at_once = max(1, SORTED_AT_ONCE // len(answers.labels))
    areas = []
    for start in range(0, len(classes), classes_at_once):
        some = classes[start : start + classes_at_once]
        columns = np.ascontiguousarray(answers.probabilities.take(some, axis=1).T)
        is_positive = answers.labels == some[:, None]
        for scores, mask, ranked in zip(columns, is_positive, np.sort(columns), strict=True):
            areas.append(_area_under_roc(scores[mask], ranked))
    return float(np.mean(areas))


def _area_under_roc(positives: np.ndarray, all_sorted: np.ndarray) -> float:
    """Return the share of pairs of a positive and a negative that are in order. A tie counts as half."""
    positives = np.sort(positives)  # which are then found sooner
    below = all_sorted.searchsorted(positives, "left")
    not_above = all_sorted.searchsorted(positives, "right")
    among_positives = len(positives) ** 2
    pairs = len(positives) * (len(all_sorted) - len(positives))
    return (int((below + not_above).sum()) - among_positives) / (2 * pairs)


def calibration_error(answers: Answers) -> float | None:
    """Return the mean gap between confidence and accuracy, over bins of confidence of equal width."""
    if answers.confidences is None and answers.probabilities is None:
        return None
    bins, excess = calibration_bins(answers)
    return np.abs(np.bincount(bins, weights=excess)).sum() / len(bins)


def calibration_bins(answers: Answers) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's bin of confidence, and by how much its being right exceeds its confidence."""
    confidences = np.asarray(answers.top_probabilities, np.float64)
    bins = np.ceil(confidences * CALIBRATION_BINS).astype(np.int64)  # each includes its upper edge
    return bins, answers.is_right - confidences


def measured_groups(labels: np.ndarray, groups: np.ndarray, smallest: int = SMALLEST_GROUP) -> np.ndarray:
    """Return the group that each image is measured in, or UNMEASURED if its group is too small.

    A class with no group that is large enough is measured whole, under a number past all the groups', or
    else a model could neglect it for free. For that reason too, nothing is measured if only one of several
    classes could be. Nor is anything if no group is large enough.
    """
    class_sizes = np.bincount(labels)
    is_large_class = class_sizes >= smallest
    in_large_group = (np.bincount(groups) >= smallest)[groups]
    has_large_group = np.bincount(labels[in_large_group], minlength=len(class_sizes)) > 0
    is_measured_whole = (is_large_class & ~has_large_group)[labels]

    measured = np.full(len(labels), UNMEASURED)
    leaves_one_class = np.count_nonzero(class_sizes) > 1 and np.count_nonzero(is_large_class) < 2
    if in_large_group.any() and not leaves_one_class:
        measured[in_large_group] = groups[in_large_group]
        measured[is_measured_whole] = groups.max() + 1 + labels[is_measured_whole]
    return measured


def group_counts(answers: Answers) -> dict[int, tuple[int, int]]:
    """Return the right answers and the number of images in each group that has any."""
    sizes = np.bincount(answers.groups)
    right = np.bincount(answers.groups[answers.is_right], minlength=len(sizes))
    return {int(group): (int(right[group]), int(sizes[group])) for group in np.flatnonzero(sizes)}


def worst_group(answers: Answers) -> int:
    """Return the group with the lowest accuracy, or the first of those that tie.

    One that is too small to measure is chosen only if they all are.
    """
    counts = group_counts(answers)
    accuracies = {group: right / size for group, (right, size) in counts.items()}
    large = [group for group, (_, size) in counts.items() if size >= answers.smallest_group]
    return min(large or counts, key=accuracies.__getitem__)


def worst_group_accuracy(answers: Answers) -> float | None:
    """Return the lowest accuracy of the `measured_groups`. It is undefined if there are none."""
    measured = measured_groups(answers.labels, answers.groups, answers.smallest_group)
    counted = measured != UNMEASURED
    if not counted.any():
        return None
    sizes = np.bincount(measured[counted])
    right = np.bincount(measured[counted & answers.is_right], minlength=len(sizes))
    return np.min(right[sizes > 0] / sizes[sizes > 0])


def _commonest_share(class_sizes: np.ndarray) -> float:
    return class_sizes.max() / class_sizes.sum()


def _equal_share(class_sizes: np.ndarray) -> float:
    return 1 / len(class_sizes)


def _equal_share_of_measured(class_sizes: np.ndarray) -> float:
    """Guess only among the classes that are large enough to hold a worst group."""
    return 1 / max(1, int(np.count_nonzero(class_sizes >= SMALLEST_GROUP)))


def _half(class_sizes: np.ndarray) -> float:
    return 0.5


ACCURACY = register(Metric("accuracy", "accuracy", "acc", accuracy, guessing=_commonest_share))
WORST_GROUP = register(
    Metric(
        "worst-group",
        "worst-group accuracy",
        "worst_group_acc",
        worst_group_accuracy,
        guessing=_equal_share_of_measured,
        weighs_classes_equally=True,
    )
)
BALANCED_ACCURACY = register(
    Metric(
        "balanced-accuracy",
        "balanced accuracy",
        "balanced_acc",
        balanced_accuracy,
        guessing=_equal_share,
        weighs_classes_equally=True,
    )
)
F1 = register(Metric("f1", "macro F1", "f1", macro_f1, guessing=_equal_share, weighs_classes_equally=True))
AUROC = register(
    Metric(
        "auroc",
        "AUROC",
        "auroc",
        macro_auroc,
        needs_probabilities=True,
        guessing=_half,
        weighs_classes_equally=True,
    )
)
ECE = register(Metric("ece", "calibration error", "ece", calibration_error, higher_is_better=False))
