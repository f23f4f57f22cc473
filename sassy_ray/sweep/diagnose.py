"""Runs the routine diagnoses after a sweep's trials, and stores their results for the report."""

from collections.abc import Collection
from functools import partial

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import phase, warn
from sassy_ray.config.request import Request
from sassy_ray.diagnosis.base import DIAGNOSES, Diagnosis
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.runs.diagnoses import StoredDiagnosis, read_diagnoses, write_diagnoses
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import open_table
from sassy_ray.study.trial import Trial

PATIENCE = 3600  # seconds that a diagnosis of a user's own model may take


def update(
    storage: Storage, manifest: Manifest, request: Request, whole: Collection[Trial], new: Collection[Trial]
) -> None:
    """Bring the run's stored diagnoses up to date. A diagnosis that fails is only a warning.

    `whole` is all the run's sound, finished trials, and `new` is those that this sweep has trained.
    """
    if not new and open_table(storage, "insights"):
        return
    # Where a model has new trials under a complication, its first finished seed may have changed.
    changed = {(trial.model, trial.complication) for trial in new}
    results = [
        result
        for result in read_diagnoses(storage)
        if (result.trial.model, result.trial.complication) not in changed
    ]
    trials = [trial for trial in manifest.trials if trial in whole]
    sweep = FinishedSweep(storage, manifest, request.rows, request.conditions, trials)

    with phase("Explaining the models and auditing the labels"):
        for diagnosis in DIAGNOSES.values():
            examined = [result.trial for result in diagnosis.results_among(results)]
            results += _routine_results(diagnosis, sweep, examined)

    position = {trial: index for index, trial in enumerate(manifest.trials)}
    write_diagnoses(storage, sorted(results, key=lambda result: (result.kind, position[result.trial])))


def _routine_results(
    diagnosis: Diagnosis, sweep: FinishedSweep, examined: list[Trial]
) -> list[StoredDiagnosis]:
    """Examine the trials that a diagnosis chooses, and warn of each that fails."""
    results = []
    for trial in diagnosis.routine_trials(sweep, examined):
        finished = sweep.open(trial)
        if not diagnosis.applies_to(finished):
            continue
        try:
            results.append(_computed(diagnosis, finished))
        except (InputError, RuntimeError) as error:
            warn(f"the report has no {diagnosis.noun} of {trial}: {error}")
    return results


def _computed(diagnosis: Diagnosis, finished: FinishedTrial) -> StoredDiagnosis:
    """Compute a diagnosis. A user's own code runs in another process, so that it leaves no trace here."""
    if not diagnosis.runs_the_model:
        return diagnosis.compute(finished)
    from sassy_ray.training.isolated import run_isolated

    work = partial(diagnosis.compute, finished)
    return run_isolated(work, finished.architecture, finished.spec.condition, patience=PATIENCE)
