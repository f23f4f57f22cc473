"""Builds a model once before its trials, to check it and to say what it is."""

from typing import Any

from sassy_ray.common.errors import InputError
from sassy_ray.models import timm_hub
from sassy_ray.models.backbones import feature_shape, frozen
from sassy_ray.models.weights import SLOT_WEIGHTS, store_tensors
from sassy_ray.runs.manifest import ModelInfo
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.settings import Training
from sassy_ray.training.classifier import Classifier, perception_of
from sassy_ray.usercode.faults import users_code

PART_TITLES = dict.fromkeys(["PerceptualResNet18", "ReasoningResNet18"], "ResNet18")
PART_TITLES |= {
    "SetTransformer": "Set Transformer",
    "LinearHead": "Linear head",
    "LogicReasoner": "Logic program",
}


def model_info(architecture: Architecture, code: str | None, training: Training, classes: int) -> ModelInfo:
    name, size, features, unlearned = architecture.name, training.image_size, list[int](), 0
    backbone = timm_hub.fetch(architecture.timm) if architecture.timm else None
    with users_code(f"building the model {name} for images of {size} pixels"):
        if architecture.frozen:
            module = frozen(architecture.perception, size, None)
            backbone = backbone or store_tensors(type(module).__name__, module.state_dict())
            features, unlearned = (
                feature_shape(module, size, name),
                sum(p.numel() for p in module.parameters()),
            )
        elif not architecture.reasoner:
            features = feature_shape(perception_of(architecture, size, {}), size, name)
        model = Classifier(architecture, classes, 0, {}, size, features)
        parameters, trainable = model.parameter_counts()
        if code and _learned(model) & _learned(Classifier(architecture, classes, 0, {}, size, features)):
            raise InputError(
                f"two builds of the model {name} share weights, so one trial would start from "
                "another's training. Build every module inside the function, or `copy.deepcopy` it there."
            )
    if not trainable and not architecture.goes_by_rules:
        raise InputError(f"the model {name} has no parameters to train.")
    perception, reasoner = type(model.perception).__name__, type(model.reasoner).__name__
    perception = perception if architecture.has_backbone else architecture.input.title
    if backbone:
        perception = backbone.name + " (frozen)" * architecture.frozen
    if (perception, reasoner) == ("none", "ResNet18"):
        perception, reasoner = "ResNet18", "Linear head"
    return ModelInfo(
        title=name,
        perception=PART_TITLES.get(perception, perception),
        reasoner=PART_TITLES.get(reasoner, reasoner),
        parameters=parameters + unlearned,
        trainable_parameters=trainable,
        training=training,
        cosine=architecture.cosine,
        uses_slot_weights=architecture.input.pretrained == SLOT_WEIGHTS,
        uses_imagenet_weights=bool(model.resnets()),
        code=code,
        backbone=backbone,
        features=features,
    )


def _learned(model: Any) -> set[int]:
    """Where the values that training may change lie in memory."""
    tensors = [*(p for p in model.parameters() if p.requires_grad), *model.buffers()]
    return {tensor.data_ptr() for tensor in tensors if tensor.numel()}
