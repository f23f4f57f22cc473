"""Chooses the trial to examine, where the user names only some of its model, complication, seed and fold."""

from collections.abc import Iterable, Sequence

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.runs.folds import check_fold
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.trial import Trial


def default_complication(manifest: Manifest, trials: Iterable[Trial]) -> str:
    """Return the run's base condition, or the first trial's complication if none of the trials has that."""
    complications = [trial.complication for trial in trials]
    if not complications or manifest.base in complications:
        return manifest.base
    return complications[0]


def choose_trial(
    manifest: Manifest,
    candidates: Sequence[Trial],
    model: str | None,
    complication: str | None,
    seed: int | None,
    fold: int | None = None,
    preferred: Sequence[Trial] = (),
) -> Trial:
    """Return the first candidate that has the given model, complication, seed and fold.

    A model, a seed or a fold of None fits any. With no complication, the `preferred` trials decide which.
    """
    if model is not None and model not in manifest.models:
        raise unknown("model", model, manifest.models)
    check_fold(manifest, fold)
    fitting = [
        trial
        for trial in candidates
        if model in (None, trial.model) and seed in (None, trial.seed) and fold in (None, trial.fold)
    ]
    if complication:
        wanted = manifest.complication(complication)
    else:
        wanted = default_complication(manifest, preferred or fitting)
    for trial in fitting:
        if trial.complication == wanted:
            return trial
    raise InputError("the run has no such finished trial. `sassy status` lists those that it has.")
