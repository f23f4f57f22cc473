"""Explanatory interactive learning, by counterexamples (Teso and Kersting 2019).

What must not matter is drawn anew in each object table, so that relying on it costs loss.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sassy_ray.clevr.scenes.objects import ATTRIBUTES, COLUMNS, POSITION, PRESENCE
from sassy_ray.clevr.scenes.patterns import SIDE
from sassy_ray.common.errors import unknown
from sassy_ray.methods.base import Method

if TYPE_CHECKING:
    from torch import Tensor

    from sassy_ray.clevr.scenes.patterns import Traits
    from sassy_ray.clevr.scenes.rules import Rules
    from sassy_ray.inputs.base import Batch
    from sassy_ray.study.spec import TrialSpec
    from sassy_ray.training.loop import Trainer


@dataclass(frozen=True)
class XIL(Method):
    name, title = "xil", "XIL"
    ignore: str = (
        ""  # attributes that matter for no object, such as color or color/material. Else the rules say.
    )
    share: float = 1.0  # of the images in an epoch. 0 is plain training.

    def __post_init__(self) -> None:
        self.require(share=(0, 1))
        for attribute in self.ignored:
            if attribute not in ATTRIBUTES:
                raise unknown("attribute", attribute, ATTRIBUTES)

    @property
    def ignored(self) -> list[str]:
        return self.ignore.replace("colour", "color").split("/") if self.ignore else []

    def forward(self, batch: Batch, trainer: Trainer) -> Tensor:
        return trainer.forward(
            self.counterexamples(batch, trainer.spec.rules) if self.share else batch.inputs
        )

    def counterexamples(self, batch: Batch, rules: Rules | None) -> Tensor:
        import torch

        tables = batch.inputs.clone()
        present = tables[..., PRESENCE] > 0
        free = {attribute: present & (attribute in self.ignored) for attribute in (*ATTRIBUTES, SIDE)}
        classes = rules.classes if rules and not self.ignore else ()
        has_brackets = any(rule.confounded for rule in classes)
        for label, rule in enumerate(classes):
            unclaimed = present & (batch.labels == label)[:, None]
            for pattern in sorted(rule.patterns, key=lambda each: -len(each.required)):
                # The likeliest slot, since perception may have got some of the rule's object wrong.
                fit = (
                    2 * _matches(tables, pattern.required) + _matches(tables, pattern.confounder) + 1
                ) * unclaimed
                slot = unclaimed & (
                    torch.arange(fit.shape[1], device=fit.device) == fit.argmax(1, keepdim=True)
                )
                unclaimed = unclaimed & ~slot
                for attribute in (
                    dict(pattern.confounder) if has_brackets else ATTRIBUTES.keys() - dict(pattern.required)
                ):
                    free[attribute] |= slot
        chosen = torch.rand(len(tables), 1, device=tables.device) < self.share
        for attribute, values in ATTRIBUTES.items():
            drawn = torch.eye(len(values), device=tables.device)[
                torch.randint_like(present, len(values), dtype=torch.long)
            ]
            columns = tables[..., COLUMNS[attribute]]
            columns.copy_(drawn.where((free[attribute] & chosen)[..., None], columns))
        if any(SIDE in dict(each.confounder) for rule in classes for each in rule.patterns):
            across, is_mirrored = tables[..., POSITION.start], torch.rand_like(tables[..., PRESENCE]) < 0.5
            across.copy_((1 - across).where(free[SIDE] & chosen & is_mirrored, across))
        return tables

    def refusal(self, spec: TrialSpec) -> str:
        if not spec.architecture.input.gives_tables:
            return "the model is given no object tables"
        return (
            ""
            if self.ignore or spec.rules
            else "neither --rules nor xil@ignore=ATTRIBUTE says what must not matter"
        )

    def told(self, spec: TrialSpec) -> str:
        return (
            f"that {' and '.join(self.ignored)} must not matter"
            if self.ignore
            else f"the rules: {spec.rules}"
        )


def _matches(tables: Tensor, traits: Traits) -> Tensor | int:
    """How many of the traits each object has."""
    return sum(
        ((tables[..., POSITION.start] < 0.5) == (value == "left")).float()
        if attribute == SIDE
        else tables[..., COLUMNS[attribute].start + ATTRIBUTES[attribute].index(value)]
        for attribute, value in traits
    )


METHOD = XIL()
