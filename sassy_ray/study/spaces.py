"""Search spaces: the range or the choices that each hyperparameter is sampled from."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sassy_ray.common.errors import InputError

# The fields of Training that a search may vary.
TUNABLE = ("lr", "weight_decay", "batch_size", "optimizer", "augment")


class Range(NamedTuple):
    """Stands for Tune's `loguniform` or `uniform`, where Ray must not be imported."""

    low: float
    high: float
    log: bool = True


Space = Mapping[str, Any]  # a Range, or one of Tune's domains, for each hyperparameter


def check_space(space: Any) -> None:
    """Refuse anything but a dict of finite ranges and choices."""
    if not isinstance(space, Mapping):
        raise InputError(f"a space is a dict such as {{'lr': tune.loguniform(1e-5, 1e-2)}}, not {space!r}.")
    for name, domain in space.items():
        span(name, domain)


def span(name: str, domain: Any) -> dict[str, Any]:
    """Describe a domain as JSON can hold it: by `choices`, or by `low`, `high` and `log`."""
    if isinstance(domain, Range):
        return {"low": float(domain.low), "high": float(domain.high), "log": domain.log}

    is_tunes = hasattr(domain, "sample")
    if is_tunes and hasattr(domain, "categories"):
        choices = [each.item() if isinstance(each, np.generic) else each for each in domain.categories]
        if choices and all(isinstance(each, str | int | float) for each in choices):
            return {"choices": choices}
    elif is_tunes and math.isfinite(getattr(domain, "upper", math.inf) - getattr(domain, "lower", 0)):
        sampler = domain.get_sampler()
        sampler = getattr(sampler, "sampler", sampler)  # a quantised sampler wraps another
        is_log = "Log" in type(sampler).__name__
        return {"low": float(domain.lower), "high": float(domain.upper), "log": is_log}
    raise InputError(f"the space of {name} must be a finite range or a choice of Tune's, not {domain!r}.")
