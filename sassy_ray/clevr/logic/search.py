"""The narrowest rule that a class's scenes keep: the one that they meet most beyond chance.

Some share of the scenes is taken to be built around the rule, and the rest to meet it by chance. That share
is fitted, which allows for wrong labels. So is the share of words that perception misreads, or scenes that
fail by one would speak for a shorter rule. And so is the share of scenes in which no further object repeats
one of the rule's. A beam search raises the likelihood.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import permutations, product

import numpy as np
from scipy.special import bdtrc, perm

from sassy_ray.clevr.logic.bits import SIZES, TRAITS, Rule, Scenes, described, kinds_with
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.clevr.scenes.patterns import WORDS, Pattern, Traits
from sassy_ray.common.seeding import stream

BEAM = 3
ADDITIONS = 3  # of the best further objects, that are tried on a rule
RELATIONS = 2  # in one rule, since each makes checking it nine times as slow
SHUFFLES = 2  # of each scene's objects from front to back, to see how often an order holds by chance
SHORTLIST = 12  # of a round's rules, that are scored with misread words
MISREAD = np.array([0, 0.02, 0.05, 0.1, 0.15])[:, None, None, None]  # the share of words left to chance
ONCE_SHARES = np.array([0, 0.3, 0.6, 0.8, 0.95, 0.999])[:, None, None]
BUILT_SHARES = 1 - np.geomspace(0.002, 1, 40)[:, None]
DESCRIPTIONS: list[Traits] = [
    tuple(sorted(filter(None, words)))
    for words in product(*([None, *((name, value) for value in values)] for name, values in WORDS.items()))
][1:]
_COUNTS = np.arange(SLOTS + 1)


def narrowest(scenes: Scenes, odds: np.ndarray) -> Rule:
    """`odds` has each kind of object's share. No rule is found if none is worth its words."""
    return _Search(scenes, odds).best() if len(scenes) else ()


def tidy(rule: Rule) -> Rule:
    """In one order, with rows numbered from 1, and each opposite one of another description."""
    rows = {each.row: each.required for each in rule}
    kept = dict.fromkeys(
        p.row for p in sorted(rule) if p.row > 0 and rows.get(-p.row, p.required) != p.required
    )
    number = {sign * row: sign * n for n, row in enumerate(kept, 1) for sign in (1, -1)}
    return tuple(sorted(replace(each, row=number.get(each.row, 0)) for each in rule))


def swapped(rule: Rule, old: Pattern, count: int, *new: Pattern) -> Rule:
    return tidy((*(Counter(rule) - Counter({old: count})).elements(), *new))


def members(rule: Rule) -> Iterator[tuple[Pattern, int]]:
    """What one change can apply to: all the objects of a description, or one that stands in no row."""
    for each, count in Counter(rule).items():
        yield each, count
        if count > 1 and not each.row:
            yield each, 1


class _Search:
    def __init__(self, scenes: Scenes, odds: np.ndarray) -> None:
        self.scenes, self.odds = scenes, odds
        self.shares = {traits: odds @ kinds_with(traits) for traits in DESCRIPTIONS}
        self.masks = np.stack([scenes.mask(traits) for traits in DESCRIPTIONS])
        self.by_size = np.eye(SLOTS + 1, dtype=np.float32)[scenes.sizes]
        self.word_cost = math.log(len(TRAITS)) + math.log(len(scenes)) / 2  # to name it, and as BIC has it
        shuffled = stream(0, "order").permuted(np.tile(scenes.kinds, (SHUFFLES, 1)), axis=1)
        self.shuffled, self.in_order = Scenes(shuffled), cache(self._in_order)
        self.score, self.chance, self.meet = cache(self._score), cache(self._chance), cache(scenes.meet)

    def best(self) -> Rule:
        beam, expanded = [Rule()], set[Rule]()
        while fresh := [rule for rule in beam if rule not in expanded]:
            expanded.update(fresh)
            found = {each for rule in fresh for each in self.neighbours(rule) if len(each) <= SLOTS}
            likely = sorted(found, key=lambda rule: (-self.score(rule, False), rule))[:SHORTLIST]
            beam = sorted({*beam, *likely}, key=lambda rule: (-self.score(rule, True), rule))[:BEAM]
        return beam[0]

    def _score(self, rule: Rule, misreads: bool) -> float:
        """Without `misreads` it is quicker, and a scene that fails by one word counts as any that fails."""
        length = sum(
            len(each.required) + (each.row > 0) + (count > 1) for each, count in Counter(rule).items()
        )
        matches = SIZES[
            np.bitwise_or.reduce([self.scenes.mask(each.required) for each in rule] or [0 * self.masks[0]])
        ]
        near = Counter(_but_for_a_word(rule) if misreads else ())
        marks = np.array([self.meet(rule), self.meet(rule) & (matches == len(rule)), *map(self.meet, near)])
        sorts = (SLOTS + 1 << np.arange(len(marks))) @ marks + self.scenes.sizes
        _, first, alike = np.unique(sorts, return_index=True, return_counts=True)
        (met, once, *nearly), sizes, chance = marks[:, first], self.scenes.sizes[first], self.chance(rule)
        exactly = once / self.chance_of_once(rule).clip(1e-12, chance)[sizes]
        beyond = (1 - ONCE_SHARES) * met / chance[sizes] + ONCE_SHARES * exactly - 1
        if misreads:
            but_one = sum(
                count * (hits / self.chance(wider)[sizes] - 1)
                for (wider, count), hits in zip(near.items(), nearly, strict=True)
            )
            beyond = (1 - MISREAD) ** near.total() * (beyond + MISREAD / (1 - MISREAD) * but_one)
        return float((np.log1p(BUILT_SHARES * beyond) @ alike).max()) - self.word_cost * length

    def chance_of_once(self, rule: Rule) -> np.ndarray:
        """That a scene of each size holds the rule's objects and no repeat. Overlaps make it too high."""
        groups, idle = Counter(each.required for each in rule), max(1e-6, 1 - self.odds @ described(rule))
        ways = math.prod(
            self.shares[traits] ** count / math.factorial(count) for traits, count in groups.items()
        )
        return perm(_COUNTS, len(rule)) * ways * idle ** (_COUNTS - len(rule)) * self.in_order(rule)

    def gain(self, met: np.ndarray, chance: np.ndarray) -> np.ndarray:
        """Of many rules, heedless of repeats. `met` is by scene, and `chance` by its size."""
        hits = met.astype(np.float32) @ self.by_size
        beyond = np.log(1 - BUILT_SHARES[..., None] + BUILT_SHARES[..., None] / chance.clip(1e-12))
        return ((hits * beyond).sum(2) + (len(self.scenes) - hits.sum(1)) * np.log(1 - BUILT_SHARES)).max(0)

    def _chance(self, rule: Rule) -> np.ndarray:
        """Nearly, for each size of scene: each description picks from what the rarer ones have left."""
        chance, left = np.ones(SLOTS + 1), _COUNTS
        groups = Counter(each.required for each in rule)
        for traits in sorted(groups, key=lambda traits: self.shares.get(traits, 1)):
            chance = chance * _at_least(groups[traits], left, self.shares.get(traits, 1))
            left = left - groups[traits]
        return (chance * self.in_order(rule)).clip(1e-12)

    def _in_order(self, rule: Rule) -> float:
        """That its objects keep its rows by chance. It is higher where there are some to choose from."""
        if (orders := _orders(rule)) == 1:
            return 1
        unordered = self.meet(tidy(tuple(replace(each, row=0) for each in rule))).sum()
        return max(1 / orders, self.shuffled.meet(rule).sum() / SHUFFLES / max(1, unordered))

    def neighbours(self, rule: Rule) -> Iterator[Rule]:
        yield from self.additions(rule, ADDITIONS)
        yield from (tidy((*rule, Pattern((trait,)))) for trait in TRAITS)
        for each, count in members(rule):
            others = (
                tuple(sorted((*(old for old in each.required if old[0] != trait[0]), trait)))
                for trait in TRAITS
            )
            shorter = (tuple(old for old in each.required if old != trait) for trait in each.required)
            for traits in filter(None, (*others, *shorter)):
                yield swapped(rule, each, count, *[replace(each, required=traits)] * count)
        groups = Counter(rule)
        for each in groups:
            yield tidy((*rule, each))
            yield (fewer := swapped(rule, each, 1))
            yield from self.additions(fewer, 1)
            if each.row:
                yield tidy(tuple(replace(one, row=0) if one.row == each.row else one for one in rule))
                if (free := replace(each, row=0)) in groups:
                    yield swapped(rule, free, 1, each)
        if (row := 1 + max((each.row for each in rule), default=0)) <= RELATIONS:
            for front, back in permutations([each for each in groups if not each.row], 2):
                for ahead, behind in product({1, groups[front]}, {1, groups[back]}):
                    rest = groups - Counter({front: ahead, back: behind})
                    pair = [replace(front, row=row)] * ahead + [replace(back, row=-row)] * behind
                    yield tidy((*rest.elements(), *pair))

    def additions(self, rule: Rule, number: int) -> Iterator[Rule]:
        shares = np.fromiter(self.shares.values(), float)[:, None]
        chance = self.chance(rule) * _at_least(1, _COUNTS - len(rule), shares)
        gains = self.gain((self.masks & self.scenes.spare(rule)) > 0, chance)
        for place in np.argsort(-gains, kind="stable")[:number]:
            yield tidy((*rule, Pattern(DESCRIPTIONS[place])))


def _but_for_a_word(rule: Rule) -> Iterator[Rule]:
    """The rule without each word in turn. An object's place in a row counts as one."""
    for each in rule:
        for trait in each.required:
            yield swapped(
                rule, each, 1, replace(each, required=tuple(t for t in each.required if t != trait))
            )
        if each.row:
            yield swapped(rule, each, 1, replace(each, row=0))


def _orders(rule: Rule) -> int:
    """In which its objects could stand, for each one that its rows allow."""
    rows = Counter(each.row for each in rule)
    return math.prod(math.comb(rows[row] + rows[-row], rows[row]) for row in rows if row > 0)


def _at_least(count: int, among: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    return np.where(among >= count, bdtrc(count - 1, np.maximum(among, count), np.clip(share, 0, 1)), 0)
