"""Class rules as a differentiable program on the slots' probabilities."""

import json
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sassy_ray.clevr.models.matching import FLOOR, SlotMatcher
from sassy_ray.clevr.scenes.objects import describe
from sassy_ray.clevr.scenes.patterns import Pattern
from sassy_ray.clevr.scenes.rule_file import load_rules
from sassy_ray.clevr.scenes.rules import Rules


class LogicReasoner(nn.Module):
    """Takes object tables, (batch, slots, 19), to a logit for each class: the log probability of its rule.

    That is the probability of the likeliest way to give each of the rule's objects a slot of its own. On true
    tables it is 1 where the rule holds, and else under a half. Given several draws of each image,
    (batch, draws, slots, 19), it takes the mean of their probabilities.

    Parameters
    ----------
    rules
        The path of a rule file, or the name of built-in rules.
    classes
        The number of classes, if no rules are given yet.

    Example
    -------
    >>> LogicReasoner("clevr-hans3")(torch.rand(2, 10, 19)).shape
    torch.Size([2, 3])
    """

    report_title = "Logic program"

    def __init__(self, rules: str | Rules | None = None, classes: int = 0) -> None:
        super().__init__()
        if isinstance(rules, str):
            rules = load_rules(rules)
        self.adopt(rules.tables if rules else [{"objects": []}] * classes)

    def adopt(self, classes: Sequence[dict[str, Any]]) -> None:
        """Take these classes' rules, written as in a rule file. Further keys are kept with the weights."""
        # The order of a module's attributes is part of the fingerprint of any user's code that holds it.
        self.classes = list(classes)
        self.rules = Rules.of_tables(classes)

    def get_extra_state(self) -> Tensor:
        """Put the rules in the state dict as JSON bytes, since a weights file holds only tensors."""
        return torch.tensor(list(json.dumps(self.classes).encode()), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        self.adopt(json.loads(bytes(state.tolist())))

    def forward(self, tables: Tensor) -> Tensor:
        holds = self.log_probabilities(tables)
        logits = holds.clone()
        for label, rule in enumerate(self.rules.classes):
            if rule.also_class is not None:  # a scene that meets both rules is not of the other class
                logits[:, rule.also_class] += (1 - holds[:, label].exp()).clamp(FLOOR).log()
        return logits

    def log_probabilities(self, tables: Tensor) -> Tensor:
        """Return the log probability that each class's rule holds, (batch, classes).

        A class without a rule gets what a single wrong word would.
        """
        if tables.ndim == 4:
            batch, draws = tables.shape[:2]
            of_each_draw = self.log_probabilities(tables.flatten(0, 1)).unflatten(0, (batch, draws))
            return of_each_draw.logsumexp(1) - math.log(draws)

        matcher = SlotMatcher(tables)
        columns = []
        for rule in self.rules.classes:
            if rule.patterns:
                columns.append(matcher.best_score(rule.patterns))
            else:
                columns.append(tables.new_full([len(tables)], math.log(FLOOR), dtype=torch.float32))
        return torch.stack(columns, 1)

    def clearest_draw(self, seen: Tensor, label: int) -> Tensor:
        """Of one image's table, or of its several draws, return the table that best meets a class's rule."""
        draws = seen.reshape(-1, *seen.shape[-2:])
        return draws[self.log_probabilities(draws)[:, label].argmax()]

    def witnesses(self, table: Tensor, label: int) -> list[tuple[Pattern, int]]:
        """List each object of a class's rule with the slot that it takes in one table, (slots, 19)."""
        patterns = self.rules.classes[label].patterns
        if not patterns:
            return []
        return SlotMatcher(table[None].detach()).best_slots(patterns)

    def describe_answer(self, seen: Tensor, label: int) -> dict[str, Any]:
        """Return what a prediction adds about why one image is of this class: the rule, and what meets it.

        A slot that the rule took is listed even if Slot Attention doubts that it holds an object.
        """
        table = self.clearest_draw(seen, label)
        taken = {slot: pattern.text() for pattern, slot in self.witnesses(table, label)}
        objects = []
        for slot, row in enumerate(table.cpu().numpy()):
            least_presence = 0 if slot in taken else 0.5
            for thing in describe(row[None], least_presence):
                objects.append(thing | {"meets": taken.get(slot)})
        probability = self.log_probabilities(seen[None])[0, label].exp().item()
        return {"objects": objects, "rule": str(self.rules.classes[label]), "rule_probability": probability}
