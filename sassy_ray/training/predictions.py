"""Turns the logits that a finished trainer has kept into the rows of its record."""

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
    images = pa.concat_tables(_images(trainer, split) for split in trainer.scored).combine_chunks()
    logits = [trainer.logits[f"{rule}/{split}"].cpu() for rule in selections for split in trainer.scored]
    probabilities = [part.softmax(1).numpy() for part in logits]
    epochs = [selected_epoch(trainer.history, selection) for selection in selections]

    # Each column of names has one dictionary for all its rows, which is much quicker to write and to read.
    rule_of_row = np.repeat(np.arange(len(selections), dtype=np.int32), len(images))
    repeated = images.take(np.tile(np.arange(len(images)), len(selections)))
    columns = {name: repeated[name] for name in repeated.column_names} | {
        "selection": pa.DictionaryArray.from_arrays(rule_of_row, selections),
        "epoch": np.take(epochs, rule_of_row),
        "prediction": np.concatenate([part.argmax(1).numpy() for part in logits]),
        "confidence": np.concatenate([part.max(1) for part in probabilities]),
        "probabilities": pa.chunked_array(map(probabilities_column, probabilities)),
    }
    return pa.table(columns, schema=TRIAL_PREDICTIONS)


def _images(trainer: Trainer, split: str) -> pa.Table:
    """Describe a split's scored images, which are the same under every rule."""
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
    return pa.table(columns, schema=pa.schema(TRIAL_PREDICTIONS.field(name) for name in columns))
