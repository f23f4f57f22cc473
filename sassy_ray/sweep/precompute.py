"""Precomputes the trials' inputs, such as frozen features, across the cluster and before any trial."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import ray

from sassy_ray.cluster.connection import come_home
from sassy_ray.cluster.nodes import Depot, UnfitNode, hide_ungranted_gpus
from sassy_ray.cluster.resources import Resources, with_memory
from sassy_ray.cluster.waiting import Watch
from sassy_ray.common.cache import cache_dir
from sassy_ray.common.terminal import progress
from sassy_ray.inputs.base import Input, Precomputation
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.failures import Allocation, Failure, explain
from sassy_ray.sweep.tasks import Assignment
from sassy_ray.training.device import configure
from sassy_ray.training.memory import WORKER, Memory
from sassy_ray.training.spec import TrialSpec
from sassy_ray.usercode.late_imports import require_unchanged

GPU_SHARE = 0.25  # of a GPU whose size is not known
CPU_BYTES = 0.3e9  # that one precomputation works in, on a CPU
GPU_BYTES = 3e9  # that one precomputation takes of a GPU's memory
BATCH_ON_GPU = 32  # precomputations in one Ray task on a GPU, where each task has a new process
WATCHED = 256  # of the oldest Ray tasks are waited on, since each wait takes time for every one

Computed = list[np.ndarray] | Failure  # what one precomputation comes to


class NoGpu(Exception):
    """Ray gave a GPU that PyTorch does not list. What a CPU computes must not be stored as a GPU's."""


class Precomputed(NamedTuple):
    """What precomputing leaves for the trials."""

    specs: dict[Trial, TrialSpec]  # which say whether to read a GPU's results or a CPU's
    failures: dict[Trial, Failure]  # of the trials that lack an input


class Precomputer:
    """Fills the cache for an assignment's specs. Any node computes, and this process stores the results."""

    def __init__(self, assignment: Assignment, watch: Watch, smallest_gpu: int) -> None:
        """`smallest_gpu` is the memory of the cluster's smallest GPU in bytes, or 0 if that is not known."""
        self._assignment = assignment
        self._watch = watch
        self._smallest_gpu = smallest_gpu

    def run(self, resources: dict[str, Resources]) -> Precomputed:
        """Compute all that the cache lacks. An input is made on a GPU if any row that takes it has one."""
        specs = dict(self._assignment.specs)
        failures: dict[Trial, Failure] = {}
        for preparer in dict.fromkeys(spec.input.preparer for spec in specs.values()):
            served = [spec for spec in specs.values() if spec.input.preparer is preparer]
            on_gpu = any(resources[spec.trial.model].gpus for spec in served)
            try:
                done = self._run_input(preparer, served, on_gpu)
            except NoGpu:
                done = self._run_input(preparer, served, on_gpu=False)
            specs |= done.specs
            failures |= done.failures
        return Precomputed(specs, failures)

    def _run_input(self, preparer: Input, served: list[TrialSpec], on_gpu: bool) -> Precomputed:
        specs = {spec.trial: replace(spec, prepared_on_gpu=on_gpu) for spec in served}
        precomputations = preparer.precomputations(list(specs.values()))
        if not precomputations:
            return Precomputed(specs, {})

        largest_first = sorted(precomputations, key=lambda each: -each.size)
        allocation = Allocation(preparer.preparing, self._resources(preparer, on_gpu))
        lost_files = self._compute_all(largest_first, allocation)
        failures = {}
        if lost_files:
            for trial, spec in specs.items():
                lacking = [file for file in spec.files() if file in lost_files]
                if lacking:
                    failures[trial] = lost_files[lacking[0]]
        return Precomputed(specs, failures)

    def _resources(self, preparer: Input, on_gpu: bool) -> Resources:
        """Return what one Ray task asks for."""
        resources = Resources(1, GPU_SHARE if on_gpu else 0).fitted_to_gpu(GPU_BYTES, self._smallest_gpu)
        need = Memory(WORKER, CPU_BYTES, GPU_BYTES).on(resources.gpus)
        return with_memory({preparer.title: resources}, {preparer.title: need})[preparer.title]

    def _compute_all(
        self, precomputations: list[Precomputation], allocation: Allocation
    ) -> dict[Path, Failure]:
        """Compute and store them all. Return the files that could not be made, and why."""
        lost_files: dict[Path, Failure] = {}
        pending = self._send(precomputations, allocation.resources)
        with progress(allocation.name, sum(each.size for each in precomputations)) as advance:
            while pending:
                ready = self._watch.until_ready(list(islice(pending, WATCHED)), lambda: advance(0))
                batch, used = pending.pop(ready)
                retried = []
                for precomputation, result in zip(batch, _results(ready, len(batch), pending), strict=True):
                    if not isinstance(result, Failure):
                        precomputation.store(result)
                    elif allocation.grow_for_retry(result, used):
                        retried.append(precomputation)
                        continue
                    else:
                        lost_files |= dict.fromkeys(precomputation.writes, result)
                    advance(precomputation.size)
                pending |= self._send(retried, allocation.resources)
        return lost_files

    def _send(
        self, precomputations: list[Precomputation], resources: Resources
    ) -> dict[ray.ObjectRef, tuple[list[Precomputation], Resources]]:
        """Start Ray tasks. Return each one's batch of precomputations, and what it asked for."""
        if resources.gpus:
            batch_size = BATCH_ON_GPU
            max_calls = 1  # only a process that ends gives its GPU back
        else:
            batch_size = 1
            max_calls = 0  # no limit
        remote = ray.remote(max_calls=max_calls)(_compute).options(**resources.for_task())
        sent = {}
        for start in range(0, len(precomputations), batch_size):
            batch = precomputations[start : start + batch_size]
            task = remote.remote(batch, resources.gpus, self._assignment.depot, self._assignment.late_imports)
            sent[task] = (batch, resources)
        return sent


def _results(task: ray.ObjectRef, batch_size: int, others: dict) -> list[Computed]:
    """Return what a task computed. If its node is to blame, cancel the `others` and raise that."""
    try:
        results = ray.get(task)
    except ray.exceptions.RayError as error:
        return [explain(error)] * batch_size
    if isinstance(results, NoGpu | UnfitNode):
        for other in others:
            ray.cancel(other, force=True)
        raise results
    return results


def _compute(
    batch: list[Precomputation], gpus: float, depot: Depot, late_imports: dict[str, str]
) -> list[Computed] | NoGpu | UnfitNode:
    """Compute a batch on a worker. A fault of the node is returned, so that Ray does not wrap it."""
    come_home()
    hide_ungranted_gpus()
    try:
        with depot.blaming_this_node():
            device = configure(1, gpus)  # always one thread, so that the sums never vary
    except UnfitNode as error:
        return error
    if gpus and device.type == "cpu":
        return NoGpu()

    for precomputation in batch:  # its paths are the head's, and this node's cache may lie elsewhere
        depot.fetch(cache_dir() / file.relative_to(depot.folder) for file in precomputation.reads)
    results: list[Computed] = []
    for precomputation in batch:
        try:
            require_unchanged(late_imports, "the sweep began")
            results.append(precomputation.compute(device))
        except Exception as error:
            results.append(explain(error))
    return results
