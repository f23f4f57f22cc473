"""What a study's trials say of the paper's claims."""

import math
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from sassy_ray.analysis.comparisons import Comparison, Pair, compare, pairs
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS, seeds_needed
from sassy_ray.analysis.study import Study
from sassy_ray.clevr import paper


class Claim(NamedTuple):
    text: str
    comparisons: dict[Pair, Comparison | None]  # None where the grid lacks one
    family: int  # the comparisons that all claims make between them

    @property
    def verdict(self) -> str:
        """Support needs every comparison, and so no correction. Any one can contradict, so that needs it."""
        found = self.comparisons.values()
        if any(each and each.sign < 0 for each in found):
            return "contradicted"
        return "supported" if all(each and each.holds for each in found) else "undecided"

    @property
    def tally(self) -> str:
        kinds = Counter(map(_standing, self.comparisons.values()))
        return ", ".join(f"{number} {kind}" for kind, number in kinds.most_common())

    @property
    def lacks_trials(self) -> bool:
        return None in self.comparisons.values()

    def seeds_to_decide(self) -> int | None:
        """To contradict it, if a comparison leans against it, and else to support it."""
        made = [each.differences for each in self.comparisons.values() if each]
        if min(map(len, made)) < FEWEST_SEEDS or not (against := [each for each in made if each.sum() < 0]):
            return seeds_needed(made)
        # Among many, one will have varied little by luck, so none counts as steadier than their average.
        spread = math.sqrt(sum(each.var(ddof=1) for each in made) / len(made))
        needed = (seeds_needed([each], ALPHA / self.family, spread) for each in against)
        return min(filter(None, needed), default=None)


def claims(study: Study) -> list[Claim]:
    """The claims that the grid touches. A study that is not the paper's has none."""
    named = {key for keys in paper.CLAIMS.values() for key in keys}
    made = [(a, b, c) for a, b, c in pairs(study) if {(a, b, c), (b, a, c)} & named]
    found = compare(replace(study, metric="test_acc"), made) if study.is_the_papers else {}
    return [
        Claim(text, {key: found.get(key) for key in sorted(keys, key=_place)}, len(made))
        for text, keys in paper.CLAIMS.items()
        if found.keys() & keys
    ]


def _place(key: Pair) -> int:
    return paper.COMPLICATIONS.index(key[2])


def _standing(comparison: Comparison | None) -> str:
    if comparison is None:
        return "not in the grid"
    if math.isnan(comparison.p):
        return "with too few seeds"
    return "in favour" if comparison.holds else "against" if comparison.sign < 0 else "open"
