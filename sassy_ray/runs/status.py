"""Works out where each trial of a run stands."""

from typing import NamedTuple

from sassy_ray.runs.health import examine
from sassy_ray.runs.lease import live_holders
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.records import (
    FAILURE,
    checkpoint_epoch,
    checkpoints,
    folders_with_files,
    trial_file,
    trial_folder,
)
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial

STATES = ("done", "running", "failed", "damaged", "waiting")


class Status(NamedTuple):
    """Where one trial stands."""

    state: str  # one of `STATES`
    epoch: int  # epochs done; for a trial that is not running, those that its newest checkpoint holds
    cause: str = ""  # of a failure, or of damage


def trial_statuses(storage: Storage, manifest: Manifest) -> dict[Trial, Status]:
    """Return the status of every trial that a run has planned."""
    running: dict[str, int] = {}
    for holder in live_holders(storage):
        running |= holder.running
    health = examine(storage, manifest)
    whole = health.whole
    folders = folders_with_files(storage.files("trials"))

    def status(trial: Trial) -> Status:
        if trial in whole:
            return Status("done", health.epochs[trial])
        if trial.path in running:
            return Status("running", running[trial.path])

        has_files = trial_folder(trial) in folders
        failure = _failure(storage, trial) if has_files else None
        if trial in health.damaged:
            cause = health.damaged[trial]
            if failure:
                cause += f"; its repair failed: {failure}"
            return Status("damaged", health.epochs.get(trial, 0), cause)
        if not has_files:
            return Status("waiting", 0)
        epoch = max(map(checkpoint_epoch, checkpoints(storage, trial)), default=0)
        if failure is None:
            return Status("waiting", epoch)
        return Status("failed", epoch, failure)

    return {trial: status(trial) for trial in manifest.trials}


def _failure(storage: Storage, trial: Trial) -> str | None:
    """Return the cause of a trial's last failure in a line, or None if it has not failed."""
    content = storage.read(trial_file(trial, FAILURE))
    return content.decode(errors="replace").splitlines()[0] if content else None
