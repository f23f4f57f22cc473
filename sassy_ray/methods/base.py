"""What a way of training must say for itself, so that the loop knows none by name.

To build one in, write a file here that ends in `METHOD = ...`, and add its name to `METHODS`.
These files import torch only as they run, so that a grid can be checked without it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from sassy_ray.common.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from sassy_ray.inputs.base import Batch
    from sassy_ray.study.settings import Training
    from sassy_ray.study.spaces import Space
    from sassy_ray.study.spec import TrialSpec
    from sassy_ray.training.loop import Trainer


class Method:
    """As it stands, plain training. In a subclass that is a dataclass, the fields are its settings.

    Trials share one, so it keeps nothing itself: what it learns goes in `trainer.memory`, to be saved.
    """

    name = ""  # in the names of rows; the class's name in lower case if empty
    title = ""  # in tables; the name if empty
    begins_plainly = False  # its first stage is plain training, so a plain trial's last weights can stand in
    space: ClassVar[Space] = {}  # of its own settings, that a search draws from

    def loss(self, logits: Tensor, batch: Batch, trainer: Trainer) -> Tensor:
        return cross_entropy(logits, batch.labels, "mean")

    def forward(self, batch: Batch, trainer: Trainer) -> Tensor:
        return trainer.forward(batch.inputs)

    def order(self, rng: np.random.Generator, trainer: Trainer) -> np.ndarray:
        """The places in the training feed that an epoch visits. With none, the epoch only scores."""
        return rng.permutation(len(trainer.feeds["train"]))

    def stages(self, training: Training) -> list[int]:
        """Each stage's epochs. A stage starts from the initial weights, and only the last is reported."""
        return [training.epochs]

    def begin(self, trainer: Trainer) -> None:
        """Set up `trainer.stage` from the memory, as by loading or freezing weights. Resuming repeats it."""

    def start_epoch(self, trainer: Trainer) -> None:
        """Work to do before each epoch's order is asked for."""

    def hand_over(self, trainer: Trainer) -> None:
        """Put in the memory what the next stage needs of the one that has just ended."""

    def validation(self, trainer: Trainer) -> np.ndarray:
        """The places in the val feed that count as validation: none that it trains on."""
        return np.arange(len(trainer.feeds["val"]))

    def optimizer(self, parameters: list[nn.Parameter], training: Training) -> Optimizer:
        """The loop sets the rate of all its groups, in each epoch."""
        from torch.optim import SGD, Adam, AdamW

        kinds: dict[str, Callable[..., Optimizer]] = {
            "adam": Adam,
            "adamw": AdamW,
            "sgd": partial(SGD, momentum=0.9),
        }
        return kinds[training.optimizer](
            parameters, training.lr, weight_decay=training.weight_decay, fused=True
        )

    def refusal(self, spec: TrialSpec) -> str:
        """Why it cannot work for this trial. Empty if it can."""
        return ""

    def told(self, spec: TrialSpec) -> str:
        """What it is given besides the training labels, for the report."""
        return ""

    @staticmethod
    def named(name: str, **settings: Any) -> Method:
        """A built-in one, as in `Method.named("gce", q=0.5)`."""
        from sassy_ray.study.methods import as_method

        return as_method(name + "@" * bool(settings) + ",".join(f"{k}={v}" for k, v in settings.items()), {})

    @property
    def changed_settings(self) -> dict[str, Any]:
        found: dict[str, tuple] = (
            {f.name: (getattr(self, f.name), f.default) for f in fields(self)} if is_dataclass(self) else {}
        )
        return {
            name: value for name, (value, default) in found.items() if default is MISSING or value != default
        }

    def require(self, **limits: tuple[float, float]) -> None:
        for setting, (low, high) in limits.items():
            if not low <= (value := getattr(self, setting)) <= high:
                raise InputError(f"{setting} of {self.name} must be from {low:g} to {high:g}, not {value}.")


def cross_entropy(logits: Tensor, labels: Tensor, reduction: str = "none") -> Tensor:
    from torch.nn import functional as F

    return F.cross_entropy(logits, labels, reduction=reduction)


def lack_of_groups(spec: TrialSpec, split: str) -> str:
    """Why a split's groups leave a method nothing to work with. Empty if some class has two."""
    chosen = spec.chosen(split)
    if len(np.unique(chosen.told_groups())) > len(np.unique(chosen.labels)):
        return ""
    if len(np.unique(chosen.groups)) > len(np.unique(chosen.true_labels)):
        return "its groups would give away which labels are wrong"
    if spec.dataset.group_values or (spec.dataset.split(split).confounder_holds >= 0).any():
        return f"{split} has no minority group, as when a confounder always holds"
    return "the data has no groups"
