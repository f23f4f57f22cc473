"""Many scenes as bit masks, so that a rule is checked against all of them at once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, reduce
from itertools import product
from typing import Self

import numpy as np

from sassy_ray.clevr.scenes.objects import COLUMNS, POSITION, PRESENCE, SLOTS
from sassy_ray.clevr.scenes.patterns import WORDS, Pattern, Traits

Rule = tuple[Pattern, ...]

SHAPE = tuple(map(len, WORDS.values()))  # a kind of object is a flat index into this
KINDS = int(np.prod(SHAPE))
ABSENT = KINDS
TRAITS = [(attribute, value) for attribute, values in WORDS.items() for value in values]
SIZES = np.array([mask.bit_count() for mask in range(1 << SLOTS)], np.uint8)
_BITS = (1 << np.arange(SLOTS)).astype(np.uint16)


@cache
def kinds_with(traits: Traits) -> np.ndarray:
    """bool (kinds + 1,), where the last stands for no object."""
    grid, wanted = np.zeros(SHAPE, bool), dict(traits)
    grid[
        *(values.index(wanted[name]) if name in wanted else slice(None) for name, values in WORDS.items())
    ] = 1
    return np.append(grid.ravel(), False)


def described(rule: Sequence[Pattern]) -> np.ndarray:
    """The kinds that some object of a rule could be."""
    return np.logical_or.reduce([np.zeros(KINDS + 1, bool), *(kinds_with(each.required) for each in rule)])


class Scenes:
    """`kinds` is (scenes, 10), from the front to the back. Bit n of a mask is a scene's nth object."""

    def __init__(self, kinds: np.ndarray) -> None:
        self.kinds, self._planes = kinds, dict[Traits, np.ndarray]()

    @classmethod
    def of(cls, tables: np.ndarray) -> Self:
        """From (scenes, 10, 19) tables, by each slot's likeliest words."""
        words = [tables[..., columns].argmax(-1) for columns in COLUMNS.values()]
        across, depth = tables[..., POSITION.start], tables[..., POSITION.start + 1]
        kinds = np.where(
            tables[..., PRESENCE] >= 0.5, np.ravel_multi_index([*words, across >= 0.5], SHAPE), ABSENT
        )
        return cls(np.take_along_axis(kinds, np.argsort(-depth, 1, kind="stable"), 1).astype(np.uint8))

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, chosen: np.ndarray) -> "Scenes":
        return Scenes(self.kinds[chosen])

    @cached_property
    def sizes(self) -> np.ndarray:
        return SIZES[self.mask(())]

    @cached_property
    def odds(self) -> np.ndarray:
        """(kinds + 1,): each kind's share of the objects, if attributes were independent."""
        counts = np.bincount(self.kinds.ravel(), minlength=KINDS + 1)[:KINDS].reshape(SHAPE) + 1 / KINDS
        axes = set(range(len(SHAPE)))
        shares = (counts.sum(tuple(axes - {axis}), keepdims=True) / counts.sum() for axis in sorted(axes))
        return np.append(reduce(np.multiply, shares).ravel(), 0)

    def mask(self, traits: Traits) -> np.ndarray:
        if len(traits) > 1:
            return self.mask(traits[:1]) & self.mask(traits[1:])
        if traits not in self._planes:
            self._planes[traits] = (kinds_with(traits)[self.kinds] * _BITS).sum(1, dtype=np.uint16)
        return self._planes[traits]

    def meet(self, rule: Sequence[Pattern]) -> np.ndarray:
        met = np.zeros(len(self), bool)
        for rows, holds, _ in self._matchings(rule):
            met[rows] |= holds
        return met

    def spare(self, rule: Sequence[Pattern]) -> np.ndarray:
        """The objects that some way of meeting the rule leaves over."""
        spare = np.zeros(len(self), np.uint16)
        for rows, holds, needed in self._matchings(rule):
            spare[rows] |= ~needed * holds
        return spare & self.mask(())

    def _matchings(self, rule: Sequence[Pattern]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Hall's theorem, for each way to draw a line between opposite rows.

        Gives the scenes that might meet the rule, whether they do, and the objects that it cannot do without.
        """
        groups = [(each, self.mask(each.required), count) for each, count in Counter(rule).items()]
        possible = self.sizes >= len(rule)
        for _, mask, count in groups:
            possible &= SIZES[mask] >= count
        rows, related = np.flatnonzero(possible), sorted({abs(each.row) for each in rule} - {0})
        groups = [(each, mask[rows], count) for each, mask, count in groups]
        for lines in product(range(1, SLOTS), repeat=len(related)):
            allowed = {0: (1 << SLOTS) - 1}
            for row, line in zip(related, lines, strict=True):
                allowed |= {row: (1 << line) - 1, -row: (1 << SLOTS) - (1 << line)}
            unions, needs = np.zeros((1, len(rows)), np.uint16), np.zeros((1, 1), np.uint8)
            for each, mask, count in groups:
                unions = np.concatenate([unions, unions | (mask & allowed[each.row])])
                needs = np.concatenate([needs, needs + count])
            sizes = SIZES[unions]
            yield (
                rows,
                np.asarray((sizes >= needs).all(0)),
                np.bitwise_or.reduce(unions * (sizes == needs), 0),
            )
