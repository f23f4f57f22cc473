"""The run's Parquet files: gathered from the trials' records, and read back for analysis."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import count, visible
from sassy_ray.runs.manifest import FILE, Manifest
from sassy_ray.runs.parquet import DAMAGE, ParquetSink, open_parquet, write_parquet
from sassy_ray.runs.records import Record, read_records, recorded
from sassy_ray.runs.searches import search_table
from sassy_ray.runs.storage import Storage
from sassy_ray.study.methods import PLAIN
from sassy_ray.study.trial import Trial, selected_epoch

TRIALS_AT_ONCE, ROWS_AT_ONCE = 32, 2**18  # all the predictions of a large run would not fit in memory
METRICS = [f"{split}_{metric}" for metric in ("acc", "loss") for split in ("train", "val", "test")]
WORST = ["val_worst_group_acc", "test_worst_group_acc"]

_TEXT, _INT, _FLOAT, _CATEGORY = pa.string(), pa.int64(), pa.float64(), pa.dictionary(pa.int32(), pa.string())
_TRIAL = {"model": _TEXT, "complication": _TEXT, "seed": _INT}
RESULTS = pa.schema(
    _TRIAL
    | dict.fromkeys(METRICS, _FLOAT)
    | {"selection": _TEXT, "selected_epoch": _INT, "parameters": _INT, "trainable_parameters": _INT}
    | {"train_images": _INT, "seconds": _FLOAT}
    | {"epochs": _INT, "lr": _FLOAT, "batch_size": _INT, "image_size": _INT, "schedule": _TEXT}
    | dict.fromkeys(["precision", "data", "data_digest", "slot_weights", "imagenet_weights"], _TEXT)
    | {"device": _TEXT, "threads": _INT, "node": _TEXT}
    | {"patience": _INT, "optimizer": _TEXT, "weight_decay": _FLOAT, "augment": _TEXT}
    | dict.fromkeys(WORST, _FLOAT)
    | {"architecture": _TEXT, "method": _TEXT}
)
EPOCHS = pa.schema(_TRIAL | {"epoch": _INT} | dict.fromkeys([*METRICS, "lr", "seconds", *WORST], _FLOAT))
TRIAL_PREDICTIONS = pa.schema(
    {
        "selection": _CATEGORY,
        "epoch": pa.int32(),
        "split": _CATEGORY,
        "image": _CATEGORY,
        "label": pa.int32(),
        "prediction": pa.int32(),
        "confidence": pa.float32(),  # the probability given to the prediction
        "confounder_holds": pa.bool_(),  # null where the class has none, or no scene graph tells
        "group": _CATEGORY,
    }
)
PREDICTIONS = pa.schema([*(_TRIAL | dict.fromkeys(Trial._fields[:2], _CATEGORY)).items(), *TRIAL_PREDICTIONS])
EXAMPLES = pa.schema(
    {"complication": _TEXT, "image": _TEXT, "label": _INT, "true_label": _INT, "png": pa.binary()}
    | {"class_counts": pa.list_(_INT)}  # training images of each true class under the complication
)
INSIGHTS = pa.schema(
    _TRIAL | {"kind": _TEXT, "content": _TEXT, "pictures": pa.list_(pa.binary())}
)  # JSON, PNG
_SCHEMAS = {
    "insights": INSIGHTS,
    "results": RESULTS,
    "epochs": EPOCHS,
    "predictions": PREDICTIONS,
    "examples": EXAMPLES,
}
# Each table's last column in format 1. A new column goes after it, and is null where a file predates it.
_LAST = dict(zip(_SCHEMAS, ("pictures", "node", "seconds", "confounder_holds", "class_counts"), strict=True))


class Gathered(NamedTuple):
    results: pa.Table
    epochs: pa.Table


def gather(
    storage: Storage,
    manifest: Manifest,
    take: Callable[[pa.Table], object],
    columns: Sequence[str] | None = None,
) -> Gathered:
    """Each finished trial's rows. Its predictions go to `take`, in pieces.

    They come from its record, or else from the Parquet files. A reader that asks for some `columns` of the
    predictions tries those first, which is quicker.
    """
    listed = listed_trials(storage)
    files = {
        name: file for name in ("results", "epochs", "predictions") if (file := open_table(storage, name))
    }
    kept = listed if len(files) == 3 and listed <= _trials_of(files["epochs"].read(Trial._fields)) else set()
    schema = pa.schema([PREDICTIONS.field(name) for name in columns or PREDICTIONS.names])
    wanted = [trial for trial in recorded(storage, manifest.trials) if not (columns and trial in kept)]

    results, epochs, records = [RESULTS.empty_table()], [EPOCHS.empty_table()], read_records(storage, wanted)
    read: set[Trial] = set()
    while some := dict(islice(records, TRIALS_AT_ONCE)):
        read |= some.keys()
        results.append(pa.Table.from_pylist([_result(manifest, *each) for each in some.items()], RESULTS))
        rows = [trial._asdict() | row for trial, record in some.items() for row in record.history]
        epochs.append(pa.Table.from_pylist(rows, EPOCHS))
        predictions = pa.concat_tables(_named(trial, record.predictions) for trial, record in some.items())
        take(predictions.select(schema.names).unify_dictionaries())

    found = set(read)
    if kept := kept - read:
        results += _rows_of(kept, files["results"], RESULTS)
        epochs += _rows_of(kept, files["epochs"], EPOCHS)
        for piece in _rows_of(kept, files["predictions"], schema):
            found |= _trials_of(piece)
            take(piece)
    if lost := listed - found:
        raise InputError(
            f"{storage}/results.parquet lists {count(len(lost), 'trial')}, such as {min(lost)}, that neither "
            "a record nor epochs.parquet and predictions.parquet hold. Restore those two files, or move the "
            "folder away and run the sweep again."
        )
    return Gathered(pa.concat_tables(results), pa.concat_tables(epochs))


def write_results(storage: Storage, manifest: Manifest, is_final: bool = True) -> None:
    """`results` comes last, so on disk it never lists more than the others.

    Until a sweep has done all it can, epochs that nothing else holds keep the old files in place.
    """
    predictions = ParquetSink(PREDICTIONS)
    results, epochs = gather(storage, manifest, predictions.writer.write_table)
    if not is_final and _trials_of(read_table(storage, "epochs")) - _trials_of(results):
        return write_manifest(storage, manifest)
    predictions.store(storage, "predictions.parquet")
    write_parquet(storage, "epochs.parquet", epochs)
    write_manifest(storage, manifest, results)


def write_manifest(storage: Storage, manifest: Manifest, results: pa.Table | None = None) -> None:
    """With its copy in `results.parquet`, whose rows stay unless others are given."""
    results = read_table(storage, "results") if results is None else results
    storage.write(FILE, content := manifest.to_json())
    if manifest.tunings:
        write_parquet(storage, "search.parquet", search_table(manifest.tunings))
    write_parquet(storage, "results.parquet", results.replace_schema_metadata({"sassy": content}))


def open_table(storage: Storage, name: str) -> pq.ParquetFile | None:
    """None if it is missing, or damaged, or lacks a column of format 1."""
    content, names = storage.read(f"{name}.parquet") or b"", _SCHEMAS[name].names
    with suppress(*DAMAGE):
        file = open_parquet(content)
        if set(names[: names.index(_LAST[name]) + 1]) <= set(file.schema_arrow.names):
            return file
    return None


def read_table(storage: Storage, name: str) -> pa.Table:
    """Empty if it is missing or damaged."""
    file = open_table(storage, name)
    return _columns(file.read(), _SCHEMAS[name]) if file else _SCHEMAS[name].empty_table()


def listed_trials(storage: Storage) -> set[Trial]:
    """Those that `results.parquet` has a row of."""
    content = storage.read("results.parquet") or b""
    with suppress(*DAMAGE):
        return _trials_of(open_parquet(content).read(Trial._fields))
    return set()


def trial_places(table: pa.Table) -> Iterator[tuple[Trial, slice]]:
    """Each run of neighbouring rows that are one trial's."""
    table = table.select(Trial._fields).unify_dictionaries().combine_chunks()
    codes = [pc.dictionary_encode(table[name]).combine_chunks().indices for name in Trial._fields[:2]]
    changes = [np.diff(np.asarray(each), prepend=-1) != 0 for each in (*codes, table["seed"])]
    starts = np.flatnonzero(np.any(changes, axis=0))
    for row, start, stop in zip(
        table.take(starts).to_pylist(), starts, [*starts[1:], len(table)], strict=False
    ):
        yield Trial(**row), slice(start, stop)


def _trials_of(table: pa.Table) -> set[Trial]:
    return {trial for trial, _ in trial_places(table)}


def _rows_of(trials: set[Trial], file: pq.ParquetFile, schema: pa.Schema) -> Iterable[pa.Table]:
    for batch in file.iter_batches(
        ROWS_AT_ONCE, columns=[n for n in schema.names if n in file.schema_arrow.names]
    ):
        table, mask = _columns(pa.table(batch), schema), np.zeros(len(batch), bool)
        for trial, places in trial_places(table):
            mask[places] = trial in trials
        yield table if mask.all() else table.filter(mask)


def _columns(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The schema's columns, null where the file predates them."""
    have = set(table.column_names)
    columns = [table[c.name] if c.name in have else pa.nulls(len(table), c.type) for c in schema]
    return pa.table(columns, schema=schema)


def _result(manifest: Manifest, trial: Trial, record: Record) -> dict[str, Any]:
    model = manifest.models[trial.model]
    epoch = selected_epoch(record.history, manifest.selection)
    slots = manifest.slot_weights if model.uses_slot_weights else None
    imagenet = manifest.imagenet_weights if model.uses_imagenet_weights else None
    return {
        **trial._asdict(),
        **record.history[epoch - 1],  # what follows replaces its rate and its seconds
        "selection": manifest.selection,
        "selected_epoch": epoch,
        "parameters": model.parameters,
        "trainable_parameters": model.trainable_parameters,
        "seconds": sum(row["seconds"] for row in record.history),
        **asdict(manifest.training_of(trial)),
        "schedule": "cosine" if model.cosine else "constant",
        "precision": manifest.precision,
        "data": visible(manifest.data.name),
        "data_digest": manifest.data.digest,
        "slot_weights": slots and visible(slots.name),
        "imagenet_weights": imagenet and visible(imagenet.name),
        "architecture": model.architecture or trial.model,
        "method": model.method or PLAIN,
        **record.facts,
    }


def _named(trial: Trial, predictions: pa.Table) -> pa.Table:
    zeros = np.zeros(len(predictions), np.int32)
    names = [pa.DictionaryArray.from_arrays(zeros, [name]) for name in (trial.model, trial.complication)]
    columns = _columns(predictions, TRIAL_PREDICTIONS).columns
    return pa.table([*names, np.full(len(zeros), trial.seed), *columns], schema=PREDICTIONS)
