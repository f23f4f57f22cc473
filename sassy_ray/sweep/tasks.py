"""What the driver and its workers tell each other: the assignment, a task, and a report on each step."""

from dataclasses import dataclass, field, replace
from typing import Any

from sassy_ray.cluster.nodes import Depot
from sassy_ray.config.search import applied
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.failures import Failure
from sassy_ray.training.spec import TrialSpec


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs for any task of a sweep. Each worker is handed it once."""

    specs: dict[Trial, TrialSpec]  # of the grid's trials and of the searches
    storage: Storage
    depot: Depot
    lease_file: str
    checkpoint_seconds: float
    late_imports: dict[str, str]  # a hash of each module that the user's functions import as they run


@dataclass(frozen=True)
class SampleRound:
    """Marks a task as one sample of a search, trained for one round."""

    number: int  # of the sample
    epochs: int
    folder: str  # within the run, for its checkpoints and its score


@dataclass(frozen=True)
class Task:
    """One training: a trial of the grid, or a search's sample. It holds only names and numbers."""

    trial: Trial  # names its spec in the assignment
    hyperparameters: dict[str, Any] = field(default_factory=dict)  # that go over the spec's
    sample: SampleRound | None = None

    def spec(self, specs: dict[Trial, TrialSpec]) -> TrialSpec:
        """Return the spec to train: the one that the task names, with the task's own values put in."""
        spec = specs[self.trial]
        training, method = applied(self.hyperparameters, spec.training, spec.method)
        if self.sample:
            # A round is a whole training on a shorter schedule, which also suits a method with stages.
            training = replace(training, epochs=self.sample.epochs)
        return replace(spec, training=training, method=method)


@dataclass(frozen=True)
class StepReport:
    """How a task stands after one step on its worker."""

    is_final: bool
    epochs_done: int | None = None  # None if the task has no job: it failed, or had finished already
    epochs_in_step: int = 0  # 0 for the step that only starts the job
    val_accuracy: float | None = None  # in its last epoch
    warnings: list[str] = field(default_factory=list)
    selected: dict[str, float] | None = None  # a finished trial's scores in its selected epoch
    failure: Failure | None = None
    unfit_node: str = ""  # why the worker's node can run no task at all
