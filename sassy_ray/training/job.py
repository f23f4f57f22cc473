"""Takes a trial of the grid, or a search's sample, from its newest checkpoint to its stored result."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from sassy_ray.common.errors import Diverged
from sassy_ray.runs import records
from sassy_ray.runs.checksums import checksum, read_json, write_json
from sassy_ray.runs.records import CURVES, LAST, WEIGHTS, Record, trial_file
from sassy_ray.runs.searches import SCORE
from sassy_ray.runs.storage import Storage
from sassy_ray.study.judging import search_score
from sassy_ray.study.selection import selected_epoch
from sassy_ray.training import checkpoints
from sassy_ray.training.curves import sample_curves, trial_curves
from sassy_ray.training.device import device_name
from sassy_ray.training.loop import Trainer
from sassy_ray.training.predictions import predictions_of
from sassy_ray.training.spec import TrialSpec

MARGIN = 0.8  # checkpoints come this much sooner than they must, since epochs vary and a write takes time


class Job(ABC):
    """Trains a spec and keeps its checkpoints. A subclass stores the result."""

    def __init__(
        self, spec: TrialSpec, storage: Storage, device: torch.device, checkpoint_seconds: float
    ) -> None:
        """Continue from the checkpoints in `storage`. A kill may cost `checkpoint_seconds` of work."""
        self.trial = spec.trial
        self.storage = storage
        self.checkpoint_seconds = checkpoint_seconds
        self.warnings: list[str] = []  # for the user, whom a worker cannot reach itself
        self.trainer = Trainer(spec, device)
        _check_output(self.trainer)
        checkpoints.restore(storage, self.trainer, self.warnings.append)
        self.saved_at = monotonic()

    @abstractmethod
    def advance(self, seconds: float) -> bool:
        """Train whole epochs until `seconds` have passed. Return whether the job has stored its result."""

    def _train_for(self, seconds: float) -> None:
        """Run at least one epoch. Checkpoints go by time, since on a GPU an epoch is quicker than one."""
        trainer = self.trainer
        until = monotonic() + seconds
        while not trainer.finished:
            epoch_seconds = trainer.run_epoch()["seconds"]
            unsaved_after_next = monotonic() - self.saved_at + epoch_seconds
            if unsaved_after_next >= MARGIN * self.checkpoint_seconds and not trainer.finished:
                checkpoints.save(self.storage, trainer)
                self.saved_at = monotonic()
            if monotonic() >= until:
                break


class TrialJob(Job):
    """A trial of the grid. It leaves its weights, its curves and, last of all, its record."""

    def __init__(
        self, spec: TrialSpec, storage: Storage, device: torch.device, checkpoint_seconds: float
    ) -> None:
        super().__init__(spec, storage, device, checkpoint_seconds)
        if spec.method is not None and spec.method.begins_plainly and self.trainer.stage == 0:
            self._skip_plain_stage()
        self.curves = trial_curves(storage, spec.trial, spec.training, spec.settings)

    def advance(self, seconds: float) -> bool:
        trainer = self.trainer
        self._train_for(seconds)
        self.curves.update(trainer.history if trainer.is_last_stage else [], trainer.finished)
        if trainer.finished:
            self._store_result()
        return trainer.finished

    def _skip_plain_stage(self) -> None:
        """Take the plain trial's last weights, if it has left them. The first stage would end in the same."""
        plain = self.trial._replace(model=self.trainer.spec.architecture.name)
        content = self.storage.read(trial_file(plain, LAST))
        if not content:
            return
        record = records.read_record(self.storage, plain)
        if record and record.checksums.get(LAST) == checksum(content):
            self.trainer.network.load_state_dict(safetensors.torch.load(content))
            self.trainer.next_stage()

    def _store_result(self) -> None:
        trainer = self.trainer
        checksums = {}
        ran_every_epoch = len(trainer.history) == trainer.stages[0]
        if trainer.spec.keeps_last_weights and ran_every_epoch:
            checksums[LAST] = self._store_tensors(LAST, trainer.network.state_dict())
        checksums[WEIGHTS] = self._store_tensors(WEIGHTS, trainer.selected_weights())
        checksums[CURVES] = self.curves.checksum

        judging = trainer.spec.judging
        val = trainer.feeds["val"].chosen
        facts: dict[str, Any] = {
            "train_images": len(trainer.feeds["train"]),
            "device": device_name(trainer.device),
            "threads": torch.get_num_threads(),
            "node": socket.gethostname(),
            "metric": judging.metric_for(val).name if judging.metric else None,
            "balanced_by": trainer.val_losses.balanced_by,
        }
        if trainer.spec.method is not None:
            facts |= trainer.spec.method.recorded_facts(trainer)
        record = Record(facts, trainer.history, predictions_of(trainer), checksums)
        records.write_record(self.storage, self.trial, record)
        records.tidy(self.storage, [self.trial], trial_file(self.trial, ""))

    def _store_tensors(self, name: str, tensors: Mapping[str, Tensor]) -> str:
        """Write one of the trial's files, and return its checksum."""
        content = checkpoints.tensor_bytes(tensors)
        self.storage.write(trial_file(self.trial, name), content)
        return checksum(content)


class SampleScore(NamedTuple):
    """All that a search keeps of one sample in one round."""

    score: float | None  # on the validation set, at the selected epoch. None if it diverged.
    epochs: int  # that it ran, over all its stages


def read_score(folder: Storage) -> SampleScore | None:
    """Read the score in a sample's folder. Return None if it is missing or damaged."""
    stored = read_json(folder, SCORE)
    return SampleScore(stored["score"], stored["epochs"]) if stored else None


class SampleJob(Job):
    """A search's sample, trained for one round. It is given no test set, and leaves only its score."""

    def __init__(
        self,
        spec: TrialSpec,
        run: Storage,
        folder: Storage,
        sampled: Mapping[str, Any],
        device: torch.device,
        checkpoint_seconds: float,
    ) -> None:
        """`folder` takes its checkpoints and its score. `run` takes its curves, which show `sampled`."""
        super().__init__(spec, folder, device, checkpoint_seconds)
        self.warnings.clear()  # of damaged checkpoints, which would name a trial that is not in the grid
        self.curves = sample_curves(run, spec.trial, spec.training, spec.settings, sampled)

    def advance(self, seconds: float) -> bool:
        trainer = self.trainer
        try:
            self._train_for(seconds)
        except Diverged:
            self._store_result(SampleScore(None, trainer.epochs_done + 1))
            return True
        if trainer.finished:
            selection = trainer.spec.selections[0]
            selected = trainer.history[selected_epoch(trainer.history, selection) - 1]
            score = search_score(selected, trainer.spec.search_criterion)
            self._store_result(SampleScore(score, trainer.epochs_done))
        return trainer.finished

    def _store_result(self, result: SampleScore) -> None:
        self.curves.update(self.trainer.history, finished=result.score is not None)
        write_json(self.storage, SCORE, result._asdict())
        for name in records.checkpoints(self.storage, self.trial):
            self.storage.delete(name)


@torch.no_grad()
def _check_output(trainer: Trainer) -> None:
    """Refuse a model with the wrong number of logits. Cross-entropy would accept too many without a word."""
    classes = trainer.spec.dataset.classes
    inputs = trainer.feeds["train"].inputs(torch.arange(2, device=trainer.device))
    shape = tuple(trainer.network.eval()(inputs).shape)
    if shape != (2, classes):
        raise ValueError(f"the model must give one logit per class: (2, {classes}) for 2 images, not {shape}")
