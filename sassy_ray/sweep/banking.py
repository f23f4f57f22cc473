"""Fills the slot bank in parallel, before the trials that read it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import ray

from sassy_ray.objects import IMAGE_SIZE
from sassy_ray.runs.trial import Trial
from sassy_ray.sweep.cluster import come_home
from sassy_ray.sweep.failures import Failure, explain
from sassy_ray.sweep.nodes import Depot
from sassy_ray.terminal import progress
from sassy_ray.training.bank import Bank, Order
from sassy_ray.training.device import configure
from sassy_ray.training.plan import Plan

GPU_SHARE = 0.25
ORDERS_PER_GPU_TASK = 32  # Ray starts a new process for each task on a GPU


def _compute(bank: Bank, orders: list[Order], depot: Depot) -> list[dict[int, np.ndarray] | Failure]:
    come_home()
    device = configure(1, GPU_SHARE * bank.on_gpu)  # always one thread, so that the sums never vary
    depot.fetch([*bank.dataset.files(IMAGE_SIZE), bank.weights.path])
    results: list[dict[int, np.ndarray] | Failure] = []
    for order in orders:
        try:
            results.append(bank.compute(order, device))
        except Exception as error:
            results.append(explain(error))
    return results


def fill_bank(
    plan: Plan, trials: list[Trial], depot: Depot, waiting: Callable[[], None]
) -> dict[Trial, Failure]:
    """Compute the tables that the cache lacks. Returns the trials that must do without, and why."""
    bank = plan.bank
    trials = [trial for trial in trials if plan.manifest.models[trial.model].uses_slot_weights]
    distinct = {(trial.complication, trial.seed): trial for trial in trials}.values()
    orders = bank.orders((t.seed, plan.chosen(t), plan.edits(t)) for t in distinct) if bank else []
    if not bank or not orders:
        return {}
    orders.sort(key=_size, reverse=True)
    step = ORDERS_PER_GPU_TASK if bank.on_gpu else 1
    task = ray.remote(_compute).options(num_cpus=1, num_gpus=GPU_SHARE * bank.on_gpu)
    batches = [orders[start : start + step] for start in range(0, len(orders), step)]
    pending = {task.remote(bank, batch, depot): batch for batch in batches}
    lost: dict[Path, Failure] = {}
    with progress("Filling the slot bank", sum(map(_size, orders))) as advance:
        while pending:
            ready, _ = ray.wait(list(pending), timeout=2)
            if not ready:
                waiting()
                continue
            batch = pending.pop(ready[0])
            try:
                results = ray.get(ready[0])
            except ray.exceptions.RayError as error:
                results = [explain(error)] * len(batch)
            for order, result in zip(batch, results, strict=True):
                if isinstance(result, Failure):
                    lost |= {bank.path(order.shard, seed): result for seed in order.seeds}
                else:
                    bank.store(order, result)
                advance(_size(order))
    return {trial: lost[path] for trial in trials if lost for path in plan.files(trial) if path in lost}


def _size(order: Order) -> float:
    return len(order.shard.rows) * (1 + 0.5 * len(order.seeds) * (order.shard.split == "train"))
