"""Judges the paper's claims by a study's trials."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from sassy_ray.analysis.comparisons import Comparison, Pair, compare, pairs
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS, seeds_needed
from sassy_ray.analysis.study import Study
from sassy_ray.clevr import paper
from sassy_ray.metrics import ACCURACY


class Claim(NamedTuple):
    """One of the paper's claims, with a study's tests of it."""

    text: str
    comparisons: dict[Pair, Comparison | None]  # None where the grid lacks one
    family_size: int  # the comparisons that all claims make between them

    @property
    def verdict(self) -> str:
        """`supported`, `contradicted` or `undecided`.

        Support takes every comparison, and so needs no correction. Any one can contradict, so that needs it.
        """
        comparisons = self.comparisons.values()
        if any(comparison and comparison.sign < 0 for comparison in comparisons):
            return "contradicted"
        if all(comparison and comparison.holds for comparison in comparisons):
            return "supported"
        return "undecided"

    @property
    def tally(self) -> str:
        """How its comparisons stand, as in `4 in favour, 1 open`."""
        standings = Counter(_standing(comparison) for comparison in self.comparisons.values())
        return ", ".join(f"{number} {standing}" for standing, number in standings.most_common())

    @property
    def lacks_trials(self) -> bool:
        """Whether the grid lacks one of its comparisons."""
        return any(comparison is None for comparison in self.comparisons.values())

    def seeds_to_decide(self) -> int | None:
        """Return the seeds that would contradict it if a comparison leans against it, or else support it.

        None if that takes too many.
        """
        made = [comparison.differences for comparison in self.comparisons.values() if comparison]
        against = [differences for differences in made if differences.sum() < 0]
        if not against or min(len(differences) for differences in made) < FEWEST_SEEDS:
            return seeds_needed(made)
        # Among many, one will have varied little by luck, so none counts as steadier than their average.
        spread = math.sqrt(sum(differences.var(ddof=1) for differences in made) / len(made))
        needed = [seeds_needed([differences], ALPHA / self.family_size, spread) for differences in against]
        return min((seeds for seeds in needed if seeds is not None), default=None)


def claims(study: Study) -> list[Claim]:
    """Return the claims that the study's grid touches. A study that is not the paper's has none."""
    if study.published is not paper.SASSY:
        return []
    claimed = {pair for claim_pairs in paper.CLAIMS.values() for pair in claim_pairs}
    tested = [
        (first, second, complication)
        for first, second, complication in pairs(study)
        if (first, second, complication) in claimed or (second, first, complication) in claimed
    ]
    comparisons = compare(replace(study, metric=ACCURACY), tested)

    touched = []
    for text, claim_pairs in paper.CLAIMS.items():
        if any(pair in comparisons for pair in claim_pairs):
            by_complication = sorted(claim_pairs, key=lambda pair: paper.COMPLICATIONS.index(pair[2]))
            touched.append(
                Claim(text, {pair: comparisons.get(pair) for pair in by_complication}, len(tested))
            )
    return touched


def _standing(comparison: Comparison | None) -> str:
    if comparison is None:
        return "not in the grid"
    if math.isnan(comparison.p):
        return "with too few seeds"
    if comparison.holds:
        return "in favour"
    return "against" if comparison.sign < 0 else "open"
