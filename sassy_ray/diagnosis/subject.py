"""A finished trial, ready to be looked into: its model, and the inputs that it had."""

import io
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from sassy_ray.clevr.models.logic_reasoner import LogicReasoner
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import progress
from sassy_ray.inputs.base import Feed
from sassy_ray.methods.base import Method
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import Condition
from sassy_ray.study.trial import Trial
from sassy_ray.training.spec import spec_of
from sassy_ray.training.trained import TrainedModel, load_trial

CPU = torch.device("cpu")
THUMBNAIL = 128


class Subject:
    def __init__(
        self, storage: Storage, run: Manifest, trial: Trial, model: Architecture, condition: Condition
    ) -> None:
        self.storage, self.run, self.trial, self.architecture = storage, run, trial, model
        self.spec = spec_of(run, trial, model, condition, Method())

    @cached_property
    def model(self) -> TrainedModel:
        return load_trial(self.storage, self.run, self.trial, lambda: self.architecture)

    def feed(self, split: str) -> Feed:
        self.require_data()
        kind, on_gpu = self.architecture.input, replace(self.spec, prepared_on_gpu=True)
        if not kind.chores([on_gpu]):
            return kind.feed(on_gpu, split, CPU)
        if chores := kind.chores([self.spec]):
            with progress(kind.preparing, len(chores)) as advance:
                for chore in chores:
                    chore.store(chore.compute(CPU))
                    advance(1)
        return kind.feed(self.spec, split, CPU)

    @torch.no_grad()
    def logits(self, inputs: Tensor) -> Tensor:
        """Of what its feeds give."""
        is_whole = self.architecture.has_backbone and not self.architecture.frozen
        return (self.model if is_whole else self.model.reasoner)(inputs)

    @torch.no_grad()
    def chances(self, tables: Tensor) -> Tensor:
        """Of each class. For a model of rules, that its rule holds, since a near miss may still win."""
        if self.architecture.goes_by_rules and isinstance(reasoner := self.model.reasoner, LogicReasoner):
            return reasoner.log_probabilities(tables).exp()
        return self.logits(tables).softmax(1)

    def images(self, split: str, rows: np.ndarray) -> np.ndarray:
        """(rows, size, size, 3) in [0, 1], as the complication left them."""
        self.require_data()
        stored, chosen = self.run.data.images(split, self.spec.training.image_size), self.spec.chosen(split)
        return np.array([chosen.image(stored, row) for row in rows], np.float32).reshape(
            -1, *stored.shape[1:]
        )

    def require_data(self) -> None:
        if self.run.data.absent([self.spec.training.image_size]):
            raise InputError(
                f"this needs the images of {self.run.data.name}, which are not in the cache. "
                "Run the sweep's command again to prepare them."
            )


def png(image: np.ndarray) -> bytes:
    picture, sink = Image.fromarray((image * 255).round().astype(np.uint8)), io.BytesIO()
    picture.resize((THUMBNAIL, THUMBNAIL)).save(sink, "PNG")
    return sink.getvalue()
