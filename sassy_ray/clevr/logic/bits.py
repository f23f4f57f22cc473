"""Hold many scenes as bit masks, so that a rule is checked against all of them at once.

A kind of object is one combination of a shape, size, material, color and side, numbered from 0. An array
over the kinds has one more entry at its end, ABSENT, which stands for an empty slot.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, reduce
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from sassy_ray.clevr.scenes.objects import COLUMNS, POSITION, PRESENCE, SLOTS
from sassy_ray.clevr.scenes.patterns import WORDS, Pattern, Traits

Rule = tuple[Pattern, ...]

KIND_GRID = tuple(len(values) for values in WORDS.values())  # a kind is a flat index into this shape
KIND_COUNT = int(np.prod(KIND_GRID))
ABSENT = KIND_COUNT
TRAITS = [(attribute, value) for attribute, values in WORDS.items() for value in values]  # every one
ALL_SLOTS = (1 << SLOTS) - 1  # the mask with every bit set
BIT_COUNT = np.array([mask.bit_count() for mask in range(ALL_SLOTS + 1)], np.uint8)  # objects in each mask
_SLOT_BITS = (1 << np.arange(SLOTS)).astype(np.uint16)


@cache
def kinds_with(traits: Traits) -> np.ndarray:
    """Return which kinds have all of these traits, as booleans over the kinds."""
    wanted = dict(traits)
    selection = tuple(
        values.index(wanted[attribute]) if attribute in wanted else slice(None)
        for attribute, values in WORDS.items()
    )
    grid = np.zeros(KIND_GRID, bool)
    grid[selection] = True
    return np.append(grid.ravel(), False)


def kinds_in(rule: Sequence[Pattern]) -> np.ndarray:
    """Return which kinds fit at least one of a rule's patterns, as booleans over the kinds."""
    kinds = np.zeros(KIND_COUNT + 1, bool)
    for pattern in rule:
        kinds |= kinds_with(pattern.required)
    return kinds


class _Matching(NamedTuple):
    """The result of matching a rule's patterns to objects, in the scenes that have a prospect of it."""

    indices: np.ndarray  # of those scenes
    is_met: np.ndarray  # whether each meets the rule
    needed: np.ndarray  # in each, the mask of the objects that every way of meeting the rule uses


class Scenes:
    """Scenes as the kinds of their objects.

    `kinds` has the shape (scenes, 10), with each scene's objects in order from the front to the back. A mask
    is an integer whose bit n stands for a scene's nth object.
    """

    def __init__(self, kinds: np.ndarray) -> None:
        self.kinds = kinds
        self._masks: dict[Traits, np.ndarray] = {}

    @classmethod
    def of(cls, tables: np.ndarray) -> Self:
        """Return the scenes of (scenes, 10, 19) object tables, taking each slot's likeliest values."""
        values = [tables[..., columns].argmax(-1) for columns in COLUMNS.values()]
        is_on_the_right = tables[..., POSITION.start] >= 0.5
        is_present = tables[..., PRESENCE] >= 0.5
        kinds = np.where(is_present, np.ravel_multi_index([*values, is_on_the_right], KIND_GRID), ABSENT)
        front_first = np.argsort(-tables[..., POSITION.start + 1], 1, kind="stable")
        return cls(np.take_along_axis(kinds, front_first, 1).astype(np.uint8))

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, chosen: np.ndarray) -> "Scenes":
        return Scenes(self.kinds[chosen])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of objects in each scene."""
        return BIT_COUNT[self.mask(())]

    @cached_property
    def kind_shares(self) -> np.ndarray:
        """The share of the objects that each kind would have if attributes were independent."""
        counts = np.bincount(self.kinds.ravel(), minlength=KIND_COUNT + 1)[:KIND_COUNT]
        smoothed = counts.reshape(KIND_GRID) + 1 / KIND_COUNT
        marginals = []
        for axis in range(smoothed.ndim):
            other_axes = tuple(other for other in range(smoothed.ndim) if other != axis)
            marginals.append(smoothed.sum(other_axes, keepdims=True) / smoothed.sum())
        return np.append(reduce(np.multiply, marginals).ravel(), 0)

    def mask(self, traits: Traits) -> np.ndarray:
        """Return, for each scene, the mask of its objects that have these traits."""
        if len(traits) > 1:
            return self.mask(traits[:1]) & self.mask(traits[1:])
        if traits not in self._masks:
            fits = kinds_with(traits)[self.kinds]
            self._masks[traits] = (fits * _SLOT_BITS).sum(1, dtype=np.uint16)
        return self._masks[traits]

    def meet(self, rule: Sequence[Pattern]) -> np.ndarray:
        """Return whether each scene meets a rule."""
        is_met = np.zeros(len(self), bool)
        for matching in self._matchings(rule):
            is_met[matching.indices] |= matching.is_met
        return is_met

    def spare(self, rule: Sequence[Pattern]) -> np.ndarray:
        """Return, for each scene, the mask of the objects that it could lose and still meet a rule."""
        spare = np.zeros(len(self), np.uint16)
        for matching in self._matchings(rule):
            spare[matching.indices] |= ~matching.needed * matching.is_met
        return spare & self.mask(())

    def _matchings(self, rule: Sequence[Pattern]) -> Iterator[_Matching]:
        """Match a rule to every scene, once for each way to divide the slots between its opposite rows.

        By Hall's theorem, each pattern can have an object of its own if and only if every subset of the
        patterns fits at least as many objects as it has members.
        """
        counts = Counter(rule)
        masks = {pattern: self.mask(pattern.required) for pattern in counts}
        has_enough = self.sizes >= len(rule)
        for pattern, count in counts.items():
            has_enough &= BIT_COUNT[masks[pattern]] >= count
        indices = np.flatnonzero(has_enough)
        masks = {pattern: mask[indices] for pattern, mask in masks.items()}

        for slots_of_row in _divisions_of_slots(rule):
            # These have a row for each subset of the distinct patterns. Each pattern doubles the subsets.
            fitting = np.zeros((1, len(indices)), np.uint16)
            wanted = np.zeros((1, 1), np.uint8)
            for pattern, count in counts.items():
                fitting = np.concatenate([fitting, fitting | (masks[pattern] & slots_of_row[pattern.row])])
                wanted = np.concatenate([wanted, wanted + count])
            available = BIT_COUNT[fitting]
            is_met = np.asarray((available >= wanted).all(0))
            # A subset that has just enough objects needs all of them.
            needed = np.bitwise_or.reduce(fitting * (available == wanted), 0)
            yield _Matching(indices, is_met, needed)


def _divisions_of_slots(rule: Sequence[Pattern]) -> Iterator[dict[int, int]]:
    """Yield the mask of slots that each row may use, for every way to put a line between opposite rows."""
    front_rows = sorted({abs(pattern.row) for pattern in rule} - {0})
    for lines in product(range(1, SLOTS), repeat=len(front_rows)):
        slots_of_row = {0: ALL_SLOTS}
        for row, line in zip(front_rows, lines, strict=True):
            slots_of_row[row] = (1 << line) - 1
            slots_of_row[-row] = ALL_SLOTS - slots_of_row[row]
        yield slots_of_row
