"""Paired tests between models, and what they say of the paper's claims."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from sassy_ray.analysis import paper
from sassy_ray.analysis.statistics import ALPHA, holm, paired_p
from sassy_ray.analysis.study import Study


@dataclass(frozen=True)
class Comparison:
    differences: np.ndarray  # (seeds that both models finished,): test accuracy of the first less the second
    p: float  # NaN with too few seeds
    adjusted: float

    @property
    def sign(self) -> int:
        """1 if the first model is significantly better, -1 if the second is, else 0."""
        return int(np.sign(self.differences.mean())) if self.adjusted < ALPHA else 0


# By (first model, second model, complication), with each pair in both orders.
Comparisons = dict[tuple[str, str, str], Comparison]


def pairs(study: Study) -> list[tuple[str, str, str]]:
    """Each pair of models planned under each complication, once."""
    return [(a, b, c) for c in study.complications for a, b in combinations(study.models_under(c), 2)]


def compare(studies: Sequence[Study]) -> list[Comparisons]:
    """Each study's comparisons. They share a page, so they share one Holm correction."""
    found: list[Comparisons] = [{} for _ in studies]
    family = [(index, *pair) for index, study in enumerate(studies) for pair in pairs(study)]
    differences = [studies[index].differences((a, c), (b, c)) for index, a, b, c in family]
    p = np.array([paired_p(values) for values in differences])
    for (index, a, b, c), comparison in zip(family, map(Comparison, differences, p, holm(p)), strict=True):
        found[index][a, b, c] = comparison
        found[index][b, a, c] = replace(comparison, differences=-comparison.differences)
    return found


def verdict(claim: str, comparisons: Comparisons) -> str:
    """A comparison that the grid lacks is not significant, so part of a grid cannot support a whole claim."""
    signs = [comparisons[key].sign if key in comparisons else 0 for key in paper.CLAIMS[claim]]
    return {-1: "contradicted", 0: "undecided", 1: "supported"}[min(signs)]
