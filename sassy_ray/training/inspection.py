"""Builds a model once before its trials, to check it and to describe it for the manifest."""

from functools import partial
from typing import NamedTuple

from torch import nn

from sassy_ray.common.errors import InputError
from sassy_ray.config.rows import Row
from sassy_ray.models import timm_hub
from sassy_ray.models.backbones import feature_shape, frozen
from sassy_ray.models.probing import behaviour_of
from sassy_ray.models.weights import PRETRAINED, Weights, store_tensors
from sassy_ray.runs.manifest import ModelInfo
from sassy_ray.study.architectures import Architecture
from sassy_ray.training.classifier import Classifier, LinearHead, perception_of
from sassy_ray.training.isolated import run_isolated
from sassy_ray.usercode.faults import users_code


class _BackboneFacts(NamedTuple):
    features: list[int]  # the shape that it gives for one image. Empty where nothing depends on that.
    frozen_parameters: int  # which a Classifier leaves out
    behaviour: list[float]  # of a user's frozen module


def model_info(row: Row, code: str | None, classes: int) -> ModelInfo:
    """Describe a row's model, or refuse one that cannot train. `code` is a user's model's fingerprint."""
    architecture = row.architecture
    name = architecture.name
    size = row.training.image_size
    backbone = timm_hub.fetch(architecture.timm) if architecture.timm else None
    facts = _BackboneFacts([], 0, [])

    with users_code(_building(architecture, size)):
        if architecture.frozen and backbone is None:
            module = frozen(architecture.perception, size, None)
            backbone = store_tensors(type(module).__name__, module.state_dict())
        if architecture.frozen or not architecture.reasoner:
            facts = run_isolated(partial(_backbone_facts, architecture, size, backbone), architecture)

        build = partial(Classifier, architecture, classes, seed=0, size=size, features=facts.features)
        model = build()
        parameters, trainable = model.parameter_counts()
        if code and _share_weights(model, build()):
            raise InputError(
                f"two builds of the model {name} share weights, so one trial would start from "
                "another's training. Build every module inside the function, or `copy.deepcopy` it there."
            )
    if not trainable and not architecture.fitter:
        raise InputError(f"the model {name} has no parameters to train.")

    perception, reasoner = _part_titles(row, model, backbone)
    return ModelInfo(
        title=name,
        perception=perception,
        reasoner=reasoner,
        parameters=parameters + facts.frozen_parameters,
        trainable_parameters=trainable,
        training=row.training,
        cosine=architecture.cosine,
        pretrained=_weights_options(row, model),
        code=code,
        backbone=backbone,
        features=facts.features,
        behaviour=facts.behaviour,
    )


def _building(architecture: Architecture, size: int) -> str:
    return f"building the model {architecture.name} for images of {size} pixels"


def _backbone_facts(architecture: Architecture, size: int, weights: Weights | None) -> _BackboneFacts:
    """Build a model's backbone, and run it on blank images. Weights that do not fit the size show here."""
    with users_code(_building(architecture, size)):
        if architecture.frozen:
            module = frozen(architecture.perception, size, weights)
            frozen_parameters = sum(parameter.numel() for parameter in module.parameters())
        else:
            module = perception_of(architecture, size, {})
            frozen_parameters = 0
        shape = feature_shape(module, size, architecture.name)
        return _BackboneFacts(shape, frozen_parameters, _behaviour(architecture, size, weights))


def _behaviour(architecture: Architecture, size: int, weights: Weights | None) -> list[float]:
    """Record what a user's frozen module computes. The record is empty if two builds of it disagree."""
    if architecture.timm or not architecture.frozen:
        return []
    first, second = (behaviour_of(frozen(architecture.perception, size, weights), size) for _ in range(2))
    return first if first == second else []


def _share_weights(one: nn.Module, other: nn.Module) -> bool:
    return not _changing_addresses(one).isdisjoint(_changing_addresses(other))


def _changing_addresses(model: nn.Module) -> set[int]:
    """Return where in memory the values lie that training may change."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return {tensor.data_ptr() for tensor in [*trainable, *model.buffers()] if tensor.numel()}


def _weights_options(row: Row, model: Classifier) -> list[str]:
    """Name the options whose weights the model starts from: its input's, and then its own networks'."""
    options = [row.input.pretrained.setting] if row.input.pretrained else []
    for setting, pretrained in PRETRAINED.items():
        if setting not in options and pretrained.networks_in(model):
            options.append(setting)
    return options


def _part_titles(row: Row, model: Classifier, backbone: Weights | None) -> tuple[str, str]:
    """Put a model's perception and its reasoner in words, for the report."""
    architecture = row.architecture
    reasoner = _title(model.reasoner)
    if backbone and architecture.frozen:
        return f"{backbone.name} (frozen)", reasoner
    if backbone:
        return backbone.name, reasoner
    if architecture.has_backbone:
        return _title(model.perception), reasoner
    if architecture.perception == "pixels" and type(model.reasoner).__name__ == "ResNet18":
        return reasoner, LinearHead.report_title  # its body perceives, and its last layer reasons
    return row.input.title, reasoner


def _title(module: nn.Module) -> str:
    """Return the `report_title` of a module's class, which a subclass does not inherit, or else its name."""
    kind = type(module)
    return vars(kind).get("report_title", kind.__name__)
