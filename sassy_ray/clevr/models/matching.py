"""Finds the likeliest way to give each object of a rule a slot of its own, by the Viterbi algorithm.

The slots are visited from the front of the scene to the back. Equal objects of a rule form a group, and a
state counts how many objects of each group have a slot so far. Every score is a log probability.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sassy_ray.clevr.scenes.objects import ATTRIBUTES, COLUMNS, POSITION, PRESENCE
from sassy_ray.clevr.scenes.patterns import SIDE, Pattern, Trait

FLOOR = 1e-4  # of a word's probability, so that a rule that fails by one word beats one that fails by two
BLUR = 0.2 / 8  # of a perceived position, in the table's units
IMPOSSIBLE = -1e4  # a score
MISPLACED = math.log(0.49)  # the best score for an object on the wrong side of a line
ACROSS = POSITION.start  # the column of an object's position from left (0) to right (1)
DEPTH = POSITION.start + 1  # and from back (0) to front (1)


class SlotMatcher:
    """Matches rules to a batch of object tables, (batch, slots, 19)."""

    def __init__(self, tables: Tensor) -> None:
        self.order = tables[..., DEPTH].argsort(dim=1, descending=True, stable=True)
        tables = tables.float().take_along_dim(self.order[..., None], 1)
        from_middle = tables[..., ACROSS] - 0.5
        depth = tables[..., DEPTH]
        self.gaps = -depth.diff(dim=1, prepend=depth[:, :1])  # from the slot in front of each
        self.presence = tables[..., PRESENCE].clamp(FLOOR).log()
        self.trait_scores = _side_scores(from_middle) | _attribute_scores(tables)

    def best_score(self, patterns: Sequence[Pattern]) -> Tensor:
        """Return the score of the best match in each table, (batch,)."""
        groups = Counter(patterns)
        return self._viterbi(groups, self._fits(groups))

    def best_slots(self, patterns: Sequence[Pattern]) -> list[tuple[Pattern, int]]:
        """List each object with the slot that the best match gives it. The batch must be of one table."""
        groups = Counter(patterns)
        with torch.enable_grad():  # only the fits that the best match uses get a gradient
            fits = self._fits(groups).requires_grad_()
            (is_used,) = torch.autograd.grad(self._viterbi(groups, fits), fits)
        distinct = list(groups)
        used = is_used[0].T.nonzero().tolist()
        return [(distinct[group], int(self.order[0, slot])) for group, slot in used]

    def _fits(self, groups: Counter[Pattern]) -> Tensor:
        """Score each slot as an object of each group, (batch, slots, groups)."""
        fits = []
        for pattern in groups:
            fit = self.presence
            for trait in pattern.required:
                fit = fit + self.trait_scores[trait]
            fits.append(fit)
        return torch.stack(fits, 2)

    def _viterbi(self, groups: Counter[Pattern], fits: Tensor) -> Tensor:
        previous, step_scores, disorder = (tensor.to(fits.device) for tensor in _transitions(groups))
        scores = fits.new_full((len(fits), len(previous)), IMPOSSIBLE)  # (batch, states)
        scores[:, 0] = 0
        for slot in range(fits.shape[1]):
            if_skipped = scores - disorder * self.gaps[:, slot, None] / BLUR
            if_taken = if_skipped[:, previous] + step_scores + fits[:, slot, None]
            scores = torch.cat([if_skipped[..., None], if_taken], 2).max(2).values
        return scores[:, -1]  # the state in which every object has a slot


def _side_scores(from_middle: Tensor) -> dict[Trait, Tensor]:
    """Score each slot as left and as right: 0 on that side, and lower the further it is on the other."""
    if_wrong = MISPLACED - (from_middle.abs() / BLUR).clamp(max=-math.log(FLOOR))
    return {(SIDE, "left"): if_wrong * (from_middle >= 0), (SIDE, "right"): if_wrong * (from_middle < 0)}


def _attribute_scores(tables: Tensor) -> dict[Trait, Tensor]:
    """Score each slot as having each value of each attribute."""
    scores = {}
    for attribute, values in ATTRIBUTES.items():
        columns = tables[..., COLUMNS[attribute]]
        probabilities = columns / columns.sum(2, keepdim=True).clamp(FLOOR)
        logs = probabilities.clamp(FLOOR).log()
        for index, value in enumerate(values):
            scores[attribute, value] = logs[..., index]
    return scores


class _Transitions(NamedTuple):
    """How each state is reached by giving a slot to an object of each group."""

    previous: Tensor  # the state before, (states, groups)
    step_scores: Tensor  # what the step itself scores, (states, groups)
    disorder: Tensor  # how many groups are out of order in each state, (states,)


def _transitions(groups: Counter[Pattern]) -> _Transitions:
    sizes = [count + 1 for count in groups.values()]
    placed = torch.cartesian_prod(*map(torch.arange, sizes)).view(-1, len(groups))  # (states, groups)
    strides = [math.prod(sizes[group + 1 :]) for group in range(len(groups))]
    previous = (torch.arange(len(placed))[:, None] - torch.tensor(strides)).clamp(0)

    # A group is out of order while it still lacks a slot, and an object that it must be in front of has one.
    rows = [pattern.row for pattern in groups]
    disorder = torch.zeros(len(placed))
    for group, (pattern, count) in enumerate(groups.items()):
        if pattern.row > 0:
            behind = rows.index(-pattern.row)
            disorder += (placed[:, group] < count) & (placed[:, behind] > 0)

    adds_disorder = disorder[:, None] > disorder[previous]
    return _Transitions(previous, IMPOSSIBLE * (placed == 0) + MISPLACED * adds_disorder, disorder)
