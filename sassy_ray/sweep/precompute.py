"""Does the inputs' chores, such as filling the slot bank, across the cluster and before the trials."""

from pathlib import Path

import numpy as np
import ray

from sassy_ray.cluster.connection import come_home
from sassy_ray.cluster.nodes import Depot, UnfitNode
from sassy_ray.cluster.resources import Resources, with_memory
from sassy_ray.cluster.waiting import Watch
from sassy_ray.common.cache import cache_dir
from sassy_ray.common.terminal import progress
from sassy_ray.inputs.base import Chore, Input
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.failures import Failure, explain
from sassy_ray.sweep.trainable import Assignment
from sassy_ray.training.device import configure
from sassy_ray.training.memory import WORKER, Memory
from sassy_ray.usercode.late_imports import require_unchanged

GPU_SHARE = 0.25  # of a card whose size is not known
WORKING, ON_CARD = 0.3e9, 3e9  # bytes for one chore, on a CPU and on a GPU
CHORES_PER_GPU_TASK = 32  # each task on a GPU has a new process


class NoGpu(Exception):
    """Ray gave a GPU that PyTorch does not list. What a CPU computes must not be stored as a GPU's."""


def _compute(
    chores: list[Chore], gpus: float, depot: Depot, late: dict[str, str]
) -> list[list[np.ndarray] | Failure] | NoGpu | UnfitNode:
    come_home()
    try:
        with depot.blaming_this_node():
            device = configure(1, gpus)  # always one thread, so that the sums never vary
    except UnfitNode as error:
        return error
    if gpus and device.type == "cpu":
        return NoGpu()
    depot.fetch(cache_dir() / file.relative_to(depot.folder) for chore in chores for file in chore.reads)
    results: list[list[np.ndarray] | Failure] = []
    for chore in chores:
        try:
            require_unchanged(late, "the sweep began")
            results.append(chore.compute(device))
        except Exception as error:
            results.append(explain(error))
    return results


def do_chores(
    kind: Input, specs: list[TrialSpec], assignment: Assignment, watch: Watch
) -> dict[Trial, Failure]:
    """Compute what the cache lacks for trials of one input. Returns those that must do without, and why."""
    asks = Resources(1, GPU_SHARE * specs[0].prepared_on_gpu).on_card(ON_CARD, assignment.card)
    need = Memory(WORKER, WORKING, ON_CARD).on(asks.gpus)
    if not (chores := sorted(kind.chores(specs), key=lambda chore: -chore.size)):
        return {}
    asks = with_memory({kind.title: asks}, {kind.title: need})[kind.title]
    lost = _run(kind.preparing, chores, asks, assignment, watch)
    while any(failure.wants_more_than(asks.gpus) for failure in lost.values()):
        lost = _run(
            kind.preparing, kind.chores(specs), asks := asks.larger(kind.preparing), assignment, watch
        )
    return {spec.trial: lost[path] for spec in specs if lost for path in spec.files() if path in lost}


def _run(
    title: str, chores: list[Chore], asks: Resources, assignment: Assignment, watch: Watch
) -> dict[Path, Failure]:
    step, depot, late = CHORES_PER_GPU_TASK if asks.gpus else 1, assignment.depot, assignment.late_imports
    # Only a process that ends gives its GPU back.
    task = ray.remote(max_calls=int(asks.gpus > 0))(_compute).options(**asks.for_task())
    batches = [chores[start : start + step] for start in range(0, len(chores), step)]
    pending = {task.remote(batch, asks.gpus, depot, late): batch for batch in batches}
    lost: dict[Path, Failure] = {}
    with progress(title, sum(chore.size for chore in chores)) as advance:
        while pending:
            batch = pending.pop(ready := watch.until_ready(list(pending), lambda: advance(0)))
            try:
                results = ray.get(ready)
            except ray.exceptions.RayError as error:
                results = [explain(error)] * len(batch)
            if isinstance(results, NoGpu | UnfitNode):
                for other in pending:
                    ray.cancel(other, force=True)
                raise results
            for chore, result in zip(batch, results, strict=True):
                if isinstance(result, Failure):
                    lost |= dict.fromkeys(chore.writes, result)
                else:
                    chore.store(result)
                advance(chore.size)
    return lost
