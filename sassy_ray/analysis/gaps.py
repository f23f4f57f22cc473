"""Tests whether one of a cell's groups is further below the others than noise would put it."""

from dataclasses import dataclass, replace

import numpy as np

from sassy_ray.analysis.estimates import Estimate, estimate
from sassy_ray.analysis.estimation import joined_sample
from sassy_ray.analysis.readings import Reading, weighted_accuracy
from sassy_ray.analysis.statistics import ALPHA, Interval, holm
from sassy_ray.analysis.study import Cell, Study, once_per_study
from sassy_ray.analysis.trial_results import TrialResult
from sassy_ray.metrics import UNMEASURED, measured_groups


@dataclass(frozen=True)
class Gap:
    """One group's mean accuracy over a cell's seeds, against that of the other measured groups."""

    group: str
    images: int
    accuracy: float
    shortfall: Estimate  # the accuracy on the other groups' images, less the group's
    groups: int  # that it was picked from
    lowest: str  # the group with the lowest mean, which may be another
    adjusted: float = np.nan  # p after Holm's correction over the models

    @property
    def rest(self) -> float:
        """The accuracy on the other groups' images."""
        return self.accuracy + self.shortfall.mean

    @property
    def p(self) -> float:
        """The p after Bonferroni's correction for any group having been picked, each on one side."""
        return float(np.minimum(1, self.shortfall.p * self.groups / 2))

    @property
    def interval(self) -> Interval | None:
        """The shortfall's 95% interval, widened by the same correction."""
        return self.shortfall.interval_at(2 * ALPHA / self.groups)

    @property
    def is_shown(self) -> bool:
        return bool(self.adjusted < ALPHA and self.shortfall.mean > 0)


@once_per_study
def gaps(study: Study, complication: str) -> dict[str, Gap]:
    """Return the gap of each model that has two measured groups under a complication, as one family."""
    found = {}
    models = study.finished_models(complication)
    for model in models:
        if gap := worst_group_gap(study, (model, complication), ALPHA / len(models)):
            found[model] = gap
    adjusted = holm(np.array([gap.p for gap in found.values()]))
    return {model: replace(found[model], adjusted=p) for model, p in zip(found, adjusted, strict=True)}


def worst_group_gap(study: Study, cell: Cell, alpha: float = ALPHA) -> Gap | None:
    """Return the gap of a cell's lowest group, unless that fails at `alpha` and a larger group's is clearer.

    None unless two groups are large enough to measure in every seed.
    """
    results = list(study.finished(cell).values())
    if not results:
        return None
    names = sorted(set.intersection(*(set(result.measured) for result in results)))
    if len(names) < 2:
        return None
    accuracies = {
        name: float(np.mean([result.measured[name].accuracy for result in results])) for name in names
    }
    lowest = min(names, key=accuracies.__getitem__)
    sizes = {name: results[0].measured[name].images for name in names}

    def gap_of(name: str) -> Gap:
        shortfall = estimate(joined_sample(results), [[_shortfall(result, name)] for result in results])
        gap = Gap(name, sizes[name], accuracies[name], shortfall, len(names), lowest)
        return replace(gap, adjusted=gap.p)

    gap = gap_of(lowest)
    clearest = _clearest(accuracies, sizes)
    if gap.p < alpha or clearest == lowest:
        return gap
    other = gap_of(clearest)
    return other if other.shortfall.p < gap.shortfall.p else gap


def _clearest(accuracies: dict[str, float], sizes: dict[str, int]) -> str:
    """Name the group that would be the most standard errors below the others, if images were independent."""
    images = sum(sizes.values())
    overall = sum(accuracies[name] * sizes[name] for name in sizes) / images
    return max(
        sizes, key=lambda name: (overall - accuracies[name]) * np.sqrt(sizes[name] / (images - sizes[name]))
    )


def _shortfall(result: TrialResult, name: str) -> Reading:
    answers = result.answers.unpacked()
    numbers = measured_groups(answers.labels, answers.groups)
    is_measured = numbers != UNMEASURED
    number = np.unique(numbers[is_measured])[list(result.measured).index(name)]
    signs = np.where(numbers == number, -1, 1)
    strata = result.answers.sample.strata(np.where(is_measured, signs, 0))
    return weighted_accuracy(answers.is_right, strata, strata.numbers.astype(float))
