"""How the two models that reason by logic rules get theirs: one is given them, and the other searches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from sassy_ray.clevr.scenes.objects import first_draw
from sassy_ray.clevr.scenes.rules import Rules
from sassy_ray.study.fitter import TOLD_RULES, FitTask, Fitter

if TYPE_CHECKING:
    from torch import nn

    from sassy_ray.clevr.models.logic_reasoner import LogicReasoner

# Slot Attention's errors depend on its noise. Twice as many draws gain nothing more.
COMBINED_DRAWS = 16


class GivenRules(Fitter):
    """Hands a LogicReasoner the classes' known rules. It looks at no image."""

    name = "given_rules"
    takes_rules = True
    combined_draws = COMBINED_DRAWS

    def fit(self, reasoner: nn.Module, task: FitTask) -> None:
        # The weights file holds the rules' text, so they are put in their one spelling first.
        cast("LogicReasoner", reasoner).adopt(Rules.of_tables(task.rules).tables)

    def told(self, rules: list[dict[str, Any]]) -> str:
        return f"{TOLD_RULES}{Rules.of_tables(rules)}"


class RuleSearch(Fitter):
    """Learns a LogicReasoner's rules from train, and notes beside each how well it fits val.

    Both go by each image's first draw, since the evidence counts every scene once.
    """

    name = "rule_search"
    combined_draws = COMBINED_DRAWS

    def fit(self, reasoner: nn.Module, task: FitTask) -> None:
        from sassy_ray.clevr.logic.learning import learn, with_fit

        learned = learn(first_draw(task.train.inputs), task.train.labels, task.classes, task.seed)
        cast("LogicReasoner", reasoner).adopt(with_fit(learned, first_draw(task.val.inputs), task.val.labels))
