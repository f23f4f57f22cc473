"""Frozen Slot Attention as part of a trained model, so that the model can predict on new images."""

import numpy as np
import torch
from torch import Tensor, nn

from sassy_ray.clevr.models.slot_attention import WIDTH, SlotAttention, binarise
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.common.seeding import stream
from sassy_ray.models.weights import Weights


def fixed_noise(seed: int, draws: int) -> np.ndarray:
    """Return noise, (draws, 10, 64), for all images alike, so that no answer depends on an image's place."""
    return stream(seed, "slots", "predict").standard_normal((draws, SLOTS, WIDTH), np.float32)


class FrozenSlots(nn.Module):
    """Takes images to object tables, binarised unless `is_soft`. Training reads the slot bank instead.

    It gives (images, 10, 19) for one draw, and (images, draws, 10, 19) for several.
    """

    noise: Tensor

    def __init__(
        self, seed: int, weights: Weights | None = None, is_soft: bool = False, draws: int = 1
    ) -> None:
        super().__init__()
        self.is_soft = is_soft
        self.slot_attention = SlotAttention().requires_grad_(False)
        if weights:
            self.slot_attention.load_state_dict(weights.load())
        self.register_buffer("noise", torch.from_numpy(fixed_noise(seed, draws)))

    def forward(self, images: Tensor) -> Tensor:
        keys, values = self.slot_attention.encode(images)
        noise = self.noise.expand(len(images), -1, -1, -1)
        tables = self.slot_attention.decode(keys, values, noise).squeeze(1)
        return tables if self.is_soft else binarise(tables)
