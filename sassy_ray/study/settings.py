"""The settings that shape a trial's result, and so cannot change once a run has begun.

Each field here is an option of `sassy sweep` and `run`. The manifest records it, a resumed run keeps it, and
runs that differ in it are never pooled. Give a new field the default under which results stay as they are.
"""

import re
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from sassy_ray.common.options import LARGEST, checked, option, options_of
from sassy_ray.data.images import MAX_SIZE
from sassy_ray.metrics import ranking_metric, ranking_metrics
from sassy_ray.study.selection import BALANCED_SELECTION, DEFAULT_SELECTION, Selection

MOST_EPOCHS = 10_000
MOST_SAMPLES = 1000  # of hyperparameters, in one search
MOST_FOLDS = 100
OWN_SIZE = 0  # as an image size, stands for the backbone's own
LOWEST_RATE = 1e-6  # the learning rate at which the cosine schedule ends
FEW_IMAGES = 8  # too few in a batch for batch norm
OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD"}  # their titles
MAIN_HYPERPARAMETERS = ("epochs", "lr", "batch_size", "image_size")  # shown even at their defaults

# Two kinds of model that a preset gives hyperparameters of their own.
FROZEN = "frozen backbones"
FINE_TUNED = "timm models"


def _usual_spelling(augment: Any) -> Any:
    """Read `crop`, `flip,crop` and `Crop and flip` as `crop+flip`."""
    words = set(re.findall("[a-z]+", str(augment).lower())) - {"and", "flip"}
    return "crop+flip" if words == {"crop"} else augment


@checked
class Training:
    """Hyperparameters, for every model that does not fix its own."""

    epochs: int = option(
        50,
        "passes over the training set",
        must_be=f"a whole number from 1 to {MOST_EPOCHS}",
        ge=1,
        le=MOST_EPOCHS,
    )
    lr: float = option(
        1e-4,
        "the learning rate at the start",
        metavar="RATE",
        must_be="a positive number, at most 10^15",
        gt=0,
        le=LARGEST,
    )
    batch_size: int = option(
        128,
        "images in a training step",
        must_be="at least 2, for batch norm, and at most 10^15",
        ge=2,
        le=LARGEST,
    )
    image_size: int = option(
        128,
        "the side that images are resized to",
        must_be=f"a whole number up to {MAX_SIZE}",
        ge=OWN_SIZE,
        le=MAX_SIZE,
    )
    patience: int | None = option(
        None,
        "stop a trial after N epochs with no better validation score",
        must_be="a whole number of epochs from 1",
        ge=1,
        le=LARGEST,
    )
    optimizer: Literal["adam", "adamw", "sgd"] = option("adam", "sgd has a momentum of 0.9")
    weight_decay: float = option(0.0, "as the optimizer defines it", must_be="0 or more", ge=0, le=LARGEST)
    augment: Annotated[Literal["none", "flip", "crop+flip"], BeforeValidator(_usual_spelling)] = option(
        "none", "for models that train on pixels"
    )
    standardise: bool = option(False, "a frozen backbone's features, for its linear head (default: on)")

    @property
    def notable(self) -> dict[str, Any]:
        """The hyperparameters worth showing: the main four, and any other that is not at its default."""
        fields = options_of(Training)
        return {
            name: value
            for name, value in asdict(self).items()
            if name in MAIN_HYPERPARAMETERS or value != fields[name].default
        }

    def stunted_batch(self, images: int) -> int | None:
        """Return the size of an epoch's last batch if it is small enough to upset batch norm, else None."""
        full_batches, last = divmod(images, self.batch_size)
        if full_batches and 1 < last < min(FEW_IMAGES, self.batch_size / 2):
            return last
        return None


@checked
class Settings:
    """Settings that all of a run's trials share."""

    precision: Literal["float32", "tf32", "bfloat16"] = option(
        "float32", "of training and scoring (default: float32)"
    )
    select: Selection = option(
        DEFAULT_SELECTION,
        f"the epoch to keep (default: {BALANCED_SELECTION}, or in the paper's presets {DEFAULT_SELECTION})",
    )
    search: int | None = option(
        None,
        "tune each row on N samples of hyperparameters, before its seeds run",
        must_be=f"a whole number of samples from 2 to {MOST_SAMPLES:,}",
        ge=2,
        le=MOST_SAMPLES,
    )
    search_each: bool = option(False, "tune under each complication, and not only the base")
    metric: str | None = option(
        None,
        f"what ranks models and judges a search: {', '.join(ranking_metrics())} "
        "(default: worst-group with groups, balanced-accuracy with unequal classes, else accuracy)",
        metavar="NAME",
        must_be="a metric's name",
        min_length=1,
    )
    folds: int | None = option(
        None,
        "test every image once, by cross-validation in K folds",
        metavar="K",
        must_be=f"a whole number from 2 to {MOST_FOLDS}",
        ge=2,
        le=MOST_FOLDS,
    )
    keep_leaks: bool = option(False, "keep given splits exactly, though train shares copies or subjects")
    even_batches: bool = option(
        False, "leave no tiny last batch to upset batch norm (default: on, except in the paper's presets)"
    )

    def __post_init__(self) -> None:
        if self.metric is not None:
            ranking_metric(self.metric)
