"""From a request to a plan: fetch and check every input, and make sure that it agrees with the run so far."""

from dataclasses import asdict, replace

from sassy_ray.architectures import RESNET_MODELS, Architecture
from sassy_ray.errors import InputError
from sassy_ray.models.classifier import Classifier
from sassy_ray.models.weights import Weights, imagenet_weights, slot_weights
from sassy_ray.objects import IMAGE_SIZE
from sassy_ray.runs.manifest import DataInfo, Manifest, ModelInfo, WeightsInfo
from sassy_ray.runs.storage import Storage
from sassy_ray.settings import Settings
from sassy_ray.sweep.agreement import refuse_differences, refuse_other_spellings, without_untried_code
from sassy_ray.sweep.inputs import complication_info, dataset_for
from sassy_ray.sweep.options import Request
from sassy_ray.training.bank import Bank
from sassy_ray.training.plan import Plan
from sassy_ray.usercode.definitions import model_code
from sassy_ray.usercode.faults import users_code

PART_TITLES = {
    "pixels": "none",
    "slots": "Slot Attention (frozen)",
    "scene_graphs": "True scene graphs",
    "PerceptualResNet18": "ResNet18",
    "ReasoningResNet18": "ResNet18",
    "SetTransformer": "Set Transformer",
}


def make_plan(request: Request, storage: Storage, existing: Manifest | None) -> Plan:
    settings, (models, conditions, _) = request.settings, request.axes
    # Before any of the user's code runs, as that may change the values it refers to.
    model_codes = {name: model_code(model) for name, model in models.items()}
    complications = {name: complication_info(condition) for name, condition in conditions.items()}

    # Weights come before the data, so that a mistake in them costs no long download.
    uses_slots = request.axes.uses_slots
    slots = slot_weights(settings.slot_weights) if uses_slots else None
    uses_imagenet = any(name in RESNET_MODELS for name in models)
    imagenet = imagenet_weights(settings.imagenet_weights) if uses_imagenet else None
    dataset = dataset_for(settings, list(models.values()))

    infos = {name: _model_info(m, model_codes[name], settings, dataset.classes) for name, m in models.items()}
    if not uses_imagenet and any(info.uses_imagenet_weights for info in infos.values()):
        uses_imagenet, imagenet = True, imagenet_weights(settings.imagenet_weights)

    manifest = Manifest(
        preset=settings.preset,
        data=DataInfo(**asdict(dataset)),
        slot_weights=_weights_info(slots) if uses_slots else None,
        imagenet_weights=_weights_info(imagenet) if uses_imagenet else None,
        precision=settings.precision,
        training=dict(settings.training),
        models=infos,
        complications=complications,
        trials=request.axes.trials,
    )
    if existing:
        refuse_other_spellings(storage, existing, manifest)
        existing = without_untried_code(storage, existing, manifest)
        refuse_differences(storage, existing, manifest)
        manifest = existing.extended(manifest)
    bank = Bank(dataset, slots, settings.slot_draws) if slots else None
    return Plan(storage, manifest, models, conditions, dataset, bank, imagenet)


def _model_info(architecture: Architecture, code: str | None, settings: Settings, classes: int) -> ModelInfo:
    with users_code(f"building the model {architecture.name}"):
        model = Classifier(architecture, classes, seed=0)
        parameters, trainable = model.parameter_counts()
        if code and _learned(model) & _learned(Classifier(architecture, classes, seed=0)):
            raise InputError(
                f"two builds of the model {architecture.name} share weights, so one trial would start from "
                "another's training. Build every module inside the function, or `copy.deepcopy` it there."
            )
    if not trainable:
        raise InputError(f"the model {architecture.name} has no parameters to train.")
    reasoner = type(model.reasoner).__name__
    perception = (
        type(model.perception).__name__ if callable(architecture.perception) else architecture.perception
    )
    if perception == "pixels" and reasoner == "ResNet18":
        perception, reasoner = "ResNet18", "Linear head"
    training = settings.training_for(architecture)
    return ModelInfo(
        title=architecture.title or architecture.name,
        perception=PART_TITLES.get(perception, perception),
        reasoner=PART_TITLES.get(reasoner, reasoner),
        parameters=parameters,
        trainable_parameters=trainable,
        training=training if architecture.sees_pixels else replace(training, image_size=IMAGE_SIZE),
        cosine=architecture.cosine,
        uses_slot_weights=architecture.perception == "slots",
        uses_imagenet_weights=bool(model.resnets()),
        code=code,
    )


def _learned(model: Classifier) -> set[int]:
    """Where the values that training may change lie in memory."""
    tensors = [*(p for p in model.parameters() if p.requires_grad), *model.buffers()]
    return {tensor.data_ptr() for tensor in tensors if tensor.numel()}


def _weights_info(weights: Weights | None) -> WeightsInfo:
    return WeightsInfo(weights.name, weights.digest) if weights else WeightsInfo("none", "none")
