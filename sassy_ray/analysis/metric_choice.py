"""Chooses the metric that a study is ranked by, and says why."""

from dataclasses import replace

import numpy as np

from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import listed
from sassy_ray.common.errors import InputError
from sassy_ray.metrics import BALANCED_ACCURACY, METRICS, SMALLEST_GROUP, WORST_GROUP, Metric, ranking_metric
from sassy_ray.study.judging import NAMED, default_metric

PLANTED = "a complication plants groups"


def with_metric(study: Study, name: str | None = None) -> Study:
    """Return the study as ranked by the named metric, or by default by its run's.

    A metric that the test images leave undefined gives way to balanced accuracy. One that needs what a trial
    did not store is refused.
    """
    if study.metric_reason and name in (None, study.metric.name):
        return study
    metric, reason = _runs_metric(study)
    if name is not None and name != metric.name:
        metric = ranking_metric(name)
        reason = NAMED

    if not study.is_defined(metric):
        _refuse_if_not_stored(study, metric)
        reason = _why_undefined(study, metric)
        metric = BALANCED_ACCURACY
    return replace(study, metric=metric, metric_reason=reason)


def _runs_metric(study: Study) -> tuple[Metric, str]:
    """Return the metric that the run was given, or else the one that suits its data, with the reason."""
    run = study.manifest
    if run.settings.metric:
        return METRICS[run.settings.metric], NAMED
    if study.has_groups and not run.data.group_values:
        return WORST_GROUP, PLANTED
    if run.judging.metric:
        return METRICS[run.judging.metric], run.judging.reason
    return default_metric(_class_sizes(study), study.has_groups)


def _class_sizes(study: Study) -> np.ndarray:
    """Find the classes' sizes in a run that did not record its metric.

    Its examples count train's. Without those, as in a copy of three Parquet files, test's must do.
    """
    for example in study.examples:
        if example["complication"] == study.base:
            return np.array(example["class_counts"])
    if study.results:
        return study.test_class_sizes
    return np.ones(1, int)


def _refuse_if_not_stored(study: Study, metric: Metric) -> None:
    has_several_classes = np.count_nonzero(study.test_class_sizes) > 1
    if not metric.needs_probabilities or not has_several_classes:
        return
    lacking = [
        trial for trial, result in study.results.items() if metric.column("test") not in result.test_scores
    ]
    allowed = [name for name, each in METRICS.items() if each.higher_is_better and study.is_defined(each)]
    raise InputError(
        f"--metric {metric.name} needs every class's probability, and {len(lacking):,} of the "
        f"{len(study.results):,} trials in {listed(study.runs)} did not store them. "
        f"Choose one of {', '.join(allowed)}, or run the sweep again with another --out."
    )


def _why_undefined(study: Study, metric: Metric) -> str:
    if metric == WORST_GROUP:
        return f"too few {study.group_word_plural} have {SMALLEST_GROUP} test images to tell the worst"
    return f"{metric.title} is undefined on these test images"
