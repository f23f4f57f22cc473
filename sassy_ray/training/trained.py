"""Loads a finished trial's model from its run, ready for new images."""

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

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.config.rows import find_row
from sassy_ray.data.files import Folder, walk
from sassy_ray.data.images import Picture, load_images
from sassy_ray.data.layout import IMAGE_SUFFIXES
from sassy_ray.inputs.base import input_of
from sassy_ray.inputs.pixels import network_input
from sassy_ray.models.backbones import frozen
from sassy_ray.runs import backbones, migrations, stored_code
from sassy_ray.runs.folds import check_fold, say_which_fold
from sassy_ray.runs.health import require_weights
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import Architecture, row_name
from sassy_ray.study.trial import Trial
from sassy_ray.training.classifier import Classifier

BATCH = 32  # images that are predicted at once

ImageSource = str | PathLike | Image.Image  # a file, a folder of them, or an image itself


class TrainedModel(nn.Module):
    """A trial's model. Calling it takes (batch, 3, image_size, image_size) images in [-1, 1] to logits.

    A model whose input is not made from images, as with scene graphs, takes that input instead.
    """

    fold: int | None = None  # that it was trained on, if its run has folds

    def __init__(
        self,
        model: Classifier,
        architecture: Architecture,
        image_size: int,
        class_names: Sequence[str] = (),
        fold: int | None = None,
    ) -> None:
        super().__init__()
        self.perception = model.perception
        self.reasoner = model.reasoner
        self.image_size = image_size
        self.class_names = class_names  # by label. Empty if the classes are only numbered.
        self.fold = fold
        self._name = architecture.name
        self._input = input_of(architecture)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.reasoner(self.perception(inputs))

    @torch.no_grad()
    def predict(self, images: ImageSource | Iterable[ImageSource]) -> list[dict[str, Any]]:
        """Classify images, and return `image`, `label`, `class` and `probabilities` for each.

        A model that sees objects adds `objects`. A model of rules also adds `rule` and `rule_probability`,
        and says of each object which part of the rule it `meets`. One fold's model adds `fold`.

        Parameters
        ----------
        images
            A file, a folder or a PIL image, or several of those.

        Example
        -------
        >>> (answer,) = model.predict("dog.png")  # doctest: +SKIP
        >>> answer["class"]  # doctest: +SKIP
        'dog'
        """
        if not self._input.reads_images:
            raise InputError(
                f"{self._name} perceives from {self._input.title.lower()}, and cannot read images."
            )
        sources = [images] if isinstance(images, ImageSource) else images
        named = [each for source in sources for each in named_images(source)]
        answers = []
        for start in range(0, len(named), BATCH):
            names, pictures = zip(*named[start : start + BATCH], strict=True)
            answers += self._predict_batch(names, pictures)
        return answers

    def _predict_batch(
        self, names: Sequence[str | None], pictures: Sequence[Picture]
    ) -> list[dict[str, Any]]:
        device = next(self.parameters()).device
        pixels = torch.from_numpy(load_images(pictures, self.image_size))
        seen = self.perception(network_input(pixels.to(device)))

        answers = []
        for index, probabilities in enumerate(self.reasoner(seen).softmax(1)):
            label = int(probabilities.argmax())
            answer = {
                "image": names[index],
                "label": label,
                "probabilities": probabilities.tolist(),
                "class": self.class_names[label] if self.class_names else str(label),
                **self._input.describe(seen, index),
            }
            if self.fold is not None:
                answer["fold"] = self.fold
            # A reasoner that can give grounds for its answer has this method.
            if describe_answer := getattr(self.reasoner, "describe_answer", None):
                answer |= describe_answer(seen[index], label)
            answers.append(answer)
        return answers


def named_images(source: ImageSource) -> list[tuple[str | None, Picture]]:
    """List the images that a file, a folder or a PIL image stands for, each after its name."""
    if isinstance(source, Image.Image):
        return [(getattr(source, "filename", None) or None, source)]
    if not isinstance(source, ImageSource):
        raise InputError(
            f"predict takes paths or PIL images, not {type(source).__name__}. Pass one of those."
        )
    path = Path(source)
    if path.is_file():
        return [(fspath(source), path)]

    names = walk(Folder(path), "") if path.is_dir() else []
    files = sorted(path / name for name in names if name.lower().endswith(IMAGE_SUFFIXES))
    if not files:
        raise InputError(f"there is no image at {path}. Pass image files, or folders that hold some.")
    return [(str(file), file) for file in files]


def load_model(
    run: str | PathLike[str],
    model: str | Architecture,
    complication: str = "confounder",
    seed: int = 0,
    *,
    trust_code: bool = False,
    method: str = "",
    fold: int | None = None,
) -> TrainedModel:
    """Load a trial's model at its selected epoch, on the CPU and in evaluation mode.

    Parameters
    ----------
    run
        The run's folder or URI.
    model
        The row's name, such as `pure_resnet18+jtt`. A user's own model is then rebuilt from the code that the
        run holds. Pass its Architecture instead to use that.
    complication
        The one that the trial was trained under. The default is the data as it is.
    seed
        The trial's seed.
    trust_code
        Whether to run the code that someone else's run holds for its model.
    method
        With an Architecture, picks the row that this method trained.
    fold
        In a run with folds, the one whose model to load, counted from 1. The default is the first.

    Example
    -------
    >>> model = load_model("runs/demo", "concept_learner", "noise", seed=1)  # doctest: +SKIP
    >>> answers = model.predict("photos/")  # doctest: +SKIP
    """
    storage, manifest = open_run(run)
    row = row_name(model, method)
    trial = find_trial(manifest, row, complication, seed, fold)
    get_architecture = partial(architecture_of, storage, manifest, row, model, trust_code)
    loaded = load_trial(storage, manifest, trial, get_architecture)
    say_which_fold(manifest, trial)
    return loaded


def load_trial(
    storage: Storage, manifest: Manifest, trial: Trial, get_architecture: Callable[[], Architecture]
) -> TrainedModel:
    """Load a trial of an opened run. Its architecture, which may run stored code, waits for sound weights."""
    weights = require_weights(storage, manifest, trial)
    architecture = get_architecture()
    info = manifest.models[trial.model]
    size = info.training.image_size

    model = Classifier(
        architecture, manifest.data.classes, trial.seed, None, size, info.features, info.combined_draws
    )
    try:
        model.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError as error:
        raise InputError(f"the weights of {trial} in {storage} do not fit its model: {error}") from error
    if architecture.frozen and info.backbone:
        model.perception = frozen(architecture.perception, size, backbones.recover(storage, info.backbone))
    return TrainedModel(model, architecture, size, manifest.data.class_names, trial.fold).eval()


def find_trial(
    manifest: Manifest, model: str, complication: str, seed: int, fold: int | None = None
) -> Trial:
    """Return the run's trial of that row, complication, seed and fold, or refuse with the choices.

    In a run with folds, a `fold` of None stands for the first.
    """
    check_fold(manifest, fold)
    if model not in manifest.models:
        raise unknown("model", model, manifest.models)
    complication = manifest.complication(complication)
    of_pair = [each for each in manifest.trials if (each.model, each.complication) == (model, complication)]
    for trial in of_pair:
        # Either may be a NumPy number, from a data frame.
        if trial.seed == seed and fold in (None, trial.fold):
            return trial
    seeds = ", ".join(dict.fromkeys(str(trial.seed) for trial in of_pair)) or "none"
    raise InputError(
        f"the run has no trial {Trial(model, complication, seed)}. Seeds for that pair: {seeds}."
    )


def architecture_of(
    storage: Storage, manifest: Manifest, row: str, model: str | Architecture, trust_code: bool
) -> Architecture:
    """Return a row's architecture: the one given, the built-in one, or the one that the run's code builds."""
    info = manifest.models[row]
    if not isinstance(model, str):
        can_compare = info.code is None or _trained_in_this_python(manifest)
        if can_compare and not migrations.is_same_model(model, info.code):
            raise InputError(f"{row}'s code is not what trained it. Pass its name to use the run's.")
        return model
    if info.code is None:
        architecture, _ = find_row(info.architecture or row)
        return architecture
    return stored_code.revive(storage, row, trust_code)


def _trained_in_this_python(manifest: Manifest) -> bool:
    """Tell whether every launch had this minor version of Python. Fingerprints compare only within one."""
    pythons = {launch.versions.get("python", "").rpartition(".")[0] for launch in manifest.launches}
    return pythons <= {sysconfig.get_python_version()}
