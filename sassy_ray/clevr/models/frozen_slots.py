"""Frozen Slot Attention as part of a trained model, so that the model can predict on new images."""

import torch
from torch import Tensor, nn

from sassy_ray.clevr.models.slot_attention import WIDTH, SlotAttention, binarise
from sassy_ray.clevr.scenes.objects import SLOTS
from sassy_ray.common.seeding import stream
from sassy_ray.models.weights import Weights


class FrozenSlots(nn.Module):
    """Takes images to object tables, binarised unless `is_soft`. Training reads the slot bank instead."""

    noise: Tensor

    def __init__(self, seed: int, weights: Weights | None = None, is_soft: bool = False) -> None:
        super().__init__()
        self.is_soft = is_soft
        self.slot_attention = SlotAttention().requires_grad_(False)
        if weights:
            self.slot_attention.load_state_dict(weights.load())
        # One draw for all images, so that an image's answer does not depend on its neighbours.
        noise = stream(seed, "slots", "predict").standard_normal((1, SLOTS, WIDTH), "float32")
        self.register_buffer("noise", torch.from_numpy(noise))

    def forward(self, images: Tensor) -> Tensor:
        tables = self.slot_attention(images, self.noise.expand(len(images), -1, -1))
        return tables if self.is_soft else binarise(tables)
