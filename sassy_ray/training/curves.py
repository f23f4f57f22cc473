"""Writes a trial's TensorBoard run. Its newest event file mirrors the history, with each epoch once."""

import io
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from sassy_ray.data.layout import SPLITS
from sassy_ray.metrics import ACCURACY
from sassy_ray.runs.checksums import checksum
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.records import CURVES, curves_folder, read_records, write_record
from sassy_ray.runs.schemas import score_columns
from sassy_ray.runs.storage import Storage
from sassy_ray.study.selection import selected_epoch
from sassy_ray.study.settings import Settings, Training
from sassy_ray.study.trial import Trial, fold_suffix, folder_name

SUFFIX = ".sassy"  # ends the names of our event files. Any other file beside them is the user's.
FILE_VERSION = "brain.Event:2"
# TensorBoard's HParams view shows these columns of the selected epoch.
SELECTED_COLUMNS = (*(ACCURACY.column(split) for split in SPLITS), "epoch")


class Curves:
    """The event file of one attempt at a trial or a sample. `update` stores what it has so far."""

    def __init__(
        self, storage: Storage, folder: str, name: str, hyperparameters: Mapping[str, Any], selection: str
    ) -> None:
        """`name` and `hyperparameters` are what the HParams view shows."""
        now = time.time()
        _blank_files(storage, folder, now)
        self._storage = storage
        self._selection = selection
        self._file = f"{folder}/events.out.tfevents.{now:.6f}{SUFFIX}"
        self._content = io.BytesIO()
        self._stored_bytes = 0
        self._epochs = 0

        self._add(Event(wall_time=now, file_version=FILE_VERSION))
        # Twice, since a TensorBoard that is open drops what it holds at every start but its first.
        for _ in range(2):
            self._add(Event(wall_time=now, session_log=SessionLog(status=SessionLog.START)))
        self._add(Event(wall_time=now, summary=hparams_pb(hyperparameters, name, now)))

    @property
    def checksum(self) -> str:
        """The checksum of the file as it is now."""
        return checksum(self._content.getvalue())

    def update(self, history: Sequence[Mapping[str, float]], finished: bool) -> None:
        """Store the epochs that are new and, if training has finished, the selected one's scores."""
        tags = _tags()
        for row in history[self._epochs :]:
            self._add_scalars({tag: row[column] for column, tag in tags.items() if column in row}, row)
        self._epochs = len(history)

        if finished:
            selected = history[selected_epoch(history, self._selection) - 1]
            columns = [column for column in SELECTED_COLUMNS if column in selected]
            self._add_scalars({f"selected/{column}": selected[column] for column in columns}, history[-1])
        self._storage.extend(self._file, self._content.getvalue(), self._stored_bytes)
        self._stored_bytes = self._content.tell()

    def _add_scalars(self, values: Mapping[str, float], row: Mapping[str, float]) -> None:
        event = Event(wall_time=row["time"], step=int(row["epoch"]))
        scalars = event.summary.value
        for tag, value in values.items():
            scalars.add(tag=tag, simple_value=value)
        self._add(event)

    def _add(self, event: Event) -> None:
        RecordWriter(self._content).write(event.SerializeToString())


def trial_curves(storage: Storage, trial: Trial, training: Training, settings: Settings) -> Curves:
    """Start the curves of one of the grid's trials."""
    hyperparameters = _hyperparameters(trial, training, settings)
    return Curves(storage, curves_folder(trial), str(trial), hyperparameters, settings.select)


def sample_curves(
    storage: Storage, trial: Trial, training: Training, settings: Settings, sampled: Mapping[str, Any]
) -> Curves:
    """Start the curves of a search's sample. `sampled` has its hyperparameters, and its number as "draw"."""
    row = f"{folder_name(trial.model)}/{folder_name(trial.complication)}{fold_suffix(trial.fold)}"
    name = f"(search)/{row}/draw {sampled['draw']}, {training.epochs} epochs"
    hyperparameters = {**_hyperparameters(trial, training, settings), **sampled, "seed": -1}
    return Curves(storage, f"tensorboard/{name}", name, hyperparameters, settings.select)


def redraw(storage: Storage, manifest: Manifest, trials: list[Trial]) -> None:
    """Write finished trials' curves again, from their records."""
    for trial, record in read_records(storage, trials):
        curves = trial_curves(storage, trial, manifest.training_of(trial), manifest.settings)
        curves.update(record.history, finished=True)
        record.checksums[CURVES] = curves.checksum
        write_record(storage, trial, record)


def _hyperparameters(trial: Trial, training: Training, settings: Settings) -> dict[str, Any]:
    return {**trial.as_dict(), **training.notable, "precision": settings.precision}


def _tags() -> dict[str, str]:
    """Name each column's curve. `val_acc` is `acc/val`, so that TensorBoard groups the splits."""
    tags = {}
    for column in score_columns():
        split, _, score = column.partition("_")
        tags[column] = f"{score}/{split}"
    return tags | {"lr": "lr"}


def _blank_files(storage: Storage, folder: str, now: float) -> None:
    """Blank the files of earlier attempts, which may have logged epochs that no checkpoint holds.

    They cannot be deleted: TensorBoard stops reading for good if a file vanishes, or on S3 if it shrinks.
    """
    for name in storage.files(folder):
        if not name.endswith(SUFFIX):
            continue
        size = len(storage.read(name) or b"")
        blank = Event(wall_time=now, file_version=FILE_VERSION.ljust(size))
        content = io.BytesIO()
        RecordWriter(content).write(blank.SerializeToString())
        storage.write(name, content.getvalue())
