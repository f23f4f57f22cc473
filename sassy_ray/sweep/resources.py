"""How much of a node each trial asks for, and whether any node can ever give it."""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import ray

from sassy_ray.architectures import Architecture
from sassy_ray.errors import InputError
from sassy_ray.sweep.options import Options
from sassy_ray.terminal import LOG_EVERY, say


class Resources(NamedTuple):
    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU and {self.gpus:g} GPU"

    def fits(self, node: "Resources") -> bool:
        return self.cpus <= node.cpus and self.gpus <= node.gpus


def live_nodes() -> list[Resources]:
    return [_resources(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def possible_nodes() -> list[Resources]:
    """The nodes that are there, and the kinds that the autoscaler may add."""
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else ()
    return live_nodes() + [_resources(group.resources) for group in groups if group.max_count]


def trial_resources(models: Mapping[str, Architecture], options: Options) -> dict[str, Resources]:
    """Each model's request. By default trials use GPUs if the cluster has or can get any."""
    nodes = possible_nodes()
    has_gpus = any(node.gpus for node in nodes)
    requests = {}
    for name, model in models.items():
        gpus = model.gpu_fraction * has_gpus if options.gpus_per_trial is None else options.gpus_per_trial
        requests[name] = Resources(options.cpus_per_trial or model.cpus, gpus)
        if not any(requests[name].fits(node) for node in nodes):
            raise InputError(
                f"a trial of {name} asks for {requests[name]}, and no node can give that: they have "
                f"{'; '.join(map(str, sorted(set(nodes))))}. Lower --cpus-per-trial or --gpus-per-trial."
            )
    return requests


class WaitNotice:
    """Call it while nothing runs. Now and then it says what the sweep is waiting for."""

    def __init__(self, requests: Iterable[Resources]) -> None:
        self.requests, self.due = sorted(set(requests)), 0.0

    def __call__(self) -> None:
        if time.monotonic() < self.due:
            return
        nodes = live_nodes()
        unmet = [request for request in self.requests if not any(map(request.fits, nodes))]
        self.due = time.monotonic() + (LOG_EVERY if unmet else 2)
        if unmet:
            say(f"Waiting for the cluster to add a node with {unmet[0]} for a trial. Nodes up: {len(nodes)}.")


def describe_cluster() -> dict[str, str | int]:
    nodes = live_nodes()
    return {
        "nodes": len(nodes),
        "cpus": int(sum(n.cpus for n in nodes)),
        "gpus": int(sum(n.gpus for n in nodes)),
    }


def _resources(amounts: Mapping[str, float]) -> Resources:
    return Resources(amounts.get("CPU", 0), amounts.get("GPU", 0))
