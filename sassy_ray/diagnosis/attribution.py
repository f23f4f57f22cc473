"""Maps the parts of an image that made a model give one class and not another, by covering each in turn.

This is occlusion. It only calls the model, so it suits any network, and measures what the model really does.
"""

import numpy as np
import torch
from torch import nn

from sassy_ray.data.arrays import in_batches
from sassy_ray.inputs.pixels import network_input

SPOTS = 6  # along a side
OPAQUE_RADIUS = 0.1  # of a cover, as a share of the image's side
RADIUS = 0.22  # at which it has faded away. A sharp edge would itself be something new to the model.
SMALLEST_FALL = 1e-3  # in the log odds. Less may be rounding, which must not be scaled up into a map.
BATCH_PIXELS = 12 * 128**2  # in the covered images that the model is given at once


def occlusion_map(
    model: nn.Module, image: np.ndarray, label: int, rival: int, cover: np.ndarray | None
) -> np.ndarray:
    """Return how much each spot speaks for `label` against `rival`, as (SPOTS, SPOTS) values from 0 to 1.

    The image and the cover are (size, size, 3) in [0, 1]. With no cover, the image's mean colour serves.
    A spot counts by how far the odds fall when it is covered. Covering anything moves them a little, so a
    fall counts only as far as it exceeds the median. The map is all zeros if none does.
    """
    if cover is None:
        cover = image.mean((0, 1))
    opacities = _opacities(len(image))
    (uncovered,) = _log_odds(model, image[None], label, rival)
    falls = []
    for some in in_batches(opacities[..., None], max(1, BATCH_PIXELS // len(image) ** 2)):
        covered = _log_odds(model, image + some * (cover - image), label, rival)
        falls += [uncovered - each for each in covered]

    finite = np.nan_to_num(falls, posinf=0, neginf=0)
    excess = (finite - max(np.median(finite), 0)).clip(min=0)
    if excess.max() < SMALLEST_FALL:
        return np.zeros((SPOTS, SPOTS))
    return (excess / excess.max()).reshape(SPOTS, SPOTS)


def _opacities(size: int) -> np.ndarray:
    """Return a soft disc on each spot, row by row, as (spots, size, size) values from 0 to 1."""
    pixels = (np.arange(size) + 0.5) / size
    centres = (np.arange(SPOTS) + 0.5) / SPOTS
    offsets = pixels - centres[:, None]
    distances = np.array([np.hypot(down[:, None], across) for down in offsets for across in offsets])
    return ((RADIUS - distances) / (RADIUS - OPAQUE_RADIUS)).clip(0, 1).astype(np.float32)


@torch.no_grad()
def _log_odds(model: nn.Module, images: np.ndarray, label: int, rival: int) -> list[float]:
    logits = model(network_input(torch.from_numpy(images).float()))
    return (logits[:, label] - logits[:, rival]).tolist()
