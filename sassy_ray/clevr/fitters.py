"""How the two models that reason by rules get theirs. Neither takes a gradient step, or another method."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sassy_ray.methods.base import Method

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer

    from sassy_ray.study.settings import Training
    from sassy_ray.study.spec import TrialSpec
    from sassy_ray.training.loop import Trainer


class GivenRules(Method):
    name = "erm"

    def classes(self, trainer: Trainer) -> list[dict[str, Any]]:
        return trainer.spec.rules.tables if trainer.spec.rules else []

    def start_epoch(self, trainer: Trainer) -> None:
        (reasoner,) = trainer.network.children()
        reasoner.adopt(self.classes(trainer))  # type: ignore[operator]

    def order(self, rng: np.random.Generator, trainer: Trainer) -> np.ndarray:
        return np.zeros(0, np.int64)

    def optimizer(self, parameters: list[nn.Parameter], training: Training) -> Optimizer:
        from torch.optim import SGD

        return SGD([{"params": []}])

    def refusal(self, spec: TrialSpec) -> str:
        return "" if spec.rules else "the data's rules are not known, and --rules does not give them"

    def told(self, spec: TrialSpec) -> str:
        return f"the rules: {spec.rules}"


class LearnedRules(GivenRules):
    def classes(self, trainer: Trainer) -> list[dict[str, Any]]:
        from sassy_ray.clevr.logic.learning import learn, with_fit

        train, val = (
            (feed.inputs(feed.put(np.arange(len(feed)))).cpu().numpy(), feed.labels.cpu().numpy())
            for feed in (trainer.feeds["train"], trainer.feeds["val"])
        )
        return with_fit(learn(*train, trainer.spec.dataset.classes, trainer.spec.trial.seed), *val)

    def refusal(self, spec: TrialSpec) -> str:
        return ""

    def told(self, spec: TrialSpec) -> str:
        return ""


BY_MODEL = {"logic_reasoner": GivenRules(), "rule_learner": LearnedRules()}
