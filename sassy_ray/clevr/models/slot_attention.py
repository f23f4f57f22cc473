"""Slot Attention for set prediction (Locatello et al. 2020): an image in, an object table out."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sassy_ray.clevr.scenes.objects import COLUMNS, FEATURES, POSITION, PRESENCE, SLOTS
from sassy_ray.models.weights import Weights

GRID = 32  # cells along each side of the encoded image
WIDTH = 64  # of a cell's features, and of a slot
ITERATIONS = 3  # of attention
EPSILON = 1e-8


def _mlp(hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(WIDTH, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class SlotAttention(nn.Module):
    """Takes 128x128 images to object tables.

    `encode` is the costly, deterministic half. `decode` is cheap, and depends on a draw: the noise that the
    slots start from.
    """

    grid: Tensor
    reinterpret_positions: Tensor

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, stride in ((3, 1), (WIDTH, 2), (WIDTH, 2), (WIDTH, 1)):
            layers += [nn.Conv2d(inputs, WIDTH, 5, stride, padding=2), nn.ReLU(inplace=True)]
        self.convolutions = nn.Sequential(*layers)
        self.position = nn.Linear(4, WIDTH)
        self.norm_cells = nn.LayerNorm(WIDTH)
        self.cell_mlp = _mlp(WIDTH, WIDTH)
        self.norm_inputs = nn.LayerNorm(WIDTH)
        self.key = nn.Linear(WIDTH, WIDTH)
        self.value = nn.Linear(WIDTH, WIDTH)

        self.mu = nn.Parameter(torch.randn(1, 1, WIDTH))
        self.sigma = nn.Parameter(torch.ones(1, 1, WIDTH))  # not a logarithm, and may be negative
        self.norm_slots = nn.LayerNorm(WIDTH)
        self.query = nn.Linear(WIDTH, WIDTH)
        self.gru = nn.GRUCell(WIDTH, WIDTH)
        self.norm_mlp = nn.LayerNorm(WIDTH)
        self.slot_mlp = _mlp(2 * WIDTH, WIDTH)
        self.head = _mlp(WIDTH, FEATURES)

        steps = torch.linspace(0, 1, GRID)
        cells = torch.cartesian_prod(steps, steps)
        self.register_buffer("grid", torch.cat([cells, 1 - cells], 1), persistent=False)
        # The published weights were trained with the position table reshaped where it should be transposed.
        # Ours were not, so this is saved with the weights.
        self.register_buffer("reinterpret_positions", torch.tensor(False))

    def positions(self) -> Tensor:
        """Return the position embedding of each cell, (1024, 64)."""
        table = self.position(self.grid)
        return torch.where(self.reinterpret_positions, table.view(WIDTH, -1).T, table)

    def keys_and_values(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Turn (images, cells, 64) features, with positions added, into keys and values of that shape."""
        inputs = self.norm_inputs(self.cell_mlp(self.norm_cells(cells)))
        return self.key(inputs), self.value(inputs)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Turn images, (images, 3, 128, 128) in [-1, 1], into keys and values, each (images, 1024, 64)."""
        cells = self.convolutions(images).flatten(2).transpose(1, 2)
        return self.keys_and_values(cells + self.positions())

    def attend(self, keys: Tensor, values: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Run the slots from standard normal `noise`, (images, draws, 10, 64).

        Returns the slots, shaped like the noise, and the last attention, (images, draws, 10, cells).
        """
        images, draws = noise.shape[:2]
        slots = (self.mu + self.sigma * noise).view(-1, WIDTH)
        for _ in range(ITERATIONS):
            queries = self.query(self.norm_slots(slots)).view(images, -1, WIDTH) * WIDTH**-0.5
            scores = (queries @ keys.transpose(1, 2)).view(images, draws, SLOTS, -1)
            attention = scores.softmax(2) + EPSILON
            weights = attention.flatten(1, 2)
            updates = weights @ values / weights.sum(2, keepdim=True)
            slots = self.gru(updates.view(-1, WIDTH), slots)
            slots = slots + self.slot_mlp(self.norm_mlp(slots))
        return slots.view(noise.shape), attention

    def decode(self, keys: Tensor, values: Tensor, noise: Tensor) -> Tensor:
        """Return a table for each image and draw, (images, draws, 10, 19), every value in [0, 1]."""
        slots, _ = self.attend(keys, values, noise)
        return self.head(slots).sigmoid()

    def forward(self, images: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return the tables, (images, 10, 19), from one draw: `noise`, (images, 10, 64), or a fresh one."""
        if noise is None:
            noise = torch.randn(len(images), SLOTS, WIDTH, device=images.device)
        keys, values = self.encode(images)
        return self.decode(keys, values, noise[:, None])[:, 0]


def load_slot_attention(weights: Weights) -> SlotAttention:
    """Build a frozen Slot Attention with these weights."""
    with torch.random.fork_rng(devices=[]):
        model = SlotAttention()
    model.load_state_dict(weights.load())
    model.convolutions.to(memory_format=torch.channels_last)
    return model.requires_grad_(False).eval()


def binarise(tables: Tensor) -> Tensor:
    """Make each attribute one-hot, and zero the rows that hold no object. Presence and position are kept."""
    parts = [tables[..., : POSITION.stop]]
    for columns in COLUMNS.values():
        scores = tables[..., columns]
        parts.append(F.one_hot(scores.argmax(-1), scores.shape[-1]))
    is_present = tables[..., PRESENCE, None] >= 0.5
    return torch.cat(parts, -1) * is_present
