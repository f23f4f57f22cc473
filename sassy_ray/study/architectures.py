"""What an architecture is, and the registry of the built-in ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from sassy_ray.common.errors import InputError
from sassy_ray.common.registry import Registry
from sassy_ray.study.fitter import Fitter
from sassy_ray.study.spaces import Space, check_space
from sassy_ray.study.trial import check_name

if TYPE_CHECKING:
    from torch import nn

TIMM_PREFIX = "timm/"
FROZEN_PREFIX = "frozen:"


@dataclass(frozen=True)
class Architecture:
    """A model: a perception that looks at an image, followed by a reasoner that names its class.

    Parameters
    ----------
    name
        Names the model in `--models`, in the results and in the run's folders.
    reasoner
        Given the number of classes, builds a module that takes the perception's output to one logit per
        class. None is a linear head, for a perception that is a function or a timm model.
    perception
        What the reasoner gets.

        - "pixels": the images themselves, (batch, 3, size, size) in [-1, 1].
        - "timm/NAME": that pre-trained model's pooled features.
        - A function that builds a module: that module's output for the images.
        - The name of another registered input, such as "slots", "soft_slots" or "scene_graphs".
    title
        Stands for the name in tables.
    cosine
        Whether the learning rate is annealed. False keeps it constant.
    gpu_fraction
        A trial's share of a GPU. None fits the share to the GPU's memory.
    cpus
        A trial's cores and threads.
    frozen
        Whether the perception's features are computed once, so that only the reasoner trains.
    epochs, lr, batch_size, image_size, patience, optimizer, weight_decay, augment
        Each that is given holds for this model, whatever the preset and the options say.
    space
        What `--search` samples this model's hyperparameters from, in place of the default space.

    Example
    -------
    >>> from torch import nn
    >>> def linear(classes):
    ...     return nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, classes))
    >>> model = Architecture("linear", reasoner=linear, image_size=32)
    """

    name: str
    _: KW_ONLY
    reasoner: Callable[[int], nn.Module] | None = None
    perception: str | Callable[[], nn.Module] = "pixels"
    title: str = ""
    cosine: bool = True
    gpu_fraction: float | None = None
    cpus: int = 1
    frozen: bool = False
    epochs: int | None = None
    lr: float | None = None
    batch_size: int | None = None
    image_size: int | None = None
    patience: int | None = None
    optimizer: str | None = None
    weight_decay: float | None = None
    augment: str | None = None
    space: Space | None = field(default=None, compare=False)

    # These two serve built-in models.
    fitter: Fitter | None = None  # fits the reasoner in place of gradient descent
    needs_imagenet: bool = False  # known before the model is built, so that a dry run lists the download

    def __post_init__(self) -> None:
        check_name("model", self.name)
        if self.space is not None:
            check_space(self.space)
        if not self.has_backbone and (self.frozen or not self.reasoner):
            raise InputError(
                f"{self.name}: give it a reasoner, and leave out frozen. Only a perception that is a "
                "function or a timm model can be frozen, or do with a linear head."
            )
        for part in (self.reasoner, self.perception):
            if hasattr(part, "state_dict") and not isinstance(part, type):
                raise InputError(
                    f"{self.name}: every trial builds its own model, so pass the class "
                    f"{type(part).__name__} or a function that builds one, not an instance."
                )
        is_share_valid = self.gpu_fraction is None or 0 < self.gpu_fraction <= 1
        if not is_share_valid or not isinstance(self.cpus, int) or self.cpus < 1:
            raise InputError(f"{self.name}: gpu_fraction must be in (0, 1] and cpus a whole number from 1.")

    @property
    def timm(self) -> str:
        """The perception's name if it is one of timm's models, and else empty."""
        if isinstance(self.perception, str) and self.perception.startswith(TIMM_PREFIX):
            return self.perception
        return ""

    @property
    def has_backbone(self) -> bool:
        """Whether the perception is a network that turns images into features."""
        return bool(self.timm) or callable(self.perception)

    @property
    def has_frozen_linear_head(self) -> bool:
        """Whether all that trains is a linear head on a frozen backbone's features."""
        return self.frozen and self.reasoner is None

    @property
    def combined_draws(self) -> int:
        """How many draws of a perception with random noise its reasoner gets for each image, in a new run."""
        return self.fitter.combined_draws if self.fitter else 1

    @property
    def input_name(self) -> str:
        """The name of the input that feeds the part of the model that trains."""
        if self.frozen:
            return "features"
        if self.has_backbone:
            return "pixels"
        return str(self.perception)


MODELS = Registry[Architecture]("model")


def built_in(name: str) -> Architecture | None:
    """Return the registered model of that name, or the one that `timm/NAME` or `frozen:timm/NAME` means."""
    if name.removeprefix(FROZEN_PREFIX).startswith(TIMM_PREFIX) and "+" not in name:
        return _timm_model(name)
    return MODELS.get(name)


def row_name(model: str | Architecture, method: str = "") -> str:
    """Return the row that a user means: by its name, or by its architecture and any method."""
    if isinstance(model, str):
        return model
    return f"{model.name}+{method}" if method else model.name


def is_built_in(architecture: Architecture) -> bool:
    """Tell a built-in model from a user's own, which may have the same name."""
    return architecture is built_in(architecture.name)


@cache
def _timm_model(name: str) -> Architecture:
    """Describe a timm model. Whether timm knows the name is checked when the grid is resolved."""
    backbone = name.removeprefix(FROZEN_PREFIX)
    is_frozen = backbone != name
    family = backbone.removeprefix(TIMM_PREFIX).partition(".")[0]
    title = f"Frozen {family}" if is_frozen else f"Fine-tuned {family}"
    return Architecture(name, perception=backbone, frozen=is_frozen, title=title)
