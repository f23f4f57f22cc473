"""The mask recipe's second stage: train the slots on the frozen convolutions' cached features."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.clevr.models.slot_attention import EPSILON, GRID, ITERATIONS, WIDTH, SlotAttention
from sassy_ray.clevr.pretraining.cells import cell_shares, jittered
from sassy_ray.clevr.pretraining.encoder_stage import EncoderStage
from sassy_ray.clevr.pretraining.examples import BACKGROUND
from sassy_ray.clevr.pretraining.losses import ATTRIBUTE_COLUMNS, POSITION_WEIGHT, log_probabilities, matched
from sassy_ray.clevr.pretraining.muon import muon_and_adam, warm_up
from sassy_ray.clevr.pretraining.stage import Stage
from sassy_ray.clevr.scenes.objects import POSITION, PRESENCE, SLOTS
from sassy_ray.common.seeding import stream
from sassy_ray.common.terminal import progress

SCENES = 6400  # cached at most, at 160 kB each
BATCH = 24
CELLS = 96  # of an image's 1024, sampled afresh each step
FINISH, FINISH_CELLS = 0.12, 320  # the last share of the steps sees a sample closer to the whole grid
RATE = 6e-3
WEIGHT_DECAY = 0.01
PRESENCE_WEIGHT = 2.0
MASK_WEIGHTS = (1.0, 0.3)  # at the start and the end: masks show the way, but only the table is used
EARLIER_WEIGHT = 0.5  # of the last iteration but one, so that slots settle on their objects sooner


def attend_to_sample(
    model: SlotAttention, keys: Tensor, values: Tensor, counts: Tensor, noise: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """`SlotAttention.attend`, where each cell stands for `counts` like it, (images, cells).

    Returns the slots, and each iteration's log attention, (images, draws, 10, cells).
    """
    images, draws = noise.shape[:2]
    slots, log_attention = (model.mu + model.sigma * noise).view(-1, WIDTH), []
    for _ in range(ITERATIONS):
        queries = model.query(model.norm_slots(slots)).view(images, -1, WIDTH) * WIDTH**-0.5
        log_attention.append((queries @ keys.transpose(1, 2)).view(images, draws, SLOTS, -1).log_softmax(2))
        # The floor changes nothing beside EPSILON, and avoids denormals, which are very slow.
        weights = (log_attention[-1].clamp(min=-40).exp() + EPSILON).flatten(1, 2) * counts[:, None]
        slots = model.gru((weights @ values / weights.sum(2, keepdim=True)).view(-1, WIDTH), slots)
        slots = slots + model.slot_mlp(model.norm_mlp(slots))
    return slots.view(noise.shape), log_attention


def cell_odds(shares: Tensor) -> Tensor:
    """(n, 11, 1024) -> each cell's chance in a sample: mostly objects, equally; then their rims; then any."""
    objects = (shares[:, :SLOTS] / shares[:, :SLOTS].sum(2, keepdim=True).clamp(min=1)).sum(1)
    covered = (1 - shares[:, BACKGROUND]).view(-1, 1, GRID, GRID)
    rims = (F.max_pool2d(covered, 3, 1, 1) - covered).flatten(1)
    odds = 0.62 * F.normalize(objects, p=1) + 0.2 * F.normalize(rims, p=1) + 0.18 / GRID**2
    return F.normalize(odds, p=1)


def sample_cells(odds: Tensor, cells: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A stratified sample, (n, cells), and how many cells each stands for, so that sums are unbiased."""
    points = (np.arange(cells) + rng.random((len(odds), cells))) / cells
    chosen = torch.searchsorted(odds.cumsum(1), torch.from_numpy(points).float()).clamp(max=odds.shape[1] - 1)
    return chosen, 1 / (cells * odds.gather(1, chosen))


class SlotStage(Stage):
    name = "slots"

    def __init__(self, encoder: EncoderStage, steps: int, seed: int) -> None:
        super().__init__(steps, encoder.device)
        self.model = encoder.result()
        self.model.convolutions.requires_grad_(False)
        self.optimizers = muon_and_adam(self, RATE, WEIGHT_DECAY)
        count = min(SCENES, len(encoder.examples))
        scenes = np.arange(count) * len(encoder.examples) // count
        tables = encoder.examples.tables[scenes]
        self.tables = torch.from_numpy(tables)
        # Crowded scenes are where slots lose objects, so they are drawn more often.
        crowding = 1 + tables[..., PRESENCE].sum(1, dtype=np.float64)
        self.scene_odds = crowding / crowding.sum()
        self._cache(encoder, scenes, seed)

    @torch.no_grad()
    def _cache(self, encoder: EncoderStage, scenes: np.ndarray, seed: int) -> None:
        count, convolutions = len(self.tables), encoder.folded()
        self.features = torch.empty(count, GRID**2, WIDTH, dtype=torch.float16)
        self.shares = torch.empty(count, GRID**2, BACKGROUND + 1, dtype=torch.float16)
        self.odds = torch.empty(count, GRID**2)
        with progress("Caching the encoder's features", count) as advance:
            for start in range(0, count, 8):
                part = slice(start, start + 8)
                images = jittered(encoder.examples.images[scenes[part]], stream(seed, "cache", start))
                self.features[part] = convolutions(images.to(self.device)).flatten(2).transpose(1, 2)
                shares = cell_shares(encoder.owners[scenes[part]])
                self.shares[part], self.odds[part] = shares.transpose(1, 2), cell_odds(shares)
                advance(len(images))

    def rate(self, step: int) -> float:
        return RATE * warm_up(step) * (1 - step / self.steps)

    def learn(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        batch = self._batch(FINISH_CELLS if step >= (1 - FINISH) * self.steps else CELLS, rng)
        features, shares, cells, counts, tables, noise = (t.to(self.device) for t in batch)
        keys, values = self.model.keys_and_values(features + self.model.position(self.model.grid[cells]))
        slots, log_attention = attend_to_sample(self.model, keys, values, counts, noise)
        logits = self.model.head(slots)  # (images, draws, slots, 19)

        # Every cost is (images, draws, true rows, slots). An empty row costs only its presence.
        rows = tables[:, None]
        present = rows[..., PRESENCE, None]
        masks = F.normalize((shares[..., :SLOTS] * counts[..., None]).transpose(1, 2), p=1, dim=2)[:, None]
        presence = F.softplus(logits[:, :, None, :, PRESENCE] * (1 - 2 * present))
        attributes = -rows[..., ATTRIBUTE_COLUMNS] @ log_probabilities(logits).transpose(2, 3)
        gaps = logits[:, :, None, :, POSITION].sigmoid() - rows[..., None, POSITION]
        attention = log_attention[-1] + EARLIER_WEIGHT * log_attention[-2]
        mask_weight = float(np.interp(step, (0, self.steps), MASK_WEIGHTS))
        costs = (
            PRESENCE_WEIGHT * presence
            + attributes
            + POSITION_WEIGHT * gaps.abs().sum(-1) * present
            - mask_weight * masks @ attention.transpose(2, 3)
        )
        loss = matched(costs).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        return {"matching": loss}

    def result(self) -> SlotAttention:
        return self.model

    def _batch(self, sampled: int, rng: np.random.Generator) -> tuple[Tensor, ...]:
        images = torch.from_numpy(rng.choice(len(self.tables), BATCH, p=self.scene_odds))
        cells, counts = sample_cells(self.odds[images], sampled, rng)
        flat = (images[:, None] * GRID**2 + cells).flatten()
        features, shares = (
            cached.flatten(0, 1).index_select(0, flat).float().view(*cells.shape, -1)
            for cached in (self.features, self.shares)
        )
        noise = torch.from_numpy(rng.standard_normal((BATCH, 1, SLOTS, WIDTH), np.float32))
        return features, shares, cells, counts, self.tables[images], noise
