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
    tables = [_rows(trainer, selection, split) for selection in selections for split in trainer.scored]
    return pa.concat_tables(tables)


def _rows(trainer: Trainer, selection: str, split: str) -> pa.Table:
    images = trainer.spec.dataset.split(split)
    chosen = trainer.feeds[split].chosen
    indices = trainer.scored[split].cpu().numpy()
    rows = chosen.rows[indices]
    logits = trainer.logits[f"{selection}/{split}"].cpu()
    probabilities = logits.softmax(1).numpy()
    holds = images.confounder_holds[rows]
    subjects = [subject or None for subject in images.subjects[rows].tolist()]
    columns = {
        "selection": [selection] * len(rows),
        "epoch": np.full(len(rows), selected_epoch(trainer.history, selection)),
        "split": [split] * len(rows),
        "image": images.names[rows].tolist(),
        "label": images.labels[rows],
        "prediction": logits.argmax(1).numpy(),
        "confidence": probabilities.max(1),
        "confounder_holds": pa.array(holds == 1, mask=holds == UNKNOWN),
        "group": np.array(chosen.group_names, object)[chosen.groups[indices]],
        "probabilities": probabilities_column(probabilities),
        "subject": subjects,
        "unit": images.units[rows],
    }
    return pa.table(columns, schema=TRIAL_PREDICTIONS)
