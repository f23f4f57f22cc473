"""Judges the paper's claims by a study's trials."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from sassy_ray.analysis.advice import Advice, advice_on
from sassy_ray.analysis.comparisons import Comparison, Pair, compare, pairs
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS
from sassy_ray.analysis.study import Study
from sassy_ray.clevr import paper
from sassy_ray.metrics import ACCURACY


class Claim(NamedTuple):
    """One of the paper's claims, with a study's tests of it."""

    text: str
    comparisons: dict[Pair, Comparison | None]  # None where no trials have finished for one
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
        """How its comparisons stand, as in `4 in favour, 1 undecided`."""
        standings = Counter(standing(comparison) for comparison in self.comparisons.values())
        return ", ".join(f"{number} {word}" for word, number in standings.most_common())

    def advice(self, study: Study) -> Advice:
        """Say what would contradict it if a comparison leans against it, and otherwise what would support it.

        There is no advice on a claim that is decided, or that lacks trials.
        """
        made = [comparison for comparison in self.comparisons.values() if comparison]
        if self.verdict != "undecided" or len(made) < len(self.comparisons):
            return Advice()
        finished = set(study.seeds)
        for first, second, complication in self.comparisons:
            finished &= set(study.finished((first, complication)))
            finished &= set(study.finished((second, complication)))

        by_accuracy = replace(study, metric=ACCURACY)
        against = [comparison for comparison in made if comparison.difference.mean < 0]
        if against and len(finished) >= FEWEST_SEEDS:
            clearest = min(against, key=lambda comparison: comparison.p)
            return advice_on(by_accuracy, [clearest.difference], ALPHA / self.family_size, sorted(finished))
        return advice_on(by_accuracy, [comparison.difference for comparison in made], ALPHA, sorted(finished))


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
        if any(pair in tested or (pair[1], pair[0], pair[2]) in tested for pair in claim_pairs):
            by_complication = sorted(claim_pairs, key=lambda pair: paper.COMPLICATIONS.index(pair[2]))
            touched.append(
                Claim(text, {pair: comparisons.get(pair) for pair in by_complication}, len(tested))
            )
    return touched


def standing(comparison: Comparison | None) -> str:
    """Say how one of a claim's comparisons stands."""
    if comparison is None:
        return "not run"
    if comparison.difference.seeds < FEWEST_SEEDS:
        return "with too few seeds"
    if comparison.holds:
        return "in favour"
    return "against" if comparison.sign < 0 else "undecided"
