"""Hands Tune the trials that a run is missing, and follows them.

The run's own records say what is done. `Tuner.restore` is not used: it repeats finished trials when its
state is damaged, ignores a changed grid, and counts an interrupted trial as finished.
"""

import tempfile
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ray import cloudpickle, tune

from sassy_ray.cluster.nodes import UnfitNode
from sassy_ray.cluster.ray_private import plain_tune
from sassy_ray.cluster.waiting import Watch
from sassy_ray.common.terminal import say, warn
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.records import FAILURE, trial_file
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.display import Display
from sassy_ray.sweep.failures import WORKER_DIED, Failure, explain
from sassy_ray.sweep.planning import Work
from sassy_ray.sweep.precompute import NoGpu, do_chores
from sassy_ray.sweep.trainable import Assignment, SassyTrainable
from sassy_ray.usercode.definitions import reach

WORKER_LOSSES = 5  # that one trial survives in one sweep


def feed(
    specs: dict[Trial, TrialSpec], assignment: Assignment, watch: Watch
) -> tuple[dict[Trial, TrialSpec], dict[Trial, Failure]]:
    """Prepare their inputs. Returns the specs that read those, and why any trial must do without."""
    specs, resources = dict(specs), assignment.resources
    parts = {
        id(part): part for spec in specs.values() for part in (spec.architecture, spec.condition, spec.method)
    }
    for module in reach(*parts.values()).modules.values():
        cloudpickle.register_pickle_by_value(module)  # other nodes do not have the user's files
    unfed: dict[Trial, Failure] = {}
    for kind in dict.fromkeys(spec.architecture.input.preparer for spec in specs.values()):
        fed = [trial for trial, spec in specs.items() if spec.architecture.input.preparer is kind]
        for on_gpu in any(resources[trial.model].gpus for trial in fed), False:
            specs |= {trial: replace(specs[trial], prepared_on_gpu=on_gpu) for trial in fed}
            with suppress(NoGpu):
                unfed |= do_chores(kind, [specs[trial] for trial in fed], assignment, watch)
                break
    return specs, unfed


def run_trials(
    assignment: Assignment, work: dict[Trial, Work], unfed: dict[Trial, Failure], lease: Lease, watch: Watch
) -> dict[Trial, str]:
    """Run the trials in the order of `work`, but for those that have failed already. Returns each cause."""
    specs = assignment.specs
    with Display(work) as display:
        follower = Follower(assignment, display, lease, watch)
        for trial, failure in unfed.items():
            follower.fail(trial, failure)
        for is_later in False, True:  # those that can start from a plain trial's weights wait for it
            trials = [t for t in work if t not in unfed and _follows(specs[t], specs) == is_later]
            while trials:
                watch.reset()
                _tune(assignment, trials, follower)
                trials, follower.cramped = follower.cramped, []
                for model in dict.fromkeys(trial.model for trial in trials):
                    assignment.resources[model] = assignment.resources[model].larger(model)
    return {
        trial: follower.failed.get(trial, "it did not finish") for trial in work if trial not in follower.done
    }


def _follows(spec: TrialSpec, specs: dict[Trial, TrialSpec]) -> bool:
    plain = specs.get(spec.trial._replace(model=spec.architecture.name))
    return bool(spec.method.begins_plainly and plain and plain.hands_on)


def _tune(assignment: Assignment, trials: list[Trial], follower: tune.Callback) -> None:
    requests = {name: each.for_ray() for name, each in assignment.resources.items()}
    trainable = tune.with_resources(
        tune.with_parameters(SassyTrainable, assignment=assignment),
        lambda config: tune.PlacementGroupFactory([requests[config["trial"]["model"]]]),
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        plain_tune(),
        warnings.catch_warnings(action="ignore"),
    ):
        tune.Tuner(
            trainable,
            param_space={"trial": tune.grid_search([trial._asdict() for trial in trials])},
            tune_config=tune.TuneConfig(reuse_actors=True, trial_dirname_creator=lambda t: t.trial_id),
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

    def __init__(self, assignment: Assignment, display: Display, lease: Lease, watch: Watch) -> None:
        self.storage, self.resources = assignment.storage, assignment.resources
        self.has_groups = any(spec.dataset.group_values for spec in assignment.specs.values())
        self.display, self.lease, self.watch = display, lease, watch
        self.cramped: list[Trial] = []  # to go on with a larger share of a GPU
        self.done: set[Trial] = set()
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

    def on_step_end(self, *_: Any, **info: Any) -> None:
        self.lease.holder.running = {trial.path: epoch for trial, epoch in self.display.running.items()}
        if self.display.running:
            self.watch.reset()
        else:
            self.watch()
        self.display.refresh()

    def on_trial_start(self, *_: Any, **info: Any) -> None:
        self.display.start(_ours(info))

    def on_trial_result(self, *_: Any, **info: Any) -> None:
        for warning in set(info["result"].get("warnings", ())) - self.warned:
            self.warned.add(warning)
            warn(warning)
        if "epoch" in info["result"]:
            self.display.report(_ours(info), info["result"]["epoch"], info["result"].get("val_acc"))

    def on_trial_complete(self, *_: Any, **info: Any) -> None:
        if fault := info["trial"].last_result.get("unfit_node"):
            raise UnfitNode(fault)
        failure = info["trial"].last_result.get("failure")
        if failure and Failure(*failure).wants_more_than(self.resources[_ours(info).model].gpus):
            self.cramped.append(_ours(info))
            self.display.pause(_ours(info))
        elif failure:
            self.fail(_ours(info), Failure(*failure))
        else:
            if row := info["trial"].last_result.get("selected"):
                worst = f", worst group {row['test_worst_group_acc']:.3f}" if self.has_groups else ""
                say(f"done: {_ours(info)}: val {row['val_acc']:.3f}, test {row['test_acc']:.3f}{worst}")
            self.done.add(_ours(info))
            self.display.end(_ours(info))

    def on_trial_recover(self, *_: Any, **info: Any) -> None:
        warn(f"{_ours(info)} lost its worker, and will continue from its last checkpoint.")
        self.display.pause(_ours(info))

    def on_trial_error(self, *_: Any, **info: Any) -> None:
        error, text = info["trial"].get_pickled_error(), str(info["trial"].get_error())
        # Tune keeps only exceptions that the worker lived to raise.
        self.fail(_ours(info), explain(error) if error else Failure(WORKER_DIED, text))


def _ours(info: dict[str, Any]) -> Trial:
    return Trial(**info["trial"].config["trial"])
