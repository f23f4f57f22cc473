"""Runs an executor's tasks as Tune trials, all within one `Tuner.fit`, so that workers are reused.

The run's own records say what is done. `Tuner.restore` is not used: it repeats finished trials when its
state is damaged, ignores a changed grid, and counts an interrupted trial as finished.
"""

import tempfile
from functools import cache
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from sassy_ray.cluster.resources import Resources
from sassy_ray.cluster.tune_private import PatientScheduler, plain_tune
from sassy_ray.sweep.executor import Executor
from sassy_ray.sweep.failures import WORKER_DIED, Failure, explain
from sassy_ray.sweep.tasks import StepReport
from sassy_ray.sweep.trainable import SassyTrainable

WORKER_LOSSES = 5  # that one task survives in one sweep
LEAST_PENDING = 200  # tasks that may await resources at once on a small cluster, as Tune has it for a grid


def run_with_tune(executor: Executor) -> None:
    """Have Tune run the executor's tasks, until it has none left."""
    trainable = tune.with_resources(
        tune.with_parameters(SassyTrainable, assignment=executor.assignment), _placement_group
    )
    tune_config = tune.TuneConfig(
        search_alg=QueueSearcher(executor),
        scheduler=PatientScheduler(),
        num_samples=-1,  # until the searcher says that it has finished
        reuse_actors=True,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    with tempfile.TemporaryDirectory() as scratch, plain_tune(_most_pending()):
        run_config = tune.RunConfig(
            name="sassy",
            storage_path=scratch,
            verbose=0,
            callbacks=[ExecutorCallback(executor)],
            failure_config=tune.FailureConfig(max_failures=WORKER_LOSSES),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        )
        tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()


def _placement_group(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    return _factory(Resources(**config["resources"]))


@cache
def _factory(resources: Resources) -> tune.PlacementGroupFactory:
    """Return the same object for equal resources. Tune compares them in every step, and equals are slow."""
    return tune.PlacementGroupFactory([resources.for_tune()])


def _most_pending() -> int:
    """Return how many tasks may await resources at once. With a searcher, Tune would allow only one.

    It is many, so that workers start together and the autoscaler sees them.
    """
    cpus = ray.cluster_resources().get("CPU", 1)
    return max(LEAST_PENDING, int(1.1 * cpus))


class QueueSearcher(Searcher):
    """Suggests to Tune whatever is next in the executor's queue."""

    def __init__(self, executor: Executor) -> None:
        super().__init__()
        self.executor = executor

    def __reduce__(self) -> tuple:
        return Searcher, ()  # Tune pickles its searcher for a restore that never comes

    def suggest(self, trial_id: str) -> Any:
        """Return the config of the next task, or None while that depends on tasks that have yet to end."""
        if not self.executor.has_work():
            return Searcher.FINISHED
        if not self.executor.has_queued:
            return None
        number, task, resources = self.executor.take_next()
        return {"number": number, "task": task, "resources": resources._asdict()}

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """Do nothing: the executor hears of it from the callback."""


class ExecutorCallback(tune.Callback):
    """Tells the executor what becomes of its tasks."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor

    def __reduce__(self) -> tuple:
        return tune.Callback, ()  # Tune pickles its callbacks for a restore that never comes

    def on_step_end(self, *_: Any, **info: Any) -> None:
        self.executor.on_tick()

    def on_trial_start(self, *_: Any, **info: Any) -> None:
        self.executor.on_start(_number(info))

    def on_trial_result(self, *_: Any, **info: Any) -> None:
        self.executor.on_progress(_number(info), info["result"]["report"])

    def on_trial_recover(self, *_: Any, **info: Any) -> None:
        self.executor.on_worker_lost(_number(info))

    def on_trial_complete(self, *_: Any, **info: Any) -> None:
        self.executor.on_end(_number(info), info["trial"].last_result["report"])

    def on_trial_error(self, *_: Any, **info: Any) -> None:
        # Tune keeps an exception only if the worker lived to raise it.
        if error := info["trial"].get_pickled_error():
            failure = explain(error)
        else:
            failure = Failure(WORKER_DIED, str(info["trial"].get_error()))
        self.executor.on_end(_number(info), StepReport(is_final=True, failure=failure))


def _number(info: dict[str, Any]) -> int:
    """Return the executor's number for the Tune trial that a callback is about."""
    return info["trial"].config["number"]
