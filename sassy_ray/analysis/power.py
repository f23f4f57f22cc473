"""Works out what would decide an open question: more seeds, more test units, or both."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.sample import FOLD_INFLATION
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS
from sassy_ray.analysis.study import Study

POWER = 0.8  # the probability with which the advice should decide a question
MOST_SEEDS = 100  # that a report would advise
MOST_GROWTH = 100  # of the test set, as a factor
_GROWTHS = np.geomspace(1, MOST_GROWTH, 97)


class Needed(NamedTuple):
    """What a study would need in all. None stands for as many as it has."""

    seeds: int | None = None
    units: int | None = None
    folds: bool = False  # whether --folds would do for those units, with no new images


def needed(study: Study, estimates: Sequence[Estimate], alpha: float = ALPHA) -> Needed | None:
    """Return what would make all these differences significant, if each is truly as measured.

    More seeds are advised alone if they are enough. Otherwise it is the pair of seeds and units with the
    lowest product. None if MOST_SEEDS and a test set MOST_GROWTH times as large would be too few.
    """
    finished = min(each.seeds for each in estimates)
    if finished < FEWEST_SEEDS:
        return Needed(seeds=FEWEST_SEEDS)
    seeds = np.arange(finished, max(finished, MOST_SEEDS) + 1)
    powers = [power(each, seeds[:, None], _GROWTHS, alpha) for each in estimates]
    is_enough = np.prod(powers, axis=0) >= POWER
    is_enough[0, 0] = False  # it is what the study has, and the question is open
    if not is_enough.any():
        return None
    if is_enough[:, 0].any():
        return Needed(seeds=int(seeds[is_enough[:, 0].argmax()]))

    costs = np.where(is_enough, seeds[:, None] * _GROWTHS, np.inf)
    row, column = np.unravel_index(costs.argmin(), costs.shape)
    growth = _GROWTHS[column]
    return Needed(
        seeds=int(seeds[row]) if row else None,
        units=_rounded_up(growth * max(each.units for each in estimates)),
        folds=bool(growth <= _growth_by_folds(study)),
    )


def power(estimate: Estimate, seeds: np.ndarray, growth: np.ndarray, alpha: float = ALPHA) -> np.ndarray:
    """Approximate the probability that a study with these seeds, and `growth` times the units, decides."""
    of_training = max(0, estimate.seed_variance - estimate.own_variance)
    of_seeds = (of_training + estimate.own_variance / growth) / seeds
    of_units = estimate.shared_variance / growth
    t_seeds = special.stdtrit(seeds - 1, alpha / 2)
    t_units = special.stdtrit((estimate.unit_degrees + 1) * growth - 1, alpha / 2)
    half_width = np.sqrt(t_seeds**2 * of_seeds + t_units**2 * of_units)
    distance = abs(estimate.mean) - estimate.bias_toward_its_sign / np.sqrt(growth)
    # The next study's width is noisy too, since it comes from that study's few seeds.
    width_variance = (t_seeds**2 * of_seeds / half_width) ** 2 / (2 * (seeds - 1))
    return special.ndtr((distance - half_width) / np.sqrt(of_seeds + of_units + width_variance))


def _growth_by_folds(study: Study) -> float:
    """Return how many times larger a test set would have to be, to be as precise as testing every image."""
    data = study.manifest.data
    if study.folds:
        return 1
    return sum(data.counts.values()) / data.tested / FOLD_INFLATION


def _rounded_up(number: float) -> int:
    """Round up to two significant digits."""
    step = 10 ** max(0, math.floor(math.log10(number)) - 1)
    return math.ceil(number / step) * step
