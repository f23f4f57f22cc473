"""Runs a model outside its trials, as to measure or explain it, without changing what the trials get.

A user's code is sent to the workers by value. So whatever its forward pass had set in this process, such as a
counter or a cache, would reach every trial.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from sassy_ray.common import isolation
from sassy_ray.study.architectures import Architecture, is_built_in
from sassy_ray.study.complications import Condition
from sassy_ray.usercode.definitions import complication_parts, reach, send_by_value

Result = TypeVar("Result")

_late_imports: dict[str, str] = {}  # a hash of each of the user's modules that the other process may hold


def run_isolated(
    work: Callable[[], Result], *definitions: Architecture | Condition, patience: float = isolation.PATIENCE
) -> Result:
    """Return `work()`, computed on one thread and without advancing this process's random numbers.

    `definitions` are the models and conditions that it runs. If any is a user's own, it runs in another
    process, and may take `patience` seconds. Any failure but an InputError is raised as a RuntimeError.
    """
    work = partial(_on_one_thread, work)
    if not any(map(_is_users, definitions)):
        try:
            return work()
        except Exception as error:
            raise isolation.plain_error(error) from error

    send_by_value(*definitions)
    _restart_if_changed(reach(*definitions).late_imports)
    return isolation.in_other_process(work, patience)


def _is_users(definition: Architecture | Condition) -> bool:
    if isinstance(definition, Architecture):
        return not is_built_in(definition)
    return bool(complication_parts(part.complication for part in definition.parts))


def _restart_if_changed(late_imports: dict[str, str]) -> None:
    """End the other process if it may have imported an earlier version of one of these modules."""
    if any(_late_imports.get(name, current) != current for name, current in late_imports.items()):
        isolation.stop()
    _late_imports.update(late_imports)


def _on_one_thread(work: Callable[[], Result]) -> Result:
    """With more threads, the order of a sum would depend on the machine."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            return work()
    finally:
        torch.set_num_threads(threads)
