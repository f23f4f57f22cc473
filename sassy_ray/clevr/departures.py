"""Lists the ways in which a study departs from the paper's, judged by the facts and not by its preset."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from sassy_ray.analysis import captions
from sassy_ray.analysis.judging_notes import SELECTED_EPOCHS
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import listed
from sassy_ray.clevr import paper
from sassy_ray.clevr.presets import PAPER
from sassy_ray.clevr.weights import PAPERS_SLOTS, SLOT_WEIGHTS
from sassy_ray.data.dataset import Dataset
from sassy_ray.models.imagenet import IMAGENET_WEIGHTS, PAPERS_RESNET
from sassy_ray.study.settings import MAIN_HYPERPARAMETERS, Settings, Training

PAPERS_TRAINING = Training()
PAPERS_SETTINGS = Settings()


def departures(study: Study) -> list[str]:
    """Return a phrase for each departure. A study that is not the paper's has none."""
    if study.published is not paper.SASSY:
        return []
    return [*_of_data(study.manifest.data), *_of_training(study), *_of_weights(study), *_of_settings(study)]


def departure_note(study: Study) -> str:
    """Name the departures in one sentence. Empty if there are none."""
    found = departures(study)
    return f"Not the paper's protocol: {'; '.join(found)}." if found else ""


def _of_data(data: Dataset) -> list[str]:
    found = []
    if data.rendered:
        found.append("rendered scenes, not CLEVR-Hans3's images")
    elif not paper.DATA_NAME.search(data.name):
        found.append(f"data {data.name}, which is not known to be CLEVR-Hans3")
    if data.counts != paper.COUNTS:
        found.append(f"{captions.split_sizes(data.counts)} images, not {captions.split_sizes(paper.COUNTS)}")
    return found


def _of_training(study: Study) -> list[str]:
    run = study.manifest
    trainings = {
        run.training_of(trial) for trial in run.trials if run.models[trial.model].trainable_parameters
    }
    tuned = {name for search in run.searches for name in search.space}
    found = []
    for name, papers_value in asdict(PAPERS_TRAINING).items():
        others = {getattr(training, name) for training in trainings} - {papers_value}
        if others and name not in tuned:
            found.append(_hyperparameter_text(name, list(others)))
    if run.settings.search:
        found.append(f"settings tuned by a search of {captions.search_size(study)}")
    return found


def _hyperparameter_text(name: str, values: list[Any]) -> str:
    """Say which values a hyperparameter takes, besides the paper's."""
    title = "learning rate" if name == "lr" else name.replace("_", " ")
    if name == "patience":
        return f"early stopping with patience {' or '.join(str(value) for value in sorted(values))}"
    if name == "standardise":
        return "standardised features"
    if name not in MAIN_HYPERPARAMETERS:
        return f"{title} {' or '.join(sorted(str(value) for value in values))}"
    papers_value = getattr(PAPERS_TRAINING, name)
    if name == "epochs" and max(values) < papers_value:
        noun = "epoch" if values == [1] else "epochs"
        return f"shortened to {_alternatives(values)} {noun}, not {papers_value:g}"
    return f"{title} {_alternatives(values)}, not {papers_value:g}"


def _alternatives(numbers: Sequence[float]) -> str:
    """Write numbers from the lowest, as in `2, 12 or 24`."""
    *first, last = [f"{number:g}" for number in sorted(numbers)]
    return f"{', '.join(first)} or {last}" if first else last


def _of_weights(study: Study) -> list[str]:
    used = captions.pretrained_used(study)
    found = []
    slots = used.get(SLOT_WEIGHTS.setting)
    if slots and slots.digest != PAPERS_SLOTS:
        found.append(f"Slot Attention weights {slots.name}, not the published ones")
    imagenet = used.get(IMAGENET_WEIGHTS.setting)
    if imagenet and imagenet.digest == "none":
        found.append("ResNet18 from a random start, not ImageNet weights")
    elif imagenet and imagenet.digest != PAPERS_RESNET and imagenet.name != "torchvision":
        found.append(f"ImageNet weights {imagenet.name}, where the paper used torchvision's")
    return found


def _of_settings(study: Study) -> list[str]:
    settings = study.manifest.settings
    found = []
    if settings.precision != PAPERS_SETTINGS.precision:
        found.append(f"{settings.precision} arithmetic, not {PAPERS_SETTINGS.precision}")
    if settings.even_batches:
        found.append("the last two batches of an epoch evened out")
    found += captions.other_settings(settings)
    if study.folds:
        found.append(f"{study.folds}-fold cross-validation, not the given splits")
    if any(seeds != sorted(PAPER.seeds) for seeds in study.planned.values()):
        found.append(f"{captions.planned_seeds(study)}, not {listed(PAPER.seeds)}")
    if study.selection != PAPERS_SETTINGS.select:
        epochs = SELECTED_EPOCHS
        found.append(f"{epochs[study.selection]}, not {epochs[PAPERS_SETTINGS.select]}")
    return found
