"""`slices` and `audit` as Python calls, and what they share with the commands of those names."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Generic, NamedTuple

from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.recommendation import recommended
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say
from sassy_ray.diagnosis.audit import AUDIT, AuditedLabels, is_current, ranked_auditors, records_of
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.diagnosis.slices.content import WeakSlices
from sassy_ray.diagnosis.slices.diagnosis import COLUMNS, SLICES, slice_records
from sassy_ray.diagnosis.trial_choice import choose_trial
from sassy_ray.runs.diagnoses import Content, StoredDiagnosis, read_diagnoses
from sassy_ray.runs.folds import say_which_fold
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.tables import listed_trials

if TYPE_CHECKING:
    import pandas as pd


class Examined(NamedTuple, Generic[Content]):
    """The trial that a user's options chose, and what a diagnosis found in it."""

    finished: FinishedTrial
    result: StoredDiagnosis[Content]
    is_stored: bool  # by the sweep, and not computed just now


def slices(
    run: str | PathLike[str],
    *,
    model: str | None = None,
    complication: str | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Find the parts of a class in which a model does worse than in the rest of that class.

    Parameters
    ----------
    run
        The run's folder or URI.
    model
        The row's name. The default is the one that the report recommends.
    complication
        The one that it was trained under. The default is the data as it is.
    trust_code
        Whether to run the code that someone else's run holds for its model.

    Returns
    -------
    DataFrame
        A row for each confirmed slice, worst first: `model`, `complication`, its number as `slice`, `class`,
        `description`, `accuracy` on test with its 95% interval as `low` and `high`, and the list of its test
        `images`. It has no rows if no slice is confirmed.

    Example
    -------
    >>> weak = slices("runs/skin")  # doctest: +SKIP
    >>> weak[["class", "description", "accuracy"]]  # doctest: +SKIP
    """
    import pandas as pd

    finished, result, _ = find_slices(run, model, complication, trust_code)
    say(SLICES.headline(finished.manifest, result))
    return pd.DataFrame(slice_records(finished.manifest, result), columns=list(COLUMNS))


def audit(
    run: str | PathLike[str],
    *,
    model: str | None = None,
    complication: str | None = None,
    seed: int | None = None,
    fold: int | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """Rank a run's training images by how likely their labels are to be wrong.

    Parameters
    ----------
    run
        The run's folder or URI.
    model
        The row whose view of the images judges the labels. The default is the best frozen backbone.
    complication
        Whose labels to audit. The default is the data's own, unless the sweep audited only others.
    seed, fold
        Choose among that row's trials. The default is the first.
    trust_code
        Whether to run the code that someone else's run holds for its model.

    Returns
    -------
    DataFrame
        A row for each training image, the most suspect first, as in `tables/audit.csv`. `score` is the
        probability that its `label` is wrong. Above a half, `suggested` is the likeliest other class. Fill in
        `decision` and save it as CSV, and `run` takes that file as `fixes`.

    Example
    -------
    >>> labels = audit("runs/skin")  # doctest: +SKIP
    >>> labels[labels.score > 0.5]  # doctest: +SKIP
    """
    import pandas as pd

    finished, result, _ = find_audit(run, model, complication, seed, fold, trust_code)
    say(AUDIT.headline(result))
    return pd.DataFrame(records_of(finished.manifest, [result]))


def find_trial(
    run: str | PathLike[str],
    model: str | None,
    complication: str | None,
    seed: int | None = None,
    fold: int | None = None,
    trust_code: bool = False,
) -> FinishedTrial:
    """Return the first trial that fits the options, by default a finished one of the recommended row."""
    storage, manifest = open_run(run)
    finished = listed_trials(storage)
    study = None
    if model is None:
        (study,) = studies_of([run])
        if best := recommended(study, manifest.complication(complication) if complication else None):
            model, complication = best.cell
    candidates = sorted(manifest.trials, key=lambda trial: trial not in finished)
    preferred = [trial for trial in candidates if trial in finished and model in (None, trial.model)]
    trial = choose_trial(manifest, candidates, model, complication, seed, fold, preferred)
    return FinishedTrial(storage, manifest, trial, trust_code, given_study=study)


def find_slices(
    run: str | PathLike[str], model: str | None, complication: str | None, trust_code: bool
) -> Examined[WeakSlices]:
    """Return the slices that the sweep stored if they are of this model, and else look for them."""
    finished = find_trial(run, model, complication, trust_code=trust_code)
    for result in SLICES.results_among(read_diagnoses(finished.storage)):
        if result.trial[:2] == finished.trial[:2]:
            return Examined(finished, result, is_stored=True)
    return Examined(finished, SLICES.compute(finished), is_stored=False)


def find_audit(
    run: str | PathLike[str],
    model: str | None,
    complication: str | None,
    seed: int | None,
    fold: int | None,
    trust_code: bool,
) -> Examined[AuditedLabels]:
    """Return an audit that the sweep stored if one fits the options and is current, and else compute one."""
    storage, manifest = open_run(run)
    stored = {result.trial: result for result in AUDIT.results_among(read_diagnoses(storage))}
    candidates = [*stored, *ranked_auditors(storage, manifest)]
    trial = choose_trial(manifest, candidates, model, complication, seed, fold, preferred=list(stored))
    say_which_fold(manifest, trial)
    finished = FinishedTrial(storage, manifest, trial, trust_code)
    result = stored.get(trial)
    if result is None or not is_current(result.content):
        try:
            return Examined(finished, AUDIT.compute(finished), is_stored=False)
        except InputError as error:
            if result is None:
                raise
            say(f"The stored audit is outdated, and cannot be made anew: {error}")
    return Examined(finished, result, is_stored=True)
