"""What an architecture is, and the built-in ones. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.study.spaces import Space, check_space
from sassy_ray.study.trial import check_name

if TYPE_CHECKING:
    from torch import nn

    from sassy_ray.inputs.base import Input

PERCEPTIONS = ("pixels", "slots", "soft_slots", "scene_graphs", "features")  # each is a file in inputs/


@dataclass(frozen=True)
class Architecture:
    """A perception that looks at an image, followed by a reasoner that names its class."""

    name: str
    _: KW_ONLY
    # Given the number of classes, builds a module from what the perception gives to one logit per class.
    # None is a linear head, for a perception that gives features.
    reasoner: Callable[[int], nn.Module] | None = None
    # "pixels": the reasoner is the whole model, and gets (batch, 3, size, size) images in [-1, 1].
    # "slots": frozen Slot Attention gives binarised (batch, 10, 19) object tables, through the slot bank.
    # "soft_slots": the first draw of those tables, with probabilities in place of 0 and 1.
    # "scene_graphs": the true object tables, their rows shuffled.
    # A function: builds a module that takes images and is trained with the reasoner.
    # "timm/NAME": that pre-trained model's pooled features, likewise.
    perception: str | Callable[[], nn.Module] = "pixels"
    title: str = ""  # in tables; the name if empty
    cosine: bool = True  # anneal the learning rate; False keeps it constant
    gpu_fraction: float = 0.25  # a trial's share of a GPU. Left out, it follows the card's memory.
    cpus: int = 1  # a trial's cores and threads
    frozen: bool = False  # the perception's features are computed once, and only the reasoner trains
    # Each of these that is set holds for this model, whatever the preset and the options say.
    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    image_size: int | None = None
    patience: int | None = None
    optimizer: str | None = None
    weight_decay: float | None = None
    augment: str | None = None
    space: Space | None = field(
        default=None, compare=False
    )  # that a search draws from; None is the usual one

    def __post_init__(self) -> None:
        check_name("model", self.name)
        check_space({} if self.space is None else self.space)
        if not self.has_backbone and self.perception not in (
            named := [p for p in PERCEPTIONS if p != "features"]
        ):
            raise unknown("perception", str(self.perception), [*named, "timm/NAME"])
        if not self.has_backbone and (self.frozen or not self.reasoner):
            raise InputError(
                f"{self.name}: give it a reasoner, and leave out frozen. "
                "Only a perception that is a function or "
                "a timm model can be frozen, or do with a linear head."
            )
        for part in (self.reasoner, self.perception):
            if hasattr(part, "state_dict") and not isinstance(part, type):
                raise InputError(
                    f"{self.name}: every trial builds its own model, so pass the class "
                    f"{type(part).__name__} or a function that builds one, not an instance."
                )
        if not 0 < self.gpu_fraction <= 1 or not isinstance(self.cpus, int) or self.cpus < 1:
            raise InputError(f"{self.name}: gpu_fraction must be in (0, 1] and cpus a whole number from 1.")

    @property
    def input(self) -> Input:
        kind = "features" if self.frozen else "pixels" if self.has_backbone else self.perception
        home = "inputs" if kind in ("pixels", "features") else "clevr.inputs"
        return import_module(f"sassy_ray.{home}.{kind}").INPUT

    @property
    def timm(self) -> str:
        """Its perception's name, if that is one of timm's."""
        return (
            self.perception
            if isinstance(self.perception, str) and self.perception.startswith("timm/")
            else ""
        )

    @property
    def has_own_share(self) -> bool:
        """Whether a user gave its `gpu_fraction`. By identity, since they may give the default's value."""
        return self.gpu_fraction is not Architecture.gpu_fraction and self is not built_in(self.name)

    @property
    def has_backbone(self) -> bool:
        return bool(self.timm) or callable(self.perception)

    @property
    def goes_by_rules(self) -> bool:
        """Whether it is one of the built-in two that take no gradient step."""
        return self.reasoner is _logic

    @property
    def sees_pixels(self) -> bool:
        """Whether the trained part takes images."""
        return not self.frozen and (self.perception == "pixels" or self.has_backbone)


# Users' pickles and fingerprints may hold the names of these four.
def _resnet(classes: int) -> nn.Module:
    from sassy_ray.models.resnet import ResNet18

    return ResNet18(classes)


def _resnet_perception() -> nn.Module:
    from sassy_ray.models.resnet import PerceptualResNet18

    return PerceptualResNet18()


def _resnet_reasoner(classes: int) -> nn.Module:
    from sassy_ray.models.resnet import ReasoningResNet18

    return ReasoningResNet18(classes)


def _set_transformer(classes: int) -> nn.Module:
    from sassy_ray.clevr.models.set_transformer import SetTransformer

    return SetTransformer(classes)


def _logic(classes: int) -> nn.Module:
    from sassy_ray.clevr.models.logic_reasoner import LogicReasoner

    return LogicReasoner(classes=classes)


_on_tables = partial(Architecture, perception="slots", reasoner=_set_transformer, gpu_fraction=0.125)
PAPER_MODELS = (
    Architecture("pure_resnet18", title="Pure ResNet18", reasoner=_resnet, cosine=False),
    Architecture(
        "perceptual_resnet18",
        title="Perceptual ResNet18",
        perception=_resnet_perception,
        reasoner=_set_transformer,
    ),
    _on_tables("reasoning_resnet18", title="Reasoning ResNet18", reasoner=_resnet_reasoner),
    _on_tables("concept_learner", title="Concept Learner"),
)
ORACLE = _on_tables("oracle_concept_learner", title="Oracle Concept Learner", perception="scene_graphs")
BUILT_IN_MODELS = {architecture.name: architecture for architecture in (*PAPER_MODELS, ORACLE)}
_by_rules = partial(_on_tables, perception="soft_slots", reasoner=_logic, epochs=1, cosine=False)
# These came after the first release, so a user's own model of the same name hides them.
RULE_LEARNER = _by_rules("rule_learner", title="Rule Learner (ours)")
LOGIC_REASONER = _by_rules("logic_reasoner", title="Logic reasoner (given the rules)")
RULE_MODELS = {architecture.name: architecture for architecture in (RULE_LEARNER, LOGIC_REASONER)}
RESNET_MODELS = [name for name in BUILT_IN_MODELS if name.endswith("_resnet18")]  # need ImageNet weights


@cache
def built_in(name: str) -> Architecture | None:
    """Also `timm/NAME` and `frozen:timm/NAME`, whether or not timm knows the name."""
    backbone = name.removeprefix("frozen:")
    if not backbone.startswith("timm/") or "+" in name:
        return (BUILT_IN_MODELS | RULE_MODELS).get(name)
    title, is_frozen = backbone.removeprefix("timm/").partition(".")[0], backbone != name
    title = f"Frozen {title}" if is_frozen else f"Fine-tuned {title}"
    return Architecture(
        name, perception=backbone, frozen=is_frozen, title=title, gpu_fraction=0.125 if is_frozen else 0.25
    )
