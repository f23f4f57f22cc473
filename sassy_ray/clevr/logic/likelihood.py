"""Score a rule by how much better it explains one class's scenes than random objects would.

The model has three shares, each fitted on a grid:

- The share of scenes that were built around the rule. The rest meet it only by chance, which allows for wrong
  labels.
- The share of built scenes in which no further object repeats one of the rule's.
- The share of words that perception misreads. Without it, scenes that fail by one word would speak for a
  shorter rule.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from scipy.special import bdtrc, perm

from sassy_ray.clevr.logic.bits import BIT_COUNT, TRAITS, Rule, Scenes, kinds_in, kinds_with
from sassy_ray.clevr.logic.editing import canonical, replace_objects, without_trait
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.clevr.scenes.patterns import WORDS, Traits
from sassy_ray.common.seeding import stream

SHUFFLES = 2  # how often each scene's objects are reordered, to see how often an order holds by chance
TINY = 1e-12  # the least probability that is divided by

# The three grids, each on an axis of its own. The last axis is left for the scenes.
MISREAD_SHARES = np.array([0, 0.02, 0.05, 0.1, 0.15])[:, None, None, None]
NO_REPEAT_SHARES = np.array([0, 0.3, 0.6, 0.8, 0.95, 0.999])[:, None, None]
BUILT_SHARES = 1 - np.geomspace(0.002, 1, 40)[:, None]

SCENE_SIZES = np.arange(SLOTS + 1)  # every number of objects that a scene can have


def _all_descriptions() -> list[Traits]:
    """Return every way to describe an object by one or more traits."""
    choices = []
    for attribute, values in WORDS.items():
        choices.append([None, *((attribute, value) for value in values)])
    descriptions = [tuple(sorted(filter(None, traits))) for traits in product(*choices)]
    return [traits for traits in descriptions if traits]


DESCRIPTIONS = _all_descriptions()


class RuleScorer:
    """Scores rules on the scenes of one class. It remembers its results, as a search asks for them again."""

    def __init__(self, scenes: Scenes, kind_shares: np.ndarray) -> None:
        """`kind_shares` has the probability that a random object is of each kind."""
        self._scenes = scenes
        self._kind_shares = kind_shares
        self._description_shares = {traits: kind_shares @ kinds_with(traits) for traits in DESCRIPTIONS}
        self._description_masks = np.stack([scenes.mask(traits) for traits in DESCRIPTIONS])
        self._one_hot_sizes = np.eye(SLOTS + 1, dtype=np.float32)[scenes.sizes]
        self._shuffled = Scenes(stream(0, "order").permuted(np.tile(scenes.kinds, (SHUFFLES, 1)), axis=1))
        # A word costs what it takes to name it, plus BIC's penalty for one parameter.
        self._word_cost = math.log(len(TRAITS)) + math.log(len(scenes)) / 2

        self.score = cache(self._score)
        self._meet = cache(scenes.meet)
        self._probability = cache(self._probability_of_meeting)
        self._order_probability = cache(self._probability_of_order)

    def best_additions(self, rule: Rule, number: int) -> list[Traits]:
        """Return the descriptions of the objects that would add most to a rule, best first.

        All descriptions are scored at once, by a simpler model with no repeats and no misread words.
        """
        shares = np.fromiter(self._description_shares.values(), float)[:, None]
        # These two have the shape (descriptions, scene sizes).
        probability = self._probability(rule) * _probability_of_at_least(1, SCENE_SIZES - len(rule), shares)
        is_met = (self._description_masks & self._scenes.spare(rule)) > 0
        hits = is_met.astype(np.float32) @ self._one_hot_sizes

        built = BUILT_SHARES[..., None]
        gain_of_hits = (hits * np.log(1 - built + built / probability.clip(TINY))).sum(2)
        loss_of_misses = (len(self._scenes) - hits.sum(1)) * np.log(1 - BUILT_SHARES)
        gains = (gain_of_hits + loss_of_misses).max(0)
        return [DESCRIPTIONS[index] for index in np.argsort(-gains, kind="stable")[:number]]

    def _score(self, rule: Rule, allow_misreads: bool) -> float:
        """Return a rule's best log likelihood ratio against random scenes, less the cost of its words.

        Without `allow_misreads` it is quicker, and a scene that fails by one word counts like any that fails.
        """
        near_rules: Counter[Rule] = Counter()
        if allow_misreads:
            near_rules.update(_without_each_word(rule))
        met = self._meet(rule)
        met_without_repeat = met & (self._count_fitting_objects(rule) == len(rule))
        flags = np.array([met, met_without_repeat, *map(self._meet, near_rules)])

        # Scenes with the same flags and size have the same likelihood, so one of them stands for all.
        flag_values = (SLOTS + 1) << np.arange(len(flags))
        keys = flag_values @ flags + self._scenes.sizes
        _, representatives, scene_counts = np.unique(keys, return_index=True, return_counts=True)
        flags = flags[:, representatives]
        sizes = self._scenes.sizes[representatives]
        met, met_without_repeat = flags[:2]

        # `excess` is how many times likelier a scene is if it was built around the rule than if not, less 1.
        probability = self._probability(rule)
        probability_without_repeat = self._probability_without_repeat(rule).clip(TINY, probability)
        ratio_with_repeats = (1 - NO_REPEAT_SHARES) * met / probability[sizes]
        ratio_without = NO_REPEAT_SHARES * (met_without_repeat / probability_without_repeat[sizes])
        excess = ratio_with_repeats + ratio_without - 1
        if allow_misreads:
            excess_of_near_rules = sum(
                count * (near_met / self._probability(near_rule)[sizes] - 1)
                for (near_rule, count), near_met in zip(near_rules.items(), flags[2:], strict=True)
            )
            all_read_right = (1 - MISREAD_SHARES) ** near_rules.total()
            misread_odds = MISREAD_SHARES / (1 - MISREAD_SHARES)
            excess = all_read_right * (excess + misread_odds * excess_of_near_rules)

        log_ratios = np.log1p(BUILT_SHARES * excess) @ scene_counts
        return float(log_ratios.max()) - self._word_cost * _count_words(rule)

    def _count_fitting_objects(self, rule: Rule) -> np.ndarray:
        """Return how many objects of each scene fit at least one of a rule's patterns."""
        fitting = np.zeros(len(self._scenes), np.uint16)
        for pattern in rule:
            fitting |= self._scenes.mask(pattern.required)
        return BIT_COUNT[fitting]

    def _probability_of_meeting(self, rule: Rule) -> np.ndarray:
        """Return, for each size of scene, roughly the probability that a random scene meets a rule.

        Each description picks from the objects that the rarer descriptions have left.
        """

        def share_of(traits: Traits) -> float:
            return self._description_shares.get(traits, 1)  # a description of no traits fits any object

        counts = Counter(pattern.required for pattern in rule)
        probability = np.ones(SLOTS + 1)
        objects_left = SCENE_SIZES
        for traits in sorted(counts, key=share_of):
            probability *= _probability_of_at_least(counts[traits], objects_left, share_of(traits))
            objects_left = objects_left - counts[traits]
        return (probability * self._order_probability(rule)).clip(TINY)

    def _probability_without_repeat(self, rule: Rule) -> np.ndarray:
        """Return, for each size of scene, the probability that a random one meets a rule with no repeat.

        It is too high where the rule's descriptions overlap.
        """
        counts = Counter(pattern.required for pattern in rule)
        of_rule_objects = math.prod(
            self._description_shares[traits] ** count / math.factorial(count)
            for traits, count in counts.items()
        )
        share_of_others = max(1e-6, 1 - self._kind_shares @ kinds_in(rule))
        of_other_objects = share_of_others ** (SCENE_SIZES - len(rule))
        arrangements = perm(SCENE_SIZES, len(rule))
        return arrangements * of_rule_objects * of_other_objects * self._order_probability(rule)

    def _probability_of_order(self, rule: Rule) -> float:
        """Return the probability that a scene with a rule's objects has them in the rule's order by chance.

        It is measured on shuffled scenes, because it is higher where there are objects to choose from.
        """
        orders = _count_orders(rule)
        if orders == 1:
            return 1
        unordered = canonical(replace(pattern, row=0) for pattern in rule)
        with_the_objects = self._meet(unordered).sum()
        in_order = self._shuffled.meet(rule).sum() / SHUFFLES
        return max(1 / orders, in_order / max(1, with_the_objects))


def _count_words(rule: Rule) -> int:
    """Return the length of a rule: its traits, plus a word for each "in front of" and each number."""
    words = 0
    for pattern, count in Counter(rule).items():
        words += len(pattern.required)
        if pattern.row > 0:
            words += 1
        if count > 1:
            words += 1
    return words


def _without_each_word(rule: Rule) -> Iterator[Rule]:
    """Yield the rule without each of its words in turn. An object's being in a row counts as a word."""
    for pattern in rule:
        for trait in pattern.required:
            shorter = replace(pattern, required=without_trait(pattern.required, trait))
            yield replace_objects(rule, pattern, shorter)
        if pattern.row != 0:
            yield replace_objects(rule, pattern, replace(pattern, row=0))


def _count_orders(rule: Rule) -> int:
    """Return in how many orders a rule's objects could stand, for each order that its rows allow."""
    sizes = Counter(pattern.row for pattern in rule)
    return math.prod(math.comb(sizes[row] + sizes[-row], sizes[row]) for row in sizes if row > 0)


def _probability_of_at_least(count: int, among: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    """Return the probability that `count` or more of `among` objects fit, if each does with `share`."""
    binomial_tail = bdtrc(count - 1, np.maximum(among, count), np.clip(share, 0, 1))
    return np.where(among >= count, binomial_tail, 0)
