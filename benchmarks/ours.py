"""Builds our side of a benchmark: the cache, bank, feeds and trainer of a sweep, on samples of a workload."""

import argparse
import os
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import save_file
from workload import CLASSES, GIVEN_SPLITS, SplitSizes, Workload

from sassy_ray import Grid
from sassy_ray.clevr.inputs.bank import Shard
from sassy_ray.clevr.models.slot_attention import SlotAttention
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.common.options import options_of
from sassy_ray.config.options import GROUPS, Options
from sassy_ray.config.request import resolve
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.preparation import prepare
from sassy_ray.inputs.base import Precomputation, input_of
from sassy_ray.methods.base import METHODS, PLAIN
from sassy_ray.models.weights import Weights
from sassy_ray.study.architectures import Architecture
from sassy_ray.study.corruptions import confounder, noise
from sassy_ray.study.settings import Settings
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training.loop import Trainer
from sassy_ray.training.spec import TrialSpec


@dataclass(frozen=True, kw_only=True)
class ResizedSpec(TrialSpec):
    """A trial whose splits have these sizes, going round the dataset as often as that takes."""

    sizes: SplitSizes
    noised: float  # the share of training images that get noise

    def chosen(self, split: str) -> TrainingSet:
        rows = np.arange(getattr(self.sizes, split)) % self.dataset.counts[split]
        labels = self.dataset.split(split).labels[rows]
        chosen = TrainingSet(rows, labels, labels, CLASSES, dataset=self.dataset, split=split)
        share = self.noised if split == "train" else 0.0
        return noise.apply(chosen, share, np.random.default_rng(self.trial.seed))


class BankSample(NamedTuple):
    """One kind of work that fills the slot bank, on a few images."""

    precomputation: Precomputation
    repeats: float  # how many times a workload does this much


def prepare_afresh(folder: Path, size: int) -> None:
    """Check, hash, decode and store a dataset, in a cache that holds nothing yet."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, SASSY_CACHE_DIR=cache):
        prepare(folder, [size], splitting=GIVEN_SPLITS)


def fill(precomputation: Precomputation, device: torch.device) -> None:
    """Compute some inputs, and store them in the cache."""
    precomputation.store(precomputation.compute(device))


def precompute(spec: TrialSpec, device: torch.device) -> None:
    """Fill the cache with all that a trial's input needs."""
    for precomputation in spec.input.precomputations([spec]):
        fill(precomputation, device)


def specs_of(arguments: argparse.Namespace) -> list[TrialSpec]:
    """Plan the trials of a new run, from the parsed options of `sassy sweep`."""
    given = {name: getattr(arguments, name) for group in GROUPS for name in options_of(group)}
    request = resolve(Grid(), Options(**given))
    return list(make_plan(request, None, request.trials).specs.values())


def untrained_slots(scratch: Path) -> Weights:
    """Return random weights for Slot Attention, which cost the same as trained ones."""
    save_file(SlotAttention().state_dict(), scratch / "slots.safetensors")
    return SLOT_WEIGHTS.fetch(str(scratch / "slots.safetensors"))


def bank_samples(dataset: Dataset, slots: Weights, workload: Workload, images: int) -> list[BankSample]:
    """Return the three kinds of work that fill a workload's bank, each on at most that many images."""
    rows = tuple(range(min(images, dataset.counts["val"])))
    draws = workload.training.epochs
    sizes = workload.sizes
    shard = partial(Shard, dataset, dataset.index().store.key, slots, False)  # as on a CPU
    every_seed = [(seed, 0) for seed in workload.seeds]  # binarised tables, and not soft ones
    noised = (noise @ 1).training_set(dataset.split("train").labels, CLASSES, workload.seeds[0])

    training = shard("train", draws, rows, "").precomputation(every_seed)
    scoring = shard("val", 1, rows, "").precomputation(every_seed)
    # Each seed adds its own noise, so edited images are encoded for one seed at a time.
    edited = shard("train", draws, rows, "noise").precomputation(every_seed[:1], noised)
    return [
        BankSample(training, sizes.train / len(rows)),
        BankSample(scoring, (sizes.val + sizes.test) / len(rows)),
        BankSample(edited, workload.edited_images / len(rows)),
    ]


def trainer(
    model: Architecture,
    dataset: Dataset,
    slots: Weights,
    workload: Workload,
    sizes: SplitSizes,
    device: torch.device,
) -> Trainer:
    """Return a trainer whose epochs have these sizes, with its inputs ready in the cache."""
    model_input = input_of(model)
    # An object table costs the same with noise as without.
    noised = 0.0 if model_input.gives_tables else workload.edited_images / workload.trained_images
    spec = ResizedSpec(
        trial=Trial(model.name, "sample", workload.seeds[0]),
        architecture=model,
        input=model_input,
        method=METHODS[PLAIN],
        condition=confounder @ 1,
        training=workload.training,
        settings=Settings(),
        dataset=dataset,
        weights={SLOT_WEIGHTS.setting: slots},
        edits="",
        draws=workload.training.epochs,
        sizes=sizes,
        noised=noised,
    )
    precompute(spec, device)
    return Trainer(spec, device)
