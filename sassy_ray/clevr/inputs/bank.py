"""The slot bank: a cache of what frozen Slot Attention sees in each image, for every seed and epoch.

Slot Attention starts its slots from noise. A draw is one such start, and gives one object table. The encoder
runs once for an image, and then each seed makes its own draws.

A draw's noise is fixed by the seed, the image and the epoch, and the shapes that it is computed in are fixed
by the dataset and the settings. So a table is the same, bit for bit, whatever else is in the grid.

A model that combines several draws starts every image from the same noise, which is the noise that it keeps
for new images. So `predict` gives an image the answer that the trial gave it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sassy_ray.clevr.inputs.packing import PACKED_WIDTH, pack, unpack
from sassy_ray.clevr.models.frozen_slots import fixed_noise
from sassy_ray.clevr.models.slot_attention import WIDTH, SlotAttention, binarise, load_slot_attention
from sassy_ray.clevr.scenes.objects import FEATURES, IMAGE_SIZE, SLOTS
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.common.cache import cache_dir, digest
from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import Dataset
from sassy_ray.inputs.base import Feed, Precomputation, is_stored
from sassy_ray.inputs.pixels import network_input
from sassy_ray.models.weights import Weights
from sassy_ray.study.setup import TrialSetup
from sassy_ray.study.training_set import TrainingSet

VERSION = 1  # of what the cache's files hold
SHARD = 128  # images in a file
GPU_TABLES = 4096  # computed at once on a GPU, which bounds its memory whatever the epochs
DRAW_COST = 0.04  # of one draw, relative to encoding the image

Wanted = tuple[int, int]  # a seed, and how many soft tables it needs of an image, or 0 for binarised ones


@dataclass(frozen=True)
class Shard:
    """Some images of one split, whose tables are computed and stored together.

    Each seed's packed tables are one file, (draws, images, 10, 5). Its soft tables, which are not
    binarised, are another, (soft draws, images, 10, 19).
    """

    dataset: Dataset
    store_key: str  # names the decoded pixels, which the dataset's digest leaves open
    weights: Weights
    on_gpu: bool  # a GPU rounds differently, so its tables are kept apart
    split: str
    draws: int
    rows: tuple[int, ...]
    edits: str  # a cache key for what a complication did to these images; empty if nothing

    def path(self, seed: int, soft_draws: int = 0) -> Path:
        """Return the cache file of one seed's tables."""
        images = {"store": self.store_key, "split": self.split, "rows": self.rows, "edits": self.edits}
        device = "cuda" if self.on_gpu else False  # not True, under which a cache may hold a CPU's tables
        key = digest(VERSION, self.weights.digest, device, self.draws, images, seed)[:32]
        name = f"{key}-soft{soft_draws}.npy" if soft_draws else f"{key}.npy"
        return cache_dir() / "bank" / self.dataset.digest[:16] / name

    def precomputation(
        self, wanted: list[Wanted], edited_by: TrainingSet | None = None, edits_read: Sequence[Path] = ()
    ) -> Precomputation:
        """Return the work of encoding these images once, and making the wanted tables from them.

        `edited_by` edits the images first, and `edits_read` lists the cache files that it needs for that.
        """
        all_draws = sum(soft_draws or self.draws for _, soft_draws in wanted)
        return Precomputation(
            compute=partial(self._compute, wanted, edited_by),
            reads=[*self.dataset.files(IMAGE_SIZE), *self.weights.files, *edits_read],
            writes=[self.path(seed, soft_draws) for seed, soft_draws in wanted],
            size=len(self.rows) * (1 + DRAW_COST * all_draws),
        )

    def _compute(
        self, wanted: list[Wanted], edited_by: TrainingSet | None, device: torch.device
    ) -> list[np.ndarray]:
        model = load_slot_attention(self.weights).to(device)
        stored = self.dataset.images(self.split, IMAGE_SIZE)
        batch_size = max(1, GPU_TABLES // self.draws) if device.type == "cuda" else 1

        batches_of: list[list[Tensor]] = [[] for _ in wanted]
        for rows in _batches(self.rows, batch_size):
            if edited_by is None:
                images = np.stack([stored[row] for row in rows])
            else:
                images = np.stack([edited_by.image(stored, row) for row in rows])
            noises = (self._noise(seed, soft_draws, rows) for seed, soft_draws in wanted)
            for batches, tables in zip(batches_of, perceive(model, images, noises), strict=True):
                batches.append(tables)

        arrays = []
        for (_, soft_draws), batches in zip(wanted, batches_of, strict=True):
            tables = torch.cat(batches).transpose(0, 1)
            if not soft_draws:
                tables = pack(binarise(tables))
            arrays.append(tables.cpu().numpy())
        return arrays

    def _noise(self, seed: int, soft_draws: int, rows: Sequence[int]) -> np.ndarray:
        if soft_draws > 1:
            return np.stack([fixed_noise(seed, soft_draws)] * len(rows))
        return slot_noise(seed, self.split, rows, soft_draws or self.draws)


class BankTables(Feed):
    """Holds a trial's binarised tables on the device. A training image has its own draw for each epoch."""

    def load(self) -> None:
        self.draws = self.put(_read(self, soft_draws=0))

    def start_epoch(self, epoch: int) -> None:
        self.tables = unpack(self.draws[epoch % len(self.draws)])  # a method's stage may outlast the draws

    def inputs(self, indices: Tensor) -> Tensor:
        return self.tables[indices]


class SoftTables(Feed):
    """Holds a trial's soft tables on the device: (images, 10, 19), or with draws, (images, draws, 10, 19)."""

    def load(self) -> None:
        self.tables = self.put(_read(self, self.setup.combined_draws)).transpose(0, 1).squeeze(1)

    def inputs(self, indices: Tensor) -> Tensor:
        return self.tables[indices]


def _read(feed: Feed, soft_draws: int) -> np.ndarray:
    """Read a feed's soft tables from the cache, or with 0 its packed ones, as (draws, images, 10, width)."""
    setup = feed.setup
    draws = soft_draws or _draws(setup, feed.split)
    width = FEATURES if soft_draws else PACKED_WIDTH
    tables = np.empty((draws, setup.dataset.counts[feed.split], SLOTS, width), np.float32)
    for shard in shards(setup, feed.split, feed.chosen):  # an edited image replaces its original
        tables[:, shard.rows] = np.load(shard.path(setup.trial.seed, soft_draws))
    return tables.take(feed.chosen.rows, 1)


def shards(setup: TrialSetup, split: str, chosen: TrainingSet) -> list[Shard]:
    """List the shards that hold a trial's split: all its images as they are, then those that it edits."""
    weights = setup.weights[SLOT_WEIGHTS.setting]
    store_key = setup.dataset.index().store.key
    draws = _draws(setup, split)
    shard = partial(Shard, setup.dataset, store_key, weights, setup.prepared_on_gpu, split, draws)
    every_row = range(setup.dataset.counts[split])
    edited_rows = chosen.rows[chosen.edited()].tolist()
    originals = [shard(rows, edits="") for rows in _batches(every_row, SHARD)]
    edited = [shard(rows, edits=setup.edits_key(split)) for rows in _batches(edited_rows, SHARD)]
    return originals + edited


def precomputations(trials: list[tuple[TrialSetup, int]]) -> list[Precomputation]:
    """List the work that the cache lacks. Each trial comes with its number of soft draws, or 0."""
    attack_files = {file for setup, _ in trials if setup.condition.attacks for file in setup.weight_files()}
    work = []
    for shard, readers in _readers(trials).items():
        missing = [wanted for wanted in readers if not is_stored(shard.path(*wanted))]
        if not missing:
            continue
        # Trials that share an edited shard edit its images alike, so any of them serves.
        edited_by = readers[missing[0]].edits_of(np.array(shard.rows)) if shard.edits else None
        work.append(shard.precomputation(missing, edited_by, sorted(attack_files)))
    return work


def _readers(trials: list[tuple[TrialSetup, int]]) -> dict[Shard, dict[Wanted, TrainingSet]]:
    """Return, for each shard, the tables that are wanted of it, each with a split that reads them."""
    # Trials that differ only in their model read the same tables.
    distinct = {
        (setup.dataset.digest, setup.edits_key("val"), setup.draws, setup.trial.seed, soft_draws): setup
        for setup, soft_draws in trials
    }
    readers: dict[Shard, dict[Wanted, TrainingSet]] = defaultdict(dict)
    for (*_, seed, soft_draws), setup in distinct.items():
        for split in setup.splits:
            chosen = setup.chosen(split)
            for shard in shards(setup, split, chosen):
                readers[shard][seed, soft_draws] = chosen
    return readers


def slot_noise(seed: int, split: str, rows: Iterable[int], draws: int) -> np.ndarray:
    """Return the standard normal noise that these images' slots start from, (images, draws, 10, 64)."""
    shape = (draws, SLOTS, WIDTH)
    return np.stack([stream(seed, "slots", split, row).standard_normal(shape, np.float32) for row in rows])


@torch.no_grad()
def perceive(model: SlotAttention, images: np.ndarray, noises: Iterable[np.ndarray]) -> Iterator[Tensor]:
    """Encode (images, 128, 128, 3) once, and yield the tables, (images, draws, 10, 19), for each noise."""
    device = model.mu.device
    keys, values = model.encode(network_input(torch.from_numpy(images).to(device)))
    for noise in noises:
        yield model.decode(keys, values, torch.from_numpy(noise).to(device))


def _draws(setup: TrialSetup, split: str) -> int:
    return setup.draws if split == "train" else 1


def _batches(rows: Sequence[int], size: int) -> list[tuple[int, ...]]:
    return [tuple(rows[start : start + size]) for start in range(0, len(rows), size)]
