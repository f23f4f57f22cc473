"""Judge whether a class's real rule is wider than the one found, from what its dataset does not contain.

No scene meets another class's real rule, and in some datasets no scene repeats an object of its own rule. So
if the wider rule is the real one, the scenes that only it would catch are as rare as errors make them. If it
is not, they are as common as chance makes them. Chance is measured by resampling each scene's idle objects,
which are those that its class's rule does not describe.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binom, nbinom

from sassy_ray.clevr.logic.bits import ABSENT, KIND_COUNT, TRAITS, Rule, Scenes, kinds_in, kinds_with
from sassy_ray.clevr.logic.verdicts import STRONG
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.clevr.scenes.patterns import Pattern, Trait

RESAMPLES = 8  # copies of each scene, with new idle objects
CHANCE_GAMMA_SHAPE = 16  # a count by chance is known to within a quarter, like a gamma of this shape
FITTING_ROUNDS = 10  # of iterative proportional fitting
FREQUENT_ODDS_RATIO = 4  # how far above chance the odds of a trait must be for it to count as frequent
FREQUENT_P_VALUE = 1e-6  # and how unlikely that must be by chance


class Count(NamedTuple):
    """How often something occurs in the real scenes, and how often in resampled ones."""

    seen: int
    by_chance: float

    @classmethod
    def of(cls, weighted: np.ndarray) -> "Count":
        """Return the totals of a weighted (1 + RESAMPLES, scenes) array, with the real scenes first."""
        return cls(round(weighted[0].sum()), float(weighted[1:].sum()))

    def support(self, errors: "Count") -> float:
        """Return the log Bayes factor for "as rare as these errors" against "as common as chance"."""
        if not self.by_chance:
            return 0.0
        error_rate = min(1, (errors.seen + 0.5) / (errors.by_chance + 0.5))
        # The first hypothesis has the longer tail, so it would win for a count far above chance, which is no
        # sign of rarity. So the count is also judged as if it were at chance, and the lower result is taken.
        counts = [self.seen, min(self.seen, math.ceil(self.by_chance))]
        if_rare = _log_probability(counts, mean=self.by_chance * error_rate, gamma_shape=1)
        if_common = _log_probability(counts, mean=self.by_chance, gamma_shape=CHANCE_GAMMA_SHAPE)
        return float((if_rare - if_common).min())


UNKNOWN_ERRORS = Count(0, 0)  # for `support`, where nothing tells how often errors occur


class WideningEvidence(NamedTuple):
    """What the data says for or against a wider rule."""

    elsewhere: Count  # other classes' scenes that meet only the wider rule
    repeats: Count  # further objects in the class's own scenes that only the wider rule describes
    support: float  # the log Bayes factor for the wider rule, if the dataset keeps rivals and repeats out
    exclusion: float  # the log Bayes factor that it keeps either out at all
    parts_classes: bool  # whether the narrower rule is needed to tell the class from the others

    @property
    def log_bayes_factor(self) -> float:
        """The evidence for the wider rule, which is both printed and judged.

        In a dataset that keeps nothing out, counts are at chance whichever rule is real. So the evidence
        against the wider rule is no stronger than the evidence that something is kept out.
        """
        return max(self.support, min(0.0, -self.exclusion))


class FrequentTrait(NamedTuple):
    """A trait that a rule leaves free, but that one of its objects has far more often than by chance."""

    pattern: Pattern
    trait: Trait
    share: float
    share_by_chance: float


class ResampledScenes:
    """The scenes that meet their own label's rule, each with copies in which its idle objects are random.

    Keeping only those scenes leaves out most wrong labels. Arrays over them have the shape
    (1 + RESAMPLES, scenes), with the real scenes in the first row.
    """

    def __init__(
        self,
        scenes: Scenes,
        labels: np.ndarray,
        rules: Sequence[Rule],
        also_classes: Mapping[int, int],
        seed: int,
    ) -> None:
        """`also_classes` names, for some classes, another whose rule their scenes are free to meet."""
        self.rules = list(rules)
        meets_own_rule = np.zeros(len(scenes), bool)
        for label, rule in enumerate(rules):
            if rule:
                meets_own_rule[labels == label] = scenes[labels == label].meet(rule)
        self.labels = labels[meets_own_rule]
        also_class_of_label = np.array([also_classes.get(label, -1) for label in range(len(rules))])
        self._also_classes = also_class_of_label[self.labels]

        self._kind_shares, self._kinds = _resample(scenes.kinds[meets_own_rule], self.labels, rules, seed)
        self._scenes = Scenes(self._kinds.reshape(-1, SLOTS))

        self._errors: list[Count] = []  # for each class, the other classes' scenes that meet its rule
        meets_a_rival = np.zeros(self._kinds.shape[:2], bool)
        for label, rule in enumerate(rules):
            met = self.meet(rule) & self._must_not_meet(label)
            meets_a_rival |= met
            self._errors.append(Count(int(met[0].sum()), met[1:].sum() / RESAMPLES))
        self._weights = _weights(meets_a_rival)

    def meet(self, rule: Rule) -> np.ndarray:
        """Return whether each scene and each copy meets a rule. None meets an empty rule."""
        if not rule:
            return np.zeros(self._kinds.shape[:2], bool)
        return self._scenes.meet(rule).reshape(self._kinds.shape[:2])

    def evidence(self, label: int, wider: Rule) -> WideningEvidence:
        """Weigh a wider rule for a class against its current one."""
        is_own = self.labels == label
        only_in_wider = kinds_in(wider) & ~kinds_in(self.rules[label])
        repeats_per_scene = only_in_wider[self._kinds[:, is_own]].sum(2)
        repeats = Count.of(repeats_per_scene * self._weights[:, is_own])
        elsewhere = Count.of(self.meet(wider) * self._must_not_meet(label) * self._weights)
        errors_elsewhere = self._errors[label]
        errors_in_repeats = self._repeats_of_current_rule(label)

        support = elsewhere.support(errors_elsewhere)
        # A word that tells the classes apart stays, whatever the class's own scenes lack.
        if support > -STRONG:
            support += repeats.support(errors_in_repeats)

        exclusion = max(errors_elsewhere.support(UNKNOWN_ERRORS), errors_in_repeats.support(UNKNOWN_ERRORS))
        parts_classes = support <= 0 and elsewhere.seen >= 10 * (errors_elsewhere.seen + 2)
        return WideningEvidence(elsewhere, repeats, support, exclusion, parts_classes)

    def frequent_traits(self, label: int) -> Iterator[FrequentTrait]:
        """Yield the traits that a class's rule leaves free, but that its objects mostly have."""
        rule = self.rules[label]
        kinds = self._kinds[0, self.labels == label]
        for pattern in dict.fromkeys(rule):
            other_patterns = [other for other in rule if other.required != pattern.required]
            fits_only_this = kinds_with(pattern.required) & ~kinds_in(other_patterns)
            total = fits_only_this[kinds].sum()
            if total == 0:
                continue
            for trait in TRAITS:
                if trait in pattern.required + pattern.confounder:
                    continue
                has_trait = fits_only_this & kinds_with((trait,))
                seen = has_trait[kinds].sum()
                by_chance = self._kind_shares @ has_trait / (self._kind_shares @ fits_only_this)
                has_high_odds = seen * (1 - by_chance) > FREQUENT_ODDS_RATIO * by_chance * (total - seen)
                if has_high_odds and binom.sf(seen - 1, total, by_chance) < FREQUENT_P_VALUE:
                    yield FrequentTrait(pattern, trait, float(seen / total), float(by_chance))

    def keeps(self, label: int, narrower: Rule) -> bool:
        """Return whether a class's real scenes fail a narrower rule far less often than their copies do."""
        only_in_narrower = kinds_in(narrower) & ~kinds_in(self.rules[label])
        if not only_in_narrower.any():
            return True  # it asks only for more of what is never resampled
        failures = Count.of(~self.meet(narrower) * (self.labels == label) * self._weights)
        return failures.support(UNKNOWN_ERRORS) > STRONG

    def _must_not_meet(self, label: int) -> np.ndarray:
        """Return which scenes should not meet the rule of a class."""
        return (self.labels != label) & (self._also_classes != label)

    def _repeats_of_current_rule(self, label: int) -> Count:
        """Count the further objects in a class's scenes that its current rule describes."""
        rule = self.rules[label]
        kinds = self._kinds[0, self.labels == label]
        in_rule = kinds_in(rule)
        repeats = (in_rule[kinds].sum(1) - len(rule)).sum()
        further_objects = ((kinds != ABSENT).sum(1) - len(rule)).sum()
        return Count(int(repeats), float(further_objects * (self._kind_shares @ in_rule)))


def _log_probability(counts: list[int], mean: float, gamma_shape: int) -> np.ndarray:
    """Return the log probability of Poisson counts whose rate has a gamma distribution."""
    return nbinom.logpmf(counts, gamma_shape, gamma_shape / (gamma_shape + mean))


def _resample(
    real: np.ndarray, labels: np.ndarray, rules: Sequence[Rule], seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each kind's share among idle objects, and the kinds of the real scenes and of their copies."""
    idle_kinds = np.stack([kinds_with(()) & ~kinds_in(rule) for rule in rules])  # (classes, kinds)
    is_idle = idle_kinds[labels[:, None], real]  # (scenes, slots)
    idle_per_class = np.bincount(labels, is_idle.sum(1), len(rules))
    idle_per_kind = np.bincount(real[is_idle], minlength=KIND_COUNT + 1)
    kind_shares = _fit_kind_shares(idle_per_kind, idle_per_class, idle_kinds)

    rng = np.random.default_rng(seed)
    kinds = np.repeat(real[None], 1 + RESAMPLES, 0)
    for label in np.flatnonzero(idle_per_class).tolist():
        shares = kind_shares * idle_kinds[label]
        slots = is_idle & (labels == label)[:, None]
        kinds[1:, slots] = rng.choice(len(shares), (RESAMPLES, slots.sum()), p=shares / shares.sum())
    return kind_shares, kinds


def _fit_kind_shares(per_kind: np.ndarray, per_class: np.ndarray, idle_kinds: np.ndarray) -> np.ndarray:
    """Fit each kind's share, with independent attributes, to the counts of idle objects.

    The counts cannot be used as they are, because each class has idle objects of only some kinds.
    """
    shares = kinds_with(()) / KIND_COUNT
    for _ in range(FITTING_ROUNDS):
        for trait in TRAITS:
            has_trait = kinds_with((trait,))
            idle_share_of_class = (idle_kinds @ shares).clip(1e-12)
            expected = ((per_class / idle_share_of_class) @ idle_kinds) * shares
            correction = (per_kind @ has_trait + 1) / (expected @ has_trait + 1)
            shares = shares * np.where(has_trait, correction, 1)
            shares /= shares.sum()
    return shares


def _weights(meets_a_rival: np.ndarray) -> np.ndarray:
    """Return the weight of each scene and each copy in a count.

    Only those count that meet no other class's rule. A scene's copies together weigh as much as it does.
    """
    is_usable = ~meets_a_rival
    usable_copies = is_usable[1:].sum(0)
    weights = (is_usable & is_usable[0] & (usable_copies > 0)).astype(float)
    weights[1:] /= usable_copies.clip(1)
    return weights
