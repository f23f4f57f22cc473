"""What both stages of the mask recipe feed on: jittered images, and masks on the encoder's grid."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.clevr.models.slot_attention import GRID
from sassy_ray.clevr.pretraining.examples import BACKGROUND
from sassy_ray.clevr.scenes.objects import IMAGE_SIZE
from sassy_ray.inputs.pixels import network_input

STRIDE = IMAGE_SIZE // GRID


def jittered(images: np.ndarray, rng: np.random.Generator) -> Tensor:
    """uint8 (n, height, width, 3) -> network input, with exposure, colour, sharpness and noise disturbed.

    Other renderers differ from ours in these ways. The ranges leave every colour's name unchanged.
    """

    def between(low: float, high: float, channels: int = 1) -> Tensor:
        return torch.from_numpy(rng.uniform(low, high, (len(images), 1, 1, channels))).float()

    x = torch.from_numpy(images) / 255
    x = x.mean(-1, keepdim=True).lerp(x, between(0.85, 1.15))
    x = 0.45 + (x - 0.45) * between(0.85, 1.15)
    x = x * between(0.9, 1.1) * between(0.98, 1.02, 3)
    blurred = F.avg_pool2d(x.permute(0, 3, 1, 2), 3, 1, 1, count_include_pad=False).permute(0, 2, 3, 1)
    x = x.lerp(blurred, between(-0.25, 0.35))
    x = x + torch.from_numpy(rng.standard_normal(x.shape, np.float32)) * between(0, 0.006)
    return network_input(x.clamp(0, 1))


def cell_shares(owners: np.ndarray) -> Tensor:
    """(n, height, width) -> how much of each cell each object and the background cover, (n, 11, cells)."""
    one_hot = torch.from_numpy(owners)[..., None] == torch.arange(BACKGROUND + 1, dtype=torch.uint8)
    # The padded convolutions centre cell i on pixel 4i, not on the middle of a 4x4 block.
    shares = F.avg_pool2d(one_hot.float().permute(0, 3, 1, 2), 5, STRIDE, 2, count_include_pad=False)
    return shares.flatten(2)
