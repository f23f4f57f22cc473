"""Tries each node's GPU before any work depends on it, and learns how much memory the smallest has."""

from collections.abc import Callable

import ray
import torch

from sassy_ray.cluster.nodes import on_node
from sassy_ray.cluster.resources import Resources, with_memory
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import phase, warn
from sassy_ray.config.request import Request
from sassy_ray.sweep.planning import Plan
from sassy_ray.training.device import NO_TF32, set_precision
from sassy_ray.training.gpu import card_memory

PATIENCE = 120  # seconds. A GPU that other jobs fill is tried by its first trial, as a late node's is.


class Cards:
    def __init__(self, precision: str) -> None:
        self.precision = precision
        self.memory: dict[str, int] = {}  # by node

    @property
    def smallest(self) -> int:
        """In bytes. 0 if none is known."""
        return min(filter(None, self.memory.values()), default=0)

    def try_new(self) -> None:
        new = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("GPU")]
        if new := [node for node in new if node["NodeID"] not in self.memory]:
            # Only a process that ends gives its GPU back.
            task = ray.remote(num_gpus=0.001, max_calls=1, max_retries=0)(_probe)
            probes = [
                task.options(**on_node(node["NodeID"])).remote(card_memory, self.precision) for node in new
            ]
            with phase("Trying the GPUs"):
                late = ray.wait(probes, num_returns=len(probes), timeout=PATIENCE)[1]
            for probe in late:
                ray.cancel(probe, force=True)
            for node, probe in zip(new, probes, strict=True):
                self.memory[node["NodeID"]] = (
                    0 if probe in late else _answer(probe, node["NodeManagerAddress"])
                )


def _probe(measure: Callable[[], int], precision: str) -> int:
    memory = measure()
    if precision == "tf32":
        set_precision(precision, torch.device("cuda" if memory else "cpu"))
    return memory


def _answer(probe: ray.ObjectRef, address: str) -> int:
    try:
        return ray.get(probe)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), InputError):
            raise InputError(f"on {address}, {cause}") from None
        return 0  # the node has gone, or its GPU is full


def tried(asked: dict[str, Resources], cards: Cards, request: Request) -> dict[str, Resources]:
    """The requests, once the GPUs are known to work. On a user's own machine, trials can do without."""
    try:
        if any(each.gpus for each in asked.values()):
            cards.try_new()
    except InputError as error:
        if cards.precision == "tf32":
            raise
        if request.address or request.options.gpus_per_trial:
            raise InputError(f"{error}\nOr pass --gpus-per-trial 0, to do without.") from None
        warn(f"trials run on the CPU, since {error}")
        asked = {name: each._replace(gpus=0) for name, each in asked.items()}
    if cards.precision == "tf32" and not all(each.gpus for each in asked.values()):
        raise InputError(NO_TF32)
    return asked


def shares(asked: dict[str, Resources], card: int, request: Request, plan: Plan) -> dict[str, Resources]:
    """With each share that the user has not set made to fit the card, and with memory if it is short."""
    is_set = {
        name: request.options.gpus_per_trial or request.axes.models[name].has_own_share for name in asked
    }
    found = {n: each if is_set[n] else each.on_card(plan.memory[n].card, card) for n, each in asked.items()}
    return with_memory(found, {name: plan.memory[name].on(each.gpus) for name, each in found.items()})
