"""What a search may vary for one row, and in which rounds its samples are tried."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from sassy_ray.common.errors import unknown
from sassy_ray.methods.base import Method, method_settings
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.settings import Training
from sassy_ray.study.spaces import TUNABLE, Range, Space, span

MethodOrNone = TypeVar("MethodOrNone", bound=Method | None)

SEARCH_SEED = 2**63  # one above any seed that a grid can have

USUAL_SPACE: Space = {"lr": Range(1e-5, 1e-2), "weight_decay": Range(1e-7, 1e-3)}
TIMM_SPACE: Space = {"lr": Range(3e-6, 1e-3), "weight_decay": Range(1e-5, 1)}
FROZEN_SPACE: Space = {"lr": Range(1e-4, 1e-1), "weight_decay": Range(1e-5, 1)}

# For each round, what the number of samples and the number of epochs are divided by.
ROUND_DIVISORS = ((1, 10), (4, 3), (8, 1))


def rounds(samples: int, epochs: int) -> list[tuple[int, int]]:
    """Plan successive halving: for each round, how many samples train, and for how many epochs."""
    samples_by_length: dict[int, int] = {}
    for sample_divisor, epoch_divisor in ROUND_DIVISORS:
        length = max(1, epochs // epoch_divisor)
        samples_by_length.setdefault(length, max(2, math.ceil(samples / sample_divisor)))
    # A round that drops no sample is no use, so of two with as many, only the longer stays.
    length_by_samples = {count: length for length, count in samples_by_length.items()}
    return list(length_by_samples.items())


def space_of(
    model: Architecture, method: Method, grid_space: Space, fixed: Collection[str]
) -> dict[str, Any]:
    """Combine the spaces of a model, its method and the grid, the later going over the earlier.

    Left out are the `fixed` names, and what the model fixes for itself without naming it in its own space.
    """
    settings = method_settings(method)
    _check_names(model.name, model.space or {}, TUNABLE)
    _check_names(method.name or type(method).__name__, method.space, settings)

    fixed_by_model = {name for name in TUNABLE if getattr(model, name, None) is not None}
    fixed_by_model -= set(model.space or ())
    searchable = {*TUNABLE, *settings} - fixed_by_model - set(fixed)
    combined = {**_model_space(model), **method.space, **grid_space}
    return {name: domain for name, domain in combined.items() if name in searchable}


def check_values(space: Space, training: Training, method: Method) -> None:
    """Refuse a range whose ends, or a choice whose values, its hyperparameter cannot take."""
    for name, domain in space.items():
        described = span(name, domain)
        for value in described.get("choices") or (described["low"], described["high"]):
            applied({name: value}, training, method)


def applied(
    hyperparameters: Mapping[str, Any], training: Training, method: MethodOrNone
) -> tuple[Training, MethodOrNone]:
    """Return copies of a row's training and its method with these hyperparameters put in."""
    of_training = {name: value for name, value in hyperparameters.items() if name in TUNABLE}
    training = replace(training, **of_training)
    if method is None:
        return training, method
    of_method = {name: value for name, value in hyperparameters.items() if name in method_settings(method)}
    if of_method:
        method = replace(method, **of_method)  # type: ignore[type-var]
    return training, method


def _model_space(model: Architecture) -> Space:
    if model.space is not None:
        return model.space
    if model.frozen:
        return FROZEN_SPACE
    return TIMM_SPACE if model.timm else USUAL_SPACE


def _check_names(owner: str, space: Space, known: Collection[str]) -> None:
    for name in space:
        if name not in known:
            raise unknown(f"setting in the space of {owner}:", name, known or ["none"])
