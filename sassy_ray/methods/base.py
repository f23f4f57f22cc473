"""The interface of a training method, and methods by name: `gce`, `gce@0.5` or `jtt@weight=20,first=0.25`.

To build one in, subclass `Method` in a new file, pass an instance to `register` at the foot of that file, and
import the file in `__init__.py`. Import torch inside functions, so that a grid can be checked without it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.common.registry import Registry
from sassy_ray.data.columns import UNKNOWN_GROUP
from sassy_ray.study.spaces import TUNABLE, Space

if TYPE_CHECKING:
    from torch import Tensor, device, nn
    from torch.optim import Optimizer

    from sassy_ray.inputs.base import Batch, Feed
    from sassy_ray.study.settings import Training
    from sassy_ray.study.setup import TrialSetup
    from sassy_ray.study.training_set import TrainingSet

PLAIN = "erm"  # the name of plain training


class TrainerView(Protocol):
    """What a method may use of the trainer that calls it."""

    device: device
    feeds: dict[str, Feed]  # by split. A search's samples have no "test".
    network: nn.Module  # the part of the model that trains
    stages: list[int]  # each stage's epochs
    stage: int  # the current one, counted from 0
    history: list[dict[str, float]]  # a row for each finished epoch of this stage
    memory: dict[str, Tensor]  # the method's own. It is kept across stages, and saved in checkpoints.

    @property
    def spec(self) -> TrialSetup:
        """The trial's data, model and settings."""

    @property
    def epochs_done(self) -> int:
        """How many epochs have run, over all stages."""

    @property
    def optimizer(self) -> Optimizer:
        """This stage's optimizer, which is made after `Method.begin`."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the network's logits, computed in the run's precision."""

    def score(self, feed: Feed) -> Tensor:
        """Return the logits of every image of a split, in evaluation mode and without gradients."""


class Method:
    """A way to train a model. As it stands it is plain training, and a subclass overrides what differs.

    Make the subclass a frozen dataclass: its fields are its settings, as in `--methods focal@gamma=1`.
    All trials share one instance, so it must keep nothing itself. What it learns goes in `trainer.memory`
    as tensors, which checkpoints save.

    Parameters
    ----------
    name
        A class attribute, as are the others. It names the method in `--methods` and in rows. If empty, the
        class's name in lower case is used.
    title
        Stands for the name in tables.
    begins_plainly
        Whether its first stage is plain training, so that a plain trial's last weights can stand in for it.
    finds_groups
        Whether it finds groups of its own. `val_weights`, and never val's groups, then pick its epoch and
        judge its search.
    space
        What `--search` samples its settings from.
    unsearched
        The settings that a search may never vary.
    algorithm_version
        Raise it when the same settings would give another result, so that old and new are never mixed.

    Example
    -------
    >>> from dataclasses import dataclass
    >>> from torch.nn.functional import cross_entropy
    >>> @dataclass(frozen=True)
    ... class Smooth(Method):
    ...     amount: float = 0.1
    ...
    ...     def loss(self, logits, batch, trainer):
    ...         return cross_entropy(logits, batch.labels, label_smoothing=self.amount)
    >>> methods = ["erm", Smooth(), Method.named("gce", q=0.5)]  # for Grid(methods=methods)
    """

    name = ""
    title = ""
    begins_plainly = False
    finds_groups = False
    space: ClassVar[Space] = {}
    unsearched: ClassVar[tuple[str, ...]] = ()
    algorithm_version = 1

    def __new__(cls, *values: Any, **settings: Any) -> Self:
        """Note which settings are given, since a search keeps those even at their defaults."""
        method = super().__new__(cls)
        by_position = [field.name for field in _fields(method)][: len(values)]
        _NAMED_SETTINGS[id(method)] = {*by_position, *settings}
        weakref.finalize(method, _NAMED_SETTINGS.pop, id(method))
        return method

    def loss(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        """Return the loss of one training step."""
        return cross_entropy(logits, batch.labels, "mean")

    def logit_gradient(self, logits: Tensor, batch: Batch, trainer: TrainerView) -> Tensor:
        """Return the gradient of `loss` by the logits. Only built-in methods are asked, for a linear head.

        A closed form is quicker than autograd, and must give the same bits.
        """
        import torch

        with torch.enable_grad():
            logits = logits.detach().requires_grad_()
            return torch.autograd.grad(self.loss(logits, batch, trainer), logits)[0]

    def forward(self, batch: Batch, trainer: TrainerView) -> Tensor:
        """Return the logits of one training step."""
        return trainer.forward(batch.inputs)

    def order(self, rng: np.random.Generator, trainer: TrainerView) -> np.ndarray:
        """Return the indices in the training feed that an epoch visits. With none, the epoch only scores."""
        return rng.permutation(len(trainer.feeds["train"]))

    def stages(self, training: Training) -> list[int]:
        """Return each stage's epochs. Each starts from the initial weights, and only the last is reported."""
        return [training.epochs]

    def begin(self, trainer: TrainerView) -> None:
        """Set up `trainer.stage` from the memory, as by loading or freezing weights. Resuming repeats it."""

    def start_epoch(self, trainer: TrainerView) -> None:
        """Prepare for an epoch. This is called before `order`."""

    def hand_over(self, trainer: TrainerView) -> None:
        """Put in the memory what the next stage needs of the one that has just ended."""

    def validation(self, trainer: TrainerView) -> np.ndarray:
        """Return the indices in the val feed that are scored. By default, all that it does not train on."""
        return np.flatnonzero(~trainer.feeds["val"].chosen.is_fitted)

    def val_weights(self, trainer: TrainerView) -> Tensor | None:
        """Weigh the scored val images by the groups that it found, to a sum of 1. None if it found none."""
        return None

    def trains_on_val(self, val: TrainingSet, seed: int) -> np.ndarray:
        """Return the mask of the val images that the method trains on. They are spoiled as train is."""
        return np.zeros(len(val), bool)

    def optimizer(self, parameters: list[nn.Parameter], training: Training) -> Optimizer:
        """Build a stage's optimizer. In each epoch, the loop sets the learning rate of all its groups."""
        from torch.optim import SGD, Adam, AdamW

        builders: dict[str, Callable[..., Optimizer]] = {
            "adam": Adam,
            "adamw": AdamW,
            "sgd": partial(SGD, momentum=0.9),
        }
        build = builders[training.optimizer]
        return build(parameters, training.lr, weight_decay=training.weight_decay, fused=True)

    def recorded_facts(self, trainer: TrainerView) -> dict[str, Any]:
        """Return what a finished trial records of the method's work, by column of `results.parquet`."""
        return {}

    def refusal(self, spec: TrialSetup) -> str:
        """Say why the method cannot work for this trial, or return "" if it can."""
        return ""

    def told(self, spec: TrialSetup) -> str:
        """Say what the method is given besides the training labels, for the report."""
        return ""

    @staticmethod
    def named(name: str, **settings: Any) -> Method:
        """Return a built-in method, as in `Method.named("gce", q=0.5)`. A search keeps these settings."""
        if not settings:
            return as_method(name, {})
        text = name + "@" + ",".join(f"{setting}={value}" for setting, value in settings.items())
        method = as_method(text, {})
        _NAMED_SETTINGS[id(method)] = named_settings(text)
        return method

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        changed = {}
        for field in _fields(self):
            value = getattr(self, field.name)
            if field.default is MISSING or value != field.default:
                changed[field.name] = value
        return changed

    def require(self, **limits: tuple[float, float]) -> None:
        """Refuse any of these settings that lies outside its (lowest, highest)."""
        for setting, (low, high) in limits.items():
            value = getattr(self, setting)
            if not low <= value <= high:
                raise InputError(f"{setting} of {self.name} must be from {low:g} to {high:g}, not {value}.")


METHODS = Registry[Method]("method")

# What each living method was given, by its id. This is kept outside the method, so that
# it changes neither what the method equals nor the fingerprint of a user's code that holds it.
_NAMED_SETTINGS: dict[int, set[str]] = {}


def register(method: Method) -> Method:
    """Make a method, with its default settings, one that `--methods` can name."""
    return METHODS.register(bare_name(method), method)


def cross_entropy(logits: Tensor, labels: Tensor, reduction: str = "none") -> Tensor:
    """Return each image's cross-entropy, or with "mean" the batch's."""
    from torch.nn import functional as F

    return F.cross_entropy(logits, labels, reduction=reduction)


def cross_entropy_gradient(log_probabilities: Tensor, labels: Tensor, weights: Tensor | float) -> Tensor:
    """Return the gradient, by the logits, of the sum of each image's cross-entropy times its weight.

    That is `weights * (softmax - one_hot)`, here rounded as autograd rounds it. `weights` is a column.
    """
    import torch

    pulls = torch.zeros_like(log_probabilities).scatter_(1, labels.unsqueeze(1), -weights)
    return torch._log_softmax_backward_data(pulls, log_probabilities, 1, pulls.dtype)


def lack_of_groups(setup: TrialSetup, split: str) -> str:
    """Say why a split's groups leave a method nothing to work with, or return "" if some class has two."""
    chosen = setup.chosen(split)
    if len(np.unique(chosen.told_groups())) > len(np.unique(chosen.labels)):
        return ""
    if len(np.unique(chosen.groups)) > len(np.unique(chosen.true_labels)):
        return "its groups would give away which labels are wrong"
    if split == "train" and UNKNOWN_GROUP in setup.dataset.group_values:
        return "only val and test have groups"
    if setup.dataset.group_values or (setup.dataset.split(split).confounder_holds >= 0).any():
        return f"{split} has no minority group, as when a confounder always holds"
    return "the data has no groups"


def bare_name(method: Method) -> str:
    """Return a method's name without its settings."""
    return method.name or type(method).__name__.lower()


def full_name(method: Method) -> str:
    """Return a method's name with the settings that are not at their defaults, as in `gce@q=0.5`."""
    settings = _settings_text(method)
    return f"{bare_name(method)}@{settings}" if settings else bare_name(method)


def title_of(method: Method) -> str:
    """Return what stands for a method in tables, as in `GCE (q=0.5)`."""
    title = method.title or bare_name(method)
    settings = _settings_text(method)
    return f"{title} ({settings})" if settings else title


def is_built_in(method: Method) -> bool:
    """Tell a built-in method from a user's own, which may have the same name."""
    return type(method).__module__.startswith("sassy_ray.")


def overrides(method: Method, hook: str) -> bool:
    """Tell whether a method has its own version of one of `Method`'s hooks."""
    return getattr(type(method), hook) is not getattr(Method, hook)


def method_settings(method: Method) -> list[str]:
    """List the settings of a method that a search may vary."""
    left_out = (*TUNABLE, *method.unsearched)
    return [field.name for field in _fields(method) if field.name not in left_out]


def as_method(given: Any, own: Mapping[str, Method]) -> Method:
    """Return the method that a name means, with its settings put in. `own` has the user's, by name."""
    if isinstance(given, Method):
        return given
    if not isinstance(given, str):
        raise InputError(f"a method must be a name or an instance of a Method, not {given!r}.")
    method, settings = _parse(given, own)
    return replace(method, **settings) if settings else method  # type: ignore[type-var]


def named_settings(given: str | Method, own: Mapping[str, Method] | None = None) -> set[str]:
    """Return the settings that the user named, even at their defaults, as in `gce@q=0.7`."""
    if isinstance(given, Method):
        return set(_NAMED_SETTINGS.get(id(given), ()))
    method, settings = _parse(given, own or {})
    return set(settings) | named_settings(method)


def _fields(method: Method) -> tuple[Field, ...]:
    return fields(method) if is_dataclass(method) else ()


def _settings_text(method: Method) -> str:
    return ",".join(f"{name}={_value_text(value)}" for name, value in method.changed_settings.items())


def _value_text(value: Any) -> str:
    """Write a value briefly, as 20 for 20.0, unless that would lose digits."""
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}"
    return f"{value}"


def _parse(text: str, own: Mapping[str, Method]) -> tuple[Method, dict[str, Any]]:
    """Split `name@setting=value,...` into the method and its settings. A bare value is the first one's."""
    name, _, listed = text.strip().partition("@")
    method = own[name] if name in own else METHODS.find(name, also=own)
    known = [field.name for field in _fields(method)]

    settings = {}
    for part in filter(None, listed.split(",")):
        setting, _, value = (word.strip() for word in part.rpartition("="))
        if not setting and known:
            setting = known[0]
        if setting not in known:
            raise unknown(f"setting of {name}", setting, known or ["none"])
        kind = type(getattr(method, setting))
        try:
            settings[setting] = _as_bool(value) if kind is bool else kind(value)
        except (ValueError, TypeError):
            raise InputError(f"{setting} of {name} must be of type {kind.__name__}, not {value!r}.") from None
    return method, settings


def _as_bool(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(text)
    return text.lower() == "true"
