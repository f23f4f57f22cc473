"""Shows a frozen module some fixed images, to record what it computes."""

import numpy as np
import torch
from torch import Tensor, nn

from sassy_ray.common.seeding import stream

GRAINS = (1, 2, 4, 16, 64)  # of the random images: how many patches of colour lie along a side
SUMS = 2  # that are kept of each image's features


@torch.no_grad()
def behaviour_of(module: nn.Module, size: int) -> list[float]:
    """Return a few randomly weighted sums of a module's features for each of the fixed images."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        features = module(probe_images(size)).flatten(1).float().nan_to_num(0, 0, 0).numpy()
    weights = stream(0, "probe weights").standard_normal((SUMS, features.shape[1]))
    return (features[:, None] * weights).sum(axis=2).ravel().tolist()


def probe_images(size: int) -> Tensor:
    """Return a dark, a light and a grey image, and patches of random colours from coarse to fine."""
    rng = stream(0, "probe images")
    shape = (3, size, size)
    images = [rng.uniform(-1, -0.8, shape), rng.uniform(0.8, 1, shape), rng.uniform(-0.1, 0.1, shape)]
    for grain in GRAINS:
        patch = np.arange(size) * grain // size  # of each row, and of each column
        images.append(rng.uniform(-1, 1, (3, grain, grain))[:, patch][:, :, patch])
    return torch.tensor(np.array(images), dtype=torch.float32)
