"""Gathers the finished trials into `results.parquet`, `epochs.parquet` and `predictions.parquet`.

A trial's rows come from its record. If that is gone, as in a copy of only the Parquet files, they come from
those files. All the predictions of a large run would not fit in memory, so they pass through in pieces.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import count
from sassy_ray.runs.manifest import FILE, Manifest
from sassy_ray.runs.parquet import METADATA_KEY, parquet_sink, write_parquet
from sassy_ray.runs.records import Record, read_records, recorded
from sassy_ray.runs.results import epoch_rows, prediction_rows, result_row
from sassy_ray.runs.schemas import PREDICTIONS, epochs_schema, results_schema
from sassy_ray.runs.searches import search_table
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import conformed, listed_trials, open_table, read_table, trial_slices, trials_in
from sassy_ray.study.trial import Trial

# What ends a piece of predictions: whichever of these it reaches first.
TRIALS_AT_ONCE = 32
ROWS_AT_ONCE = 2**18
BYTES_AT_ONCE = 2**25


class Gathered(NamedTuple):
    """The two small tables of a run's finished trials."""

    results: pa.Table
    epochs: pa.Table


class _StoredTables(NamedTuple):
    """The three files as an earlier gathering left them, and the trials that they can stand in for."""

    trials: set[Trial]
    results: pq.ParquetFile
    epochs: pq.ParquetFile
    predictions: pq.ParquetFile


def gather(
    storage: Storage,
    manifest: Manifest,
    take: Callable[[pa.Table], object],
    columns: Sequence[str] | None = None,
) -> Gathered:
    """Return the results and the epochs of the finished trials, and pass their predictions to `take`.

    `take` is called with one piece after another, and a trial's rows may span pieces. Given `columns`, the
    pieces have only those, and the stored files are preferred to the records, since they are quicker to read.
    """
    listed = listed_trials(storage)
    schema = pa.schema([PREDICTIONS.field(name) for name in columns or PREDICTIONS.names])
    stored = _stored_tables(storage, listed)
    to_read = recorded(storage, manifest.trials)
    if columns and stored:
        to_read = [trial for trial in to_read if trial not in stored.trials]

    results = [results_schema().empty_table()]
    epochs = [epochs_schema().empty_table()]
    found: set[Trial] = set()
    for records in _in_pieces(read_records(storage, to_read)):
        found |= records.keys()
        results.append(_results_of(manifest, records))
        epochs.append(_epochs_of(records))
        take(_predictions_of(records, schema))

    if stored and (others := stored.trials - found):
        results += _rows_of(others, stored.results, results_schema())
        epochs += _rows_of(others, stored.epochs, epochs_schema())
        rows_at_once = _rows_at_once(schema, manifest.data.classes)
        for piece in _rows_of(others, stored.predictions, schema, rows_at_once):
            found |= trials_in(piece)
            take(piece)

    if lost := listed - found:
        raise InputError(
            f"{storage}/results.parquet lists {count(len(lost), 'trial')}, such as {min(lost)}, that neither "
            "a record nor epochs.parquet and predictions.parquet hold. Restore those two files, or move the "
            "folder away and run the sweep again."
        )
    return Gathered(pa.concat_tables(results), pa.concat_tables(epochs))


def write_results(storage: Storage, manifest: Manifest, is_final: bool = True) -> None:
    """Write the three tables of the finished trials, and the manifest.

    `results.parquet` comes last, so it never lists a trial that the other two lack. Pass `is_final=False`
    while the sweep may still train: the tables then stay as they are if writing would drop a trial's epochs.
    """
    with parquet_sink(PREDICTIONS) as predictions:
        results, epochs = gather(storage, manifest, predictions.writer.write_table)
        if not is_final and trials_in(read_table(storage, "epochs")) - trials_in(results):
            write_manifest(storage, manifest)
            return
        predictions.store(storage, "predictions.parquet")
    write_parquet(storage, "epochs.parquet", epochs)
    write_manifest(storage, manifest, results)


def write_manifest(storage: Storage, manifest: Manifest, results: pa.Table | None = None) -> None:
    """Write the manifest, `search.parquet`, and the manifest's copy in `results.parquet`.

    That file keeps its rows, unless `results` gives others.
    """
    if results is None:
        results = read_table(storage, "results")
    content = manifest.to_json()
    storage.write(FILE, content)
    if manifest.searches:
        write_parquet(storage, "search.parquet", search_table(manifest.searches))
    write_parquet(storage, "results.parquet", results.replace_schema_metadata({METADATA_KEY: content}))


def _stored_tables(storage: Storage, listed: set[Trial]) -> _StoredTables | None:
    """Open the three files. Return None unless all are sound, and the epochs cover the `listed` trials."""
    results = open_table(storage, "results")
    epochs = open_table(storage, "epochs")
    predictions = open_table(storage, "predictions")
    if results and epochs and predictions and listed <= trials_in(epochs.read(Trial._fields)):
        return _StoredTables(listed, results, epochs, predictions)
    return None


def _in_pieces(records: Iterable[tuple[Trial, Record]]) -> Iterator[dict[Trial, Record]]:
    """Group records into pieces that are small enough to hold."""
    piece: dict[Trial, Record] = {}
    size = 0
    for trial, record in records:
        piece[trial] = record
        size += record.predictions.nbytes
        if len(piece) == TRIALS_AT_ONCE or size >= BYTES_AT_ONCE:
            yield piece
            piece = {}
            size = 0
    if piece:
        yield piece


def _results_of(manifest: Manifest, records: dict[Trial, Record]) -> pa.Table:
    schema = results_schema()
    rows = [result_row(manifest, trial, record) for trial, record in records.items()]
    columns = [_column([row.get(field.name) for row in rows], field.type) for field in schema]
    return pa.table(columns, schema=schema)


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Make a column of results. A hyperparameter in a column of text may be of any type, such as a tuple."""
    if kind == pa.string():
        values = [None if value is None else str(value) for value in values]
    return pa.array(values, kind)


def _epochs_of(records: dict[Trial, Record]) -> pa.Table:
    rows = []
    for trial, record in records.items():
        rows += epoch_rows(trial, record)
    return pa.Table.from_pylist(rows, epochs_schema())


def _predictions_of(records: dict[Trial, Record], schema: pa.Schema) -> pa.Table:
    tables = [prediction_rows(trial, record) for trial, record in records.items()]
    return pa.concat_tables(tables).select(schema.names).unify_dictionaries()


def _rows_at_once(schema: pa.Schema, classes: int) -> int:
    """Return how many rows of predictions make a piece. Each class's probability takes four bytes."""
    if "probabilities" in schema.names:
        return min(ROWS_AT_ONCE, BYTES_AT_ONCE // (4 * classes))
    return ROWS_AT_ONCE


def _rows_of(
    trials: set[Trial], file: pq.ParquetFile, schema: pa.Schema, rows_at_once: int = ROWS_AT_ONCE
) -> Iterator[pa.Table]:
    """Yield the rows that these trials have in a file, in pieces."""
    columns = [name for name in schema.names if name in file.schema_arrow.names]
    for batch in file.iter_batches(rows_at_once, columns=columns):
        table = conformed(pa.table(batch), schema)
        is_wanted = np.zeros(len(table), bool)
        for trial, rows in trial_slices(table):
            is_wanted[rows] = trial in trials
        yield table if is_wanted.all() else table.filter(is_wanted)
