"""Finds out which of a run's trials are whole, and what is wrong with the others that once finished."""

from dataclasses import replace
from typing import NamedTuple

from sassy_ray.common.errors import InputError
from sassy_ray.common.threads import in_threads
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.records import (
    READERS,
    RECORD,
    WEIGHTS,
    folders_with_files,
    has_curves,
    read_record,
    read_weights,
    trial_file,
    trial_folder,
)
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import listed_trials
from sassy_ray.study.trial import Trial

# The faults that a finished trial can have.
NO_RECORD = f"its {RECORD} is missing or damaged"
NO_WEIGHTS = f"its {WEIGHTS} is missing or damaged"
NO_FOLDER = "its folder is gone"

REPAIR = "Run the sweep's command again with --repair to train it again."


class Health(NamedTuple):
    """The state of a run's finished trials."""

    epochs: dict[Trial, int]  # that each trial with a sound record ran
    damaged: dict[Trial, str]  # each damaged trial's fault
    without_curves: list[Trial]  # whose TensorBoard files can be written again from their records

    @property
    def whole(self) -> set[Trial]:
        """The trials whose record and weights are sound."""
        return self.epochs.keys() - self.damaged.keys()


class _TrialHealth(NamedTuple):
    epochs: int = 0  # none without a sound record
    fault: str = ""
    lacks_curves: bool = False


def examine(storage: Storage, manifest: Manifest, thorough: bool = False) -> Health:
    """Check the stored files of all of a run's trials.

    Unless `thorough`, weights at a URI are not fetched, and count as sound if they are there.
    """
    listed = listed_trials(storage)
    files = set(storage.files("trials"))
    folders = folders_with_files(files)

    def examine_trial(trial: Trial) -> _TrialHealth:
        if trial_file(trial, RECORD) not in files:
            if trial not in listed:  # it never finished
                return _TrialHealth()
            return _TrialHealth(fault=NO_RECORD if trial_folder(trial) in folders else NO_FOLDER)
        record = read_record(storage, trial)
        if record is None:
            return _TrialHealth(fault=NO_RECORD)
        if storage.is_remote and not thorough:
            has_weights = trial_file(trial, WEIGHTS) in files
        else:
            has_weights = read_weights(storage, trial, record) is not None
        return _TrialHealth(
            epochs=len(record.history),
            fault="" if has_weights else NO_WEIGHTS,
            lacks_curves=not has_curves(storage, trial, record),
        )

    threads = READERS if storage.is_remote else None
    found = dict(in_threads(examine_trial, manifest.trials, threads, batch=2))
    return Health(
        epochs={trial: each.epochs for trial, each in found.items() if each.epochs},
        damaged={trial: each.fault for trial, each in found.items() if each.fault},
        without_curves=[trial for trial, each in found.items() if each.lacks_curves],
    )


def is_whole(storage: Storage, trial: Trial) -> bool:
    """Tell whether a trial has a sound record and sound weights."""
    return _sound_weights(storage, trial) is not None


def require_weights(storage: Storage, manifest: Manifest, trial: Trial) -> bytes:
    """Read a trial's weights, and refuse a trial that is damaged or has not finished."""
    weights = _sound_weights(storage, trial)
    if weights is not None:
        return weights
    health = examine(storage, replace(manifest, trials=[trial]), thorough=True)
    if trial in health.damaged:
        raise InputError(f"{trial} in {storage} is damaged: {health.damaged[trial]}. {REPAIR}")
    raise InputError(f"{trial} has not finished in {storage}. Run the sweep's command again to finish it.")


def _sound_weights(storage: Storage, trial: Trial) -> bytes | None:
    record = read_record(storage, trial)
    return read_weights(storage, trial, record) if record else None
