"""Says what a sweep is waiting for while nothing runs, and ends it if that cannot come."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import ray

from sassy_ray.cluster import ray_private, resources
from sassy_ray.cluster.connection import WORKERS_MODULE
from sassy_ray.cluster.launch_failures import LaunchFailures
from sassy_ray.cluster.nodes import UnfitNode, node_addresses, on_node, this_node
from sassy_ray.cluster.resources import Resources
from sassy_ray.common.terminal import LOG_EVERY, duration, say

CHECK_EVERY = 1  # seconds
SUSPICION_SECONDS = 15  # without a start, after which each node must show that its workers can start
START_SECONDS = 150  # for a worker that imports nothing. Ray itself gives one 60 s, and then tries again.


class Watch:
    """Keeps an eye on the cluster for work that asks for `requests`.

    Call it again and again while work is pending and none runs, and `reset` it when some does. It raises
    `UnfitNode` once the work can never start.
    """

    def __init__(self, requests: Iterable[Resources]) -> None:
        self.requests = sorted(set(requests))
        self.launch_failures = LaunchFailures()
        self._probes = _WorkerProbes()
        self._checked_at = -math.inf
        self._said_at = -math.inf
        self.reset()

    def reset(self) -> None:
        """Start the wait anew, because work has started."""
        self._waiting_since = time.monotonic()
        self._last_message = ""
        self.launch_failures.reset()

    def until_ready(
        self, pending: Sequence[ray.ObjectRef], meanwhile: Callable[[], object] | None = None
    ) -> ray.ObjectRef:
        """Wait until one of the tasks has ended, and return it.

        Tasks that take long pass `meanwhile`, which shows their own progress. The watch then does not say
        that it waits for workers.
        """
        while True:
            ready, _ = ray.wait(list(pending), timeout=1)
            if ready:
                self.reset()
                return ready[0]
            self(is_running=meanwhile is not None)
            if meanwhile:
                meanwhile()

    def __call__(self, is_running: bool = False) -> None:
        now = time.monotonic()
        if now < self._checked_at + CHECK_EVERY:
            return
        self._checked_at = now

        nodes = resources.live_nodes()
        unmet = [request for request in self.requests if not any(map(request.fits, nodes))]
        refusal = self.launch_failures.check(needs_node=bool(unmet))
        if refusal:
            raise UnfitNode(f"the autoscaler cannot add a node with {unmet[0]} for a trial: {refusal}")
        if unmet:
            self._wait_for_node(unmet[0], len(nodes), now)
        elif now - self._waiting_since > SUSPICION_SECONDS:
            self._probes.check(now)
            if not is_running:
                self._wait_for_workers()

    @cached_property
    def _autoscaler_config(self) -> dict[str, Any]:
        return ray_private.autoscaler_config()

    def _wait_for_node(self, request: Resources, nodes_up: int, now: float) -> None:
        possible, _ = resources.possible_nodes(self._autoscaler_config)
        may_be_added = any(map(request.fits, possible))
        patience = resources.JOIN_SECONDS
        if may_be_added:
            patience *= 2  # a new machine must also boot

        waited = now - self._waiting_since
        if self.launch_failures.is_shortage:  # it passes, however long it takes
            self._waiting_since = now
        elif waited > patience:
            message = f"for {duration(waited)}, no node has had {request} for a trial."
            if may_be_added:
                message += f" The autoscaler's log is {self.launch_failures.log.file}."
            raise UnfitNode(message)
        self._say(f"Waiting for the cluster to add a node with {request} for a trial. Nodes up: {nodes_up}.")

    def _wait_for_workers(self) -> None:
        free = resources.free_resources()
        if any(request.fits(free) for request in self.requests):
            self._say("Waiting for workers to start.")
        else:
            self._say("Waiting for workers to start, or for other jobs to make room.")

    def _say(self, message: str) -> None:
        """Say a new message at once, and repeat the last one only now and then."""
        if message != self._last_message or self._checked_at - self._said_at > LOG_EVERY:
            self._last_message = message
            self._said_at = self._checked_at
            say(message)


class _Probe(NamedTuple):
    """A task that only imports a module, to show that a node can start a worker."""

    task: ray.ObjectRef
    node: str
    deadline: float


def _import(module: str) -> None:
    import_module(module)


class _WorkerProbes:
    """Finds a node whose workers cannot start, for which Ray would wait without end."""

    def __init__(self) -> None:
        self._crashes = ray_private.CrashLog()
        self._probed_nodes: set[str] = set()
        self._pending: list[_Probe] = []

    def check(self, now: float) -> None:
        """Probe each node that is new, and raise `UnfitNode` if one that is still up has failed a probe."""
        addresses = node_addresses()
        for node in addresses:
            if node not in self._probed_nodes:
                self._start_probes(node, now)
        for probe in list(self._pending):
            cause = self._cause_of_failure(probe, now)
            if cause and probe.node in addresses:
                raise UnfitNode(f"the node {addresses[probe.node]} cannot start a worker: {cause}")

    def _start_probes(self, node: str, now: float) -> None:
        """Start a bare worker, which has a deadline, and one with all its imports, which may take long."""
        self._probed_nodes.add(node)
        remote = ray.remote(max_retries=1, runtime_env=ray_private.workers_environment())(_import)
        on_that_node = remote.options(**on_node(node))
        self._pending.append(_Probe(on_that_node.remote("sys"), node, now + START_SECONDS))
        self._pending.append(_Probe(on_that_node.remote(WORKERS_MODULE), node, math.inf))

    def _cause_of_failure(self, probe: _Probe, now: float) -> str | None:
        """Return what a probe has shown to be wrong, if anything. One that has ended is forgotten."""
        cause = None
        try:
            ray.get(probe.task, timeout=0.01)
        except ray.exceptions.GetTimeoutError:
            return self._cause_of_delay(probe, now)
        except ray.exceptions.RayTaskError as error:
            cause = repr(error.cause)
        except ray.exceptions.WorkerCrashedError:
            cause = "it crashed as it imported PyTorch and sassy-ray"
        except ray.exceptions.RayError:
            pass  # such as a node that has gone, which says nothing of its workers
        self._pending.remove(probe)
        return cause

    def _cause_of_delay(self, probe: _Probe, now: float) -> str | None:
        if probe.node == this_node():
            last_words = self._crashes.cause()
            if last_words:
                return last_words
        if now > probe.deadline:
            return f"none came in {START_SECONDS} s. Its raylet.err may tell why"
        return None
