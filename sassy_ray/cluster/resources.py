"""How much of a node each trial asks for, and whether any node can ever give it."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import ray

from sassy_ray.cluster.ray_private import autoscaler_config
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import LOG_EVERY, count, say, warn
from sassy_ray.config.request import Options
from sassy_ray.study.architectures import Architecture

JOIN_SECONDS = 15 * 60  # enough for a lab's machine to install PyTorch; after that it counts as switched off
CROWD = 48  # processes on one GPU, at most


class Resources(NamedTuple):
    cpus: float
    gpus: float
    memory: float = 0  # bytes

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU and {self.gpus:g} GPU"

    def for_ray(self) -> dict[str, float]:
        return {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}

    def for_task(self) -> dict[str, Any]:
        return {"num_cpus": self.cpus, "num_gpus": self.gpus, "memory": int(self.memory) or None}

    def on_card(self, need: float, card: float) -> "Resources":
        """With the share of a GPU that holds `need` bytes, if it has any and the card's size is known."""
        at_once = min(max(card // need, 1), CROWD)
        return self._replace(gpus=math.floor(1e4 / at_once) / 1e4) if self.gpus and card else self

    def larger(self, what: str) -> "Resources":
        """For what has run out of GPU memory. It says so."""
        gpus = 1.0 if self.gpus > 1 / 3 else 2 * self.gpus
        warn(f"{what} ran out of memory on {self.gpus:g} of a GPU, and goes on with {gpus:g}.")
        return self._replace(gpus=gpus)

    def fits(self, node: "Resources") -> bool:
        return self.cpus <= node.cpus and self.gpus <= node.gpus and self.memory <= node.memory


def live_nodes() -> list[Resources]:
    return [_resources(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def possible_nodes(config: Mapping[str, Any]) -> tuple[list[Resources], int]:
    """The nodes that are up or that the autoscaler may add, and how many others are expected.

    Those others are a lab's listed machines, whose resources nobody knows until they join.
    """
    nodes, most = live_nodes(), config.get("max_workers", math.inf)
    if listed := config.get("provider", {}).get("worker_ips"):
        return nodes, max(0, min(len(listed), most) + 1 - len(nodes))
    for name, kind in config.get("available_node_types", {}).items():
        if most and kind.get("max_workers", name != config.get("head_node_type")):
            nodes.append(_resources(kind.get("resources", {})))
    return nodes, 0


def trial_resources(
    models: Mapping[str, Architecture], options: Options, wait: bool = True
) -> dict[str, Resources]:
    """Each model's request. By default trials use GPUs if the cluster has or can get any.

    Where the answer depends on machines that have yet to join, this waits for them, or else guesses.
    """
    config, started, due = autoscaler_config(), time.monotonic(), 0.0
    while True:
        nodes, absent = possible_nodes(config)
        has_gpus = any(node.gpus for node in nodes)
        requests = {name: _request(model, options, has_gpus) for name, model in models.items()}
        unmet = [name for name, request in requests.items() if not any(map(request.fits, nodes))]
        undecided = options.gpus_per_trial is None and not has_gpus
        if not (absent and (unmet or undecided)):
            break
        if not wait:
            return requests
        if time.monotonic() - started > JOIN_SECONDS:
            warn(f"{count(absent, 'listed worker')} did not join, so only the nodes that are up count.")
            break
        if time.monotonic() >= due:
            due = time.monotonic() + LOG_EVERY
            reason = (
                f"as no node so far has {requests[unmet[0]]} for a trial."
                if unmet
                else "to see whether there are GPUs. To start now without, pass --gpus-per-trial 0."
            )
            say(f"Waiting for {count(absent, 'listed worker')} to join, {reason}")
        time.sleep(1)
    if unmet:
        raise InputError(
            f"a trial of {unmet[0]} asks for {requests[unmet[0]]}, and no node can give that: they have "
            f"{'; '.join(sorted(set(map(str, nodes))))}. Lower --cpus-per-trial or --gpus-per-trial."
        )
    return requests


def _request(model: Architecture, options: Options, has_gpus: bool) -> Resources:
    gpus = model.gpu_fraction * has_gpus if options.gpus_per_trial is None else options.gpus_per_trial
    return Resources(options.cpus_per_trial or model.cpus, gpus)


def with_memory(requests: Mapping[str, Resources], needs: Mapping[str, float]) -> dict[str, Resources]:
    """Ask for memory too if it would run out before the cores do. Else models can share Tune's workers."""
    nodes = possible_nodes(autoscaler_config())[0]
    homes = {name: list(filter(request.fits, nodes)) for name, request in requests.items()}

    def at_once(request: Resources, node: Resources) -> float:
        return min(node.cpus // request.cpus, node.gpus // request.gpus if request.gpus else math.inf)

    # A node that the autoscaler has yet to add may not state its memory.
    known = {name: each for name, each in homes.items() if each and all(node.memory for node in each)}
    tight = [
        n for n in known if any(at_once(requests[n], node) * needs[n] > node.memory for node in known[n])
    ]
    found = dict(requests)
    for name in known if tight else ():
        most = max(node.memory for node in known[name])
        found[name] = requests[name]._replace(memory=math.floor(min(needs[name], most)))
        need = f"A trial of {name} needs about {needs[name] / 1e9:.1f} GB"
        if needs[name] > most:
            warn(f"{need}, and no node has over {most / 1e9:.1f} GB for it. It runs alone, and may fail.")
        elif name in tight:
            say(f"{need}, so memory holds {most // needs[name]:.0f} at a time on a node.")
    return found


def free_resources() -> Resources:
    return _resources(ray.available_resources())


def describe_cluster() -> dict[str, int]:
    cpus, gpus, _ = zip(*live_nodes(), strict=True)
    return {"nodes": len(cpus), "cpus": int(sum(cpus)), "gpus": int(sum(gpus))}


def _resources(amounts: Mapping[str, float]) -> Resources:
    return Resources(amounts.get("CPU", 0), amounts.get("GPU", 0), amounts.get("memory", 0))
