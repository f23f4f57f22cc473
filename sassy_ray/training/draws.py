"""One draw of a search, trained for one round. It is given no test split, and keeps only its score."""

import json
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic
from typing import Any

import torch

from sassy_ray.common.errors import Diverged
from sassy_ray.runs.checksums import sealed_json, verify_json
from sassy_ray.runs.records import checkpoints as checkpoint_files
from sassy_ray.runs.searches import SCORE
from sassy_ray.runs.storage import Storage
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import judged_by, selected_epoch
from sassy_ray.training import checkpoints
from sassy_ray.training.curves import Curves
from sassy_ray.training.job import MARGIN, check_output
from sassy_ray.training.loop import Trainer


def read_json(storage: Storage, name: str) -> Any:
    """None if it is missing or damaged."""
    with suppress(ValueError):
        verify_json(content := storage.read(name) or b"")
        return json.loads(content)
    return None


def write_json(storage: Storage, name: str, value: Any) -> None:
    storage.write(name, sealed_json(json.dumps(value).encode()))


def train_draw(
    spec: TrialSpec, folder: Storage, curves: Curves, device: torch.device, every: float
) -> Iterator[Trainer]:
    """Yields after each epoch, and ends by writing the score. A kill may cost `every` seconds of work."""
    trainer, saved, rule = Trainer(spec, device), monotonic(), spec.selections[0]
    check_output(trainer, spec.dataset.classes)
    checkpoints.restore(folder, trainer, lambda _: None)
    try:
        while not trainer.finished:
            at_risk = trainer.run_epoch()["seconds"] + monotonic() - saved
            if at_risk >= MARGIN * every and not trainer.finished:
                checkpoints.save(folder, trainer)
                saved = monotonic()
            yield trainer
        score = trainer.history[selected_epoch(trainer.history, rule) - 1][judged_by(rule)[0]]
    except Diverged:
        score = None
    curves.update(trainer.history, finished=score is not None)
    write_json(folder, SCORE, {"score": score, "epochs": trainer.epochs_done + (score is None)})
    for name in checkpoint_files(folder, spec.trial):
        folder.delete(name)
