"""From object tables and labels to a rule for each class: find the narrowest, then widen it on evidence."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binom, poisson

from sassy_ray.clevr.logic.bits import Rule, Scenes
from sassy_ray.clevr.logic.evidence import DEALS, STRONG, Dealt, Evidence
from sassy_ray.clevr.logic.search import members, narrowest, swapped, tidy
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.clevr.scenes.patterns import Pattern, write
from sassy_ray.clevr.scenes.rules import ClassRule, Rules
from sassy_ray.common.seeding import derive, stream

SEARCHED = 1000  # scenes of a class
TRIES = 3  # for a class whose wrong labels bring in another's rule
NEARLY_ALWAYS = 0.95
UNLIKELY = 0.001
ORDER = "in front of"


class Step(NamedTuple):
    """One change to a rule."""

    word: str  # empty for a whole object
    of: str  # the object, in words
    rule: Rule  # as the change leaves it


def learn(tables: np.ndarray, labels: np.ndarray, classes: int, seed: int) -> list[dict[str, Any]]:
    """Each class as a rule file has it, with the evidence on its words."""
    learner = _Learner(Scenes.of(tables), labels, classes, seed)
    learner.narrow()
    learner.widen()
    while sum(map(learner.prune, range(classes))):
        learner.widen()
    for label in range(classes):
        learner.confirm(label)
    return learner.findings()


def with_fit(found: list[dict[str, Any]], tables: np.ndarray, labels: np.ndarray) -> list[dict[str, Any]]:
    """Adds the share of each class's held-out scenes, if any, that meet its rule, and of the others'."""
    scenes, fitted, rules = Scenes.of(tables), [], Rules.of_tables(found).classes
    also = np.array([-1 if rule.also_class is None else rule.also_class for rule in rules])[labels]
    for label, (each, rule) in enumerate(zip(found, rules, strict=True)):
        met = scenes.meet(rule.patterns)
        own, others = met[labels == label], met[(labels != label) & (also != label)]
        shares = float(own.mean()) if len(own) else None, float(others.sum() / max(1, len(others)))
        fitted.append(each | dict(zip(("met", "met_elsewhere"), shares, strict=True)))
    return fitted


class _Learner:
    def __init__(self, scenes: Scenes, labels: np.ndarray, classes: int, seed: int) -> None:
        self.scenes, self.labels, self.seed = scenes, labels, seed
        self.rules = [self.first_rule(label) for label in range(classes)]
        self.dropped: list[list[dict[str, Any]]] = [[] for _ in range(classes)]
        self.also: dict[int, tuple[int, float]] = {}
        self.also = _overlaps(self.deal())

    def deal(self, changes: Mapping[int, Rule] = {}) -> Dealt:
        rules = [changes.get(label, rule) for label, rule in enumerate(self.rules)]
        also = {label: other for label, (other, _) in self.also.items()}
        return Dealt(self.scenes, self.labels, rules, also, derive(self.seed, "deal"))

    def first_rule(self, label: int) -> Rule:
        own = stream(self.seed, "search", label).permutation(np.flatnonzero(self.labels == label))
        for _ in range(TRIES):
            met = self.scenes.meet(rule := narrowest(self.scenes[own[:SEARCHED]], self.scenes.odds))
            if (
                not rule
                or (np.bincount(self.labels, met) / np.bincount(self.labels).clip(1)).argmax() == label
            ):
                return rule
            own = own[~met[own]]
        return ()

    def narrow(self) -> None:
        """A search that heeds repeats can pass a confounder by. It is put in, so that it gets its test."""
        dealt = self.deal()
        for label in range(len(self.rules)):
            now = {each: each for each in self.rules[label]}
            for each, trait, share, _ in dealt.habits(label):
                if share >= NEARLY_ALWAYS:
                    now[each] = replace(each, required=tuple(sorted((*now[each].required, trait))))
            self.rules[label] = tidy(tuple(map(now.__getitem__, self.rules[label])))

    def widen(self) -> None:
        """In each round, every class takes its best step, if the evidence for it is strong."""
        while True:
            dealt = self.deal()
            for label, rule in enumerate(dealt.rules):
                judged = [(step, dealt.evidence(label, step.rule)) for step in _wider(rule)]
                for step, evidence in sorted(judged, key=lambda each: -each[1].support)[:1]:
                    if evidence.support > STRONG:
                        self.rules[label] = step.rule
                        self.dropped[label] += [_entry(step, evidence)] * (step.word in ("", ORDER))
            if self.rules == dealt.rules:
                return

    def prune(self, label: int) -> bool:
        """Remove an object that the class's scenes hold no more than idle objects would."""
        for step in _wider(rule := self.rules[label]):
            if not step.word and not self.deal({label: step.rule}).is_kept(label, rule):
                self.rules[label] = step.rule
                return True
        return False

    def confirm(self, label: int) -> None:
        """A word may have gone for what a later step explains, so each is judged again at the end."""
        judged = []
        while steps := list(_narrower(self.rules[label])):
            judged = [(s, self.deal({label: s.rule}).evidence(label, self.rules[label])) for s in steps]
            step, evidence = min(judged, key=lambda each: each[1].support)
            if evidence.support > STRONG:
                break
            self.rules[label], judged = step.rule, []
        self.dropped[label] += [_entry(*each) for each in judged]

    def findings(self) -> list[dict[str, Any]]:
        classes = tuple(ClassRule(rule, *self.also.get(label, ())) for label, rule in enumerate(self.rules))
        dealt, found = self.deal(), Rules(classes).tables
        for label, rule in enumerate(self.rules):
            judged = ((step, dealt.evidence(label, step.rule)) for step in _wider(rule))
            found[label] |= {
                "usual": [
                    {"word": trait[1], "of": _name(each, 1), "share": share, "by_chance": chance}
                    for each, trait, share, chance in dealt.habits(label)
                ],
                "images": int((self.labels == label).sum()),
                "dropped": self.dropped[label],
                "undecided": list({s[:2]: _entry(s, e) for s, e in judged if not e.is_refuted}.values()),
            }
        return found


def _overlaps(dealt: Dealt) -> dict[int, tuple[int, float]]:
    """For a class, another whose rule its scenes meet well beyond chance, if it has most that meet both."""
    classes, found = len(dealt.rules), dict[int, tuple[int, float]]()
    seen, chance = np.zeros((2, classes, classes))  # (label, rule)
    for other, rule in enumerate(dealt.rules):
        met = dealt.meet(rule) & bool(rule)
        seen[:, other] = np.bincount(dealt.labels, met[0], classes)
        chance[:, other] = np.bincount(dealt.labels, met[1:].sum(0) / DEALS, classes)
    wins = binom.sf(seen - 1, seen + seen.T, 0.5) < UNLIKELY
    wins &= poisson.sf(seen - 1, 2 * chance + 1) < UNLIKELY
    for label in np.flatnonzero(wins.any(1)).tolist():
        other = int((seen[label] * wins[label]).argmax())
        if len(dealt.rules[label]) + len(dealt.rules[other]) <= SLOTS:
            found[label] = other, float(f"{seen[label, other] / seen[label, label]:.2g}")
    return found


def _wider(rule: Rule) -> Iterator[Step]:
    for each, count in members(rule):
        for trait in each.required if len(each.required) > 1 else ():
            required = tuple(old for old in each.required if old != trait)
            wider = Pattern(required, tuple(sorted((*each.confounder, trait))), each.row)
            yield Step(trait[1], _name(each, count), swapped(rule, each, count, *[wider] * count))
    for each in dict.fromkeys(rule):
        if len(each.required) == 1 < len(rule):
            yield Step("", _name(each, 1), swapped(rule, each, 1))
        if each.row > 0:
            (pair,) = write(one for one in rule if abs(one.row) == each.row)
            yield Step(ORDER, pair, tidy(tuple(replace(p, row=0) if p.row == each.row else p for p in rule)))


def _narrower(rule: Rule) -> Iterator[Step]:
    """Each word in brackets, given back."""
    for each in dict.fromkeys(rule):
        for trait in each.confounder:
            required, count = tuple(sorted((*each.required, trait))), rule.count(each)
            narrower = Pattern(required, tuple(old for old in each.confounder if old != trait), each.row)
            yield Step(trait[1], _name(narrower, count), swapped(rule, each, count, *[narrower] * count))


def _name(pattern: Pattern, count: int) -> str:
    return Pattern(pattern.required).text(count)


def _entry(step: Step, evidence: Evidence) -> dict[str, Any]:
    counts = {"elsewhere": list(evidence.elsewhere), "repeats": list(evidence.repeats)}
    return {"word": step.word, "of": step.of, **counts, "log_bayes_factor": evidence.support}
