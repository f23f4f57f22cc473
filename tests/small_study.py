"""A study that trains in moments, for tests that need real runs. It is also a script, like a user's."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import torch
from safetensors.torch import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from sassy_ray import Architecture, Grid, main
from sassy_ray.clevr.models.slot_attention import SlotAttention
from sassy_ray.runs.records import read_record, trial_file
from sassy_ray.study.trial import Trial

UNREPEATABLE = ["seconds", "node"]


class Colours(nn.Module):
    """A tiny model with batch norm and dropout, the two things that make resuming hard."""

    def __init__(self, classes):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(3, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, classes)
        )

    def forward(self, images):
        if self.training:
            time.sleep(float(os.environ.get("STEP_PAUSE", 0)))  # leaves a test time to interrupt
        return self.layers(images.mean((2, 3)))


colours = Architecture("colours", reasoner=Colours)
grid = Grid(models=[colours], complications=["confounder", "noise"], seeds=[0])


def write_slot_weights(path, seed=0):
    """Write an untrained Slot Attention, set so that it finds an object in about half of its slots."""
    torch.manual_seed(seed)
    model = SlotAttention()
    with torch.no_grad():
        presence = model(torch.rand(1, 3, 128, 128))[..., 0].logit()
        model.head[-1].bias[0] -= presence.median()
    save_file(model.state_dict(), path)
    return path


def numbers(run):
    """Read a run's three tables, without the columns that cannot repeat bit for bit."""
    tables = {}
    for name in ("results", "epochs", "predictions"):
        table = pd.read_parquet(Path(run, f"{name}.parquet")).drop(columns=UNREPEATABLE, errors="ignore")
        table = table.astype(dict.fromkeys(table.select_dtypes("category"), str))
        if "probabilities" in table:  # as bytes, which pandas compares exactly and quickly
            table["probabilities"] = table["probabilities"].map(np.ndarray.tobytes, na_action="ignore")
        names = [column for column in Trial._fields if column in table]  # an earlier release's have no fold
        tables[name] = table.sort_values(names, kind="stable", ignore_index=True)
    return tables


def assert_same_numbers(run, other):
    """Compare two runs' tables bit for bit. `other` may lack the last columns, as an earlier release's do."""
    for ours, theirs in zip(numbers(run).values(), numbers(other).values(), strict=True):
        shared = ours.iloc[:, : theirs.shape[1]]
        pd.testing.assert_frame_equal(shared, theirs, check_exact=True)


def logged(folder, tag="loss/val"):
    """Return a curve's (step, value) pairs as TensorBoard reads them, with nothing purged."""
    events = EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


def outcome(plan, trial):
    """Return a finished trial's history, predictions, weights and curve, without its timings."""
    record = read_record(plan.storage, trial)
    history = [_without_timings(row) for row in record.history]
    curve = logged(f"{plan.storage}/tensorboard/{trial.path}")
    return history, record.predictions, plan.storage.read(trial_file(trial, "weights.safetensors")), curve


def _without_timings(row):
    return {name: value for name, value in row.items() if name not in ("seconds", "time")}


def stamps(run):
    """Return when each of the trials' files was last written."""
    return {path: path.stat().st_mtime_ns for path in run.glob("trials/*/*/*/*")}


def assert_curves_match_parquet(run):
    """Check that TensorBoard shows each trial's validation loss as `epochs.parquet` has it."""
    epochs = numbers(run)["epochs"]
    for trial, rows in epochs.groupby(["model", "complication", "seed"]):
        expected = list(zip(rows.epoch, rows.val_loss.astype("float32"), strict=True))
        assert logged(Path(run, "tensorboard", Trial(*trial).path)) == expected


def with_quick_reports(patch):
    """Make reports draw blank figures, and diagnoses run in this process. `patch` is a MonkeyPatch."""
    from sassy_ray.analysis import canvas, figures

    patch.setattr(canvas, "saved", lambda figure, file_format: file_format.encode() * 100)
    for name in ("ranking", "figure5"):
        patch.setattr(figures, name, lambda study: canvas.Figure())
    patch.setattr("sassy_ray.training.isolated.run_isolated", lambda work, *_, **__: work())


def start(*arguments, script=__file__, **environment):
    """Start a sweep in a process group of its own, as a terminal would start it."""
    return subprocess.Popen(
        [sys.executable, script, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def wait_until(condition, process=None, limit=300):
    """Return the condition's first true value. Fail if `process` ends, or after `limit` seconds."""
    deadline = time.monotonic() + limit
    while not (value := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def descendants_alive(process):
    """List the live processes that a sweep from `start` has started. They all share its session."""
    alive = []
    for other in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(other.pid) == process.pid and other.status() != psutil.STATUS_ZOMBIE:
                alive.append(other)
    return alive


if __name__ == "__main__":
    raise SystemExit(main(grid))
