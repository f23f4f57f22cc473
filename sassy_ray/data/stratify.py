"""Deals whole units into splits or folds, so that each gets its share of every class and group.

Units go from the largest to the smallest, each to the part that is furthest behind in the unit's own groups.
Units of one size go in the order of their files' checksums, so no seed, name or order of rows matters.

scikit-learn's StratifiedGroupKFold gives only equal shares, and does not promise a rare class to any split.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sassy_ray.data.listing import ListedRows

Stratum = tuple[int, int]  # a class, and a group within it
WHOLE_CLASS = -1  # as a stratum's group
LONE_GROUPS = -2  # as a stratum's group: all those that lie in one unit each, and so cannot be shared out
MOST_FOR_RARE_GROUPS = 1 / 3  # the share that a held-out split may grow to, so as to hold every group


class Unit(NamedTuple):
    """Images that stay together, counted by class and by group."""

    rows: list[int]
    classes: dict[Stratum, int]
    groups: dict[Stratum, int]


def gather_units(rows: ListedRows, numbers: np.ndarray) -> list[Unit]:
    """Gather the rows that share a number, in the order of their lowest checksums. Skip negative numbers."""
    members = defaultdict(list)
    unit_of = numbers.tolist()
    for row in sorted(range(len(rows)), key=rows.checksums.__getitem__):
        if unit_of[row] >= 0:
            members[unit_of[row]].append(row)

    units = []
    for its_rows in members.values():
        unit = Unit(its_rows, defaultdict(int), defaultdict(int))
        for label, group in sorted((rows.labels[row], rows.groups[row]) for row in its_rows):
            unit.classes[label, WHOLE_CLASS] += 1
            unit.groups[label, group] += 1
        units.append(unit)
    return units


def hold_out(units: Sequence[Unit], shares: Sequence[float]) -> list[list[int]]:
    """Cut these shares from the units, and return the rows of each. What is left keeps every class.

    A class or group with few units gives one to each share in turn, for as long as it has one to spare.
    """
    dealer = _Dealer(units, [1 - sum(shares), *shares])
    dealer.give_each_part_one_of_each()
    dealer.deal_the_rest()
    return dealer.rows[1:]


def into_folds(units: Sequence[Unit], folds: int) -> list[list[int]]:
    """Deal the units into equal parts, and return the rows of each."""
    dealer = _Dealer(units, [1 / folds] * folds)
    dealer.deal_the_rest()
    return dealer.rows


class _Dealer:
    """Keeps count of what each part has been dealt."""

    def __init__(self, units: Sequence[Unit], shares: Sequence[float]) -> None:
        self.units = _with_lone_groups_pooled(units)
        self.shares = shares
        self.rows: list[list[int]] = [[] for _ in shares]
        self.counts: list[dict[Stratum, int]] = [defaultdict(int) for _ in shares]
        self.is_dealt = [False] * len(units)
        self.images = sum(len(unit.rows) for unit in units)
        self.totals: dict[Stratum, int] = defaultdict(int)
        self.holders: dict[Stratum, list[int]] = defaultdict(list)  # the units that have each stratum
        for index, unit in enumerate(self.units):
            for stratum, images in (unit.classes | unit.groups).items():
                self.totals[stratum] += images
                self.holders[stratum].append(index)

    def give_each_part_one_of_each(self) -> None:
        """Give every part a unit of each class, and then of each group. The rarest choose first."""
        rarest_first = sorted(self.holders, key=lambda s: (s[1] != WHOLE_CLASS, len(self.holders[s]), s))
        for stratum in rarest_first:
            for part in range(len(self.shares)):
                if self.counts[part][stratum]:
                    continue
                index = self._first_of(stratum, part)
                if index is not None:
                    self._give(index, part)

    def deal_the_rest(self) -> None:
        """Deal all the units that are left, the largest first."""
        left = [index for index, is_dealt in enumerate(self.is_dealt) if not is_dealt]
        parts = range(len(self.shares))
        for index in sorted(left, key=self._size, reverse=True):
            standings = [self._standing(self.units[index], part) for part in parts]
            self._give(index, standings.index(min(standings)))

    def _first_of(self, stratum: Stratum, part: int) -> int | None:
        """Choose a part's first unit of a stratum: one that fits its share if any does, else the smallest."""
        free = [index for index in self.holders[stratum] if not self.is_dealt[index]]
        if part == 0:
            return max(free, key=self._size, default=None)

        share = self.shares[part]
        room = max(share, MOST_FOR_RARE_GROUPS) * self.images - len(self.rows[part])
        smallest = None
        for index in free:
            unit = self.units[index]
            if self._is_last_of_a_class(unit) or (stratum[1] != WHOLE_CLASS and len(unit.rows) > room):
                continue
            fits_stratum = (unit.classes | unit.groups)[stratum] <= max(1, share * self.totals[stratum])
            if fits_stratum and len(unit.rows) <= max(1, share * self.images):
                return index
            if smallest is None or len(unit.rows) < self._size(smallest):
                smallest = index
        return smallest

    def _is_last_of_a_class(self, unit: Unit) -> bool:
        """Tell whether the first part would be left without one of the unit's classes."""
        for stratum, images in unit.classes.items():
            held_out = sum(counts[stratum] for counts in self.counts[1:])
            if held_out + images == self.totals[stratum]:
                return True
        return False

    def _standing(self, unit: Unit, part: int) -> tuple[bool, float, float, float]:
        """Return how far ahead a part would be with this unit: in its groups, then its classes, then in all.

        Before those comes whether it would hold the whole of a class that could lie in two parts.
        """
        counts = self.counts[part]
        takes_a_whole_class = False
        for stratum, images in unit.classes.items():
            if counts[stratum] and counts[stratum] + images == self.totals[stratum]:
                takes_a_whole_class = True
        share = self.shares[part]
        return (
            takes_a_whole_class,
            self._progress(unit.groups, counts) / share,
            self._progress(unit.classes, counts) / share,
            (len(self.rows[part]) + len(unit.rows) / 2) / share,
        )

    def _progress(self, added: Mapping[Stratum, int], counts: Mapping[Stratum, int]) -> float:
        """Sum, over the added images, the share of their stratum that a part has halfway through adding."""
        progress = 0.0
        for stratum, images in added.items():
            progress += images * (counts[stratum] + images / 2) / self.totals[stratum]
        return progress

    def _give(self, index: int, part: int) -> None:
        unit = self.units[index]
        self.is_dealt[index] = True
        self.rows[part] += unit.rows
        for stratum, images in (unit.classes | unit.groups).items():
            self.counts[part][stratum] += images

    def _size(self, index: int) -> int:
        return len(self.units[index].rows)


def _with_lone_groups_pooled(units: Sequence[Unit]) -> list[Unit]:
    """Count the groups that lie in a single unit as one group of their class."""
    holders = Counter(stratum for unit in units for stratum in unit.groups)
    pooled = []
    for unit in units:
        if all(holders[stratum] > 1 for stratum in unit.groups):
            pooled.append(unit)
            continue
        groups: dict[Stratum, int] = defaultdict(int)
        for (label, group), images in unit.groups.items():
            groups[label, group if holders[label, group] > 1 else LONE_GROUPS] += images
        pooled.append(unit._replace(groups=groups))
    return pooled
