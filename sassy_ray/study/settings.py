"""The settings that a run's trials share, and the presets."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

from sassy_ray.clevr.scenes.objects import IMAGE_SIZE
from sassy_ray.clevr.scenes.rules import Rules
from sassy_ray.common.errors import InputError, unknown
from sassy_ray.data.dataset import Columns, Dataset
from sassy_ray.data.images import MAX_SIZE
from sassy_ray.models import timm_hub
from sassy_ray.models.weights import TORCHVISION_COPY
from sassy_ray.study.architectures import PAPER_MODELS, RULE_LEARNER, Architecture
from sassy_ray.study.trial import DEFAULT_SELECTION, SELECTIONS

PRECISIONS = ("float32", "tf32", "bfloat16")
OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD"}
AUGMENTS = ("none", "flip", "crop+flip")
FIRST_SETTINGS = ("epochs", "lr", "batch_size", "image_size")
FROZEN, TUNED = "frozen backbones", "timm models"  # kinds of model that train unlike any of the paper's
OWN_SIZE = 0  # as an image size: the backbone's own
MOST_EPOCHS = 10_000
LARGEST = 10**15  # of a count that has no limit of its own, so that every file format can hold it
LOWEST_RATE = 1e-6  # where the cosine ends
BUILT_IN_SCENES = "built-in scenes"  # as a dataset's name
FEW = 8  # images, too few for batch norm


@dataclass(frozen=True)
class Training:
    """How one architecture trains. The defaults are the paper's."""

    epochs: int = 50
    lr: float = 1e-4  # at the start
    batch_size: int = 128
    image_size: int = 128  # for trained perception; Slot Attention always sees 128
    patience: int | None = None  # epochs without a lower validation loss, after which a trial stops
    optimizer: str = "adam"
    weight_decay: float = 0.0
    augment: str = "none"

    def __post_init__(self) -> None:
        if not isinstance(self.epochs, Integral) or not 1 <= self.epochs <= MOST_EPOCHS:
            raise InputError(f"--epochs must be a whole number from 1 to {MOST_EPOCHS}, not {self.epochs}.")
        if not 0 < self.lr <= LARGEST:
            raise InputError(f"--lr must be a positive number, at most 10^15, not {self.lr}.")
        if not isinstance(self.batch_size, Integral) or not 2 <= self.batch_size <= LARGEST:
            raise InputError(
                f"--batch-size must be at least 2, for batch norm, and at most 10^15, not {self.batch_size}."
            )
        if self.patience is not None and not (
            isinstance(self.patience, Integral) and 1 <= self.patience <= LARGEST
        ):
            raise InputError(f"--patience must be a whole number of epochs from 1, not {self.patience}.")
        if not isinstance(self.image_size, Integral) or not 0 <= self.image_size <= MAX_SIZE:
            raise InputError(f"--image-size must be a whole number up to {MAX_SIZE}, not {self.image_size}.")
        if not 0 <= self.weight_decay <= LARGEST:
            raise InputError(f"--weight-decay must be 0 or more, not {self.weight_decay}.")
        words = set(re.findall("[a-z]+", str(self.augment).lower())) - {"and"}
        object.__setattr__(
            self, "augment", AUGMENTS[-1] if words | {"flip"} == {"crop", "flip"} else self.augment
        )
        for name, choices in ("optimizer", OPTIMIZERS), ("augment", AUGMENTS):
            if getattr(self, name) not in choices:
                raise unknown(f"--{name}", str(getattr(self, name)), choices)
        for name, value in vars(self).items():  # JSON takes no NumPy numbers
            if isinstance(value, Real):
                object.__setattr__(self, name, float(value) if name in ("lr", "weight_decay") else int(value))

    @property
    def given(self) -> dict[str, Any]:
        """The paper's settings, and any other that is not at its default."""
        return {n: v for n, v in vars(self).items() if n in FIRST_SETTINGS or v != getattr(Training, n)}

    def stunted_batch(self, images: int) -> int | None:
        """The size of an epoch's last batch, if it is so small that it can upset batch norm."""
        full, last = divmod(images, self.batch_size)
        return last if full and 1 < last < min(FEW, self.batch_size / 2) else None


SETTINGS = [setting.name for setting in fields(Training)]


class Rendered(NamedTuple):
    """Built-in scenes: the number of images in each split."""

    train: int
    val: int
    test: int


@dataclass(frozen=True)
class Settings:
    """Everything that shapes a trial's result but its model, complication and seed."""

    preset: str
    data: str | Rendered | Dataset  # the last is a run's own, from the cache
    slot_weights: str
    imagenet_weights: str
    training: Mapping[str, Training]  # for each of the paper's architectures, and each other kind
    seeds: tuple[int, ...]  # where neither the grid nor the options name any
    precision: str = "float32"
    selection: str = DEFAULT_SELECTION
    columns: Columns = field(default_factory=Columns)
    rules: Rules | None = None  # what the user knows of the classes
    models: tuple[str, ...] = ()  # in place of the paper's, in a grid that has just those
    complications: tuple[str, ...] = ()  # likewise
    search: int = 0  # draws for each row
    search_each: bool = False  # or for each cell

    def __post_init__(self) -> None:
        if self.selection not in SELECTIONS:
            raise unknown("selection rule", self.selection, SELECTIONS)
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)
        if self.search_each and not self.search:
            raise InputError("--search-each goes with --search N.")

    def kind_of(self, architecture: Architecture) -> str:
        """Whose training it takes: its own, its kind's, or the paper's model's with the same input."""
        if any(architecture is model for model in PAPER_MODELS):
            return architecture.name
        return TUNED if architecture.timm and not architecture.frozen else architecture.input.trains_like

    def training_for(self, architecture: Architecture) -> Training:
        own = {name: value for name in SETTINGS if (value := getattr(architecture, name)) is not None}
        training, kind = replace(self.training[self.kind_of(architecture)], **own), architecture.input
        size = kind.image_size or training.image_size
        size = size or (timm_hub.card(architecture.timm).size if architecture.timm else timm_hub.LARGEST_SIZE)
        return replace(training, image_size=size, augment=training.augment if kind.augments else AUGMENTS[0])

    def shared_training(self, models: Iterable[Architecture]) -> dict[str, Training]:
        """What a run records, for the models that later sweeps may add."""
        kinds = [model.name for model in PAPER_MODELS] + [self.kind_of(model) for model in models]
        return {kind: self.training[kind] for kind in kinds}

    def image_sizes(self, models: Iterable[Architecture]) -> set[int]:
        """What the cache must hold. The report's examples come from the size nearest to Slot Attention's."""
        sizes = {self.training_for(model).image_size for model in models}
        return sizes | {IMAGE_SIZE} if isinstance(self.data, Rendered) else sizes

    def overridden(self, training: Mapping[str, Any], **others: Any) -> "Settings":
        """These settings with every value that is not None put in."""
        changes = {name: value for name, value in training.items() if value is not None}
        return replace(
            self,
            training={model: replace(old, **changes) for model, old in self.training.items()},
            **{name: value for name, value in others.items() if value is not None},
        )


_BACKBONES = {
    FROZEN: Training(30, 1e-3, 64, OWN_SIZE),
    TUNED: Training(10, 1e-4, 32, OWN_SIZE, optimizer="adamw", weight_decay=0.01),
}
PRESETS = {
    "paper": Settings(
        "paper",
        data="clevr-hans3",
        slot_weights="published",
        imagenet_weights="torchvision",
        training={model.name: Training() for model in PAPER_MODELS},
        seeds=(0, 5, 25, 42, 88),
    ),
    "reduced": Settings(
        "reduced",
        # Smaller batches of fewer images, so that an epoch has nearly as many steps as the paper's.
        data=Rendered(960, 240, 480),
        slot_weights="published",
        imagenet_weights="torchvision",
        training={
            **dict.fromkeys(["pure_resnet18", "perceptual_resnet18"], Training(batch_size=16, patience=3)),
            **dict.fromkeys(["reasoning_resnet18", "concept_learner"], Training(batch_size=16)),
        },
        seeds=(0, 5, 25),
    ),
    "demo": Settings(
        "demo",
        data=Rendered(720, 150, 300),
        slot_weights="bundled",
        imagenet_weights=TORCHVISION_COPY,
        # Chosen on validation accuracy. A last batch of a few images would upset batch norm.
        training={
            "pure_resnet18": Training(epochs=2, lr=2e-4, batch_size=24, image_size=64),
            "perceptual_resnet18": Training(epochs=2, lr=4e-4, batch_size=24, image_size=64),
            "reasoning_resnet18": Training(epochs=12, lr=1e-3, batch_size=40),
            "concept_learner": Training(epochs=24, lr=2e-3, batch_size=24),
        },
        seeds=(0, 5, 25),
        models=tuple(model.name for model in (*PAPER_MODELS, RULE_LEARNER)),
    ),
    "smoke": Settings(
        "smoke",
        data=Rendered(36, 12, 12),
        slot_weights="bundled",
        imagenet_weights="none",
        training={model.name: Training(2, 1e-3, batch_size=18, image_size=32) for model in PAPER_MODELS},
        seeds=(0,),
    ),
}
PRESETS["own"] = Settings(
    "own",
    data="",
    slot_weights="published",
    imagenet_weights=TORCHVISION_COPY,
    training={model.name: Training(10, batch_size=32) for model in PAPER_MODELS},
    seeds=(0, 1, 2),
    models=("frozen:timm/resnet18.tv_in1k", "frozen:timm/vit_small_patch14_dinov2.lvd142m"),
    complications=("none", "symmetric", "long_tail", "small"),  # none of which needs more features
)
for name, preset in PRESETS.items():
    short: dict[str, Any] = {"epochs": 2} if name == "smoke" else {}
    kinds = {kind: replace(training, **short) for kind, training in _BACKBONES.items()}
    PRESETS[name] = replace(preset, training={**preset.training, **kinds})
