"""Whether the real rule is a wider one, judged by what is missing from the scenes.

No scene meets another class's real rule, and none repeats an object of its own. So if the wider rule is the
real one, scenes that only it would catch are as rare as errors make them. If not, they are as common as
chance. Chance is measured by dealing out anew each scene's idle objects, which its rule does not describe.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binom, nbinom

from sassy_ray.clevr.logic.bits import ABSENT, TRAITS, Rule, Scenes, described, kinds_with
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.clevr.scenes.patterns import Pattern

DEALS = 8
STRONG = math.log(20)  # a Bayes factor, as Kass and Raftery grade them
STEADINESS = 16  # chance is known only to within a quarter, as a gamma distribution of this shape has it
FITTING_ROUNDS = 10
MARKED = 4  # an odds ratio


class Count(NamedTuple):
    seen: int
    by_chance: float

    @classmethod
    def of(cls, weighted: np.ndarray) -> "Count":
        return cls(round(weighted[0].sum()), float(weighted[1:].sum()))

    def support(self, errors: "Count") -> float:
        """The log Bayes factor for "about as rare as those errors" against "as common as chance"."""
        if not self.by_chance:
            return 0.0
        rare = self.by_chance * min(1, (errors.seen + 0.5) / (errors.by_chance + 0.5))
        # More than chance gives is never a sign of being kept out, though the first case has the longer tail.
        cases, seen = (
            [(1, rare), (STEADINESS, self.by_chance)],
            [self.seen, min(self.seen, math.ceil(self.by_chance))],
        )
        kept_out, free = (nbinom.logpmf(seen, shape, shape / (shape + mean)) for shape, mean in cases)
        return float((kept_out - free).min())


UNKNOWN = Count(0, 0)  # as errors


class Evidence(NamedTuple):
    elsewhere: Count  # other classes' scenes that meet only the wider rule
    repeats: Count  # further objects, in the class's own scenes, that only the wider rule describes
    support: float  # for the wider rule, as a log Bayes factor
    is_refuted: bool  # strongly, in data that keeps something out; or the word alone parts two classes


class Dealt:
    """The scenes that meet their own label's rule, which leaves out most wrong labels, and their deals.

    Its arrays are (1 + deals, scenes), the real ones first.
    """

    def __init__(
        self, scenes: Scenes, labels: np.ndarray, rules: Sequence[Rule], also: Mapping[int, int], seed: int
    ) -> None:
        """`also` names, for a class, another whose rule its scenes are free to meet."""
        rng, self.rules, sound = np.random.default_rng(seed), list(rules), np.zeros(len(scenes), bool)
        for label, rule in enumerate(rules):
            sound[labels == label] = scenes[labels == label].meet(rule) & bool(rule)
        real, self.labels = scenes.kinds[sound], labels[sound]
        self.also = np.array([also.get(label, -1) for label in range(len(rules))])[self.labels]
        allowed = np.stack([kinds_with(()) & ~described(rule) for rule in rules])
        idle = allowed[self.labels[:, None], real]
        sizes = np.bincount(self.labels, idle.sum(1), len(rules))
        self.odds = _fitted_odds(np.bincount(real[idle], minlength=ABSENT + 1), allowed, sizes)
        self.kinds = np.repeat(real[None], 1 + DEALS, 0)
        for label in np.flatnonzero(sizes).tolist():
            odds, places = self.odds * allowed[label], idle & (self.labels == label)[:, None]
            self.kinds[1:, places] = rng.choice(len(odds), (DEALS, places.sum()), p=odds / odds.sum())
        self.scenes = Scenes(self.kinds.reshape(-1, SLOTS))

        has_rival, self.errors = np.zeros(self.kinds.shape[:2], bool), list[Count]()
        for label, rule in enumerate(rules):
            has_rival |= (met := self.meet(rule) & self.outside(label) & bool(rule))
            self.errors.append(Count(int(met[0].sum()), met[1:].sum() / DEALS))
        # Only those count that meet no other class's rule. A scene's deals together weigh as much as it does.
        deals = (~has_rival[1:]).sum(0)
        self.weights = (~has_rival & ~has_rival[0] & (deals > 0)).astype(float)
        self.weights[1:] /= deals.clip(1)

    def meet(self, rule: Rule) -> np.ndarray:
        return self.scenes.meet(rule).reshape(self.kinds.shape[:2])

    def outside(self, label: int) -> np.ndarray:
        return (self.labels != label) & (self.also != label)

    def evidence(self, label: int, wider: Rule) -> Evidence:
        rule, own = self.rules[label], self.labels == label
        kinds, known = self.kinds[:, own], described(rule)
        elsewhere = Count.of(self.meet(wider) * self.outside(label) * self.weights)
        repeats = Count.of((described(wider) & ~known)[kinds].sum(2) * self.weights[:, own])
        usual = Count(
            int((known[kinds[0]].sum(1) - len(rule)).sum()),
            float(((kinds[0] != ABSENT).sum(1) - len(rule)).sum() * (self.odds @ known)),
        )
        support = elsewhere.support(self.errors[label])
        # A word that tells the classes apart stays, whatever the class's own scenes lack.
        support += repeats.support(usual) * (support > -STRONG)
        excludes = any(each.support(UNKNOWN) > STRONG for each in (self.errors[label], usual))
        separates = support <= 0 and elsewhere.seen >= 10 * (self.errors[label].seen + 2)
        return Evidence(elsewhere, repeats, support, separates or (support < -STRONG and excludes))

    def habits(self, label: int) -> Iterator[tuple[Pattern, tuple[str, str], float, float]]:
        """Words that a rule leaves free, yet its objects mostly have: their share, and that by chance."""
        rule, kinds = self.rules[label], self.kinds[0, self.labels == label]
        for each in dict.fromkeys(rule):
            alone = kinds_with(each.required) & ~described([p for p in rule if p.required != each.required])
            for trait in TRAITS if (total := alone[kinds].sum()) else ():
                having = alone & kinds_with((trait,))
                seen, usual = having[kinds].sum(), self.odds @ having / (self.odds @ alone)
                is_marked = seen * (1 - usual) > MARKED * usual * (total - seen)
                if (
                    is_marked
                    and trait not in each.required + each.confounder
                    and binom.sf(seen - 1, total, usual) < 1e-6
                ):
                    yield each, trait, float(seen / total), float(usual)

    def is_kept(self, label: int, narrower: Rule) -> bool:
        """Whether a class's scenes fail a narrower rule far less often than their deals do."""
        if not (described(narrower) & ~described(self.rules[label])).any():
            return True  # it asks only for more of what is never dealt
        misses = Count.of(~self.meet(narrower) * (self.labels == label) * self.weights)
        return misses.support(UNKNOWN) > STRONG


def _fitted_odds(seen: np.ndarray, allowed: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Each kind's share with independent words, fitted to the idle objects, given what each class allows."""
    odds = kinds_with(()) / ABSENT
    for has_word in [kinds_with((trait,)) for trait in TRAITS] * FITTING_ROUNDS:
        expected = sizes / (allowed @ odds).clip(1e-12) @ allowed * odds
        odds = odds * np.where(has_word, (seen @ has_word + 1) / (expected @ has_word + 1), 1)
        odds /= odds.sum()
    return odds
