"""The slot bank: what frozen Slot Attention sees in each image, for every seed and epoch.

The encoder runs once for an image, and then each seed makes its own draws. A draw's noise is fixed by the
seed, the image and the epoch, and the shapes that it is computed in are fixed by the dataset and settings.
So a table is the same, bit for bit, whatever else is in the grid.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sassy_ray.cache import atomic, cache_dir, digest
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.training_set import TrainingSet
from sassy_ray.models.pixels import network_input
from sassy_ray.models.slot_attention import WIDTH, SlotAttention, binarise
from sassy_ray.models.weights import Weights, load_slot_attention
from sassy_ray.objects import ATTRIBUTES, COLUMNS, IMAGE_SIZE, POSITION, PRESENCE, SLOTS
from sassy_ray.seeding import stream

VERSION = 1  # of what the cache's files hold
SHARD = 128  # images in a file
GPU_TABLES = 4096  # drawn at once on a GPU, which bounds its memory whatever the epochs
PACKED = POSITION.stop + 1  # presence, position, and one number for the four attributes


@dataclass(frozen=True)
class Shard:
    """Some images of one split. Each seed's tables for them are one file, (draws, images, 10, 5)."""

    split: str
    rows: tuple[int, ...]
    edits: str = ""  # names the complication that changed these images, if one did


@dataclass(frozen=True)
class Order:
    """A unit of work: one pass of the encoder over a shard, and the draws of each seed."""

    shard: Shard
    seeds: tuple[int, ...]
    edited_by: TrainingSet | None = None


@dataclass(frozen=True)
class Bank:
    dataset: Dataset
    weights: Weights
    draws: int  # for each training image; val and test images get one
    on_gpu: bool = False  # a GPU rounds differently, so its tables are kept apart

    def path(self, shard: Shard, seed: int) -> Path:
        key = digest(VERSION, self.weights.digest, self.on_gpu, self._draws(shard), vars(shard), seed)
        return cache_dir() / "bank" / self.dataset.digest[:16] / f"{key[:32]}.npy"

    def shards(self, split: str, chosen: TrainingSet | None = None, edits: str = "") -> list[Shard]:
        """The shards that hold a split: all its images as they are, then those that `chosen` edits."""
        edited = [] if chosen is None else chosen.rows[chosen.edited()].tolist()
        return [
            Shard(split, tuple(rows[start : start + SHARD]), name)
            for rows, name in ((range(self.dataset.counts[split]), ""), (edited, edits))
            for start in range(0, len(rows), SHARD)
        ]

    def orders(self, needs: Iterable[tuple[int, TrainingSet, str]]) -> list[Order]:
        """The work left for some trials, each given as (seed, training set, the name of its edits)."""
        seeds: dict[Shard, dict[int, None]] = {}
        editors: dict[Shard, TrainingSet] = {}
        for seed, chosen, edits in needs:
            for shard in (*self.shards("train", chosen, edits), *self.shards("val"), *self.shards("test")):
                seeds.setdefault(shard, {})[seed] = None
                if shard.edits:
                    editors[shard] = chosen
        missing = {
            shard: tuple(seed for seed in wanted if not self.path(shard, seed).exists())
            for shard, wanted in seeds.items()
        }
        return [Order(shard, wanted, editors.get(shard)) for shard, wanted in missing.items() if wanted]

    def compute(self, order: Order, device: torch.device) -> dict[int, np.ndarray]:
        """Each seed's packed tables for a shard."""
        shard, model = order.shard, load_slot_attention(self.weights).to(device)
        stored = self.dataset.images(shard.split, IMAGE_SIZE)
        parts: dict[int, list[Tensor]] = {seed: [] for seed in order.seeds}
        at_once = max(1, GPU_TABLES // self._draws(shard)) if device.type == "cuda" else 1
        for rows in _groups(shard.rows, at_once):
            images = [order.edited_by.image(stored, row) if order.edited_by else stored[row] for row in rows]
            noises = (slot_noise(seed, shard.split, rows, self._draws(shard)) for seed in order.seeds)
            for seed, tables in zip(order.seeds, perceive(model, np.stack(images), noises), strict=True):
                parts[seed].append(tables)
        return {seed: pack(binarise(torch.cat(p).transpose(0, 1))).cpu().numpy() for seed, p in parts.items()}

    def store(self, order: Order, packed: dict[int, np.ndarray]) -> None:
        for seed, tables in packed.items():
            with atomic(self.path(order.shard, seed)) as scratch:
                np.save(scratch, tables)

    def read(self, split: str, seed: int, chosen: TrainingSet, edits: str = "") -> np.ndarray:
        """The packed tables of the chosen images, (draws, images, 10, 5)."""
        shards = self.shards(split, chosen, edits)
        tables = np.empty((self._draws(shards[0]), self.dataset.counts[split], SLOTS, PACKED), np.float32)
        for shard in shards:  # edited images come last, and replace their clean selves
            tables[:, shard.rows] = np.load(self.path(shard, seed))
        return tables.take(chosen.rows, 1)

    def _draws(self, shard: Shard) -> int:
        return self.draws if shard.split == "train" else 1


def slot_noise(seed: int, split: str, rows: Iterable[int], draws: int) -> np.ndarray:
    """(images, draws, 10, 64), standard normal."""
    shape = (draws, SLOTS, WIDTH)
    return np.stack([stream(seed, "slots", split, row).standard_normal(shape, np.float32) for row in rows])


@torch.no_grad()
def perceive(model: SlotAttention, images: np.ndarray, noises: Iterable[np.ndarray]) -> Iterator[Tensor]:
    """Encode (images, 128, 128, 3) once, and yield the tables, (images, draws, 10, 19), for each noise."""
    device = model.mu.device
    keys, values = model.encode(network_input(torch.from_numpy(images).to(device)))
    for noise in noises:
        yield model.decode(keys, values, torch.from_numpy(noise).to(device))


def pack(tables: Tensor) -> Tensor:
    """Binarised (..., 19) -> (..., 5) without loss: the attributes become their row in `_attribute_rows`."""
    code = torch.zeros_like(tables[..., PRESENCE])
    for columns in COLUMNS.values():
        code = code * (columns.stop - columns.start) + tables[..., columns].argmax(-1)
    code = (code + 1) * (tables[..., PRESENCE] > 0)
    return torch.cat([tables[..., : POSITION.stop], code[..., None]], -1)


def unpack(packed: Tensor) -> Tensor:
    return torch.cat([packed[..., :-1], _attribute_rows(packed.device)[packed[..., -1].long()]], -1)


@cache
def _attribute_rows(device: torch.device) -> Tensor:
    """A row of zeros for no object, then every combination of one-hot attributes: (97, 15)."""
    rows = torch.stack(
        [torch.cat(parts) for parts in product(*(torch.eye(len(v)) for v in ATTRIBUTES.values()))]
    )
    return torch.cat([torch.zeros_like(rows[:1]), rows]).to(device)


def _groups(rows: tuple[int, ...], size: int) -> list[tuple[int, ...]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
