"""Stores the trials' answers on outside sets, which are data that the run was not made from.

Each set is one file in `evaluations/`. So it is there whole or not at all, and needs no lease.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from sassy_ray.common.cache import digest
from sassy_ray.common.terminal import warn
from sassy_ray.runs.parquet import DAMAGE, METADATA_KEY, open_parquet, parquet_sink
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import trial_slices
from sassy_ray.study.trial import Trial

FOLDER = "evaluations"
LONGEST_STEM = 40  # characters of a set's name that its file's name shows

# Why an image is not scored.
NEW_CLASS = "new class"
SHARED_SUBJECT = "subject"
COPY = "copy"
LINKED = "linked"  # to train or val, by a chain of subjects and copies

# A row for each trial and image. What follows `left_out` is null for an image that is not scored.
SCHEMA = pa.schema(
    {
        "model": pa.string(),
        "complication": pa.string(),
        "seed": pa.int64(),
        "fold": pa.int64(),
        "image": pa.string(),
        "class": pa.string(),  # as the set names it
        "label": pa.int64(),  # the run's number for that class
        "subject": pa.string(),
        "unit": pa.int64(),
        "left_out": pa.string(),
        "group": pa.string(),
        "prediction": pa.int64(),
        "probabilities": pa.list_(pa.float32()),
    }
)


@dataclass(frozen=True)
class Evaluation:
    """What a run records about one outside set, besides the answers."""

    name: str
    source: str  # the data's own name
    images_key: str  # a digest of its image files
    weights: dict[str, str]  # the checksum of the weights that each trial was scored with, by its path
    unable: dict[str, str] = field(default_factory=dict)  # why a row cannot read this data, by its name
    notes: list[str] = field(default_factory=list)  # on what was left out, and how classes were matched
    warnings: list[str] = field(default_factory=list)  # on what could not be checked
    rows_key: str = ""  # a digest of its labels, groups and links, so that a report sees a change in those


def file_of(name: str) -> str:
    """Return the path within a run of a set's file. Any two names get different ones, on any file system."""
    stem = re.sub(r"[^A-Za-z0-9]+", "-", name)[:LONGEST_STEM].strip("-") or "set"
    return f"{FOLDER}/{stem}-{digest(name)[:8]}.parquet"


def write_evaluation(storage: Storage, evaluation: Evaluation, trials_rows: Iterable[pa.Table]) -> None:
    """Store a set in place of any of its name, once all of the trials' rows have come."""
    with parquet_sink(SCHEMA.with_metadata({METADATA_KEY: json.dumps(asdict(evaluation))})) as sink:
        for rows in trials_rows:
            sink.writer.write_table(rows)
        sink.store(storage, file_of(evaluation.name))


def read_evaluations(storage: Storage, quiet: bool = False) -> Iterator[tuple[Evaluation, pq.ParquetFile]]:
    """Yield each of the run's sets with its open file. Unless `quiet`, warn of any that is damaged."""
    for name in storage.files(FOLDER):
        if not re.fullmatch(rf"{FOLDER}/[^./]+-[0-9a-f]{{8}}\.parquet", name):
            continue
        try:
            file = open_parquet(storage.open(name) or b"")
            evaluation = Evaluation(**json.loads(file.schema_arrow.metadata[METADATA_KEY]))
        except DAMAGE:
            if not quiet:
                warn(f"{storage}/{name} is damaged, and is left out. Run its `sassy evaluate` again.")
            continue
        yield evaluation, file


def rows_by_seed(file: pq.ParquetFile) -> Iterator[tuple[Trial, pa.Table]]:
    """Yield the rows of one seed after another, with all its folds, under its name without a fold."""

    def pieces() -> Iterator[tuple[Trial, pa.Table]]:
        for index in range(file.num_row_groups):
            piece = file.read_row_group(index)
            for trial, rows in trial_slices(piece):
                yield trial.pooled, piece[rows]

    for trial, of_seed in groupby(pieces(), key=lambda piece: piece[0]):
        yield trial, pa.concat_tables(rows for _, rows in of_seed)
