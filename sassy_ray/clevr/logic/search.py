"""Find the narrowest rule that one class's scenes keep, by a beam search on its likelihood."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import permutations, product

import numpy as np

from sassy_ray.clevr.logic.bits import TRAITS, Rule, Scenes
from sassy_ray.clevr.logic.editing import (
    add_object,
    canonical,
    dissolve_row,
    editable_groups,
    remove_object,
    replace_objects,
    with_trait,
    without_trait,
)
from sassy_ray.clevr.logic.likelihood import RuleScorer
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.clevr.scenes.patterns import Pattern

BEAM_WIDTH = 3  # rules kept from one round to the next
SHORTLIST = 12  # rules in a round that get the slower score, which allows for misread words
ADDITIONS = 3  # how many of the most promising further objects are tried on a rule
MAX_RELATIONS = 2  # uses of "in front of" in one rule; each makes checking it nine times as slow


def narrowest(scenes: Scenes, kind_shares: np.ndarray) -> Rule:
    """Return the rule that the scenes meet most beyond chance. It is empty if no rule is worth its words.

    `kind_shares` has the probability that a random object is of each kind.
    """
    if len(scenes) == 0:
        return ()
    scorer = RuleScorer(scenes, kind_shares)

    def best_first(rules: Iterable[Rule], allow_misreads: bool) -> list[Rule]:
        return sorted(rules, key=lambda rule: (-scorer.score(rule, allow_misreads), rule))

    beam: list[Rule] = [()]
    expanded: set[Rule] = set()
    while not expanded.issuperset(beam):
        candidates: set[Rule] = set()
        for rule in beam:
            if rule not in expanded:
                expanded.add(rule)
                candidates.update(other for other in _neighbours(rule, scorer) if len(other) <= SLOTS)
        shortlist = best_first(candidates, allow_misreads=False)[:SHORTLIST]
        beam = best_first({*beam, *shortlist}, allow_misreads=True)[:BEAM_WIDTH]
    return beam[0]


def _neighbours(rule: Rule, scorer: RuleScorer) -> Iterator[Rule]:
    """Yield the rules that are one step away from a rule."""
    yield from _with_an_object_more(rule, scorer)
    yield from _with_an_object_removed_or_exchanged(rule, scorer)
    yield from _with_a_word_changed(rule)
    yield from _with_a_relation_changed(rule)
    yield from _with_a_relation_more(rule)


def _with_an_object_more(rule: Rule, scorer: RuleScorer) -> Iterator[Rule]:
    for traits in scorer.best_additions(rule, ADDITIONS):
        yield add_object(rule, Pattern(traits))
    for trait in TRAITS:
        yield add_object(rule, Pattern((trait,)))
    for pattern in dict.fromkeys(rule):
        yield add_object(rule, pattern)


def _with_an_object_removed_or_exchanged(rule: Rule, scorer: RuleScorer) -> Iterator[Rule]:
    for pattern in dict.fromkeys(rule):
        shorter = remove_object(rule, pattern)
        yield shorter
        (traits,) = scorer.best_additions(shorter, 1)
        yield add_object(shorter, Pattern(traits))


def _with_a_word_changed(rule: Rule) -> Iterator[Rule]:
    """Yield the rule with one attribute of an object set, changed or left free."""
    for pattern, count in editable_groups(rule):
        for attribute, value in TRAITS:
            others = tuple(trait for trait in pattern.required if trait[0] != attribute)
            changed = replace(pattern, required=with_trait(others, (attribute, value)))
            yield replace_objects(rule, pattern, changed, count)
        if len(pattern.required) > 1:
            for trait in pattern.required:
                shorter = replace(pattern, required=without_trait(pattern.required, trait))
                yield replace_objects(rule, pattern, shorter, count)


def _with_a_relation_changed(rule: Rule) -> Iterator[Rule]:
    """Yield the rule with an "in front of" removed, or with one more object taking part in it."""
    for pattern in dict.fromkeys(rule):
        if pattern.row == 0:
            continue
        yield dissolve_row(rule, pattern.row)
        outside_the_row = replace(pattern, row=0)
        if outside_the_row in rule:
            yield replace_objects(rule, outside_the_row, pattern)


def _with_a_relation_more(rule: Rule) -> Iterator[Rule]:
    """Yield the rule with one or all objects of a description in front of one or all of another."""
    row = 1 + max((pattern.row for pattern in rule), default=0)
    if row > MAX_RELATIONS:
        return
    counts = Counter(rule)
    in_no_row = [pattern for pattern in counts if pattern.row == 0]
    for front, back in permutations(in_no_row, 2):
        for front_count, back_count in product({1, counts[front]}, {1, counts[back]}):
            rest = counts - Counter({front: front_count, back: back_count})
            front_row = [replace(front, row=row)] * front_count
            back_row = [replace(back, row=-row)] * back_count
            yield canonical([*rest.elements(), *front_row, *back_row])
