"""Learn a rule for each class from object tables and labels: find the narrowest, then widen it on evidence.

The narrowest rule that a class's scenes keep includes its confounders. Widening it moves them into brackets.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom, poisson

from sassy_ray.clevr.logic.bits import Rule, Scenes
from sassy_ray.clevr.logic.editing import (
    canonical,
    dissolve_row,
    editable_groups,
    remove_object,
    replace_objects,
    with_trait,
    without_trait,
)
from sassy_ray.clevr.logic.evidence import RESAMPLES, ResampledScenes, WideningEvidence
from sassy_ray.clevr.logic.search import narrowest
from sassy_ray.clevr.logic.verdicts import Verdict, verdict
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.clevr.scenes.patterns import Pattern, format_patterns
from sassy_ray.clevr.scenes.rules import ClassRule, Rules
from sassy_ray.common.seeding import derive, stream

SCENES_SEARCHED = 1000  # the most scenes of one class that a search looks at
SEARCH_TRIES = 3  # searches for one class, whose wrong labels may lead the first to another class's rule
NEARLY_ALWAYS = 0.95  # the share of its objects that must have a trait for it to be added to a rule
OVERLAP_P_VALUE = 0.001  # how unlikely an overlap between two classes must be by chance
IN_FRONT_OF = "in front of"
WHOLE_OBJECT = ""


class _Change(NamedTuple):
    """One change to a rule."""

    word: str  # the value that it concerns, or IN_FRONT_OF, or WHOLE_OBJECT
    of: str  # the description of the object that it concerns
    rule: Rule  # the rule after the change


class _Overlap(NamedTuple):
    """Another class whose rule some of a class's scenes meet, and the share that do."""

    also_class: int
    also_share: float


def learn(tables: np.ndarray, labels: np.ndarray, classes: int, seed: int) -> list[dict[str, Any]]:
    """Return a rule for each class, as a rule file's table with these keys added.

    - `images`: the number of the class's training images.
    - `dropped`: the words and objects that were left out of the rule, with the evidence.
    - `undecided`: those that stay because the data cannot tell whether they are needed.
    - `usual`: the words that the rule's objects have far more often than by chance, but not always.
    """
    learner = _Learner(Scenes.of(tables), labels, classes, seed)
    learner.add_constant_traits()
    learner.widen()
    while learner.remove_needless_objects():
        learner.widen()
    for label in range(classes):
        learner.confirm_confounders(label)
    return learner.findings()


def with_fit(found: list[dict[str, Any]], tables: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    """Return what `learn` found, with how well each rule fits held-out scenes.

    `met` is the share of the class's own scenes that meet its rule, or None if it has none.
    `met_elsewhere` is the share of the other classes' scenes that do.
    """
    scenes = Scenes.of(tables)
    rules = Rules.of_tables(found).classes
    also_class_of_label = np.array([-1 if rule.also_class is None else rule.also_class for rule in rules])
    also_classes = also_class_of_label[labels]
    fitted = []
    for label, rule in enumerate(rules):
        is_met = scenes.meet(rule.patterns)
        own = is_met[labels == label]
        others = is_met[(labels != label) & (also_classes != label)]
        fit = {
            "met": float(own.mean()) if len(own) else None,
            "met_elsewhere": float(others.sum() / max(1, len(others))),
        }
        fitted.append(found[label] | fit)
    return fitted


class _Learner:
    """The rules of all classes while they are learned. It starts with the narrowest rule of each."""

    def __init__(self, scenes: Scenes, labels: np.ndarray, classes: int, seed: int) -> None:
        self._scenes = scenes
        self._labels = labels
        self._seed = seed
        self._rules = [self._search(label) for label in range(classes)]
        self._dropped: list[list[dict[str, Any]]] = [[] for _ in range(classes)]
        self._overlaps: dict[int, _Overlap] = {}  # none are assumed in the resampling that finds them
        self._overlaps = _find_overlaps(self._resampled())

    def add_constant_traits(self) -> None:
        """Add to each rule the traits that its objects nearly always have.

        A search that heeds repeats can pass over a confounder, which must be in the rule to be tested.
        """
        resampled = self._resampled()
        for label, rule in enumerate(self._rules):
            required = {pattern: pattern.required for pattern in rule}
            for frequent in resampled.frequent_traits(label):
                if frequent.share >= NEARLY_ALWAYS:
                    required[frequent.pattern] = with_trait(required[frequent.pattern], frequent.trait)
            self._rules[label] = canonical(replace(pattern, required=required[pattern]) for pattern in rule)

    def widen(self) -> None:
        """Widen the rules in rounds, in which each class makes its best change if the evidence is strong."""
        while True:
            resampled = self._resampled()
            for label, rule in enumerate(resampled.rules):
                judged = [(change, resampled.evidence(label, change.rule)) for change in _widenings(rule)]
                if not judged:
                    continue
                change, evidence = max(judged, key=_support)
                if verdict(evidence.log_bayes_factor) == Verdict.NOT_NEEDED:
                    self._rules[label] = change.rule
                    # A trait is recorded later, when it is confirmed.
                    if change.word in (WHOLE_OBJECT, IN_FRONT_OF):
                        self._dropped[label].append(_as_json(change, evidence))
            if self._rules == resampled.rules:
                return

    def remove_needless_objects(self) -> bool:
        """Remove from each rule one object that its scenes have no more often than by chance, if it has one.

        Return whether any rule changed.
        """
        any_removed = False
        for label, rule in enumerate(self._rules):
            for change in _widenings(rule):
                if change.word != WHOLE_OBJECT:
                    continue
                if not self._resampled_with(label, change.rule).keeps(label, rule):
                    self._rules[label] = change.rule
                    any_removed = True
                    break
        return any_removed

    def confirm_confounders(self, label: int) -> None:
        """Judge each of a rule's confounders again, and require those that lack strong evidence.

        A word may have been dropped for something that a later change explains.
        """
        while True:
            rule = self._rules[label]
            judged = [
                (change, self._resampled_with(label, change.rule).evidence(label, rule))
                for change in _narrowings(rule)
            ]
            if not judged:
                return
            weakest_change, weakest_evidence = min(judged, key=_support)
            if verdict(weakest_evidence.log_bayes_factor) == Verdict.NOT_NEEDED:
                self._dropped[label] += [_as_json(change, evidence) for change, evidence in judged]
                return
            self._rules[label] = weakest_change.rule

    def findings(self) -> list[dict[str, Any]]:
        """Return the rules and their evidence, in the form that `learn` describes."""
        classes = [ClassRule(rule, *self._overlaps.get(label, ())) for label, rule in enumerate(self._rules)]
        resampled = self._resampled()
        found = Rules(tuple(classes)).tables
        for label, table in enumerate(found):
            table["usual"] = [
                {
                    "word": frequent.trait[1],
                    "of": _describe(frequent.pattern, 1),
                    "share": frequent.share,
                    "by_chance": frequent.share_by_chance,
                }
                for frequent in resampled.frequent_traits(label)
            ]
            table["images"] = int((self._labels == label).sum())
            table["dropped"] = self._dropped[label]
            table["undecided"] = _undecided(resampled, label)
        return found

    def _search(self, label: int) -> Rule:
        """Return the narrowest rule that a class's scenes keep, or an empty rule."""
        indices = stream(self._seed, "search", label).permutation(np.flatnonzero(self._labels == label))
        for _ in range(SEARCH_TRIES):
            rule = narrowest(self._scenes[indices[:SCENES_SEARCHED]], self._scenes.kind_shares)
            if not rule:
                break
            is_met = self._scenes.meet(rule)
            share_met_by_class = np.bincount(self._labels, is_met) / np.bincount(self._labels).clip(1)
            if share_met_by_class.argmax() == label:
                return rule
            # It is another class's rule, so search again without the scenes that meet it.
            indices = indices[~is_met[indices]]
        return ()

    def _resampled(self, rules: list[Rule] | None = None) -> ResampledScenes:
        also_classes = {label: overlap.also_class for label, overlap in self._overlaps.items()}
        seed = derive(self._seed, "deal")
        return ResampledScenes(self._scenes, self._labels, rules or self._rules, also_classes, seed)

    def _resampled_with(self, label: int, rule: Rule) -> ResampledScenes:
        """Resample the scenes as if one class had another rule."""
        rules = list(self._rules)
        rules[label] = rule
        return self._resampled(rules)


def _find_overlaps(resampled: ResampledScenes) -> dict[int, _Overlap]:
    """Find the classes whose scenes meet another class's rule well beyond chance.

    Of two such classes, the overlap belongs to the one that has most of the scenes that meet both rules.
    """
    rules = resampled.rules
    # Entry (a, b) counts the scenes of class a that meet the rule of class b.
    seen = np.zeros((len(rules), len(rules)))
    by_chance = np.zeros((len(rules), len(rules)))
    for other, rule in enumerate(rules):
        is_met = resampled.meet(rule)
        seen[:, other] = np.bincount(resampled.labels, is_met[0], len(rules))
        by_chance[:, other] = np.bincount(resampled.labels, is_met[1:].sum(0) / RESAMPLES, len(rules))
    has_most = binom.sf(seen - 1, seen + seen.T, 0.5) < OVERLAP_P_VALUE
    is_beyond_chance = poisson.sf(seen - 1, 2 * by_chance + 1) < OVERLAP_P_VALUE
    is_overlap = has_most & is_beyond_chance

    overlaps = {}
    for label in np.flatnonzero(is_overlap.any(1)).tolist():
        other = int((seen[label] * is_overlap[label]).argmax())
        if len(rules[label]) + len(rules[other]) <= SLOTS:
            share = seen[label, other] / seen[label, label]
            overlaps[label] = _Overlap(other, float(f"{share:.2g}"))
    return overlaps


def _widenings(rule: Rule) -> Iterator[_Change]:
    """Yield each way to widen a rule: put a word in brackets, drop a one-word object, or drop an order."""
    for pattern, count in editable_groups(rule):
        if len(pattern.required) == 1:
            continue
        for trait in pattern.required:
            required = without_trait(pattern.required, trait)
            wider = Pattern(required, with_trait(pattern.confounder, trait), pattern.row)
            yield _Change(trait[1], _describe(pattern, count), replace_objects(rule, pattern, wider, count))
    for pattern in dict.fromkeys(rule):
        if len(pattern.required) == 1 and len(rule) > 1:
            yield _Change(WHOLE_OBJECT, _describe(pattern, 1), remove_object(rule, pattern))
        if pattern.row > 0:
            (both_rows,) = format_patterns(other for other in rule if abs(other.row) == pattern.row)
            yield _Change(IN_FRONT_OF, both_rows, dissolve_row(rule, pattern.row))


def _narrowings(rule: Rule) -> Iterator[_Change]:
    """Yield each way to take one word out of its brackets, so that the rule requires it."""
    for pattern in dict.fromkeys(rule):
        count = rule.count(pattern)
        for trait in pattern.confounder:
            confounder = without_trait(pattern.confounder, trait)
            narrower = Pattern(with_trait(pattern.required, trait), confounder, pattern.row)
            changed_rule = replace_objects(rule, pattern, narrower, count)
            yield _Change(trait[1], _describe(narrower, count), changed_rule)


def _undecided(resampled: ResampledScenes, label: int) -> list[dict[str, Any]]:
    """Return the widenings of a class's rule that the data does not refute, one for each word and object."""
    entries = {}
    for change in _widenings(resampled.rules[label]):
        evidence = resampled.evidence(label, change.rule)
        if not evidence.parts_classes and verdict(evidence.log_bayes_factor) != Verdict.NEEDED:
            entries[change.word, change.of] = _as_json(change, evidence)
    return list(entries.values())


def _support(judged: tuple[_Change, WideningEvidence]) -> float:
    _, evidence = judged
    return evidence.support


def _describe(pattern: Pattern, count: int) -> str:
    """Return the words for `count` objects of a pattern, without its confounders."""
    return Pattern(pattern.required).text(count)


def _as_json(change: _Change, evidence: WideningEvidence) -> dict[str, Any]:
    entry = {
        "word": change.word,
        "of": change.of,
        "elsewhere": list(evidence.elsewhere),
        "repeats": list(evidence.repeats),
        "log_bayes_factor": evidence.log_bayes_factor,
    }
    if evidence.log_bayes_factor > evidence.support:
        entry["is_limited"] = True  # by how little the data shows that it keeps anything out
    return entry
