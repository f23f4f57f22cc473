"""The worker's side of a sweep: the one Tune Trainable, which trains trials and a search's samples alike."""

# ruff: noqa: E402
from sassy_ray.common.imports import import_quickly

import_quickly("sassy_ray.training.job", "ray.tune")  # a new worker starts by importing this module

import gc
from typing import Any

import torch

from sassy_ray.cluster.connection import come_home
from sassy_ray.cluster.nodes import UnfitNode, check_storage, hide_ungranted_gpus
from sassy_ray.cluster.resources import Resources
from sassy_ray.cluster.tune_private import PlainTrainable
from sassy_ray.metrics import ACCURACY
from sassy_ray.runs.health import is_whole
from sassy_ray.runs.records import FAILURE, trial_file
from sassy_ray.study.selection import selected_epoch
from sassy_ray.sweep.failures import explain
from sassy_ray.sweep.tasks import Assignment, StepReport, Task
from sassy_ray.training.device import configure
from sassy_ray.training.gpu import remedy
from sassy_ray.training.job import Job, SampleJob, TrialJob, read_score
from sassy_ray.training.spec import TrialSpec
from sassy_ray.usercode.late_imports import require_unchanged

STEP_SECONDS = 2.0  # short epochs are reported several at a time, so that Tune's round trip costs little


class SassyTrainable(PlainTrainable):
    """Runs the task that its config names. Tune reuses it for the next task.

    Checkpoints are kept in the run, and not in Tune's storage, so that a later sweep finds them.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        gc.freeze()  # the libraries' objects last as long as the worker, so no collection need visit them
        hide_ungranted_gpus()
        super().__init__(*arguments, **keywords)

    def setup(self, config: dict[str, Any], assignment: Assignment) -> None:  # type: ignore[override]
        come_home()
        self.assignment = assignment
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.runner = TaskRunner(self.assignment, new_config["task"], Resources(**new_config["resources"]))
        return True

    def step(self) -> dict[str, Any]:
        report = self.runner.step(STEP_SECONDS)
        starts_afresh = report.epochs_done == 0 and not report.warnings and not report.is_final
        if starts_afresh:  # which is no news, and not worth a round trip to the driver
            report = self.runner.step(STEP_SECONDS)
        if report.is_final:
            self.cleanup()
        return {"done": report.is_final, "report": report}

    def cleanup(self) -> None:
        """Give back the GPU memory of the last task."""
        self.runner.job = None
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()


class TaskRunner:
    """Takes one task from its start, or its last checkpoint, to its end."""

    def __init__(self, assignment: Assignment, task: Task, resources: Resources) -> None:
        self.assignment = assignment
        self.task = task
        self.resources = resources
        self.job: Job | None = None

    def step(self, seconds: float) -> StepReport:
        """Train for about so many seconds. The first step only starts the job, and reports where it is.

        A fault in the task is reported and not raised, since Tune would retry an exception in vain.
        """
        try:
            if self.job is not None:
                epochs_before = self.job.trainer.epochs_done
                is_final = self.job.advance(seconds)
                return self._report(self.job, is_final, self.job.trainer.epochs_done - epochs_before)
            self.job = self._start()
            if self.job is None:
                return StepReport(is_final=True)
            return self._report(self.job, is_final=False, epochs_in_step=0)
        except UnfitNode as error:
            return StepReport(is_final=True, unfit_node=str(error))
        except Exception as error:
            return StepReport(is_final=True, failure=explain(error))

    def _start(self) -> Job | None:
        """Make this node ready and build the job.

        Returns None if the task has finished already, because its last worker was lost just as it ended.
        """
        assignment = self.assignment
        depot = assignment.depot
        spec = self.task.spec(assignment.specs)
        if not depot.is_here:  # where it is, the sweep itself has seen the storage and filled the cache
            with depot.blaming_this_node():
                check_storage(assignment.storage, assignment.lease_file)
                depot.fetch(spec.dataset.files(None))
        if self._has_finished():
            return None
        if self.task.sample is None:
            assignment.storage.delete(trial_file(spec.trial, FAILURE))

        require_unchanged(assignment.late_imports, "the sweep began")
        # Listing the files may run the user's code, whose faults are not the node's.
        files = [] if depot.is_here else spec.files()
        with depot.blaming_this_node():
            depot.fetch(files)
            device = configure(int(self.resources.cpus), self.resources.gpus)

        job = self._job(spec, device)
        if self.resources.gpus and device.type != "cuda":
            job.warnings.append(
                f"Ray gave trials a GPU that PyTorch cannot use, so they run on the CPU. {remedy()}"
            )
        return job

    def _has_finished(self) -> bool:
        storage = self.assignment.storage
        if sample := self.task.sample:
            return read_score(storage.within(sample.folder)) is not None
        return is_whole(storage, self.task.trial)

    def _job(self, spec: TrialSpec, device: torch.device) -> Job:
        storage = self.assignment.storage
        checkpoint_seconds = self.assignment.checkpoint_seconds
        if sample := self.task.sample:
            shown = {**self.task.hyperparameters, "draw": sample.number}  # in TensorBoard
            return SampleJob(spec, storage, storage.within(sample.folder), shown, device, checkpoint_seconds)
        return TrialJob(spec, storage, device, checkpoint_seconds)

    def _report(self, job: Job, is_final: bool, epochs_in_step: int) -> StepReport:
        """Report on the job, and take its warnings out of it so that each is sent once."""
        warnings = list(job.warnings)
        job.warnings.clear()
        history = job.trainer.history
        selected = None
        if is_final and self.task.sample is None:
            selected = history[selected_epoch(history, job.trainer.spec.settings.select) - 1]
        return StepReport(
            is_final=is_final,
            epochs_done=job.trainer.epochs_done,
            epochs_in_step=epochs_in_step,
            val_accuracy=history[-1][ACCURACY.column("val")] if history else None,
            warnings=warnings,
            selected=selected,
        )
