"""Class rules as a differentiable program on the slots' probabilities."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sassy_ray.clevr.scenes.objects import ATTRIBUTES, COLUMNS, POSITION, PRESENCE
from sassy_ray.clevr.scenes.patterns import SIDE, Pattern
from sassy_ray.clevr.scenes.rule_file import load_rules
from sassy_ray.clevr.scenes.rules import Rules

FLOOR = 1e-4  # of a word's probability, so that a rule that fails by one word beats one that fails by two
BLUR = 0.2 / 8  # of a perceived position, in the table's units
IMPOSSIBLE = -1e4  # a log probability
MISPLACED = math.log(0.49)  # the most for an object on the wrong side of a line


class LogicReasoner(nn.Module):
    """(batch, slots, 19) tables to a logit for each class: the log probability of its rule.

    That is the probability of the likeliest way to give each of the rule's objects a slot of its own. On true
    tables it is 1 where the rule holds, and else under a half. `rules` is a rule file or a built-in name.
    """

    def __init__(self, rules: str | Rules | None = None, classes: int = 0) -> None:
        super().__init__()
        known = load_rules(rules) if isinstance(rules, str) else rules
        self.adopt(known.tables if known else [{"objects": []}] * classes)

    def adopt(self, classes: Sequence[dict[str, Any]]) -> None:
        """Classes as a rule file has them. Any further keys are kept with the weights."""
        self.classes, self.rules = list(classes), Rules.of_tables(classes)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(json.dumps(self.classes).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.adopt(json.loads(bytes(state.tolist())))

    def forward(self, tables: Tensor) -> Tensor:
        logits = (held := self.log_probabilities(tables)).clone()
        for label, rule in enumerate(self.rules.classes):
            if rule.also_class is not None:  # a scene that meets both is not the other's
                logits[:, rule.also_class] += (1 - held[:, label].exp()).clamp(FLOOR).log()
        return logits

    def log_probabilities(self, tables: Tensor) -> Tensor:
        """(batch, classes), that each rule holds. A class without one gets what a single wrong word would."""
        slots, floor = _Slots(tables), tables.new_full([len(tables)], math.log(FLOOR), dtype=torch.float32)
        return torch.stack(
            [
                slots.best(rule.patterns, slots.fits(rule.patterns)) if rule.patterns else floor
                for rule in self.rules.classes
            ],
            1,
        )

    def witnesses(self, table: Tensor, label: int) -> list[tuple[Pattern, int]]:
        """For one (slots, 19) table, the slot that each of a rule's objects takes."""
        slots, patterns = _Slots(table[None].detach()), self.rules.classes[label].patterns
        if not patterns:
            return []
        with torch.enable_grad():  # only the best way gets a gradient
            (used,) = torch.autograd.grad(
                slots.best(patterns, fits := slots.fits(patterns).requires_grad_()), fits
            )
        groups = list(Counter(patterns))
        return [(groups[group], int(slots.order[0, slot])) for group, slot in used[0].T.nonzero().tolist()]


class _Slots:
    """Tables with their rows from the front to the back, and each word's log probability."""

    def __init__(self, tables: Tensor) -> None:
        self.order = tables[..., POSITION.start + 1].argsort(dim=1, descending=True, stable=True)
        tables = tables.float().take_along_dim(self.order[..., None], 1)
        across, depth = tables[..., POSITION.start] - 0.5, tables[..., POSITION.start + 1]
        self.gaps = -depth.diff(dim=1, prepend=depth[:, :1])
        self.presence = tables[..., PRESENCE].clamp(FLOOR).log()
        wrong = MISPLACED - (across.abs() / BLUR).clamp(max=-math.log(FLOOR))
        self.words = {(SIDE, "left"): wrong * (across >= 0), (SIDE, "right"): wrong * (across < 0)}
        for attribute, values in ATTRIBUTES.items():
            scores = tables[..., COLUMNS[attribute]]
            logs = (scores / scores.sum(2, keepdim=True).clamp(FLOOR)).clamp(FLOOR).log()
            self.words |= {(attribute, value): logs[..., n] for n, value in enumerate(values)}

    def fits(self, patterns: Sequence[Pattern]) -> Tensor:
        """(batch, slots, descriptions)"""
        return torch.stack(
            [sum(map(self.words.__getitem__, p.required), self.presence) for p in Counter(patterns)], 2
        )

    def best(self, patterns: Sequence[Pattern], fits: Tensor) -> Tensor:
        """Viterbi over the slots. A state counts the objects of each description that have one so far."""
        groups, device = Counter(patterns), fits.device
        filled = torch.cartesian_prod(*(torch.arange(n + 1) for n in groups.values())).view(-1, len(groups))
        strides = [
            math.prod(n + 1 for n in list(groups.values())[place + 1 :]) for place in range(len(groups))
        ]
        before = (torch.arange(len(filled))[:, None] - torch.tensor(strides)).clamp(
            0
        )  # (states, descriptions)
        # A row is out of order while one of its objects has a slot, and one that must be in front has none.
        disorder, rows = torch.zeros(len(filled)), [each.row for each in groups]
        for place, (each, count) in enumerate(groups.items()):
            if each.row > 0:
                disorder += (filled[:, place] < count) & (filled[:, rows.index(-each.row)] > 0)
        steps = IMPOSSIBLE * (filled == 0) + MISPLACED * (disorder[:, None] > disorder[before])
        before, steps, disorder = before.to(device), steps.to(device), disorder.to(device)

        scores = fits.new_full((len(fits), len(filled)), IMPOSSIBLE)
        scores[:, 0] = 0
        for slot in range(fits.shape[1]):
            scores = scores - disorder * self.gaps[:, slot, None] / BLUR
            taken = scores[:, before] + steps + fits[:, slot, None]
            scores = torch.cat([scores[..., None], taken], 2).max(2).values
        return scores[:, -1]
