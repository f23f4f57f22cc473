"""The slot bank: what frozen Slot Attention sees in each image, for every seed and epoch.

The encoder runs once for an image, and then each seed makes its own draws. A draw's noise is fixed by the
seed, the image and the epoch, and the shapes that it is computed in are fixed by the dataset and settings.
So a table is the same, bit for bit, whatever else is in the grid.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sassy_ray.clevr.models.slot_attention import WIDTH, SlotAttention, binarise, load_slot_attention
from sassy_ray.clevr.scenes.objects import (
    ATTRIBUTES,
    COLUMNS,
    FEATURES,
    IMAGE_SIZE,
    POSITION,
    PRESENCE,
    SLOTS,
)
from sassy_ray.common.cache import cache_dir, digest
from sassy_ray.common.seeding import stream
from sassy_ray.data.dataset import Dataset
from sassy_ray.inputs.base import Chore, Feed, is_stored
from sassy_ray.inputs.pixels import network_input
from sassy_ray.models.weights import SLOT_WEIGHTS, Weights
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.training_set import TrainingSet

VERSION = 1  # of what the cache's files hold
SHARD = 128  # images in a file
GPU_TABLES = 4096  # drawn at once on a GPU, which bounds its memory whatever the epochs
Wanted = tuple[int, bool]  # a seed, and whether its tables are to be soft
PACKED = POSITION.stop + 1  # presence, position, and one number for the four attributes


@dataclass(frozen=True)
class Shard:
    """Some images of one split. Each seed's tables for them are one file, (draws, images, 10, 5).

    Its soft tables are another, (1, images, 10, 19): the first draw, not binarised.
    """

    dataset: Dataset
    weights: Weights
    on_gpu: bool  # a GPU rounds differently, so its tables are kept apart
    split: str
    draws: int
    rows: tuple[int, ...]
    edits: str  # names the complication that changed these images, if one did

    def path(self, seed: int, soft: bool = False) -> Path:
        images = {"split": self.split, "rows": self.rows, "edits": self.edits}
        device = self.on_gpu and "cuda"  # not True, under which a cache may hold a CPU's tables
        key = digest(VERSION, self.weights.digest, device, self.draws, images, seed)
        return cache_dir() / "bank" / self.dataset.digest[:16] / f"{key[:32]}{'-soft' * soft}.npy"

    def chore(
        self, wanted: list[Wanted], edited_by: TrainingSet | None = None, more: Sequence[Path] = ()
    ) -> Chore:
        """One pass of the encoder over these images, and the draws of each seed."""
        reads = self.dataset.files(IMAGE_SIZE) + self.weights.files + list(more)
        size = len(self.rows) * (1 + 0.5 * sum(not soft for _, soft in wanted) * (self.split == "train"))
        writes = [self.path(*each) for each in wanted]
        return Chore(partial(self._compute, wanted, edited_by), reads, writes, size)

    def _compute(
        self, wanted: list[Wanted], edited_by: TrainingSet | None, on: torch.device
    ) -> list[np.ndarray]:
        model, parts = load_slot_attention(self.weights).to(on), []
        stored = self.dataset.images(self.split, IMAGE_SIZE)
        for rows in _groups(self.rows, max(1, GPU_TABLES // self.draws) if on.type == "cuda" else 1):
            images = [edited_by.image(stored, row) if edited_by else stored[row] for row in rows]
            noises = (slot_noise(seed, self.split, rows, 1 if soft else self.draws) for seed, soft in wanted)
            parts.append(list(perceive(model, np.stack(images), noises)))
        tables = (torch.cat(each).transpose(0, 1) for each in zip(*parts, strict=True))
        return [
            (each if soft else pack(binarise(each))).cpu().numpy()
            for each, (_, soft) in zip(tables, wanted, strict=True)
        ]


class BankTables(Feed):
    """Training images have a draw of their own for each epoch."""

    def load(self) -> None:
        held, soft = shards(self.spec, self.split, self.chosen), self.spec.architecture.input.is_soft
        draws, width = (1, FEATURES) if soft else (held[0].draws, PACKED)
        tables = np.empty((draws, self.spec.dataset.counts[self.split], SLOTS, width), np.float32)
        for shard in held:  # edited images come last, and replace their clean selves
            tables[:, shard.rows] = np.load(shard.path(self.spec.trial.seed, soft))
        self.packed = self.put(tables.take(self.chosen.rows, 1))

    def start_epoch(self, epoch: int) -> None:
        drawn = self.packed[epoch % len(self.packed)]  # a method's stage may outlast the draws
        self.tables = drawn if self.spec.architecture.input.is_soft else unpack(drawn)

    def inputs(self, places: Tensor) -> Tensor:
        return self.tables[places]


def shards(spec: TrialSpec, split: str, chosen: TrainingSet) -> list[Shard]:
    """The shards that hold a trial's split: all its images as they are, then those that it edits."""
    draws = spec.draws if split == "train" else 1
    parts = ("", range(spec.dataset.counts[split])), (spec.edits, chosen.rows[chosen.edited()].tolist())
    return [
        Shard(spec.dataset, spec.weights[SLOT_WEIGHTS], spec.prepared_on_gpu, split, draws, group, edits)
        for edits, rows in parts
        for group in _groups(tuple(rows), SHARD)
    ]


def chores(specs: list[TrialSpec]) -> Iterator[Chore]:
    """The work that the cache lacks. Trials that differ only in their model read the same tables."""
    readers: dict[Shard, dict[Wanted, TrainingSet]] = defaultdict(dict)
    more = list({file for spec in specs if spec.condition.attacks for file in spec.weight_files()})
    alike = {
        (spec.edits, spec.draws, spec.trial.seed, spec.architecture.input.is_soft): spec for spec in specs
    }
    for (_, _, seed, soft), spec in alike.items():
        for split in spec.splits:
            for shard in shards(spec, split, chosen := spec.chosen(split)):
                readers[shard][seed, soft] = chosen
    for shard, sets in readers.items():
        if wanted := [each for each in sets if not is_stored(shard.path(*each))]:
            yield shard.chore(
                wanted, sets[wanted[0]].edits_of(np.array(shard.rows)) if shard.edits else None, more
            )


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
    one_hots = (torch.eye(len(values)) for values in ATTRIBUTES.values())
    rows = torch.stack(list(map(torch.cat, product(*one_hots))))
    return torch.cat([torch.zeros_like(rows[:1]), rows]).to(device)


def _groups(rows: tuple[int, ...], size: int) -> list[tuple[int, ...]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
