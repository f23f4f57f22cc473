"""Our side: the cache, bank, feeds and trainer that a sweep uses, on samples of a row."""

import os
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import save_file
from workload import CLASSES, Counts, Row

from sassy_ray.clevr.inputs.bank import Shard
from sassy_ray.clevr.models.slot_attention import SlotAttention
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.preparation import prepare
from sassy_ray.inputs.base import Chore
from sassy_ray.methods.erm import ERM
from sassy_ray.models.weights import SLOT_WEIGHTS, Weights
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.complications import confounder, noise
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import Trial
from sassy_ray.training.loop import Trainer


@dataclass(frozen=True, kw_only=True)
class Sampled(TrialSpec):
    """A trial whose splits have these sizes, going round the dataset as often as that takes."""

    counts: Counts
    noised: float  # the share of training images

    def chosen(self, split: str) -> TrainingSet:
        rows = np.arange(getattr(self.counts, split)) % self.dataset.counts[split]
        labels = self.dataset.split(split).labels[rows]
        chosen = TrainingSet(rows, labels, labels, CLASSES, dataset=self.dataset, split=split)
        return noise.apply(chosen, self.noised * (split == "train"), np.random.default_rng(self.trial.seed))


def prepare_afresh(folder: Path, size: int) -> None:
    """Check, hash, decode and store a dataset, in a cache that holds nothing yet."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, SASSY_CACHE_DIR=cache):
        prepare(folder, [size])


def fill(chore: Chore, device: torch.device) -> None:
    chore.store(chore.compute(device))


def untrained_slots(scratch: Path) -> Weights:
    """They cost the same as trained ones."""
    save_file(SlotAttention().state_dict(), scratch / "slots.safetensors")
    return SLOT_WEIGHTS.fetch(str(scratch / "slots.safetensors"))


def bank_samples(dataset: Dataset, slots: Weights, row: Row, images: int) -> list[tuple[Chore, float]]:
    """The three kinds of chore that fill a row's bank, on a few images, with how many of each it needs."""
    rows, seeds, draws = tuple(range(min(images, dataset.counts["val"]))), [*row.seeds], row.training.epochs
    noised = (noise @ 1).training_set(dataset.split("train").labels, CLASSES, seeds[0])
    shard, wanted = partial(Shard, dataset, slots, False), [(seed, False) for seed in seeds]
    kinds = [
        (shard("train", draws, rows, "").chore(wanted), row.counts.train),
        (shard("val", 1, rows, "").chore(wanted), row.counts.val + row.counts.test),
        (shard("train", draws, rows, "noise").chore(wanted[:1], noised), row.edited),  # each seed has its own
    ]
    return [(chore, needed / len(rows)) for chore, needed in kinds]


def trainer(
    model: Architecture, dataset: Dataset, slots: Weights, row: Row, counts: Counts, device: torch.device
) -> Trainer:
    spec = Sampled(
        Trial(model.name, "sample", row.seeds[0]),
        model,
        ERM(),
        confounder @ 1,
        row.training,
        "float32",
        dataset,
        {SLOT_WEIGHTS: slots},
        edits="",
        draws=row.training.epochs,
        counts=counts,
        noised=row.edited / row.trained * model.sees_pixels,  # a table costs the same either way
    )
    for chore in model.input.chores([spec]):
        fill(chore, device)
    return Trainer(spec, device)
