"""The run's Parquet files: gathered from the trials' records, and read back for analysis."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sassy_ray.common.errors import InputError
from sassy_ray.runs.manifest import Manifest, read_manifest
from sassy_ray.runs.records import Record, parquet_bytes, parquet_table, read_records, recorded
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import DEFAULT_SELECTION, Trial, selected_epoch

if TYPE_CHECKING:
    import pandas as pd

METRICS = [f"{split}_{metric}" for metric in ("acc", "loss") for split in ("train", "val", "test")]

_TEXT, _INT, _FLOAT, _CATEGORY = pa.string(), pa.int64(), pa.float64(), pa.dictionary(pa.int32(), pa.string())
_TRIAL = {"model": _TEXT, "complication": _TEXT, "seed": _INT}
TRIALS = pa.schema(_TRIAL)
RESULTS = pa.schema(
    _TRIAL
    | dict.fromkeys(METRICS, _FLOAT)
    | {"selection": _TEXT, "selected_epoch": _INT, "parameters": _INT, "trainable_parameters": _INT}
    | {"train_images": _INT, "seconds": _FLOAT}
    | {"epochs": _INT, "lr": _FLOAT, "batch_size": _INT, "image_size": _INT, "schedule": _TEXT}
    | dict.fromkeys(["precision", "data", "data_digest", "slot_weights", "imagenet_weights"], _TEXT)
    | {"device": _TEXT, "threads": _INT, "node": _TEXT}
    | {"patience": _INT}
)
EPOCHS = pa.schema(_TRIAL | {"epoch": _INT} | dict.fromkeys([*METRICS, "lr", "seconds"], _FLOAT))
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
    }
)
PREDICTIONS = pa.schema([*(_TRIAL | dict.fromkeys(Trial._fields[:2], _CATEGORY)).items(), *TRIAL_PREDICTIONS])
EXAMPLES = pa.schema(
    {"complication": _TEXT, "image": _TEXT, "label": _INT, "true_label": _INT, "png": pa.binary()}
    | {"class_counts": pa.list_(_INT)}  # training images of each true class under the complication
)
_SCHEMAS = {"results": RESULTS, "epochs": EPOCHS, "predictions": PREDICTIONS, "examples": EXAMPLES}
# Each table's last column in format 1. A new column goes after it, and is null where a file predates it.
_LAST = dict(zip(_SCHEMAS, ("node", "seconds", "confounder_holds", "class_counts"), strict=True))


@dataclass(frozen=True)
class Results:
    """A run's finished trials. `manifest.trials` tells which are missing."""

    storage: Storage
    manifest: Manifest
    results: "pd.DataFrame"
    epochs: "pd.DataFrame"
    predictions: "pd.DataFrame"
    examples: "pd.DataFrame"


def gather(manifest: Manifest, records: Mapping[Trial, Record]) -> dict[str, pa.Table]:
    """The three tables by file name. `results` is last, so on disk it never lists more than the others."""
    trials = [trial for trial in manifest.trials if trial in records]
    epochs = [trial._asdict() | row for trial in trials for row in records[trial].history]
    predictions = [_named(trial, records[trial].predictions) for trial in trials]
    results = pa.Table.from_pylist([_result(manifest, trial, records[trial]) for trial in trials], RESULTS)
    return {
        "predictions": pa.concat_tables(predictions or [PREDICTIONS.empty_table()]).unify_dictionaries(),
        "epochs": pa.Table.from_pylist(epochs, EPOCHS),
        "results": results.replace_schema_metadata({"sassy": manifest.to_json()}),
    }


def write_results(storage: Storage, manifest: Manifest, records: Mapping[Trial, Record]) -> None:
    for name, table in gather(manifest, records).items():
        storage.write(f"{name}.parquet", parquet_bytes(table))


def read_results(location: str | PathLike[str]) -> Results:
    """Read a run's Parquet files, with any trial that has finished since they were written."""
    storage = Storage(location)
    manifest, results = read_manifest(storage), read_table(storage, "results")
    if results is None and manifest is None:
        raise InputError(f"{storage} is not a run: it has no results.parquet. Pass the sweep's --out.")
    if manifest is None:
        assert results is not None
        stored = (results.schema.metadata or {}).get(b"sassy", b"")
        manifest = Manifest.from_json(stored, f"the manifest in {storage}/results.parquet")
    if results is None or not listed_trials(results).issuperset(recorded(storage, manifest.trials)):
        tables = gather(manifest, read_records(storage, manifest.trials))
    else:
        tables = {"results": results}
        for name in ("epochs", "predictions"):
            if (table := read_table(storage, name)) is None:
                raise InputError(f"{storage} has no {name}.parquet. Run the sweep again to write it.")
            tables[name] = table
    examples = read_table(storage, "examples")
    tables["examples"] = EXAMPLES.empty_table() if examples is None else examples

    import pandas as pd

    types = {pa.bool_(): pd.BooleanDtype()}
    return Results(storage, manifest, **{n: t.to_pandas(types_mapper=types.get) for n, t in tables.items()})


def read_table(storage: Storage, name: str, schema: pa.Schema | None = None) -> pa.Table | None:
    try:
        content = storage.read(f"{name}.parquet")
    except OSError as error:
        raise InputError(f"cannot read {storage}/{name}.parquet: {error}") from error
    try:
        return None if content is None else _columns(parquet_table(content), schema or _SCHEMAS[name], name)
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(
            f"{storage}/{name}.parquet is damaged ({error}). Delete it and run the sweep again to write it."
        ) from error


def _columns(table: pa.Table, schema: pa.Schema, name: str) -> pa.Table:
    """The schema's columns. A table that lacks one of format 1's is some other table: a KeyError."""
    for column in list(schema)[schema.get_field_index(_LAST[name]) + 1 or len(schema) :]:
        if column.name not in table.column_names:
            table = table.append_column(column, pa.nulls(len(table), column.type))
    return table.select(schema.names)


def listed_trials(results: pa.Table | None) -> set[Trial]:
    return {Trial(**row) for row in results.select(Trial._fields).to_pylist()} if results else set()


def _result(manifest: Manifest, trial: Trial, record: Record) -> dict[str, Any]:
    model = manifest.models[trial.model]
    epoch = selected_epoch(record.history, DEFAULT_SELECTION)
    slots = manifest.slot_weights if model.uses_slot_weights else None
    imagenet = manifest.imagenet_weights if model.uses_imagenet_weights else None
    return {
        **trial._asdict(),
        **record.history[epoch - 1],  # what follows replaces its rate and its seconds
        "selection": DEFAULT_SELECTION,
        "selected_epoch": epoch,
        "parameters": model.parameters,
        "trainable_parameters": model.trainable_parameters,
        "seconds": sum(row["seconds"] for row in record.history),
        **asdict(model.training),
        "schedule": "cosine" if model.cosine else "constant",
        "precision": manifest.precision,
        "data": manifest.data.name,
        "data_digest": manifest.data.digest,
        "slot_weights": slots and slots.name,
        "imagenet_weights": imagenet and imagenet.name,
        **record.facts,
    }


def _named(trial: Trial, predictions: pa.Table) -> pa.Table:
    zeros = np.zeros(len(predictions), np.int32)
    names = [pa.DictionaryArray.from_arrays(zeros, [name]) for name in (trial.model, trial.complication)]
    columns = _columns(predictions, TRIAL_PREDICTIONS, "predictions").columns
    return pa.table([*names, np.full(len(zeros), trial.seed), *columns], schema=PREDICTIONS)
