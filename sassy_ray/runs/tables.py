"""Reads a run's Parquet files, such as `results.parquet`, by the table's name."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sassy_ray.runs.parquet import DAMAGE, open_parquet
from sassy_ray.runs.schemas import REQUIRED, schema_of
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial


def open_table(storage: Storage, name: str) -> pq.ParquetFile | None:
    """Open a table's file. Return None if it is missing or damaged, or lacks a column that it must have."""
    stream = storage.open(f"{name}.parquet")
    if stream is None:
        return None
    with suppress(*DAMAGE):
        file = open_parquet(stream)
        if set(REQUIRED[name].names) <= set(file.schema_arrow.names):
            return file
    return None


def read_table(storage: Storage, name: str) -> pa.Table:
    """Read a whole table. It has no rows if its file is missing or damaged."""
    schema = schema_of(name)
    file = open_table(storage, name)
    return conformed(file.read(), schema) if file else schema.empty_table()


def listed_trials(storage: Storage) -> set[Trial]:
    """Return the trials that have a row in `results.parquet`."""
    content = storage.read("results.parquet") or b""
    with suppress(*DAMAGE):
        return trials_in(open_parquet(content).read(Trial._fields))
    return set()


def trials_in(table: pa.Table) -> set[Trial]:
    """Return the trials that have rows in a table."""
    return {trial for trial, _ in trial_slices(table)}


def trial_slices(table: pa.Table) -> Iterator[tuple[Trial, slice]]:
    """Yield each stretch of neighbouring rows that belong to one trial, with that trial."""
    table = table.select(Trial._fields).unify_dictionaries().combine_chunks()
    is_start = np.zeros(len(table), bool)
    for column in table.columns:
        codes = pc.dictionary_encode(column, null_encoding="encode").combine_chunks().indices
        is_start |= np.diff(np.asarray(codes), prepend=-1) != 0

    starts = np.flatnonzero(is_start)
    bounds = [*starts.tolist(), len(table)]
    for index, row in enumerate(table.take(starts).to_pylist()):
        yield Trial(**row), slice(bounds[index], bounds[index + 1])


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return a table with just the schema's columns. One that the table lacks is null."""
    present = set(table.column_names)
    columns = [
        table[each.name] if each.name in present else pa.nulls(len(table), each.type) for each in schema
    ]
    return pa.table(columns, schema=schema)
