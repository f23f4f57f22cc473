"""Turns a finished trial's record into its rows of the run's tables, and stored predictions into answers."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sassy_ray.common.terminal import visible
from sassy_ray.data.layout import SPLITS
from sassy_ray.methods.base import PLAIN
from sassy_ray.metrics import METRICS, Answers
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.records import Record
from sassy_ray.runs.schemas import PREDICTIONS, TRIAL_PREDICTIONS
from sassy_ray.runs.tables import conformed
from sassy_ray.study.selection import selected_epoch
from sassy_ray.study.trial import Trial


def answers_of(predictions: pa.Table) -> Answers:
    """Return the answers that rows of predictions hold, for a metric to score.

    Pass one trial's rows of one split, under one rule of selection. Groups are numbered in the order in which
    they first appear. The answers have no probabilities if that column is absent or null.
    """
    has_confidences = "confidence" in predictions.column_names
    return Answers(
        labels=predictions["label"].to_numpy().astype(np.int64),
        predictions=predictions["prediction"].to_numpy().astype(np.int64),
        probabilities=_probabilities(predictions),
        groups=_groups(predictions),
        confidences=predictions["confidence"].to_numpy() if has_confidences else None,
    )


def probabilities_column(probabilities: np.ndarray) -> pa.ListArray:
    """Turn an array of (images, classes) into the `probabilities` column of predictions."""
    images, classes = probabilities.shape
    offsets = np.arange(images + 1, dtype=np.int32) * classes
    return pa.ListArray.from_arrays(offsets, probabilities.astype(np.float32).ravel())


def result_row(manifest: Manifest, trial: Trial, record: Record) -> dict[str, Any]:
    """Return a trial's row of `results.parquet`: its scores at the selected epoch, and what made them."""
    model = manifest.models[trial.model]
    selection = manifest.settings.select
    epoch = selected_epoch(record.history, selection)
    pretrained = [option for option in model.pretrained if option in manifest.weights]
    return {
        **trial._asdict(),
        **record.history[epoch - 1],  # its learning rate and its seconds are replaced below
        **_unrecorded_scores(manifest, record, epoch),
        "selection": selection,
        "selected_epoch": epoch,
        "parameters": model.parameters,
        "trainable_parameters": model.trainable_parameters,
        "seconds": sum(row["seconds"] for row in record.history),
        **asdict(manifest.training_of(trial)),
        "schedule": "cosine" if model.cosine else "constant",
        "precision": manifest.settings.precision,
        "data": visible(manifest.data.name),
        "data_digest": manifest.data.digest,
        **{option: visible(manifest.weights[option].name) for option in pretrained},
        "architecture": model.architecture or trial.model,
        "method": model.method or PLAIN,
        **record.facts,
    }


def epoch_rows(trial: Trial, record: Record) -> list[dict[str, Any]]:
    """Return a trial's rows of `epochs.parquet`."""
    return [trial._asdict() | row for row in record.history]


def prediction_rows(trial: Trial, record: Record) -> pa.Table:
    """Return a trial's rows of `predictions.parquet`."""
    zeros = np.zeros(len(record.predictions), np.int32)
    columns = [
        pa.DictionaryArray.from_arrays(zeros, [trial.model]),
        pa.DictionaryArray.from_arrays(zeros, [trial.complication]),
        np.full(len(zeros), trial.seed),
        *conformed(record.predictions, TRIAL_PREDICTIONS).columns,
        pa.repeat(pa.scalar(trial.fold, pa.int64()), len(zeros)),
    ]
    return pa.table(columns, schema=PREDICTIONS)


def _unrecorded_scores(manifest: Manifest, record: Record, epoch: int) -> dict[str, float | None]:
    """Score the selected epoch's stored answers by each metric that the history lacks."""
    selection = manifest.settings.select
    recorded = record.history[epoch - 1]
    scores: dict[str, float | None] = {}
    for split in SPLITS[1:]:  # a record holds no answers on train
        lacking = [metric for metric in METRICS.values() if recorded.get(metric.column(split)) is None]
        if not lacking:
            continue
        rows = record.predictions.filter((pc.field("selection") == selection) & (pc.field("split") == split))
        if len(rows):
            answers = replace(answers_of(rows), smallest_group=manifest.judging.smallest_group)
            scores |= {metric.column(split): metric(answers) for metric in lacking}
    return scores


def _probabilities(predictions: pa.Table) -> np.ndarray | None:
    if "probabilities" not in predictions.column_names or len(predictions) == 0:
        return None
    column = predictions["probabilities"]
    if column.null_count:
        return None
    return pc.list_flatten(column).to_numpy().reshape(len(predictions), -1)


def _groups(predictions: pa.Table) -> np.ndarray:
    names = predictions["group"].cast(pa.string()).combine_chunks()
    return pc.dictionary_encode(names).indices.to_numpy().astype(np.int64)
