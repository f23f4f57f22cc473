"""The inputs of a sweep that can be read without torch, which takes seconds to import."""

from dataclasses import replace

from sassy_ray.architectures import Architecture
from sassy_ray.data.complications import Condition
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import prepare
from sassy_ray.errors import InputError
from sassy_ray.models.weight_files import imagenet_file, recall, slot_file
from sassy_ray.runs.manifest import ComplicationInfo, Manifest, PartInfo
from sassy_ray.scenes.dataset import builtin
from sassy_ray.settings import Rendered, Settings
from sassy_ray.sweep.options import Request
from sassy_ray.usercode.definitions import complication_code, model_code


def dataset_for(settings: Settings, models: list[Architecture]) -> Dataset:
    sizes = settings.image_sizes(models)
    if isinstance(settings.data, Rendered):
        dataset = replace(prepare(builtin(*settings.data), sizes), name="built-in scenes")
    else:
        dataset = prepare(settings.data, sizes)
    for model in models:
        for split in SPLITS if model.perception == "scene_graphs" else ():
            if dataset.split(split).tables is None:
                raise InputError(
                    f"{model.name} perceives from scene graphs, and the {split} split of {settings.data} "
                    "does not have one for every image. Add them, or leave the model out with --models."
                )
    return dataset


def complication_info(condition: Condition) -> ComplicationInfo:
    parts = [PartInfo(c.name, strength, c.meaning, complication_code(c)) for c, strength in condition.parts]
    return ComplicationInfo(condition.title, parts)


def are_the_runs(request: Request, run: Manifest) -> bool:
    """Whether the code, titles, weights and data are known to be the run's. If not, a plan tells why."""
    settings, (models, conditions, _) = request.settings, request.axes
    for name, model in models.items():
        if (run.models[name].code, run.models[name].title) != (model_code(model), model.title or name):
            return False
    if any(run.complications[name] != complication_info(c) for name, c in conditions.items()):
        return False
    slots = run.slot_weights if any(run.models[name].uses_slot_weights for name in models) else None
    if slots and recall(slot_file(settings.slot_weights)) != slots.digest:
        return False
    if run.imagenet_weights and any(run.models[name].uses_imagenet_weights for name in models):
        source = settings.imagenet_weights
        if (source if source == "none" else recall(imagenet_file(source))) != run.imagenet_weights.digest:
            return False
    return dataset_for(settings, list(models.values())).digest == run.data.digest
