"""Our side: the cache, bank, feeds and trainer that a sweep uses, on samples of a row."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import save_file
from workload import CLASSES, Counts, Row

from sassy_ray.architectures import Architecture
from sassy_ray.data.complications import noise
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.preparation import prepare
from sassy_ray.data.training_set import TrainingSet
from sassy_ray.models.classifier import Classifier
from sassy_ray.models.slot_attention import SlotAttention
from sassy_ray.models.weights import slot_weights
from sassy_ray.training.bank import Bank, Order, Shard
from sassy_ray.training.feeds import BankTables, Feed, MappedImages, ResidentImages
from sassy_ray.training.loop import Trainer


class BankSample(NamedTuple):
    order: Order
    scale: float  # how many such orders the row needs


def prepare_afresh(folder: Path, size: int) -> None:
    """Check, hash, decode and store a dataset, in a cache that holds nothing yet."""
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, SASSY_CACHE_DIR=cache):
        prepare(folder, [size])


def fill(bank: Bank, order: Order, device: torch.device) -> None:
    bank.store(order, bank.compute(order, device))


def filled_bank(dataset: Dataset, row: Row, scratch: Path, device: torch.device) -> Bank:
    """A bank that holds the first seed's tables. Its weights are untrained, which costs the same."""
    save_file(SlotAttention().state_dict(), scratch / "slots.safetensors")
    weights = slot_weights(str(scratch / "slots.safetensors"))
    bank = Bank(dataset, weights, row.training.epochs, on_gpu=device.type == "cuda")
    for order in bank.orders([(row.seeds[0], TrainingSet.whole(dataset.split("train").labels, CLASSES), "")]):
        fill(bank, order, device)
    return bank


def bank_samples(dataset: Dataset, row: Row, images: int) -> list[BankSample]:
    """The three kinds of order that a row's bank is made of, each on a few images."""
    rows = tuple(range(min(images, dataset.counts["val"])))
    noised = (noise @ 1).training_set(dataset.split("train").labels, CLASSES, row.seeds[0])
    kinds = [
        (Order(Shard("train", rows), row.seeds), row.counts.train),
        (Order(Shard("val", rows), row.seeds), row.counts.val + row.counts.test),
        (Order(Shard("train", rows, "noise"), row.seeds[:1], noised), row.edited),  # each seed has its own
    ]
    return [BankSample(order, needed / len(rows)) for order, needed in kinds]


def trainer(
    architecture: Architecture,
    dataset: Dataset,
    bank: Bank | None,
    row: Row,
    counts: Counts,
    device: torch.device,
) -> Trainer:
    """A trial whose splits have these sizes, going round the dataset as often as that takes."""
    seed, feeds = row.seeds[0], dict[str, Feed]()
    for split, count in counts._asdict().items():
        rows = np.arange(count) % dataset.counts[split]
        labels = dataset.split(split).labels[rows]
        chosen = TrainingSet(rows, labels, labels, CLASSES)
        if bank and not architecture.sees_pixels:
            feeds[split] = BankTables(bank.read(split, seed, chosen), chosen, device)
            continue
        if split == "train":
            chosen = noise.apply(chosen, row.edited / row.trained, np.random.default_rng(seed))
        images = dataset.images(split, row.training.image_size)
        feeds[split] = (MappedImages if device.type == "cpu" else ResidentImages)(images, chosen, device)
    model = Classifier(architecture, CLASSES, seed)
    return Trainer(model, feeds, row.training, cosine=architecture.cosine, seed=seed)
