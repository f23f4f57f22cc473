"""Explanatory interactive learning, by counterexamples (Teso and Kersting 2019).

What must not matter is drawn anew in each object table, so that relying on it costs loss.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from sassy_ray.clevr.scenes.objects import ATTRIBUTES, COLUMNS, POSITION, PRESENCE
from sassy_ray.clevr.scenes.patterns import SIDE, Pattern, Traits
from sassy_ray.clevr.scenes.rules import ClassRule, Rules
from sassy_ray.common.errors import unknown
from sassy_ray.inputs.base import Batch, input_of
from sassy_ray.methods.base import Method, TrainerView, register
from sassy_ray.study.fitter import TOLD_RULES
from sassy_ray.study.setup import TrialSetup

if TYPE_CHECKING:
    from torch import Tensor

ACROSS = POSITION.start  # the column of an object's position from left (0) to right (1)


@dataclass(frozen=True)
class XIL(Method):
    """Trains on tables in which the confounders, or the attributes to `ignore`, are random."""

    name = "xil"
    title = "XIL"

    ignore: str = ""  # attributes that matter for no object, as in color/material. If empty, the rules say.
    share: float = 1.0  # of the images in an epoch that are changed. 0 is plain training.

    def __post_init__(self) -> None:
        self.require(share=(0, 1))
        for attribute in self.ignored:
            if attribute not in ATTRIBUTES:
                raise unknown("attribute", attribute, ATTRIBUTES)

    @property
    def ignored(self) -> list[str]:
        """The attributes that `ignore` names."""
        if not self.ignore:
            return []
        return self.ignore.replace("colour", "color").split("/")

    def forward(self, batch: Batch, trainer: TrainerView) -> Tensor:
        if self.share == 0:
            return trainer.forward(batch.inputs)
        rules = _parsed(json.dumps(trainer.spec.rules)) if trainer.spec.rules else None
        return trainer.forward(self.counterexamples(batch, rules))

    def counterexamples(self, batch: Batch, rules: Rules | None) -> Tensor:
        """Return the batch's tables with what must not matter drawn anew, in `share` of them."""
        import torch

        tables = batch.inputs.clone()
        class_rules = rules.classes if rules and not self.ignore else ()
        free = self._free_slots(tables, batch.labels, class_rules)
        is_changed = torch.rand(len(tables), 1, device=tables.device) < self.share
        for attribute in ATTRIBUTES:
            _redraw(tables, attribute, free[attribute] & is_changed)
        if _confounds_side(class_rules):
            _mirror_half(tables, free[SIDE] & is_changed)
        return tables

    def _free_slots(self, tables: Tensor, labels: Tensor, rules: Sequence[ClassRule]) -> dict[str, Tensor]:
        """Return, for each attribute, the (images, slots) mask of the objects in which it must not matter."""
        import torch

        present = tables[..., PRESENCE] > 0
        free = {attribute: torch.zeros_like(present) for attribute in (*ATTRIBUTES, SIDE)}
        for attribute in self.ignored:
            free[attribute] |= present

        has_confounders = any(rule.confounded for rule in rules)
        for label, rule in enumerate(rules):
            unclaimed = present & (labels == label)[:, None]
            most_specific_first = sorted(rule.patterns, key=lambda pattern: -len(pattern.required))
            for pattern in most_specific_first:
                slot = _likeliest_slot(tables, pattern, unclaimed)
                unclaimed = unclaimed & ~slot
                if has_confounders:
                    attributes = set(dict(pattern.confounder))
                else:
                    attributes = set(ATTRIBUTES) - set(dict(pattern.required))
                for attribute in attributes:
                    free[attribute] |= slot
        return free

    def refusal(self, spec: TrialSetup) -> str:
        if not input_of(spec.architecture).gives_tables:
            return "the model is given no object tables"
        if not self.ignore and not spec.rules:
            return "neither --rules nor xil@ignore=ATTRIBUTE says what must not matter"
        return ""

    def told(self, spec: TrialSetup) -> str:
        if self.ignore:
            return f"that {' and '.join(self.ignored)} must not matter"
        if spec.rules:
            return f"{TOLD_RULES}{Rules.of_tables(spec.rules)}"
        return ""


@cache
def _parsed(rules_as_json: str) -> Rules:
    """Parse a trial's rules once, and not in every step."""
    return Rules.of_tables(json.loads(rules_as_json))


def _confounds_side(rules: Sequence[ClassRule]) -> bool:
    """Tell whether any rule's confounder is the side that an object stands on."""
    patterns = [pattern for rule in rules for pattern in rule.patterns]
    return any(SIDE in dict(pattern.confounder) for pattern in patterns)


def _likeliest_slot(tables: Tensor, pattern: Pattern, unclaimed: Tensor) -> Tensor:
    """Mask the unclaimed slot that fits a pattern best. Perception may have got some of the object wrong."""
    import torch

    fit = (2 * _matches(tables, pattern.required) + _matches(tables, pattern.confounder) + 1) * unclaimed
    slots = torch.arange(fit.shape[1], device=fit.device)
    return unclaimed & (slots == fit.argmax(1, keepdim=True))


def _matches(tables: Tensor, traits: Traits) -> Tensor | int:
    """Count how many of the traits each object has."""
    count: Tensor | int = 0
    for attribute, value in traits:
        if attribute == SIDE:
            is_left = tables[..., ACROSS] < 0.5
            count = count + (is_left == (value == "left")).float()
        else:
            count = count + tables[..., COLUMNS[attribute].start + ATTRIBUTES[attribute].index(value)]
    return count


def _redraw(tables: Tensor, attribute: str, mask: Tensor) -> None:
    """Give the masked objects a random value of an attribute, in place."""
    import torch

    choices = len(ATTRIBUTES[attribute])
    values = torch.randint_like(mask, choices, dtype=torch.long)
    one_hots = torch.eye(choices, device=tables.device)[values]
    columns = tables[..., COLUMNS[attribute]]
    columns.copy_(one_hots.where(mask[..., None], columns))


def _mirror_half(tables: Tensor, mask: Tensor) -> None:
    """Move each masked object to the other side with a probability of a half, in place."""
    import torch

    across = tables[..., ACROSS]
    is_mirrored = torch.rand_like(tables[..., PRESENCE]) < 0.5
    across.copy_((1 - across).where(mask & is_mirrored, across))


register(XIL())
