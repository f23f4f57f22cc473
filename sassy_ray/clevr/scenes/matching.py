"""Decide whether a scene has the objects that a rule asks for."""

from collections.abc import Sequence
from itertools import product

from sassy_ray.clevr.scenes.objects import floor_position
from sassy_ray.clevr.scenes.patterns import Pattern, Thing, has_traits


def contains(things: Sequence[Thing], patterns: Sequence[Pattern]) -> bool:
    """Return whether each pattern can be given an object of its own, with all rows in the right order."""
    candidates = [_indices_that_fit(things, pattern) for pattern in patterns]
    relations = sorted({abs(pattern.row) for pattern in patterns} - {0})
    if not relations:
        return _has_matching(candidates)

    # One row is in front of another if a line across the scene parts them. Try a line through each object.
    depths = [floor_position(thing)[1] for thing in things]
    for lines in product(depths, repeat=len(relations)):
        line_of = dict(zip(relations, lines, strict=True))
        allowed = []
        for pattern, indices in zip(patterns, candidates, strict=True):
            if pattern.row > 0:
                allowed.append([index for index in indices if depths[index] >= line_of[pattern.row]])
            elif pattern.row < 0:
                allowed.append([index for index in indices if depths[index] < line_of[-pattern.row]])
            else:
                allowed.append(indices)
        if _has_matching(allowed):
            return True
    return False


def _indices_that_fit(things: Sequence[Thing], pattern: Pattern) -> list[int]:
    return [index for index, thing in enumerate(things) if has_traits(thing, pattern.required)]


def _has_matching(candidates: list[list[int]]) -> bool:
    """Return whether every pattern can take a different one of its candidate objects.

    This is bipartite matching by augmenting paths.
    """
    pattern_of: dict[int, int] = {}  # the pattern that holds each object so far

    def assign(pattern: int, visited: set[int]) -> bool:
        for thing in candidates[pattern]:
            if thing in visited:
                continue
            visited.add(thing)
            if thing not in pattern_of or assign(pattern_of[thing], visited):
                pattern_of[thing] = pattern
                return True
        return False

    return all(candidates) and all(assign(pattern, set()) for pattern in range(len(candidates)))
