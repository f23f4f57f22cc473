"""The Tune Trainable that wraps whichever architecture its config names."""

# ruff: noqa: E402
from sassy_ray.common.imports import import_quickly

import_quickly("sassy_ray.training.job")  # a new worker starts by importing this module

import gc
import os
from typing import Any, NamedTuple

import torch
from ray import tune

from sassy_ray.cluster.connection import come_home
from sassy_ray.cluster.nodes import Depot, UnfitNode, check_storage
from sassy_ray.cluster.ray_private import IN_WORKERS
from sassy_ray.cluster.resources import Resources
from sassy_ray.runs.health import is_whole
from sassy_ray.runs.records import FAILURE, trial_file
from sassy_ray.runs.storage import Storage
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import Trial, selected_epoch
from sassy_ray.sweep.failures import explain
from sassy_ray.training.device import configure
from sassy_ray.training.gpu import remedy
from sassy_ray.training.job import Job
from sassy_ray.usercode.late_imports import require_unchanged

STEP_SECONDS = 2.0  # short epochs are reported several at a time, so that Tune's round trip costs little


class Assignment(NamedTuple):
    """What every worker is handed once. A trial's config holds only names and numbers."""

    specs: dict[Trial, TrialSpec]
    storage: Storage
    resources: dict[str, Resources]
    depot: Depot
    lease_file: str
    checkpoint_seconds: float
    late_imports: dict[str, str]
    card: int = 0  # the smallest GPU's bytes, if that is known


class SassyTrainable(tune.Trainable):
    """Its `Job` keeps checkpoints in the run, not in Tune's storage, so that a later sweep finds them."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        os.environ.update(IN_WORKERS)
        super().__init__(*arguments, **keywords)

    def setup(self, config: dict[str, Any], assignment: Assignment) -> None:  # type: ignore[override]
        come_home()
        self.assignment = assignment
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.trial = Trial(**new_config["trial"])
        self.job: Job | None = None
        return True

    def step(self) -> dict[str, Any]:
        """A fault in the trial itself is a result, and not an exception, which Tune would retry in vain."""
        try:
            if self.job is None:
                self.job = self._begin()
                if self.job is None:
                    return {"done": True}
                done = False  # report at once where it starts from
            else:
                done = self.job.advance(STEP_SECONDS)
        except UnfitNode as error:
            result: dict[str, Any] = {"done": True, "unfit_node": str(error)}
        except Exception as error:
            result = {"done": True, "failure": tuple(explain(error))}
        else:
            trainer, warnings, self.job.warnings = self.job.trainer, self.job.warnings, []
            result = {"done": done, "epoch": trainer.epochs_done, "warnings": warnings}
            result = (trainer.history or [{}])[-1] | result
            if done:
                result["selected"] = trainer.history[
                    selected_epoch(trainer.history, trainer.spec.selections[0]) - 1
                ]
        if result["done"]:
            self.cleanup()
        return result

    def cleanup(self) -> None:
        self.job = None
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()

    def _begin(self) -> Job | None:
        """None if the trial has finished: its last worker was lost just after it wrote the record."""
        specs, storage, resources, depot, lease_file, checkpoint_seconds, late, _ = self.assignment
        spec = specs[self.trial]
        with depot.blaming_this_node():
            check_storage(storage, lease_file)
            depot.fetch(spec.dataset.files(None))
        if is_whole(storage, self.trial):
            return None
        storage.delete(trial_file(self.trial, FAILURE))
        require_unchanged(late, "the sweep began")
        files = spec.files()
        cpus, gpus, _ = resources[self.trial.model]
        with depot.blaming_this_node():
            depot.fetch(files)
            device = configure(int(cpus), gpus)
        job = Job(spec, storage, device, checkpoint_seconds)
        if gpus and device.type != "cuda":
            job.warnings.append(
                f"Ray gave trials a GPU that PyTorch cannot use, so they run on the CPU. {remedy()}"
            )
        return job
