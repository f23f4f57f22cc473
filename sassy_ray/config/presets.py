"""Presets: a whole study's data, settings and seeds under one name, for options to override."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sassy_ray.common.registry import Registry
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.sources import Source
from sassy_ray.models.imagenet import TORCHVISION_COPY
from sassy_ray.study.selection import BALANCED_SELECTION
from sassy_ray.study.settings import FINE_TUNED, FROZEN, OWN_SIZE, Settings, Training

# The paper's grid. Its models also name the kinds of training that a preset has for users' own models.
PAPER_MODELS = ("pure_resnet18", "perceptual_resnet18", "reasoning_resnet18", "concept_learner")
PAPER_COMPLICATIONS = ("confounder", "noise", "skew", "small", "mislabel")

BACKBONE_TRAINING = {
    FROZEN: Training(epochs=30, lr=1e-3, batch_size=64, image_size=OWN_SIZE, standardise=True),
    FINE_TUNED: Training(
        epochs=10, lr=1e-4, batch_size=32, image_size=OWN_SIZE, optimizer="adamw", weight_decay=0.01
    ),
}


def _no_notices(preset: "Preset", dataset: Dataset | None) -> list[str]:
    return []


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The value of everything that a command leaves unsaid. A stored run is one too, for its next sweep."""

    name: str
    data: str | Source | Dataset  # a path, a named dataset, or a run's own from the cache; "" for none
    weights: Mapping[str, str]  # where pre-trained weights come from, by their option's name
    training: Mapping[str, Training]  # by built-in model, or by kind of model
    seeds: tuple[int, ...]
    models: tuple[str, ...] = PAPER_MODELS
    complications: tuple[str, ...] = PAPER_COMPLICATIONS
    settings: Settings = field(default_factory=Settings)
    columns: Columns = field(default_factory=Columns)
    rules: list[dict[str, Any]] = field(default_factory=list)  # the classes' rules, from --rules
    # What to tell the user before training, given this preset with its options. A dry run has no dataset.
    notices: Callable[["Preset", Dataset | None], list[str]] = field(default=_no_notices, compare=False)


PRESETS = Registry[Preset]("preset")

OWN = Preset(
    name="own",
    data="",
    weights={"slot_weights": "published", "imagenet_weights": TORCHVISION_COPY},
    training=dict.fromkeys(PAPER_MODELS, Training(epochs=10, batch_size=32)) | BACKBONE_TRAINING,
    seeds=(0, 1, 2),
    models=("frozen:timm/resnet18.tv_in1k", "frozen:timm/vit_small_patch14_dinov2.lvd142m"),
    complications=("none", "symmetric", "long_tail", "small"),  # none edits an image, so features are shared
    settings=Settings(select=BALANCED_SELECTION, even_batches=True),
)
PRESETS.register(OWN.name, OWN)
