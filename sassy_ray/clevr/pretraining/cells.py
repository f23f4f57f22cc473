"""The inputs of both stages of the mask recipe: jittered images, and masks on the encoder's grid."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sassy_ray.clevr.models.slot_attention import GRID
from sassy_ray.clevr.pretraining.examples import BACKGROUND
from sassy_ray.clevr.scenes.objects import IMAGE_SIZE
from sassy_ray.inputs.pixels import network_input

STRIDE = IMAGE_SIZE // GRID  # pixels from one cell to the next
MID_GRAY = 0.45  # which a change of contrast leaves as it is


def jittered(images: np.ndarray, rng: np.random.Generator) -> Tensor:
    """Turn uint8 images, (n, height, width, 3), into network input that varies as renderers do.

    The ranges are narrow enough to leave every colour's name unchanged.
    """

    def between(low: float, high: float, channels: int = 1) -> Tensor:
        return torch.from_numpy(rng.uniform(low, high, (len(images), 1, 1, channels))).float()

    saturation = between(0.85, 1.15)
    contrast = between(0.85, 1.15)
    exposure = between(0.9, 1.1)
    tint = between(0.98, 1.02, channels=3)
    blur = between(-0.25, 0.35)  # below zero it sharpens
    noise = torch.from_numpy(rng.standard_normal(images.shape, np.float32))
    noise_strength = between(0, 0.006)

    pixels = torch.from_numpy(images) / 255
    gray = pixels.mean(-1, keepdim=True)
    pixels = gray.lerp(pixels, saturation)
    pixels = MID_GRAY + (pixels - MID_GRAY) * contrast
    pixels = pixels * exposure * tint
    pixels = pixels.lerp(_blurred(pixels), blur)
    pixels = pixels + noise * noise_strength
    return network_input(pixels.clamp(0, 1))


def _blurred(pixels: Tensor) -> Tensor:
    channels_first = pixels.permute(0, 3, 1, 2)
    blurred = F.avg_pool2d(channels_first, kernel_size=3, stride=1, padding=1, count_include_pad=False)
    return blurred.permute(0, 2, 3, 1)


def cell_shares(owners: np.ndarray) -> Tensor:
    """Return how much of each cell each object and the background cover, (n, 11, cells).

    `owners`, (n, height, width), gives the table row that each pixel shows.
    """
    one_hot = torch.from_numpy(owners)[..., None] == torch.arange(BACKGROUND + 1, dtype=torch.uint8)
    masks = one_hot.float().permute(0, 3, 1, 2)
    # The padded convolutions centre cell i on pixel 4i, not on the middle of a 4x4 block.
    shares = F.avg_pool2d(masks, kernel_size=5, stride=STRIDE, padding=2, count_include_pad=False)
    return shares.flatten(2)
