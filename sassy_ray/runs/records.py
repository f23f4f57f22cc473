"""What a run keeps about each trial.

A trial is finished exactly when its `record.parquet` exists: that one atomic write comes last.
"""

import json
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sassy_ray.common.terminal import warn
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial

RECORD = "record.parquet"
WEIGHTS = "weights.safetensors"
FAILURE = "failure.txt"  # the cause in a line, then the traceback
CHECKPOINT = re.compile(r".*/checkpoint-(?P<epoch>\d+)-(?P<crc>[0-9a-f]{8})\.safetensors")


@dataclass(frozen=True)
class Record:
    facts: dict[str, Any]  # train_images, device, threads, node
    history: list[dict[str, float]]  # a row per epoch
    predictions: pa.Table


def trial_file(trial: Trial, name: str) -> str:
    return f"trials/{trial.path}/{name}"


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def parquet_table(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()


def write_record(storage: Storage, trial: Trial, record: Record) -> None:
    notes = json.dumps({"facts": record.facts, "history": record.history})
    table = record.predictions.replace_schema_metadata({"sassy": notes})
    storage.write(trial_file(trial, RECORD), parquet_bytes(table))


def recorded(storage: Storage, trials: list[Trial]) -> list[Trial]:
    """The trials that have a record, without reading any."""
    files = set(storage.files("trials"))
    return [trial for trial in trials if trial_file(trial, RECORD) in files]


def read_record(storage: Storage, trial: Trial) -> Record | None:
    """None if the trial has not finished. A damaged record counts as missing, with a warning."""
    if (content := storage.read(trial_file(trial, RECORD))) is None:
        return None
    try:
        table = parquet_table(content)
        notes = json.loads(table.schema.metadata[b"sassy"])
        return Record(notes["facts"], notes["history"], table.replace_schema_metadata())
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
        warn(f"{storage}/{trial_file(trial, RECORD)} is damaged, so {trial} counts as not finished.")
        return None


def read_records(storage: Storage, trials: list[Trial]) -> dict[Trial, Record]:
    """The records of those trials that have finished."""
    present = recorded(storage, trials)
    with ThreadPoolExecutor(8) as pool:
        records = pool.map(partial(read_record, storage), present)
    return {trial: record for trial, record in zip(present, records, strict=True) if record}


def checkpoint_epoch(name: str) -> int:
    return int(CHECKPOINT.sub(r"\g<epoch>", name))


def checkpoints(storage: Storage, trial: Trial) -> list[str]:
    """A trial's checkpoint files, newest first."""
    names = filter(CHECKPOINT.fullmatch, storage.files(trial_file(trial, "")))
    return sorted(names, key=checkpoint_epoch, reverse=True)


def tidy(storage: Storage, finished: Collection[Trial], folder: str = "") -> None:
    """Delete writes that a kill cut short, and the checkpoints and old failures of finished trials."""
    done = {f"trials/{trial.path}" for trial in finished}
    for name in storage.files(folder):
        parent, _, file = name.rpartition("/")
        outgrown = parent in done and (file == FAILURE or CHECKPOINT.fullmatch(name))
        if outgrown or (re.match(r"\.[0-9a-f]{12}\.partial", file) and parent != "leases"):
            storage.delete(name)
