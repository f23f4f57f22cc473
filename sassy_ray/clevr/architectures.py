"""The paper's four models, an oracle beside them, and two models that reason by logic rules.

The functions that build their networks import torch only when they are called.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sassy_ray.clevr.fitters import GivenRules, RuleSearch
from sassy_ray.study.architectures import MODELS, Architecture

if TYPE_CHECKING:
    from torch import nn


def _resnet(classes: int) -> nn.Module:
    from sassy_ray.models.resnet import ResNet18

    return ResNet18(classes)


def _resnet_perception() -> nn.Module:
    from sassy_ray.clevr.models.resnets import PerceptualResNet18

    return PerceptualResNet18()


def _resnet_reasoner(classes: int) -> nn.Module:
    from sassy_ray.clevr.models.resnets import ReasoningResNet18

    return ReasoningResNet18(classes)


def _set_transformer(classes: int) -> nn.Module:
    from sassy_ray.clevr.models.set_transformer import SetTransformer

    return SetTransformer(classes)


def _logic_reasoner(classes: int) -> nn.Module:
    from sassy_ray.clevr.models.logic_reasoner import LogicReasoner

    return LogicReasoner(classes=classes)


PAPER_MODELS = (
    Architecture("pure_resnet18", title="Pure ResNet18", reasoner=_resnet, cosine=False, needs_imagenet=True),
    Architecture(
        "perceptual_resnet18",
        title="Perceptual ResNet18",
        perception=_resnet_perception,
        reasoner=_set_transformer,
        needs_imagenet=True,
    ),
    Architecture(
        "reasoning_resnet18",
        title="Reasoning ResNet18",
        perception="slots",
        reasoner=_resnet_reasoner,
        needs_imagenet=True,
    ),
    Architecture("concept_learner", title="Concept Learner", perception="slots", reasoner=_set_transformer),
)
ORACLE = Architecture(
    "oracle_concept_learner",
    title="Oracle Concept Learner",
    perception="scene_graphs",
    reasoner=_set_transformer,
)
RULE_LEARNER = Architecture(
    "rule_learner",
    title="Rule Learner (ours)",
    perception="soft_slots",
    reasoner=_logic_reasoner,
    fitter=RuleSearch(),
    epochs=1,
    cosine=False,
)
LOGIC_REASONER = Architecture(
    "logic_reasoner",
    title="Logic reasoner (given the rules)",
    perception="soft_slots",
    reasoner=_logic_reasoner,
    fitter=GivenRules(),
    epochs=1,
    cosine=False,
)

# A report sets these beside the paper's figures by their names, so no user's model may take one.
for model in (*PAPER_MODELS, ORACLE):
    MODELS.register(model.name, model, reserved=True)
for model in (RULE_LEARNER, LOGIC_REASONER):
    MODELS.register(model.name, model)
