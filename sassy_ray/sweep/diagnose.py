"""Runs the routine diagnoses after a sweep's trials, and stores their results for the report."""

from collections.abc import Collection
from functools import partial

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import phase, warn
from sassy_ray.config.request import Request
from sassy_ray.data.layout import local_path
from sassy_ray.data.local_data import LocalData
from sassy_ray.data.sources import named_source
from sassy_ray.diagnosis.base import DIAGNOSES, Diagnosis
from sassy_ray.diagnosis.finished import FinishedSweep, FinishedTrial
from sassy_ray.diagnosis.slices.diagnosis import SLICES, has_own_files
from sassy_ray.diagnosis.slices.image_facts import store_facts
from sassy_ray.runs.diagnoses import StoredDiagnosis, read_diagnoses, write_diagnoses
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.opening import Run
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import open_table
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.fetching import splitting_of

PATIENCE = 3600  # seconds that a diagnosis of a user's own model may take


def update(
    storage: Storage, manifest: Manifest, request: Request, whole: Collection[Trial], new: Collection[Trial]
) -> None:
    """Bring the run's stored diagnoses up to date. A diagnosis that fails is only a warning.

    `whole` is all the run's sound, finished trials, and `new` is those that this sweep has trained.
    """
    trials = [trial for trial in manifest.trials if trial in whole]
    sweep = FinishedSweep(storage, manifest, request.rows, request.conditions, trials)
    _store_image_facts(storage, manifest, request)
    stored = read_diagnoses(storage)
    if not new and not _lacks_slices(sweep, stored) and open_table(storage, "insights"):
        return

    # Where a model has new trials under a complication, its first finished seed may have changed.
    changed = {(trial.model, trial.complication) for trial in new}
    results = []
    for result in stored:
        is_outdated = result.kind in DIAGNOSES and DIAGNOSES[result.kind].is_outdated(sweep, result)
        if not is_outdated and (result.trial.model, result.trial.complication) not in changed:
            results.append(result)

    with phase("Explaining the models and auditing the labels"):
        for diagnosis in DIAGNOSES.values():
            examined = [result.trial for result in diagnosis.results_among(results)]
            results += _routine_results(diagnosis, sweep, examined)

    position = {trial: index for index, trial in enumerate(manifest.trials)}
    write_diagnoses(storage, sorted(results, key=lambda result: (result.kind, position[result.trial])))


def _lacks_slices(sweep: FinishedSweep, stored: list[StoredDiagnosis]) -> bool:
    """Tell whether slices are due. They depend on the user's table, which may change with no new trial."""
    current = [each.trial for each in SLICES.results_among(stored) if not SLICES.is_outdated(sweep, each)]
    return bool(SLICES.routine_trials(sweep, current))


def _store_image_facts(storage: Storage, manifest: Manifest, request: Request) -> None:
    """Keep what slices need of the user's own files, if this sweep was given their path."""
    data = request.preset.data
    if not isinstance(data, str) or named_source(data) or not has_own_files(manifest):
        return
    try:
        path = local_path(data)
        splitting = splitting_of(request, Run(storage, manifest))
        with LocalData(path, request.preset.columns, splitting).listing() as listing:
            store_facts(storage, listing, path, manifest.data)
    except InputError as error:
        warn(f"slices cannot use the table's other columns or the images' sizes: {error}")


def _routine_results(
    diagnosis: Diagnosis, sweep: FinishedSweep, examined: list[Trial]
) -> list[StoredDiagnosis]:
    """Examine the trials that a diagnosis chooses, and warn of each that fails."""
    results = []
    for trial in diagnosis.routine_trials(sweep, examined):
        finished = sweep.open(trial)
        try:
            if diagnosis.applies_to(finished):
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
