"""Tries each node's GPU before any work depends on it, and fits the trials' shares to the smallest."""

from collections.abc import Callable

import ray
import torch

from sassy_ray.cluster.nodes import on_node
from sassy_ray.cluster.resources import Resources, with_memory
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import phase, warn
from sassy_ray.config.request import Request
from sassy_ray.training.device import NO_TF32, set_precision
from sassy_ray.training.gpu import gpu_memory
from sassy_ray.training.memory import Memory

PROBE_SECONDS = 120  # the wait for a probe. A GPU that other jobs fill is tried by its first trial.
PROBE_SHARE = 0.001  # of a GPU


class ClusterGpus:
    """What one sweep has learned of the cluster's GPUs."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._memory: dict[str, int] = {}  # bytes, by node. 0 if the node gave no answer.

    @property
    def smallest(self) -> int:
        """The memory of the smallest GPU in bytes, or 0 if none is known."""
        return min((size for size in self._memory.values() if size), default=0)

    def checked(self, resources: dict[str, Resources]) -> dict[str, Resources]:
        """Try any GPU that is new, and return each row's resources once its GPUs are known to work.

        Where a user did not ask for the GPU of their own machine and it does not work, trials do without.
        """
        execution = self._request.execution
        needs_gpu = self._request.settings.precision == "tf32"
        try:
            if any(each.gpus for each in resources.values()):
                self._probe_new_nodes()
        except InputError as error:
            if needs_gpu:
                raise
            if execution.address or execution.gpus_per_trial:
                raise InputError(f"{error}\nOr pass --gpus-per-trial 0, to do without.") from None
            warn(f"trials run on the CPU, since {error}")
            resources = {row: each._replace(gpus=0) for row, each in resources.items()}
        if needs_gpu and not all(each.gpus for each in resources.values()):
            raise InputError(NO_TF32)
        return resources

    def fitted(self, resources: dict[str, Resources], memory: dict[str, Memory]) -> dict[str, Resources]:
        """Fit each share that the user has not set to the smallest GPU, and ask for memory if it is short."""
        request = self._request
        fitted = dict(resources)
        for row, each in resources.items():
            is_set = request.execution.gpus_per_trial or request.rows[row].architecture.gpu_fraction
            if not is_set:
                fitted[row] = each.fitted_to_gpu(memory[row].gpu, self.smallest)
        return with_memory(fitted, {row: memory[row].on(each.gpus) for row, each in fitted.items()})

    def _probe_new_nodes(self) -> None:
        gpu_nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
        new_nodes = [node for node in gpu_nodes if node["NodeID"] not in self._memory]
        if not new_nodes:
            return

        # Only a process that ends gives its GPU back.
        task = ray.remote(num_gpus=PROBE_SHARE, max_calls=1, max_retries=0)(_probe)
        precision = self._request.settings.precision
        probes = [task.options(**on_node(node["NodeID"])).remote(gpu_memory, precision) for node in new_nodes]
        with phase("Trying the GPUs"):
            _, unanswered = ray.wait(probes, num_returns=len(probes), timeout=PROBE_SECONDS)
        for probe in unanswered:
            ray.cancel(probe, force=True)
        for node, probe in zip(new_nodes, probes, strict=True):
            if probe in unanswered:
                self._memory[node["NodeID"]] = 0
            else:
                self._memory[node["NodeID"]] = _answer(probe, node["NodeManagerAddress"])


def _probe(measure: Callable[[], int], precision: str) -> int:
    """On a worker, return its GPU's memory. Raise an InputError if the GPU cannot serve the run."""
    memory = measure()
    if precision == "tf32":
        set_precision(precision, torch.device("cuda" if memory else "cpu"))
    return memory


def _answer(probe: ray.ObjectRef, address: str) -> int:
    """Return the memory that a probe found, or raise its refusal with the node's address."""
    try:
        return ray.get(probe)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, InputError):
            raise InputError(f"on {address}, {cause}") from None
        return 0  # the node has gone, or its GPU is full
