"""The mask recipe's second stage: train the slots on the cached features of the frozen convolutions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.clevr.models.slot_attention import GRID, WIDTH, SlotAttention
from sassy_ray.clevr.pretraining.cell_sampling import attend_to_sample, cell_probabilities, sample_cells
from sassy_ray.clevr.pretraining.cells import cell_shares, jittered
from sassy_ray.clevr.pretraining.encoder_stage import EncoderStage
from sassy_ray.clevr.pretraining.examples import BACKGROUND
from sassy_ray.clevr.pretraining.losses import (
    ATTRIBUTE_COLUMNS,
    POSITION_WEIGHT,
    log_probabilities,
    matched_costs,
)
from sassy_ray.clevr.pretraining.muon import muon_and_adam, warm_up
from sassy_ray.clevr.pretraining.stage import Stage
from sassy_ray.clevr.scenes.objects import POSITION, PRESENCE, SLOTS
from sassy_ray.common.seeding import stream
from sassy_ray.common.terminal import progress

MOST_SCENES = 6400  # that are cached, at 160 kB each
CACHING_BATCH_SIZE = 8
BATCH_SIZE = 24
CELLS = 96  # of an image's 1024, sampled afresh each step
# The last steps see a larger sample, which is closer to the whole grid.
FINAL_SHARE_OF_STEPS = 0.12
FINAL_CELLS = 320
LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.01
PRESENCE_WEIGHT = 2.0
MASK_WEIGHTS = (1.0, 0.3)  # at the start and the end: masks show the way, but only the table is used
EARLIER_WEIGHT = 0.5  # of the last iteration but one, so that slots settle on their objects sooner


class SampledCells(NamedTuple):
    """A batch of images, each reduced to a sample of its cells."""

    features: Tensor  # (images, cells, 64)
    shares: Tensor  # (images, cells, 11): how much of each cell each object and the background cover
    cell_indices: Tensor  # (images, cells): where each cell lies in the grid
    counts: Tensor  # (images, cells): how many cells each stands for
    tables: Tensor
    noise: Tensor  # the initial slots


class SlotStage(Stage):
    """Trains all but the convolutions, by matching slots to objects on both their rows and their masks."""

    name = "slots"

    def __init__(self, encoder: EncoderStage, steps: int, seed: int) -> None:
        super().__init__(steps, encoder.device)
        self.model = encoder.result()
        self.model.convolutions.requires_grad_(False)
        self.optimizers = muon_and_adam(self, LEARNING_RATE, WEIGHT_DECAY)

        count = min(MOST_SCENES, len(encoder.examples))
        scenes = np.arange(count) * len(encoder.examples) // count
        tables = encoder.examples.tables[scenes]
        self.tables = torch.from_numpy(tables)
        # Crowded scenes are where slots lose objects, so they are chosen more often.
        crowding = 1 + tables[..., PRESENCE].sum(1, dtype=np.float64)
        self.scene_probabilities = crowding / crowding.sum()
        self._cache_features(encoder, scenes, seed)

    @torch.no_grad()
    def _cache_features(self, encoder: EncoderStage, scenes: np.ndarray, seed: int) -> None:
        count = len(scenes)
        convolutions = encoder.folded_convolutions()
        self.features = torch.empty(count, GRID**2, WIDTH, dtype=torch.float16)
        self.shares = torch.empty(count, GRID**2, BACKGROUND + 1, dtype=torch.float16)
        self.cell_probabilities = torch.empty(count, GRID**2)
        with progress("Caching the encoder's features", count) as advance:
            for start in range(0, count, CACHING_BATCH_SIZE):
                part = slice(start, start + CACHING_BATCH_SIZE)
                images = jittered(encoder.examples.images[scenes[part]], stream(seed, "cache", start))
                self.features[part] = convolutions(images.to(self.device)).flatten(2).transpose(1, 2)
                shares = cell_shares(encoder.owners[scenes[part]])
                self.shares[part] = shares.transpose(1, 2)
                self.cell_probabilities[part] = cell_probabilities(shares)
                advance(len(images))

    def learning_rate(self, step: int) -> float:
        return LEARNING_RATE * warm_up(step) * (1 - step / self.steps)

    def compute_gradients(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        batch = SampledCells(*(tensor.to(self.device) for tensor in self._random_batch(step, rng)))
        positions = self.model.position(self.model.grid[batch.cell_indices])
        keys, values = self.model.keys_and_values(batch.features + positions)
        slots, log_attention = attend_to_sample(self.model, keys, values, batch.counts, batch.noise)
        logits = self.model.head(slots)  # (images, draws, slots, 19)

        mask_weight = float(np.interp(step, (0, self.steps), MASK_WEIGHTS))
        loss = matched_costs(_costs(batch, logits, log_attention, mask_weight)).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        return {"matching": loss}

    def result(self) -> SlotAttention:
        return self.model

    def _random_batch(self, step: int, rng: np.random.Generator) -> SampledCells:
        is_final = step >= (1 - FINAL_SHARE_OF_STEPS) * self.steps
        size = FINAL_CELLS if is_final else CELLS
        scenes = torch.from_numpy(rng.choice(len(self.tables), BATCH_SIZE, p=self.scene_probabilities))
        cells, counts = sample_cells(self.cell_probabilities[scenes], size, rng)
        flat_indices = (scenes[:, None] * GRID**2 + cells).flatten()

        def sampled(cached: Tensor) -> Tensor:
            return cached.flatten(0, 1).index_select(0, flat_indices).float().view(BATCH_SIZE, size, -1)

        return SampledCells(
            features=sampled(self.features),
            shares=sampled(self.shares),
            cell_indices=cells,
            counts=counts,
            tables=self.tables[scenes],
            noise=torch.from_numpy(rng.standard_normal((BATCH_SIZE, 1, SLOTS, WIDTH), np.float32)),
        )


def _costs(batch: SampledCells, logits: Tensor, log_attention: list[Tensor], mask_weight: float) -> Tensor:
    """Return the cost of each true row in each slot, (images, draws, rows, slots).

    An empty row costs only its presence.
    """
    rows = batch.tables[:, None]
    present = rows[..., PRESENCE, None]
    presence = F.softplus(logits[:, :, None, :, PRESENCE] * (1 - 2 * present))
    attributes = -rows[..., ATTRIBUTE_COLUMNS] @ log_probabilities(logits).transpose(2, 3)
    gaps = logits[:, :, None, :, POSITION].sigmoid() - rows[..., None, POSITION]
    position = POSITION_WEIGHT * gaps.abs().sum(-1) * present

    # A slot should attend to the cells of its object.
    areas = batch.shares[..., :SLOTS] * batch.counts[..., None]
    masks = F.normalize(areas.transpose(1, 2), p=1, dim=2)[:, None]
    late_attention = log_attention[-1] + EARLIER_WEIGHT * log_attention[-2]
    on_mask = mask_weight * masks @ late_attention.transpose(2, 3)

    return PRESENCE_WEIGHT * presence + attributes + position - on_mask
