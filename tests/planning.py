"""Trials planned, prepared and trained without Ray."""

from typing import NamedTuple

import torch

from sassy_ray import Grid
from sassy_ray.config.request import Options, make_request
from sassy_ray.runs.opening import read_manifest
from sassy_ray.runs.results import write_results
from sassy_ray.runs.resume_checks import agreed
from sassy_ray.runs.storage import Storage
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training.job import Job
from sassy_ray.training.loop import Trainer

CPU = torch.device("cpu")


class Planned(NamedTuple):
    manifest: object
    specs: dict
    storage: Storage

    @property
    def spec(self):
        """The first trial's."""
        return next(iter(self.specs.values()))

    def trainer(self, trial, device=CPU):
        return Trainer(self.specs[trial], device)

    def job(self, trial, checkpoint_seconds=60, device=CPU):
        return Job(self.specs[trial], self.storage, device, checkpoint_seconds)


def plan_of(grid=None, **options):
    request = make_request(grid or Grid(), Options(**options))
    request = agreed(request, existing := read_manifest(storage := Storage(request.out)))
    manifest, specs, *_ = make_plan(request, existing, request.axes.trials)
    for kind in {spec.architecture.input for spec in specs.values()}:
        for chore in kind.chores([spec for spec in specs.values() if spec.architecture.input is kind]):
            chore.store(chore.compute(CPU))
    return Planned(manifest, specs, storage)


def undisturbed(grid, **options):
    """The run that a sweep must end in, whatever happens to it."""
    plan = plan_of(grid, **options)
    write_results(plan.storage, plan.manifest)
    for trial in plan.specs:
        assert plan.job(trial).advance(float("inf"))
    write_results(plan.storage, plan.manifest)
    return options["out"]
