"""The interface of a diagnosis, which examines one finished trial, and the registry of diagnoses.

To add one, subclass `Diagnosis` in a file of its own, call `register` at its foot, and import that file in
`__init__.py`. Sweeps then compute it and store it, and the report shows it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic

from sassy_ray.analysis.sections import SECTIONS, Section
from sassy_ray.analysis.study import Study
from sassy_ray.common.registry import REPORT_PLUGINS, Registry
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.diagnosis.output import Output
from sassy_ray.runs.diagnoses import Content, StoredDiagnosis
from sassy_ray.study.trial import Trial


class Diagnosis(Section, ABC, Generic[Content]):
    """One way to examine a finished trial. `Content` is the type of what it finds.

    It is also a section of the report, so it can add findings, HTML and files. Those have only the
    stored results to go by, from `results_in`. Its file may import torch only inside functions.

    Example
    -------
    >>> class WeightCount(Diagnosis[int]):
    ...     name = "weight_count"
    ...     noun = "count of weights"
    ...
    ...     def routine_trials(self, sweep, examined):
    ...         return [trial for trial in sweep.requested_trials if trial not in examined]
    ...
    ...     def compute(self, finished):
    ...         weights = sum(parameter.numel() for parameter in finished.model.parameters())
    ...         return StoredDiagnosis(finished.trial, self.name, weights, pictures=[])
    ...
    ...     def show(self, finished, result, output):
    ...         output.answer([f"{result.content} weights"], result.content)
    """

    name: str  # its `kind` in insights.parquet
    noun: str  # as in "the report has no audit of ..."
    runs_the_model = True  # False spares a sweep from loading PyTorch for it

    def applies_to(self, finished: FinishedTrial) -> bool:
        """Tell whether it can examine this trial."""
        return True

    @abstractmethod
    def routine_trials(self, sweep: FinishedSweep, examined: Sequence[Trial]) -> list[Trial]:
        """Choose the trials that a sweep examines unasked, besides those that have a result already.

        The sweep skips any that the diagnosis does not apply to.
        """

    def is_outdated(self, sweep: FinishedSweep, result: StoredDiagnosis[Content]) -> bool:
        """Tell whether a stored result no longer fits the run, though its own row has no new trial."""
        return False

    @abstractmethod
    def compute(self, finished: FinishedTrial) -> StoredDiagnosis[Content]:
        """Examine a trial, or raise an InputError that says why it cannot."""

    @abstractmethod
    def show(self, finished: FinishedTrial, result: StoredDiagnosis[Content], output: Output) -> None:
        """Print a result in the terminal, as a command's answer."""

    def results_among(self, results: Iterable[StoredDiagnosis]) -> list[StoredDiagnosis[Content]]:
        """Pick out its own results."""
        return [result for result in results if result.kind == self.name]

    def results_in(self, study: Study) -> list[StoredDiagnosis[Content]]:
        """Return its results for a study's report."""
        return self.results_among(study.diagnoses)


DIAGNOSES = Registry[Diagnosis]("diagnosis", loaders=REPORT_PLUGINS)


def register(diagnosis: Diagnosis) -> None:
    """Add a diagnosis to sweeps and to the report."""
    DIAGNOSES.register(diagnosis.name, diagnosis)
    SECTIONS.register(diagnosis.name, diagnosis)
