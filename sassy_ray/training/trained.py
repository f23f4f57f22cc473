"""A finished trial's model, loaded from its run and ready for images."""

import sysconfig
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn

from sassy_ray.clevr.models.logic_reasoner import LogicReasoner
from sassy_ray.clevr.scenes.objects import describe
from sassy_ray.common.errors import InputError, unknown
from sassy_ray.config.grid import find_row
from sassy_ray.data.files import Folder, walk
from sassy_ray.data.images import Picture, load_images
from sassy_ray.data.layout import IMAGE_SUFFIXES
from sassy_ray.inputs.pixels import network_input
from sassy_ray.models.backbones import frozen
from sassy_ray.runs import backbones
from sassy_ray.runs import stored_code as archive
from sassy_ray.runs.health import require_weights
from sassy_ray.runs.manifest import Manifest, same_code
from sassy_ray.runs.opening import require_manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import BUILT_IN_MODELS, Architecture
from sassy_ray.study.trial import Trial
from sassy_ray.training.classifier import Classifier
from sassy_ray.usercode.definitions import model_code

BATCH = 32
Given = str | PathLike | Image.Image


class TrainedModel(nn.Module):
    """Calling it takes (batch, 3, image_size, image_size) images in [-1, 1] to logits.

    A model that perceives from scene graphs takes (batch, 10, 19) object tables instead.
    """

    class_names: Sequence[str] = ()  # by label, unless the classes are only numbered

    def __init__(self, model: Classifier, architecture: Architecture, image_size: int) -> None:
        super().__init__()
        self.perception, self.reasoner, self.image_size = model.perception, model.reasoner, image_size
        self._architecture = architecture

    def forward(self, inputs: Tensor) -> Tensor:
        return self.reasoner(self.perception(inputs))

    @torch.no_grad()
    def predict(self, images: Given | Iterable[Given]) -> list[dict[str, Any]]:
        """For each file, image in a folder, or PIL image: `image`, `label`, `class` and `probabilities`.

        It adds `objects` if Slot Attention saw it, and for a model of rules `rule` and `rule_probability`.
        Each object that the rule took then says what it `meets`.
        """
        name, kind = self._architecture.name, self._architecture.input
        if not kind.reads_images:
            raise InputError(f"{name} perceives from {kind.title.lower()}, and cannot read images.")
        found = [
            each
            for given in ([images] if isinstance(images, Given) else images)
            for each in named_images(given)
        ]
        device, predictions = next(self.parameters()).device, list[dict[str, Any]]()
        for start in range(0, len(found), BATCH):
            names, pictures = zip(*found[start : start + BATCH], strict=True)
            pixels = torch.from_numpy(load_images(pictures, self.image_size))
            seen = self.perception(network_input(pixels.to(device)))
            for place, row in enumerate(self.reasoner(seen).softmax(1)):
                label = int(row.argmax())
                answer = {"image": names[place], "label": label, "probabilities": row.tolist()}
                answer["class"] = self.class_names[label] if self.class_names else str(label)
                predictions.append(answer | kind.describe(seen, place))
                if isinstance(self.reasoner, LogicReasoner):
                    predictions[-1] |= _by_rule(self.reasoner, seen[place], label)
        return predictions


def _by_rule(reasoner: LogicReasoner, table: Tensor, label: int) -> dict[str, Any]:
    """A slot that the rule took is listed even if Slot Attention doubts that it holds an object."""
    taken, objects = {slot: pattern.text() for pattern, slot in reasoner.witnesses(table, label)}, []
    for slot, row in enumerate(table.cpu().numpy()):
        for thing in describe(row[None], least=0 if slot in taken else 0.5):
            objects.append(thing | {"meets": taken.get(slot)})
    chance = reasoner.log_probabilities(table[None])[0, label].exp().item()
    return {"objects": objects, "rule": str(reasoner.rules.classes[label]), "rule_probability": chance}


def named_images(given: Given) -> list[tuple[str | None, Picture]]:
    if isinstance(given, Image.Image):
        return [(getattr(given, "filename", None) or None, given)]
    if not isinstance(given, Given):
        raise InputError(f"predict takes paths or PIL images, not {type(given).__name__}. Pass one of those.")
    if (path := Path(given)).is_dir():
        files = sorted(
            path / name for name in walk(Folder(path), "") if name.lower().endswith(IMAGE_SUFFIXES)
        )
        if files:
            return [(str(file), file) for file in files]
    if not path.is_file():
        raise InputError(f"there is no image at {path}. Pass image files, or folders that hold some.")
    return [(fspath(given), path)]


def load_model(
    run: str | PathLike[str],
    model: str | Architecture,
    complication: str = "confounder",
    seed: int = 0,
    *,
    trust_code: bool = False,
    method: str = "",
) -> TrainedModel:
    """A trial's model at its selected epoch, on the CPU and in evaluation mode.

    A user's own model is rebuilt from the code kept in the run, unless its Architecture is passed.
    Then `method` picks its row.
    """
    storage = Storage(run)
    manifest = require_manifest(storage)
    trial = find_trial(
        manifest,
        model if isinstance(model, str) else model.name + f"+{method}" * bool(method),
        complication,
        seed,
    )
    return load_trial(
        storage, manifest, trial, partial(architecture_of, storage, manifest, trial.model, model, trust_code)
    )


def load_trial(
    storage: Storage, manifest: Manifest, trial: Trial, architecture: Callable[[], Architecture]
) -> TrainedModel:
    """The architecture is asked for only once there are weights for it."""
    weights = require_weights(storage, manifest, trial)
    info, model = manifest.models[trial.model], architecture()
    classifier = Classifier(
        model, manifest.data.classes, trial.seed, {}, info.training.image_size, info.features
    )
    try:
        classifier.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        raise InputError(f"the weights of {trial} in {storage} do not fit its model: {error}") from error
    if model.frozen and info.backbone:
        backbone = backbones.recover(storage, info.backbone)
        classifier.perception = frozen(model.perception, info.training.image_size, backbone)
    trained = TrainedModel(classifier, model, info.training.image_size).eval()
    trained.class_names = manifest.data.class_names
    return trained


def find_trial(manifest: Manifest, model: str, complication: str, seed: int) -> Trial:
    if model not in manifest.models:
        raise unknown("model", model, manifest.models)
    complication = manifest.complication(complication)
    if (trial := Trial(model, complication, seed)) not in manifest.trials:
        seeds = [str(other.seed) for other in manifest.trials if other[:2] == trial[:2]]
        raise InputError(f"the run has no trial {trial}. Seeds for that pair: {', '.join(seeds) or 'none'}.")
    return trial._replace(seed=int(seed))  # it may come from a data frame


def architecture_of(
    storage: Storage, manifest: Manifest, row: str, model: str | Architecture, trust_code: bool
) -> Architecture:
    info = manifest.models[row]
    if not isinstance(model, str):
        # Fingerprints compare only within the version of Python that trained the model.
        pythons = {launch["versions"].get("python", "").rpartition(".")[0] for launch in manifest.launches}
        comparable = info.code is None or pythons <= {sysconfig.get_python_version()}
        if comparable and not same_code(model_code(model), info.code):
            raise InputError(f"{row}'s code is not what trained it. Pass its name to use the run's.")
    elif info.code is None:
        model, _ = find_row(info.architecture or row, BUILT_IN_MODELS)
    else:
        model = archive.revive(storage, row, trust_code)
    return model
