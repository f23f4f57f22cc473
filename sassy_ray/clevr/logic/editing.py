"""Small edits to a rule. Each returns the rule in canonical form, so that equal rules compare equal."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sassy_ray.clevr.logic.bits import Rule
from sassy_ray.clevr.scenes.patterns import Pattern, Trait, Traits


def canonical(patterns: Iterable[Pattern]) -> Rule:
    """Return the patterns sorted, with their rows numbered from 1.

    A row is dissolved if its opposite row is empty or describes the same objects, since it then says nothing.
    """
    patterns = list(patterns)
    traits_in_row = {pattern.row: pattern.required for pattern in patterns}
    new_rows: dict[int, int] = {}
    for pattern in sorted(patterns):
        if pattern.row <= 0 or pattern.row in new_rows:
            continue
        traits_behind = traits_in_row.get(-pattern.row)
        if traits_behind is not None and traits_behind != pattern.required:
            number = len(new_rows) // 2 + 1
            new_rows[pattern.row] = number
            new_rows[-pattern.row] = -number
    return tuple(sorted(replace(pattern, row=new_rows.get(pattern.row, 0)) for pattern in patterns))


def add_object(rule: Rule, pattern: Pattern) -> Rule:
    """Return the rule with one more object."""
    return canonical([*rule, pattern])


def remove_object(rule: Rule, pattern: Pattern) -> Rule:
    """Return the rule without one of the objects that have this pattern."""
    return canonical(_without(rule, pattern, 1))


def replace_objects(rule: Rule, old: Pattern, new: Pattern, count: int = 1) -> Rule:
    """Return the rule with `count` of its objects changed from one pattern to another."""
    return canonical(_without(rule, old, count) + [new] * count)


def dissolve_row(rule: Rule, row: int) -> Rule:
    """Return the rule without the order between a row and its opposite."""
    return canonical(replace(pattern, row=0) if pattern.row == row else pattern for pattern in rule)


def editable_groups(rule: Rule) -> Iterator[tuple[Pattern, int]]:
    """Yield what one edit may apply to, as a pattern and a count.

    That is all the objects that share a pattern, or a single one of them if they stand in no row.
    """
    for pattern, count in Counter(rule).items():
        yield pattern, count
        if count > 1 and pattern.row == 0:
            yield pattern, 1


def with_trait(traits: Traits, trait: Trait) -> Traits:
    return tuple(sorted((*traits, trait)))


def without_trait(traits: Traits, trait: Trait) -> Traits:
    return tuple(other for other in traits if other != trait)


def _without(rule: Rule, pattern: Pattern, count: int) -> list[Pattern]:
    return list((Counter(rule) - Counter({pattern: count})).elements())
