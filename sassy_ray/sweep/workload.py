"""Guesses how long each trial takes, to order the trials and to start the estimate of the time left."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.trial import Trial
from sassy_ray.training.spec import TrialSpec
from sassy_ray.usercode.faults import users_code

RESNET_PARAMETERS = 11e6  # the unit of a model's size
SCORING_SHARE = 0.3  # the cost of scoring an image, as a share of that of training on it
TRIAL_SECONDS = 0.3  # that any trial takes besides its epochs
SAVING_SECONDS = 1.0  # that saving a model of ResNet18's size takes


class Work(NamedTuple):
    """The guessed cost of one trial."""

    epochs: int  # over all its stages
    epoch_seconds: float  # on one core
    has_patience: bool = False  # so that it may stop far sooner


def workload(manifest: Manifest, specs: Mapping[Trial, TrialSpec]) -> dict[Trial, Work]:
    """Return the guessed cost of each trial, in the order in which to run them.

    One trial of each row goes first, the quickest leading, to give an early result and to time every row.
    Then come the heavy ones, so that no long trial is left to run alone at the end. The folds of one
    seed stay together, since a report has no use for only some of them.
    """
    training_images: dict[tuple[str, int, int | None], int] = {}  # by complication, seed and fold
    work = {}
    for trial, spec in specs.items():
        key = (spec.trial.complication, spec.trial.seed, spec.trial.fold)
        if key not in training_images:
            with users_code(f"the complication {spec.trial.complication}"):
                training_images[key] = len(spec.chosen("train"))
        scored_images = spec.dataset.counts["val"] + spec.dataset.counts["test"]
        size = manifest.models[trial.model].trainable_parameters / RESNET_PARAMETERS
        work[trial] = _work_of(spec, size, training_images[key] + SCORING_SHARE * scored_images)

    seconds = defaultdict[Trial, float](float)  # over all folds
    for trial, each in work.items():
        seconds[trial.pooled] += each.epochs * each.epoch_seconds
    heavy_first = sorted(work, key=lambda trial: -seconds[trial.pooled])
    heaviest_of_each_row = {trial.model: trial for trial in reversed(heavy_first)}
    return {trial: work[trial] for trial in [*heaviest_of_each_row.values(), *heavy_first]}


def _work_of(spec: TrialSpec, size: float, images: float) -> Work:
    """Guess the cost of a model of `size` ResNet18s that goes through so many images in each epoch."""
    epochs = sum(spec.stages)
    epoch_seconds = spec.input.seconds(spec, size) * images
    if fitter := spec.architecture.fitter:
        epoch_seconds += fitter.seconds(spec.dataset.classes)
    overhead_seconds = TRIAL_SECONDS + SAVING_SECONDS * size
    return Work(epochs, epoch_seconds + overhead_seconds / epochs, bool(spec.training.patience))
