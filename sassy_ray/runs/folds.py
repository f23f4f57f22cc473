"""Checks the fold that a user asks for, and says which fold's model a command uses."""

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.trial import Trial


def check_fold(manifest: Manifest, fold: int | None) -> None:
    """Refuse a fold that the run does not have. None stands for the default, and always passes."""
    if fold is None:
        return
    folds = manifest.settings.folds
    if not folds:
        raise InputError(f"the run was made without --folds, so it has no fold {fold!r}. Leave the fold out.")
    if fold not in range(1, folds + 1):
        raise InputError(f"the run has no fold {fold!r}. Choose one from 1 to {folds}.")


def say_which_fold(manifest: Manifest, trial: Trial) -> None:
    """Say that a trial's model is that of one fold, if its run has folds."""
    if trial.fold is not None:
        say(f"Using the model of fold {trial.fold} of {manifest.settings.folds}: {trial}.")
