"""Hands Tune the trials that a run is missing, and follows them.

The run's own records say what is done. `Tuner.restore` is not used: it repeats finished trials when its
state is damaged, ignores a changed grid, and counts an interrupted trial as finished.
"""

import os
import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any
from unittest import mock

from ray import cloudpickle, tune
from ray.tune.experiment import Trial as TuneTrial

from sassy_ray.errors import InputError
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.records import FAILURE, trial_file
from sassy_ray.runs.trial import Trial
from sassy_ray.sweep.banking import fill_bank
from sassy_ray.sweep.display import Display
from sassy_ray.sweep.failures import WORKER_DIED, Failure, explain
from sassy_ray.sweep.nodes import Depot, UnfitNode
from sassy_ray.sweep.resources import Resources, WaitNotice
from sassy_ray.sweep.trainable import Assignment, SassyTrainable
from sassy_ray.sweep.workload import Work
from sassy_ray.terminal import say, warn
from sassy_ray.training.plan import Plan
from sassy_ray.usercode.definitions import users_modules

WORKER_LOSSES = 5  # that one trial survives in one sweep
TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # the trials write TensorBoard's files themselves
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def run_trials(
    plan: Plan,
    work: dict[Trial, Work],
    resources: dict[str, Resources],
    lease: Lease,
    checkpoint_seconds: float,
) -> dict[Trial, str]:
    """Run the trials in the order given. Returns the cause of each failure."""
    for module in users_modules(*plan.models.values(), *plan.conditions.values()).values():
        cloudpickle.register_pickle_by_value(module)  # other nodes do not have the user's files
    if plan.bank:
        on_gpu = any(
            request.gpus for name, request in resources.items() if plan.models[name].perception == "slots"
        )
        plan = replace(plan, bank=replace(plan.bank, on_gpu=on_gpu))
    depot, waiting = Depot(), WaitNotice(resources.values())
    unfed = fill_bank(plan, list(work), depot, waiting)
    with Display(work) as display:
        follower = Follower(plan, display, lease, waiting)
        for trial, failure in unfed.items():
            follower.fail(trial, failure)
        if trials := [trial for trial in work if trial not in unfed]:
            try:
                _tune(Assignment(plan, resources, depot, lease.file, checkpoint_seconds), trials, follower)
            except UnfitNode as error:
                raise InputError(
                    f"{error}\nMend or remove that node, and run the same command again."
                ) from None
    return follower.failed


def _tune(assignment: Assignment, trials: list[Trial], follower: tune.Callback) -> None:
    requests = {name: {"CPU": cpus, "GPU": gpus} for name, (cpus, gpus) in assignment.resources.items()}
    trainable = tune.with_resources(
        tune.with_parameters(SassyTrainable, assignment=assignment),
        lambda config: tune.PlacementGroupFactory([requests[config["trial"]["model"]]]),
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, TUNE_SETTINGS),
        warnings.catch_warnings(action="ignore"),
    ):
        tune.Tuner(
            trainable,
            param_space={"trial": tune.grid_search([trial._asdict() for trial in trials])},
            tune_config=tune.TuneConfig(
                reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id
            ),
            run_config=tune.RunConfig(
                name="sassy",
                storage_path=scratch,
                verbose=0,
                callbacks=[follower],
                failure_config=tune.FailureConfig(max_failures=WORKER_LOSSES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class Follower(tune.Callback):
    """Passes what trials report on to the terminal, and through the lease to `sassy status`."""

    def __init__(self, plan: Plan, display: Display, lease: Lease, waiting: WaitNotice) -> None:
        self.storage, self.display, self.lease, self.waiting = plan.storage, display, lease, waiting
        self.failed: dict[Trial, str] = {}
        self.warned: set[str] = set()

    def __reduce__(self) -> tuple:
        return tune.Callback, ()  # Tune pickles its callbacks for a restore that never comes

    def fail(self, trial: Trial, failure: Failure) -> None:
        self.failed[trial] = failure.cause
        say(f"failed: {trial}: {failure.cause}")
        with suppress(OSError):  # the failure may be that the disk is full
            self.storage.write(trial_file(trial, FAILURE), "\n\n".join(failure).encode(errors="replace"))
        self.display.end(trial, failed=True)

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        self.lease.holder.running = {trial.path: epoch for trial, epoch in self.display.running.items()}
        if not self.display.running:
            self.waiting()
        self.display.refresh()

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self.display.start(_ours(trial))

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict, **info: Any
    ) -> None:
        for warning in set(result.get("warnings", ())) - self.warned:
            self.warned.add(warning)
            warn(warning)
        if "epoch" in result:
            self.display.report(_ours(trial), result["epoch"], result.get("val_acc"))

    def on_trial_complete(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        if fault := trial.last_result.get("unfit_node"):
            raise UnfitNode(fault)
        if failure := trial.last_result.get("failure"):
            self.fail(_ours(trial), Failure(*failure))
        else:
            self.display.end(_ours(trial))

    def on_trial_recover(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        warn(f"{_ours(trial)} lost its worker, and will continue from its last checkpoint.")
        self.display.pause(_ours(trial))

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        error = trial.get_pickled_error()  # Tune keeps only exceptions that the worker lived to raise
        self.fail(_ours(trial), explain(error) if error else Failure(WORKER_DIED, str(trial.get_error())))


def _ours(trial: TuneTrial) -> Trial:
    return Trial(**trial.config["trial"])
