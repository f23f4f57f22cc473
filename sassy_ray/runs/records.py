"""The files that a run keeps for each trial.

A trial is finished when its `record.parquet` exists: that one atomic write comes last.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa

from sassy_ray.common.threads import in_threads
from sassy_ray.runs import lease
from sassy_ray.runs.checksums import checksum
from sassy_ray.runs.parquet import DAMAGE, METADATA_KEY, open_parquet, write_parquet
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial

RECORD = "record.parquet"
WEIGHTS = "weights.safetensors"  # the model at its selected epoch
LAST = "last.safetensors"  # the network as it trains, at its last epoch, for a method to start from
FAILURE = "failure.txt"  # the cause in a line, then the traceback
CURVES = "curves"  # in a record's checksums, stands for the newest file in the trial's TensorBoard folder
CHECKPOINT = re.compile(r".*/checkpoint-(?P<epoch>\d+)-(?P<crc>[0-9a-f]{8})\.safetensors")
UNFINISHED_WRITE = re.compile(r"\.[0-9a-f]{12}\.partial")  # starts the name of a file that is being written
READERS = 8  # threads that read records


@dataclass(frozen=True)
class Record:
    """All that a finished trial measured."""

    facts: dict[str, Any]  # train_images, device, threads, node, metric, balanced_by
    history: list[dict[str, float]]  # a row for each epoch
    predictions: pa.Table  # with the columns of `TRIAL_PREDICTIONS`
    checksums: dict[str, str] = field(default_factory=dict)  # of the trial's other files, by name


def trial_folder(trial: Trial) -> str:
    """Return the path of a trial's folder within the run."""
    return f"trials/{trial.path}"


def trial_file(trial: Trial, name: str) -> str:
    """Return the path of one of a trial's files within the run."""
    return f"{trial_folder(trial)}/{name}"


def curves_folder(trial: Trial) -> str:
    """Return the path of a trial's TensorBoard folder within the run."""
    return f"tensorboard/{trial.path}"


def folders_with_files(files: Iterable[str]) -> set[str]:
    """Return the folders that these files lie in."""
    return {name.rpartition("/")[0] for name in files}


def write_record(storage: Storage, trial: Trial, record: Record) -> None:
    """Store a trial's record, which marks it as finished."""
    metadata = json.dumps({"facts": record.facts, "history": record.history, "checksums": record.checksums})
    table = record.predictions.replace_schema_metadata({METADATA_KEY: metadata})
    write_parquet(storage, trial_file(trial, RECORD), table)


def recorded(storage: Storage, trials: list[Trial]) -> list[Trial]:
    """Return the trials that have a record, without reading any."""
    files = set(storage.files("trials"))
    return [trial for trial in trials if trial_file(trial, RECORD) in files]


def read_record(storage: Storage, trial: Trial) -> Record | None:
    """Read a trial's record. Return None if it is missing or damaged."""
    content = storage.read(trial_file(trial, RECORD)) or b""
    try:
        table = open_parquet(content).read(use_threads=False)
        metadata = json.loads(table.schema.metadata[METADATA_KEY])
        return Record(predictions=table.replace_schema_metadata(), **metadata)
    except DAMAGE:
        return None


def read_records(storage: Storage, trials: list[Trial]) -> Iterator[tuple[Trial, Record]]:
    """Yield the sound records of these trials, holding only a few in memory at a time."""
    read = partial(read_record, storage)
    for trial, record in in_threads(read, recorded(storage, trials), READERS, batch=2):
        if record:
            yield trial, record


def read_weights(storage: Storage, trial: Trial, record: Record) -> bytes | None:
    """Read a finished trial's weights. Return None if they are missing or damaged."""
    content = storage.read(trial_file(trial, WEIGHTS))
    if content is None or checksum(content) != record.checksums.get(WEIGHTS):
        return None
    return content


def has_curves(storage: Storage, trial: Trial, record: Record) -> bool:
    """Tell whether a finished trial's TensorBoard file is there and sound."""
    found = [checksum(storage.read(name) or b"") for name in storage.files(curves_folder(trial))]
    return record.checksums.get(CURVES) in found


def checkpoint_epoch(name: str) -> int:
    """Return how many epochs a checkpoint holds, from its path."""
    return int(CHECKPOINT.sub(r"\g<epoch>", name))


def checkpoints(storage: Storage, trial: Trial) -> list[str]:
    """List a trial's checkpoint files, newest first."""
    names = [name for name in storage.files(trial_file(trial, "")) if CHECKPOINT.fullmatch(name)]
    return sorted(names, key=checkpoint_epoch, reverse=True)


def tidy(storage: Storage, finished: Collection[Trial], folder: str = "") -> None:
    """Delete writes that a kill cut short, and the checkpoints and old failures of finished trials."""
    finished_folders = {trial_folder(trial) for trial in finished}
    for name in storage.files(folder):
        parent, _, file = name.rpartition("/")
        is_outdated = parent in finished_folders and (file == FAILURE or CHECKPOINT.fullmatch(name))
        # A lease's heartbeat may be in the middle of a write.
        is_cut_short = UNFINISHED_WRITE.match(file) and parent != lease.FOLDER
        if is_outdated or is_cut_short:
            storage.delete(name)
