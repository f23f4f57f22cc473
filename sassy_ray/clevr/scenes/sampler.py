"""Draw random objects for a scene so that it meets one class's rule and no other, as CLEVR-Hans does.

A scene has its rule's objects first, and then extra objects. As in CLEVR-Hans3, no extra object fits one of
the rule's patterns, because a second match, say in another colour, would give the confounder away. Rules with
`uniform_extras` allow such repeats, as CLEVR-Hans7 does.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sassy_ray.clevr.scenes.objects import floor_position
from sassy_ray.clevr.scenes.patterns import SIDE, Pattern, Thing, Traits, has_traits, without_side
from sassy_ray.clevr.scenes.placement import POSITION_TRIES, PlacedThing, place, place_all
from sassy_ray.clevr.scenes.rules import KINDS, Rules
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import stream

KIND_TRIES = 2000  # attempts to choose the kinds of a scene's objects
CHECK_TRIES = 500  # attempts to lay out a scene when rules are checked
# Rendering tries far longer, so that rules which passed the check by luck do not fail halfway through.
RENDER_TRIES = 100 * CHECK_TRIES
ALWAYS_HOLDS = "its confounder always holds, so confounder_rate must be 1"


def draw_count(rules: Rules, label: int, rng: np.random.Generator, with_also: bool = False) -> int:
    """Return a random number of objects for a scene of a class."""
    fewest = max(rules.min_objects, len(rules.wanted(label, with_also)))
    return int(rng.integers(fewest, rules.max_objects + 1))


def draw_objects(
    rules: Rules,
    label: int,
    count: int,
    holds: bool | None,
    rng: np.random.Generator,
    with_also: bool = False,
    tries: int = RENDER_TRIES,
) -> list[PlacedThing]:
    """Return `count` placed objects that meet the rule of class `label` exactly once, and no other rule.

    `holds` says whether the confounder must hold or fail. With None it is random, like any free attribute.
    With `with_also`, the objects meet the rule of the class's also_class as well.
    With `uniform_extras`, they may meet their rule more than once, and `count` is only the first one tried.
    """
    if rules.uniform_extras:
        return _draw_with_uniform_extras(rules, label, count, holds, rng, with_also, tries)
    if rules.is_placed or with_also:
        return _draw_and_place_one_by_one(rules, label, count, holds, rng, with_also, tries)
    for _ in range(tries):
        things = place_all(_draw_kinds(rules, label, count, holds, rng), rng)
        if things:
            return things
    raise InputError(f"class {label}: {_no_room(count)}.")


def check(rules: Rules) -> None:
    """Raise an InputError if the rules call for a scene that cannot be drawn.

    It tries every sort of scene of every class at the largest size, which is the hardest.
    """
    rng = stream(0, "check rules")
    for label, rule in enumerate(rules.classes):
        confounder_cases: list[bool | None] = [None]
        if rule.confounded and rules.confounder_rate > 0:
            confounder_cases.append(True)
        if rule.confounded and rules.confounder_rate < 1:
            confounder_cases.append(False)

        also_cases = []
        if rule.also_share < 1:
            also_cases.append(False)
        if rule.also_share > 0:
            also_cases.append(True)

        for holds in confounder_cases:
            for with_also in also_cases:
                draw_objects(rules, label, rules.max_objects, holds, rng, with_also, CHECK_TRIES)


def _draw_kinds(
    rules: Rules, label: int, count: int, holds: bool | None, rng: np.random.Generator
) -> list[Thing]:
    """Choose the kinds of all of a scene's objects, for rules in which positions do not matter."""
    rule = rules.classes[label]
    choices = [_kinds_with(_traits_to_draw(pattern, holds)) for pattern in rule.patterns]
    extras = _kinds_without([pattern.required for pattern in rule.patterns])

    obstacle = ALWAYS_HOLDS  # why the latest attempt failed
    for _ in range(KIND_TRIES):
        things = [_choose(kinds, rng) for kinds in choices]
        if holds is False and rule.confounder_holds(things):
            continue
        rival = rules.rival(things, label)
        if rival is not None:
            obstacle = _also_meets(rival, holds)
            continue

        allowed = list(extras)
        while len(things) < count and allowed:
            index = rng.integers(len(allowed))
            if rules.rival([*things, allowed[index]], label) is None:
                things.append(allowed[index])
            else:
                del allowed[index]
        if len(things) == count:
            return things
        obstacle = _cannot_fill(count)
        if not extras:
            break
    raise InputError(f"class {label} cannot be drawn: {obstacle}.")


def _draw_and_place_one_by_one(
    rules: Rules,
    label: int,
    count: int,
    holds: bool | None,
    rng: np.random.Generator,
    with_also: bool,
    tries: int,
) -> list[PlacedThing]:
    """Draw a scene for rules in which positions matter, so that an object is judged once it is placed."""
    wanted = rules.wanted(label, with_also)
    patterns, choices = _patterns_and_kinds(wanted, holds)
    # An extra object may look like one that the rule wants on one side, if it stands on the other.
    extras = _kinds_without([pattern.required for pattern in wanted if SIDE not in dict(pattern.required)])

    obstacle = _no_room(count)  # why the latest attempt failed
    for _ in range(tries):
        things = _place_rule_objects(patterns, choices, rng)
        if things is None:
            continue
        if holds is False and rules.classes[label].confounder_holds(things):
            if obstacle == _no_room(count):
                obstacle = ALWAYS_HOLDS
            continue
        rival = rules.rival(things, label, with_also)
        if rival is not None:
            obstacle = _also_meets(rival, holds)
            continue

        failure = _place_extras(things, extras, rules, label, count, rng, with_also)
        if failure is None:
            return things
        failed_to_fill_twice = failure == obstacle == _cannot_fill(count)
        obstacle = failure
        if not extras or (failed_to_fill_twice and len(things) == len(patterns)):
            break
    raise InputError(f"class {label} cannot be drawn: {obstacle}.")


def _draw_with_uniform_extras(
    rules: Rules,
    label: int,
    count: int,
    holds: bool | None,
    rng: np.random.Generator,
    with_also: bool,
    tries: int,
) -> list[PlacedThing]:
    """Draw whole scenes, with extra objects of any kind, until one meets no other class's rule.

    Such a retry draws the number of objects again too, so crowded scenes are rarer than sparse ones.
    """
    patterns, choices = _patterns_and_kinds(rules.wanted(label, with_also), holds)

    obstacle = _no_room(count)  # why the latest scene that found room failed
    for _ in range(tries):
        rule_objects = _place_rule_objects(patterns, choices, rng)
        if rule_objects is None:
            continue
        extras = [_choose(KINDS, rng) for _ in range(count - len(patterns))]
        things = place_all(extras, rng, beside=rule_objects)
        if things is None:
            continue
        if holds is False and rules.classes[label].confounder_holds(things):
            obstacle = ALWAYS_HOLDS
            continue
        rival = rules.rival(things, label, with_also)
        if rival is None:
            return things
        obstacle = _also_meets(rival, holds)
        count = draw_count(rules, label, rng, with_also)
    raise InputError(f"class {label} cannot be drawn: {obstacle}.")


def _patterns_and_kinds(
    wanted: Sequence[Pattern], holds: bool | None
) -> tuple[list[Pattern], list[list[Thing]]]:
    """Return the patterns, with their confounders if those must hold, and the kinds that fit each."""
    patterns = [Pattern(_traits_to_draw(pattern, holds), row=pattern.row) for pattern in wanted]
    return patterns, [_kinds_with(without_side(pattern.required)) for pattern in patterns]


def _place_rule_objects(
    patterns: Sequence[Pattern], choices: Sequence[Sequence[Thing]], rng: np.random.Generator
) -> list[PlacedThing] | None:
    """Place an object for each pattern, of one of its choices of kind. Return None if one finds no room."""
    things: list[PlacedThing] = []

    def stands_correctly(pattern: Pattern, thing: Thing) -> bool:
        if not has_traits(thing, pattern.required):
            return False
        for other, other_pattern in zip(things, patterns, strict=False):
            if pattern.row != 0 and other_pattern.row == -pattern.row:
                is_in_front = floor_position(thing)[1] > floor_position(other)[1]
                if is_in_front != (pattern.row > 0):
                    return False
        return True

    for pattern, kinds in zip(patterns, choices, strict=True):
        thing = place(_choose(kinds, rng), things, rng, accept=partial(stands_correctly, pattern))
        if thing is None:
            return None
        things.append(thing)
    return things


def _place_extras(
    things: list[PlacedThing],
    extras: Sequence[Thing],
    rules: Rules,
    label: int,
    count: int,
    rng: np.random.Generator,
    with_also: bool,
) -> str | None:
    """Add extra objects to `things` until there are `count`. Return what prevented it, or None."""
    wanted = rules.wanted(label, with_also)
    for _ in range(POSITION_TRIES * count):
        if len(things) == count:
            return None
        if not extras:
            break
        thing = place(_choose(extras, rng), things, rng)
        if thing is None:
            return _no_room(count)
        is_repeat = any(has_traits(thing, pattern.required) for pattern in wanted)
        if not is_repeat and rules.rival([*things, thing], label, with_also) is None:
            things.append(thing)
    return _cannot_fill(count)


def _traits_to_draw(pattern: Pattern, holds: bool | None) -> Traits:
    if holds:
        return pattern.required + pattern.confounder
    return pattern.required


def _kinds_with(traits: Traits) -> list[Thing]:
    return [kind for kind in KINDS if has_traits(kind, traits)]


def _kinds_without(descriptions: Sequence[Traits]) -> list[Thing]:
    """Return the kinds of object that fit none of the descriptions."""
    return [kind for kind in KINDS if not any(has_traits(kind, traits) for traits in descriptions)]


def _choose(kinds: Sequence[Thing], rng: np.random.Generator) -> Thing:
    return kinds[int(rng.integers(len(kinds)))]


def _also_meets(other: int, holds: bool | None) -> str:
    with_confounder = ", with their confounder," if holds else ""
    return f"its objects{with_confounder} also meet class {other}'s rule. Make the two differ"


def _cannot_fill(count: int) -> str:
    return (
        f"a scene cannot be filled to {count} objects, as any further one repeats an object of its rule "
        "or completes another class's. Make the rules narrower, or lower max_objects"
    )


def _no_room(count: int) -> str:
    return (
        f"{count} objects do not fit on the floor, as too many must be large. "
        "Lower max_objects, or allow more small objects"
    )
