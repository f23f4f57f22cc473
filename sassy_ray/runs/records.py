"""What a run keeps about each trial.

A trial is finished exactly when its `record.parquet` exists: that one atomic write comes last.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sassy_ray.runs.storage import Storage
from sassy_ray.runs.trial import Trial
from sassy_ray.terminal import warn

RECORD = "record.parquet"
WEIGHTS = "weights.safetensors"
FAILURE = "failure.txt"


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


def read_records(storage: Storage, trials: list[Trial]) -> dict[Trial, Record]:
    """The records of those trials that have finished. A damaged one counts as missing, with a warning."""

    def read(trial: Trial) -> Record | None:
        content = storage.read(trial_file(trial, RECORD))
        try:
            table = parquet_table(content or b"")
            notes = json.loads(table.schema.metadata[b"sassy"])
            return Record(notes["facts"], notes["history"], table.replace_schema_metadata())
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
            warn(f"{storage}/{trial_file(trial, RECORD)} is damaged, so {trial} counts as not finished.")
            return None

    present = recorded(storage, trials)
    with ThreadPoolExecutor(8) as pool:
        return {
            trial: record for trial, record in zip(present, pool.map(read, present), strict=True) if record
        }


def tidy(storage: Storage, trial: Trial) -> None:
    """Drop all that a finished trial no longer needs: checkpoints, an old failure, writes cut short."""
    for name in storage.files(trial_file(trial, "")):
        if name.rpartition("/")[2].startswith(("checkpoint-", ".", FAILURE)):
            storage.delete(name)
