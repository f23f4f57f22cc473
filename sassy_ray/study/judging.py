"""Works out which metric a run goes by, and how that metric picks epochs and judges a search."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.metrics import (
    ACCURACY,
    AUROC,
    BALANCED_ACCURACY,
    METRICS,
    SMALLEST_GROUP,
    UNMEASURED,
    WORST_GROUP,
    Metric,
    measured_groups,
)
from sassy_ray.study.selection import (
    BALANCED_SELECTION,
    WORST_GROUP_SELECTION,
    Criterion,
    criterion_of,
    judged_by,
)
from sassy_ray.study.settings import Settings
from sassy_ray.study.training_set import TrainingSet

MOST_UNEQUAL = 1.5  # the largest class over the smallest, up to which accuracy will do
SMALLEST_WEIGHED_CLASS = 3  # validation images, with which a class gains weight in the balanced loss

NAMED = "--metric names it"
HAS_GROUPS = "the images have groups"


@dataclass(frozen=True, kw_only=True)
class Judging:
    """How a run's trials are judged. It is resolved when the run begins, and the manifest keeps it."""

    metric: str = ""  # its name. Empty if the run did not record one, and then its report works it out.
    reason: str = ""  # for that metric, as a clause that follows "because"
    smallest_group: int = SMALLEST_GROUP  # that counts in the worst-group scores that trials record
    metric_judges_searches: bool = True  # or else the rule of selection does

    def metric_for(self, val: TrainingSet) -> Metric:
        """Return one trial's metric: the run's, unless that is a default and a complication plants groups."""
        if val.grouping and self.reason != NAMED:
            return WORST_GROUP
        return METRICS[self.metric or ACCURACY.name]

    def balanced_by(self, val: TrainingSet, scored: np.ndarray) -> str:
        """Say what weighs the same in the balanced loss of these val images: a group, class or image."""
        metric = self.metric_for(val)
        if metric == WORST_GROUP and _has_measured_groups(val, scored, SMALLEST_GROUP):
            return "group"
        return "class" if metric.weighs_classes_equally else "image"

    def loss_weights(self, val: TrainingSet, scored: np.ndarray) -> np.ndarray | None:
        """Return each scored image's weight in the balanced loss. None if that is the plain loss."""
        balanced_by = self.balanced_by(val, scored)
        labels = val.labels[scored]
        if balanced_by == "group":
            # The groups that are too small to measure are together one more, which may be large enough.
            groups = measured_groups(labels, val.told_groups()[scored]) - UNMEASURED
            return _equal_weights(groups, SMALLEST_GROUP)
        if balanced_by == "class":
            return _equal_weights(labels, SMALLEST_WEIGHED_CLASS)
        return None

    def loss_weights_without_groups(self, val: TrainingSet, scored: np.ndarray) -> np.ndarray | None:
        """Return the `loss_weights` that the run would have if nothing divided its classes."""
        assert val.dataset is not None
        if self.reason == NAMED:
            metric = METRICS[self.metric]
        else:
            metric, _ = default_metric(_class_sizes(val.dataset), has_groups=False)
        if metric.weighs_classes_equally:
            return _equal_weights(val.labels[scored], SMALLEST_WEIGHED_CLASS)
        return None

    def picks_by_groups(self, selection: str, val: TrainingSet) -> bool:
        """Tell whether a rule of selection uses val's groups to pick a trial's epoch."""
        if selection == BALANCED_SELECTION:
            return self.balanced_by(val, np.arange(len(val))) == "group"
        if selection == WORST_GROUP_SELECTION:
            return _has_measured_groups(val, np.arange(len(val)), self.smallest_group)
        return False

    def search_criterion(self, selection: str, val: TrainingSet) -> Criterion:
        """Return the score that a search compares samples by: the balanced loss, if val allows no other."""
        if self.metric_judges_searches:
            criterion = criterion_of(self.metric_for(val))
        else:
            criterion = judged_by(selection)
        if criterion == criterion_of(WORST_GROUP):
            is_defined = _has_measured_groups(val, np.arange(len(val)), self.smallest_group)
        else:
            is_defined = criterion != criterion_of(AUROC) or np.ptp(val.labels) > 0
        return criterion if is_defined else judged_by(BALANCED_SELECTION)


def judging_of(settings: Settings, dataset: Dataset, presets_rule: str) -> Judging:
    """Resolve how a new run is judged. `presets_rule` is its preset's own rule of selection.

    A preset with the paper's rule also keeps the paper's way to judge a search and to record the worst
    group, unless the user asks for a metric or for groups.
    """
    if settings.metric:
        return Judging(metric=settings.metric, reason=NAMED)
    metric, reason = default_metric(_class_sizes(dataset), bool(dataset.group_values))
    if presets_rule == BALANCED_SELECTION or dataset.group_values:
        return Judging(metric=metric.name, reason=reason)
    smallest_group = SMALLEST_GROUP if settings.select == WORST_GROUP_SELECTION else 1
    return Judging(
        metric=metric.name, reason=reason, smallest_group=smallest_group, metric_judges_searches=False
    )


def default_metric(class_sizes: np.ndarray, has_groups: bool) -> tuple[Metric, str]:
    """Return the metric that suits some data, and the reason. Classes with no image are ignored."""
    if has_groups:
        return WORST_GROUP, HAS_GROUPS
    ratio = class_sizes.max() / class_sizes[class_sizes > 0].min()
    if ratio <= MOST_UNEQUAL:
        return ACCURACY, f"no class is over {MOST_UNEQUAL} times the size of another"
    times = f"{ratio:,.0f}" if ratio >= 10 else f"{ratio:.1f}"
    if times == str(MOST_UNEQUAL):
        times = f"over {times}"
    return BALANCED_ACCURACY, f"the largest class is {times} times the size of the smallest"


def search_score(row: Mapping[str, float], criterion: Criterion) -> float:
    """Return a sample's score at one epoch.

    A method that scores only part of val may leave too little for the criterion. That is so for all of its
    samples alike, and their balanced accuracy then stands in.
    """
    if criterion.column in row:
        return row[criterion.column]
    return row[BALANCED_ACCURACY.column("val")]


def _class_sizes(dataset: Dataset) -> np.ndarray:
    """Count the images of each class, but not those of a given test set.

    Splits that were made count whole, so the sizes do not depend on where an image happened to fall.
    """
    sizes = np.zeros(dataset.classes, np.int64)
    for name in SPLITS:
        split = dataset.split(name)
        labels = split.labels
        if name == "test" and not dataset.folds:
            labels = labels[split.source_splits != "test"]
        sizes += np.bincount(labels, minlength=dataset.classes)
    return sizes


def _has_measured_groups(val: TrainingSet, scored: np.ndarray, smallest: int) -> bool:
    measured = measured_groups(val.labels[scored], val.told_groups()[scored], smallest)
    return bool((measured != UNMEASURED).any())


def _equal_weights(groups: np.ndarray, fewest: int) -> np.ndarray:
    """Return a weight for each image that makes the groups weigh the same. The weights sum to 1.

    No image weighs more than one in a group of SMALLEST_GROUP. In a group of under `fewest`, an image weighs
    only what it would in the plain loss.
    """
    sizes = np.bincount(groups)[groups]
    weights = 1 / np.maximum(sizes, SMALLEST_GROUP)
    is_weighed = sizes >= fewest
    if is_weighed.any():
        weights[~is_weighed] = weights[is_weighed].mean()
    return weights / weights.sum()
