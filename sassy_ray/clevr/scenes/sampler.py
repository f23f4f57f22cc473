"""Draw a scene's objects and their places, as CLEVR-Hans does."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sassy_ray.clevr.scenes.objects import FRONT, RIGHT, place_of
from sassy_ray.clevr.scenes.patterns import SIDE, Pattern, Thing, has
from sassy_ray.clevr.scenes.rules import KINDS, Rules
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import stream

RADIUS = {"large": 0.7, "small": 0.35}
EXTENT = 3.0  # objects' centres lie within this of the origin, along x and y
GAP = 0.25  # between two objects' radii
MARGIN = 0.4  # between two centres along RIGHT and along FRONT, so that relations are never in doubt

RULE_TRIES = 2000
LAYOUT_TRIES = 500
PLACE_TRIES = 50
ALWAYS_HOLDS = "its confounder always holds, so confounder_rate must be 1"


def draw_count(rules: Rules, label: int, rng: np.random.Generator, with_also: bool = False) -> int:
    fewest = max(rules.min_objects, len(rules.wanted(label, with_also)))
    return int(rng.integers(fewest, rules.max_objects + 1))


def draw_objects(
    rules: Rules,
    label: int,
    count: int,
    holds: bool | None,
    rng: np.random.Generator,
    with_also: bool = False,
    patience: int = 100,  # so that rules which passed the check by luck do not fail halfway through a dataset
) -> list[dict[str, Any]]:
    """`count` placed objects that meet class `label`'s rule exactly once, and no other class's.

    The confounder holds or fails as `holds` says; None leaves it to chance, like any free attribute.
    """
    if rules.is_placed or with_also:
        return _draw_in_place(rules, label, count, holds, rng, with_also, patience)
    for _ in range(LAYOUT_TRIES * patience):
        kinds = _draw_kinds(rules, label, count, holds, rng)
        if placed := _place(kinds, rng):
            return placed
    raise InputError(f"class {label}: {_no_room(count)}.")


def check(rules: Rules) -> None:
    """Fail now if some kind of scene cannot be drawn. The fullest scenes are the hardest."""
    rng = stream(0, "check rules")
    for label, rule in enumerate(rules.classes):
        cases: list[bool | None] = [None]
        if rule.confounded:
            cases += [True] * (rules.confounder_rate > 0) + [False] * (rules.confounder_rate < 1)
        for holds in cases:
            for with_also in [False] * (rule.also_share < 1) + [True] * (rule.also_share > 0):
                draw_objects(rules, label, rules.max_objects, holds, rng, with_also, patience=1)


def _draw_kinds(
    rules: Rules, label: int, count: int, holds: bool | None, rng: np.random.Generator
) -> list[Thing]:
    rule = rules.classes[label]
    wanted = [p.required + p.confounder if holds else p.required for p in rule.patterns]
    choices = [[kind for kind in KINDS if has(kind, traits)] for traits in wanted]
    # A second match for a rule's object, in another colour say, would give the confounder away.
    extras = [kind for kind in KINDS if not any(has(kind, p.required) for p in rule.patterns)]

    obstacle = ALWAYS_HOLDS
    for _ in range(RULE_TRIES):
        things: list[Thing] = [kinds[rng.integers(len(kinds))] for kinds in choices]
        if holds is False and rule.confounder_holds(things):
            continue
        if (other := rules.rival(things, label)) is not None:
            obstacle = _also_meets(other, holds)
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


def _draw_in_place(
    rules: Rules,
    label: int,
    count: int,
    holds: bool | None,
    rng: np.random.Generator,
    with_also: bool,
    patience: int,
) -> list[dict[str, Any]]:
    """Where rules speak of places, an object must stand somewhere before it can be judged."""
    wanted = rules.wanted(label, with_also)
    asked = [Pattern(p.required + p.confounder if holds else p.required, row=p.row) for p in wanted]
    looks = [tuple(trait for trait in each.required if trait[0] != SIDE) for each in asked]
    choices = [[kind for kind in KINDS if has(kind, traits)] for traits in looks]
    things: list[dict[str, Any]] = []

    def is_right(pattern: Pattern, thing: Thing) -> bool:
        return has(thing, pattern.required) and all(
            (place_of(thing)[1] > place_of(other)[1]) == (pattern.row > 0)
            for other, its in zip(things, asked, strict=False)
            if its.row == -pattern.row != 0
        )

    anywhere = [each.required for each in wanted if SIDE not in dict(each.required)]
    extras = [kind for kind in KINDS if not any(has(kind, traits) for traits in anywhere)]
    obstacle = _no_room(count)
    for _ in range(LAYOUT_TRIES * patience):
        things.clear()
        for pattern, kinds in zip(asked, choices, strict=True):
            if not (thing := _put(kinds[rng.integers(len(kinds))], things, rng, partial(is_right, pattern))):
                break
            things.append(thing)
        if len(things) < len(asked):
            continue
        if holds is False and rules.classes[label].confounder_holds(things):
            obstacle = ALWAYS_HOLDS if obstacle == _no_room(count) else obstacle
            continue
        if (other := rules.rival(things, label, with_also)) is not None:
            obstacle = _also_meets(other, holds)
            continue
        for _ in range(PLACE_TRIES * count):
            if len(things) == count:
                return things
            if not extras:
                raise InputError(f"class {label} cannot be drawn: {_cannot_fill(count)}.")
            if not (thing := _put(extras[rng.integers(len(extras))], things, rng)):
                obstacle = _no_room(count)
                break
            is_repeat = any(has(thing, each.required) for each in wanted)
            if not is_repeat and rules.rival([*things, thing], label, with_also) is None:
                things.append(thing)
        else:
            if obstacle == _cannot_fill(count) and len(things) == len(asked):
                break
            obstacle = _cannot_fill(count)
    raise InputError(f"class {label} cannot be drawn: {obstacle}.")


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


def _place(kinds: list[Thing], rng: np.random.Generator) -> list[dict[str, Any]] | None:
    placed: list[dict[str, Any]] = []
    for kind in kinds:
        if not (thing := _put(kind, placed, rng)):
            return None
        placed.append(thing)
    return placed


def _put(
    kind: Thing, placed: list[dict[str, Any]], rng: np.random.Generator, suits: Callable[[Thing], bool] = bool
) -> dict[str, Any] | None:
    radius = RADIUS[kind["size"]]
    for x, y in rng.uniform(-EXTENT, EXTENT, (PLACE_TRIES, 2)).tolist():
        is_free = all(_apart(x, y, radius, *other["3d_coords"]) for other in placed)
        if is_free and suits(thing := {**kind, "3d_coords": [x, y, radius]}):
            return thing | {"rotation": rng.uniform(0, math.tau)}
    return None


def _apart(x: float, y: float, radius: float, other_x: float, other_y: float, other_radius: float) -> bool:
    dx, dy = x - other_x, y - other_y
    return (
        abs(dx * RIGHT[0] + dy * RIGHT[1]) >= MARGIN
        and abs(dx * FRONT[0] + dy * FRONT[1]) >= MARGIN
        and math.hypot(dx, dy) >= radius + other_radius + GAP
    )
