"""Where each trial of a run stands."""

from typing import NamedTuple

from sassy_ray.runs.lease import holders
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.records import FAILURE, checkpoint_epoch, checkpoints, read_records, trial_file
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial

STATES = ("done", "running", "failed", "waiting")


class Status(NamedTuple):
    state: str
    epoch: int  # epochs done; for a trial that is not running, those that its newest checkpoint holds
    cause: str = ""  # of a failure


def trial_statuses(storage: Storage, manifest: Manifest) -> dict[Trial, Status]:
    live = [holder for holder in holders(storage).values() if holder.seems_alive()]
    running = {path: epoch for holder in live for path, epoch in holder.running.items()}
    records = read_records(storage, manifest.trials)
    begun = {name.rpartition("/")[0] for name in storage.files("trials")}

    def status(trial: Trial) -> Status:
        if trial in records:
            return Status("done", len(records[trial].history))
        if trial.path in running:
            return Status("running", running[trial.path])
        if f"trials/{trial.path}" not in begun:
            return Status("waiting", 0)
        epoch = max(map(checkpoint_epoch, checkpoints(storage, trial)), default=0)
        if failure := storage.read(trial_file(trial, FAILURE)):
            return Status("failed", epoch, failure.decode(errors="replace").splitlines()[0])
        return Status("waiting", epoch)

    return {trial: status(trial) for trial in manifest.trials}
