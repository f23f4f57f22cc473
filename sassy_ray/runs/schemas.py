"""The columns of a run's Parquet files.

Every file of a table has the columns that are spelled out here, so spelling out another takes a migration.
Each metric in `METRICS` and each field of `Training` adds columns after those. They take no migration, and
are null in a file that was written without them.
"""

from typing import Any, get_args

import pyarrow as pa

from sassy_ray.common.options import options_of
from sassy_ray.data.layout import SPLITS
from sassy_ray.metrics import METRICS
from sassy_ray.study.selection import BALANCED_LOSS, FOUND_GROUP_LOSS
from sassy_ray.study.settings import Training

_TEXT = pa.string()
_INT = pa.int64()
_FLOAT = pa.float64()
_CATEGORY = pa.dictionary(pa.int32(), pa.string())

_TRIAL = {"model": _TEXT, "complication": _TEXT, "seed": _INT}
_FOLD = {"fold": _INT}  # null without --folds
_MAIN_SCORES = dict.fromkeys(
    ["train_acc", "val_acc", "test_acc", "train_loss", "val_loss", "test_loss"], _FLOAT
)
_WORST_GROUP_SCORES = dict.fromkeys(["val_worst_group_acc", "test_worst_group_acc"], _FLOAT)
_JUDGING = {"metric": _TEXT, "balanced_by": _TEXT}  # null for a trial that did not record them
_OF_METHODS = {"upweighted_images": _INT}  # null under any method but `jtt` and `xrm`

# A row for each finished trial, at its selected epoch.
_RESULTS = pa.schema(
    {
        **_TRIAL,
        **_MAIN_SCORES,
        "selection": _TEXT,
        "selected_epoch": _INT,
        "parameters": _INT,
        "trainable_parameters": _INT,
        "train_images": _INT,
        "seconds": _FLOAT,
        "epochs": _INT,
        "lr": _FLOAT,
        "batch_size": _INT,
        "image_size": _INT,
        "schedule": _TEXT,
        "precision": _TEXT,
        "data": _TEXT,
        "data_digest": _TEXT,
        "slot_weights": _TEXT,
        "imagenet_weights": _TEXT,
        "device": _TEXT,
        "threads": _INT,
        "node": _TEXT,
        "patience": _INT,
        "optimizer": _TEXT,
        "weight_decay": _FLOAT,
        "augment": _TEXT,
        **_WORST_GROUP_SCORES,
        "architecture": _TEXT,
        "method": _TEXT,
        **_FOLD,
    }
)

# A row for each epoch of each finished trial.
_EPOCHS = pa.schema(
    {**_TRIAL, "epoch": _INT, **_MAIN_SCORES, "lr": _FLOAT, "seconds": _FLOAT, **_WORST_GROUP_SCORES, **_FOLD}
)

# In a trial's record: a row for each image of val and test, under each rule of selection.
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
        "probabilities": pa.list_(pa.float32()),  # of every class; null for a trial that did not store them
        "subject": _CATEGORY,  # null where it is not known
        "unit": _INT,  # shared by images of one subject or picture; null for a trial that did not store it
    }
)

# The same rows, of all the finished trials.
PREDICTIONS = pa.schema(
    [("model", _CATEGORY), ("complication", _CATEGORY), ("seed", _INT), *TRIAL_PREDICTIONS, *_FOLD.items()]
)

# A few training images as each complication leaves them, for the report.
EXAMPLES = pa.schema(
    {
        "complication": _TEXT,
        "image": _TEXT,
        "label": _INT,
        "true_label": _INT,
        "png": pa.binary(),
        "class_counts": pa.list_(_INT),  # training images of each true class under the complication
    }
)

# A row for each stored diagnosis of a trial. Its content is JSON, and its pictures are PNG files.
INSIGHTS = pa.schema({**_TRIAL, "kind": _TEXT, "content": _TEXT, "pictures": pa.list_(pa.binary()), **_FOLD})

# The columns that a file must have to count as sound, by the table's name.
REQUIRED = {
    "results": _RESULTS,
    "epochs": _EPOCHS,
    "predictions": PREDICTIONS.remove(PREDICTIONS.get_field_index("unit")),
    "examples": EXAMPLES,
    "insights": INSIGHTS,
}


def score_columns() -> list[str]:
    """Name the column of the loss, and of every metric, on every split."""
    of_metrics = [metric.column(split) for metric in METRICS.values() for split in SPLITS]
    losses = [BALANCED_LOSS, FOUND_GROUP_LOSS]
    return list(dict.fromkeys([*_MAIN_SCORES, *_WORST_GROUP_SCORES, *losses, *of_metrics]))


def results_schema() -> pa.Schema:
    """Return all the columns of `results.parquet`."""
    hyperparameters = {name: _column_type(field.annotation) for name, field in options_of(Training).items()}
    scores = dict.fromkeys(score_columns(), _FLOAT)
    return _extended(_RESULTS, _JUDGING | _OF_METHODS | hyperparameters | scores)


def epochs_schema() -> pa.Schema:
    """Return all the columns of `epochs.parquet`."""
    return _extended(_EPOCHS, dict.fromkeys(score_columns(), _FLOAT))


def schema_of(name: str) -> pa.Schema:
    """Return all the columns of the table with this name."""
    if name == "results":
        return results_schema()
    if name == "epochs":
        return epochs_schema()
    if name == "predictions":
        return PREDICTIONS
    return REQUIRED[name]


def _extended(schema: pa.Schema, columns: dict[str, pa.DataType]) -> pa.Schema:
    added = [(name, kind) for name, kind in columns.items() if name not in schema.names]
    return pa.schema([*schema, *added])


def _column_type(annotation: Any) -> pa.DataType:
    """Choose the column type for a hyperparameter. All but numbers and booleans are stored as text."""
    kinds = {annotation}
    if type(None) in get_args(annotation):  # as in `int | None`
        kinds = set(get_args(annotation)) - {type(None)}
    if kinds == {bool}:
        return pa.bool_()
    if kinds == {int}:
        return _INT
    return _FLOAT if kinds <= {int, float} else _TEXT
