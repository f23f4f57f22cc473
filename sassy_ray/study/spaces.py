"""What a search may vary for one row, and in which rounds its draws are tried."""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sassy_ray.common.errors import InputError, unknown

if TYPE_CHECKING:
    from sassy_ray.methods.base import Method
    from sassy_ray.study.architectures import Architecture
    from sassy_ray.study.settings import Training

SEARCH_SEED = 2**63  # one above any that a grid can have
MOST_SEARCHED = 1000  # draws
TUNABLE = ("lr", "weight_decay", "batch_size", "optimizer", "augment")


class Range(NamedTuple):
    """Stands for Tune's `loguniform` or `uniform`, where Ray must not be imported."""

    low: float
    high: float
    log: bool = True


Space = Mapping[str, Any]  # a Range, or one of Tune's domains, for each setting
USUAL_SPACE: Space = {"lr": Range(1e-5, 1e-2), "weight_decay": Range(1e-7, 1e-3)}
TIMM_SPACE: Space = {"lr": Range(3e-6, 1e-3), "weight_decay": Range(1e-5, 1)}
FROZEN_SPACE: Space = {"lr": Range(1e-4, 1e-1), "weight_decay": Range(1e-5, 1)}


def rounds(draws: int, epochs: int) -> list[tuple[int, int]]:
    """How many draws train in each, and for how long. For 16, that is under a third of 16 whole trainings."""
    found: dict[int, int] = {}
    for one_in, shorter in (1, 10), (4, 3), (8, 1):
        found.setdefault(max(1, epochs // shorter), max(2, math.ceil(draws / one_in)))
    longest = {count: length for length, count in found.items()}  # a round that drops no draw is no use
    return list(longest.items())


def space_of(model: "Architecture", method: "Method", given: Space) -> dict[str, Any]:
    """What a model fixes for itself stays, unless its own space has it. So does a method's named setting."""
    if model.goes_by_rules:
        return {}
    own = method_settings(method)
    for whose, space, known in (model.name, model.space or {}, TUNABLE), (method.name, method.space, own):
        for name in space.keys() - set(known):
            raise unknown(
                f"setting in the space of {whose or type(method).__name__}:", name, known or ["none"]
            )
    fixed = {name for name in TUNABLE if getattr(model, name) is not None} - set(model.space or ())
    fixed |= method.changed_settings.keys() | ({"augment"} if not model.input.augments else set())
    usual = FROZEN_SPACE if model.frozen else TIMM_SPACE if model.timm else USUAL_SPACE
    space = {**(usual if model.space is None else model.space), **method.space, **given}
    return {name: each for name, each in space.items() if name in (*TUNABLE, *own) and name not in fixed}


def check_space(space: Any) -> None:
    if not isinstance(space, Mapping):
        raise InputError(f"a space is a dict such as {{'lr': tune.loguniform(1e-5, 1e-2)}}, not {space!r}.")
    for name, each in space.items():
        span(name, each)


def span(name: str, given: Any) -> dict[str, Any]:
    """A range or a choice, as JSON can hold it."""
    if isinstance(given, Range):
        return {"low": float(given.low), "high": float(given.high), "log": given.log}
    if hasattr(given, "sample") and hasattr(given, "categories"):
        choices = [each.item() if isinstance(each, np.generic) else each for each in given.categories]
        if choices and all(isinstance(each, str | int | float) for each in choices):
            return {"choices": choices}
    elif hasattr(given, "sample") and math.isfinite(
        getattr(given, "upper", math.inf) - getattr(given, "lower", 0)
    ):
        sampler = getattr(
            given.get_sampler(), "sampler", given.get_sampler()
        )  # a quantised one wraps another
        return {"low": float(given.lower), "high": float(given.upper), "log": "Log" in type(sampler).__name__}
    raise InputError(f"the space of {name} must be a finite range or a choice of Tune's, not {given!r}.")


def check_values(space: Space, training: "Training", method: "Method") -> None:
    """Refuse a range whose ends, or a choice whose values, its setting cannot take."""
    for name, each in space.items():
        found = span(name, each)
        for value in found.get("choices") or (found["low"], found["high"]):
            applied({name: value}, training, method)


def method_settings(method: Any) -> list[str]:
    names = [each.name for each in fields(method)] if is_dataclass(method) else []
    return [name for name in names if name not in (*TUNABLE, *getattr(method, "unsearched", ()))]


def applied(settings: Mapping[str, Any], training: "Training", method: Any) -> tuple["Training", "Method"]:
    own = {name: value for name, value in settings.items() if name in method_settings(method)}
    shared = {name: value for name, value in settings.items() if name in TUNABLE}
    if isinstance(size := shared.get("batch_size"), float) and size.is_integer():  # as `quniform` gives it
        shared["batch_size"] = int(size)
    return replace(training, **shared), replace(method, **own) if own else method
