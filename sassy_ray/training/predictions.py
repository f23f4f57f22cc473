"""Turns the logits that a finished trainer has kept into the rows of its record."""

from typing import Any

import numpy as np
import pyarrow as pa

from sassy_ray.data.dataset import UNKNOWN
from sassy_ray.runs.results import probabilities_column
from sassy_ray.runs.schemas import TRIAL_PREDICTIONS
from sassy_ray.study.selection import SELECTIONS, selected_epoch
from sassy_ray.training.loop import Trainer


def predictions_of(trainer: Trainer) -> pa.Table:
    """Return a row for each scored image of val and test, under each of the trial's rules of selection."""
    selections = [selection for selection in SELECTIONS if selection in trainer.spec.selections]
    images = {split: _image_columns(trainer, split) for split in trainer.scored}
    tables = []
    for selection in selections:
        for split, columns in images.items():
            answers = _answer_columns(trainer, selection, split)
            tables.append(pa.table(columns | answers, schema=TRIAL_PREDICTIONS))
    return pa.concat_tables(tables)


def _image_columns(trainer: Trainer, split: str) -> dict[str, Any]:
    """Return the columns that describe a split's scored images, and so are the same under every rule."""
    images = trainer.spec.dataset.split(split)
    chosen = trainer.feeds[split].chosen
    indices = trainer.scored[split].cpu().numpy()
    rows = chosen.rows[indices]
    holds = images.confounder_holds[rows]
    columns = {
        "split": [split] * len(rows),
        "image": images.names[rows].tolist(),
        "label": images.labels[rows],
        "confounder_holds": pa.array(holds == 1, mask=holds == UNKNOWN),
        "group": np.array(chosen.group_names, object)[chosen.groups[indices]],
        "subject": [subject or None for subject in images.subjects[rows].tolist()],
        "unit": images.units[rows],
    }
    return {name: pa.array(values, TRIAL_PREDICTIONS.field(name).type) for name, values in columns.items()}


def _answer_columns(trainer: Trainer, selection: str, split: str) -> dict[str, Any]:
    """Return what the model said of those images, in the epoch that a rule selects."""
    logits = trainer.logits[f"{selection}/{split}"].cpu()
    probabilities = logits.softmax(1).numpy()
    return {
        "selection": [selection] * len(logits),
        "epoch": np.full(len(logits), selected_epoch(trainer.history, selection)),
        "prediction": logits.argmax(1).numpy(),
        "confidence": probabilities.max(1),
        "probabilities": probabilities_column(probabilities),
    }
