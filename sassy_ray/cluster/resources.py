"""How much of a node each trial asks for, and whether any node can ever give it."""

import math
import platform
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import ray

from sassy_ray.cluster.ray_private import autoscaler_config
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import LOG_EVERY, count, say, warn
from sassy_ray.config.options import Execution
from sassy_ray.config.rows import Row

JOIN_SECONDS = 15 * 60  # enough for a lab's machine to install PyTorch; after that it counts as switched off
MOST_PER_GPU = 48  # processes on one GPU
SHARE_STEPS = 10_000  # Ray counts a GPU in so many parts


class Resources(NamedTuple):
    """What a task asks for, or what a node has."""

    cpus: float
    gpus: float
    memory: float = 0  # bytes

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU and {self.gpus:g} GPU"

    def for_tune(self) -> dict[str, float]:
        """Return these resources as a bundle of a placement group."""
        return {"CPU": self.cpus, "GPU": self.gpus, "memory": self.memory}

    def for_task(self) -> dict[str, Any]:
        """Return these resources as the options of a Ray task."""
        return {"num_cpus": self.cpus, "num_gpus": self.gpus, "memory": int(self.memory) or None}

    def fitted_to_gpu(self, need: float, gpu_memory: float) -> "Resources":
        """Return these with the share of a GPU that holds `need` bytes, so that as many as fit run at once.

        Nothing changes if they ask for no GPU, or if its memory is 0, which stands for unknown.
        """
        if not self.gpus or not gpu_memory:
            return self
        at_once = min(max(gpu_memory // need, 1), MOST_PER_GPU)
        return self._replace(gpus=math.floor(SHARE_STEPS / at_once) / SHARE_STEPS)

    def fits(self, node: "Resources") -> bool:
        """Tell whether an idle node could give these."""
        return self.cpus <= node.cpus and self.gpus <= node.gpus and self.memory <= node.memory


def live_nodes() -> list[Resources]:
    """Return what each node that is up has."""
    return [_resources(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def free_resources() -> Resources:
    """Return what no task holds, over the whole cluster."""
    return _resources(ray.available_resources())


def describe_cluster() -> dict[str, int]:
    """Count the cluster's nodes, cores and GPUs, for the run's record of a launch."""
    nodes = live_nodes()
    return {
        "nodes": len(nodes),
        "cpus": int(sum(node.cpus for node in nodes)),
        "gpus": int(sum(node.gpus for node in nodes)),
    }


def possible_nodes(config: Mapping[str, Any]) -> tuple[list[Resources], int]:
    """Return the nodes that are up or that the autoscaler may add, and how many others are expected.

    Those others are a lab's listed machines, whose resources nobody knows until they join.
    """
    nodes = live_nodes()
    most_workers = config.get("max_workers", math.inf)
    if listed := config.get("provider", {}).get("worker_ips"):
        expected = 1 + min(len(listed), most_workers)  # with the head
        return nodes, max(0, expected - len(nodes))
    for name, node_type in config.get("available_node_types", {}).items():
        is_worker_type = name != config.get("head_node_type")
        if most_workers and node_type.get("max_workers", is_worker_type):
            nodes.append(_resources(node_type.get("resources", {})))
    return nodes, 0


def trial_resources(rows: Mapping[str, Row], execution: Execution, wait: bool = True) -> dict[str, Resources]:
    """Return what one trial of each row asks for, or refuse a request that no node can meet.

    By default trials use GPUs if the cluster has or can get any. Where the answer depends on machines that
    have yet to join, this waits for them, or guesses if it is not to `wait`.
    """
    config = autoscaler_config()
    deadline = time.monotonic() + JOIN_SECONDS
    next_notice = 0.0
    while True:
        nodes, absent = possible_nodes(config)
        has_gpus = any(node.gpus for node in nodes)
        requests = {name: _request(row, execution, has_gpus) for name, row in rows.items()}
        unmet = [name for name, request in requests.items() if not any(map(request.fits, nodes))]
        may_gain_gpus = execution.gpus_per_trial is None and not has_gpus
        if not absent or not (unmet or may_gain_gpus):
            break
        if not wait:
            return requests
        if time.monotonic() > deadline:
            warn(f"{count(absent, 'listed worker')} did not join, so only the nodes that are up count.")
            break
        if time.monotonic() >= next_notice:
            next_notice = time.monotonic() + LOG_EVERY
            _say_waiting(absent, requests[unmet[0]] if unmet else None)
        time.sleep(1)

    if unmet:
        offered = "; ".join(sorted({str(node) for node in nodes}))
        raise InputError(
            f"a trial of {unmet[0]} asks for {requests[unmet[0]]}, and no node can give that: they have "
            f"{offered}. Lower --cpus-per-trial or --gpus-per-trial."
        )
    return requests


def _request(row: Row, execution: Execution, has_gpus: bool) -> Resources:
    """Return what a trial asks for: by the options, or else by its architecture, or else by its input."""
    if execution.gpus_per_trial is not None:
        gpus = execution.gpus_per_trial
    elif has_gpus:
        gpus = row.architecture.gpu_fraction or row.input.usual_gpu_share
    else:
        gpus = 0.0
    return Resources(execution.cpus_per_trial or row.architecture.cpus, gpus)


def _say_waiting(absent: int, unmet: Resources | None) -> None:
    if unmet:
        reason = f"as no node so far has {unmet} for a trial."
    else:
        reason = "to see whether there are GPUs. To start now without, pass --gpus-per-trial 0."
    say(f"Waiting for {count(absent, 'listed worker')} to join, {reason}")


def with_memory(requests: Mapping[str, Resources], needs: Mapping[str, float]) -> dict[str, Resources]:
    """Add to each request the bytes of memory that it `needs`, if memory would run out before the cores do.

    Otherwise the requests stay as they are, because Tune reuses a worker only between equal requests.
    """
    nodes, _ = possible_nodes(autoscaler_config())
    suitable_nodes = {}
    for name, request in requests.items():
        suitable = [node for node in nodes if request.fits(node)]
        # A node that the autoscaler has yet to add may not state its memory.
        if suitable and all(node.memory for node in suitable):
            suitable_nodes[name] = suitable

    short_of_memory = set()
    for name, suitable in suitable_nodes.items():
        if any(_at_once(requests[name], node) * needs[name] > node.memory for node in suitable):
            short_of_memory.add(name)
    result = dict(requests)
    if not short_of_memory:
        return result

    for name, suitable in suitable_nodes.items():
        most = max(node.memory for node in suitable)
        result[name] = requests[name]._replace(memory=math.floor(min(needs[name], most)))
        need = f"A trial of {name} needs about {needs[name] / 1e9:.1f} GB"
        if needs[name] > most:
            warn(f"{need}, and no node has over {most / 1e9:.1f} GB for it. It runs alone, and may fail.")
        elif name in short_of_memory:
            say(f"{need}, so memory holds {most // needs[name]:.0f} at a time on a node.")
    return result


def _at_once(request: Resources, node: Resources) -> float:
    """Count the trials that a node's cores and GPUs can run side by side."""
    by_cpus = node.cpus // request.cpus
    if not request.gpus:
        return by_cpus
    return min(by_cpus, node.gpus // request.gpus)


def _resources(amounts: Mapping[str, float]) -> Resources:
    """Read a node's resources. Ray lists Apple's GPU too, but trials use only those that have CUDA."""
    gpus = 0 if platform.system() == "Darwin" else amounts.get("GPU", 0)
    return Resources(amounts.get("CPU", 0), gpus, amounts.get("memory", 0))
