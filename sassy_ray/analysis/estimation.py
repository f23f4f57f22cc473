"""Estimates a study's scores and differences from its trials' answers.

Each function takes the study's metric unless it is given another, and returns None where the trials do not
allow the estimate: no seed has finished, or the metric is undefined.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from sassy_ray.analysis.estimates import Estimate, estimate
from sassy_ray.analysis.readings import Reading, TrialAnswers, weighted_accuracy
from sassy_ray.analysis.sample import Sample
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.trial_results import BROKEN, HOLDS, TrialResult
from sassy_ray.metrics import WORST_GROUP, Metric

Results = Sequence[Sequence[TrialResult]]  # for each seed, one under each complication


def sample_of(study: Study) -> Sample:
    """Return the test set of a study that has a finished trial."""
    return joined_sample(study.results.values())


def score(study: Study, cell: Cell, metric: Metric | None = None) -> Estimate | None:
    """Estimate a cell's score."""
    return of_results(study, [[result] for result in study.finished(cell).values()], metric=metric)


def difference(study: Study, first: Cell, second: Cell, metric: Metric | None = None) -> Estimate | None:
    """Estimate the first cell's score less the second's, on the seeds that both have finished."""
    return _paired(study, study.finished(first), study.finished(second), metric)


def change_between(
    before: Study, before_cell: Cell, after: Study, after_cell: Cell, metric: Metric | None = None
) -> Estimate | None:
    """Estimate a score in one study less that in another, if they are known to have the same test images."""
    digest = before.manifest.data.test_digest
    if not digest or digest != after.manifest.data.test_digest:
        return None
    return _paired(after, after.finished(after_cell), before.finished(before_cell), metric)


def _paired(
    study: Study, firsts: dict[int, TrialResult], seconds: dict[int, TrialResult], metric: Metric | None
) -> Estimate | None:
    seeds = [seed for seed in firsts if seed in seconds]
    if (metric or study.metric) == WORST_GROUP:
        # A complication can bring groups of its own, and the worst of other groups is another measure.
        seeds = [seed for seed in seeds if firsts[seed].groups.keys() == seconds[seed].groups.keys()]
    return of_results(study, [[firsts[seed]] for seed in seeds], [[seconds[seed]] for seed in seeds], metric)


def of_results(
    study: Study, added: Results, subtracted: Results = (), metric: Metric | None = None
) -> Estimate | None:
    """Estimate the mean score of some results, less that of others on the same seeds."""
    metric = metric or study.metric
    firsts, seconds = _answers(added), _answers(subtracted)
    if opposite := study.estimates.get((metric, seconds, firsts)):
        return -opposite
    if (metric, firsts, seconds) not in study.estimates:
        study.estimates[metric, firsts, seconds] = _estimate(added, subtracted, metric)
    return study.estimates[metric, firsts, seconds]


def _answers(results: Results) -> tuple[tuple[TrialAnswers, ...], ...]:
    return tuple(tuple(result.answers for result in of_seed) for of_seed in results)


def _estimate(added: Results, subtracted: Results, metric: Metric) -> Estimate | None:
    results = [result for of_seed in (*added, *subtracted) for result in of_seed]
    if not results or not all(metric.column("test") in result.test_scores for result in results):
        return None

    def readings(side: Results) -> list[list[Reading]]:
        return [[result.answers.reading(metric) for result in of_seed] for of_seed in side]

    return estimate(joined_sample(results), readings(added), readings(subtracted))


def confounder_change(study: Study, cell: Cell) -> Estimate | None:
    """Estimate accuracy where the confounder is broken less where it holds, as a mean over the classes."""
    results = study.finished(cell).values()
    readings = []
    for result in results:
        has_both = result.by_confounder.images.min(axis=0) > 0
        if not has_both.any():
            return None
        answers = result.answers.unpacked()
        states = result.confounder_states
        is_counted = has_both[answers.labels] & np.isin(states, (HOLDS, BROKEN))
        strata = result.answers.sample.strata(np.where(is_counted, 2 * answers.labels + states, -1))
        signs = np.where(strata.numbers % 2 == BROKEN, 1, -1)
        coefficients = np.where(strata.numbers >= 0, signs / has_both.sum(), 0)
        readings.append([weighted_accuracy(answers.is_right, strata, coefficients)])
    if not readings:
        return None
    sample = joined_sample(results)
    return replace(estimate(sample, readings), units=len(np.unique(sample.units[is_counted])))


def joined_sample(results: Iterable[TrialResult]) -> Sample:
    """Return the test set that these results share."""
    return reduce(Sample.joined, dict.fromkeys(result.answers.sample for result in results))
