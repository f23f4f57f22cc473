"""Trials planned, prepared and trained without Ray."""

from typing import NamedTuple

import torch

from sassy_ray import Grid
from sassy_ray.config.options import Options
from sassy_ray.runs import migrations
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.storage import Storage
from sassy_ray.sweep.opening import open_request
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training.job import TrialJob
from sassy_ray.training.loop import Trainer

CPU = torch.device("cpu")


class Planned(NamedTuple):
    """A run's manifest and storage, with the specs of a grid's trials, ready to train in this process."""

    manifest: object
    specs: dict
    storage: Storage

    @property
    def spec(self):
        """The first trial's spec."""
        return next(iter(self.specs.values()))

    def trainer(self, trial, device=CPU):
        return Trainer(self.specs[trial], device)

    def job(self, trial, checkpoint_seconds=60, device=CPU):
        return TrialJob(self.specs[trial], self.storage, device, checkpoint_seconds)


def plan_of(grid=None, **options):
    """Plan all of a grid's trials, finished or not, and precompute their inputs."""
    request, run = open_request(grid or Grid(), Options(**options))
    plan = make_plan(request, run, request.trials)
    specs = plan.specs.values()
    for preparer in dict.fromkeys(spec.input.preparer for spec in specs):
        for each in preparer.precomputations([spec for spec in specs if spec.input.preparer is preparer]):
            each.store(each.compute(CPU))
    return Planned(plan.manifest, plan.specs, migrations.migrate(Storage(request.out)))


def undisturbed(grid, **options):
    """Train the run that a sweep must end in, whatever happens to it, and return its folder."""
    plan = plan_of(grid, **options)
    write_results(plan.storage, plan.manifest)
    for trial in plan.specs:
        assert plan.job(trial).advance(float("inf"))
    write_results(plan.storage, plan.manifest)
    return options["out"]


def without_tune(patch, before_step=None):
    """Make sweeps train in this process, one epoch at a time, and not in a new worker for each sweep.

    `patch` is a MonkeyPatch. `before_step(job)` may raise, to stop the sweep in the middle of a trial.
    Ray must be running, as it still precomputes the inputs.
    """
    from sassy_ray.sweep.trainable import TaskRunner

    def run_here(executor):
        while executor.has_work():
            number, task, resources = executor.take_next()
            runner = TaskRunner(executor.assignment, task, resources)
            executor.on_start(number)
            while not (report := runner.step(seconds=0)).is_final:
                executor.on_progress(number, report)
                if before_step:
                    before_step(runner.job)
            executor.on_progress(number, report)
            executor.on_end(number, report)

    patch.setattr("sassy_ray.sweep.tune_runner.run_with_tune", run_here)
