"""Finds which pixels of an image made a model give its answer."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import nn
from torch.nn import functional as F

from sassy_ray.inputs.pixels import network_input

INTEGRATION_STEPS = 8  # from a gray image to the real one
GRID_SIZE = 16  # cells along a side


def pixel_attributions(model: nn.Module, image: np.ndarray, label: int) -> np.ndarray:
    """Return how much each pixel counts towards a class's probability, as (size, size) values up to 1.

    They are Captum's integrated gradients, smoothed. The image is (size, size, 3) in [0, 1].
    """
    from captum.attr import IntegratedGradients

    inputs = network_input(torch.from_numpy(image[None])).contiguous()
    method = IntegratedGradients(lambda images: model(images).softmax(1))
    gradients = method.attribute(inputs, target=label, n_steps=INTEGRATION_STEPS, internal_batch_size=2)
    magnitudes = gradients[0].abs().sum(0).detach().numpy()
    smoothed = gaussian_filter(magnitudes, len(image) / 40)
    return smoothed / max(smoothed.max(), 1e-30)


def on_grid(attributions: np.ndarray) -> list[list[float]]:
    """Average the attributions over the cells of a coarse grid, to print them."""
    cells = F.adaptive_avg_pool2d(torch.from_numpy(attributions)[None].double(), GRID_SIZE)[0]
    return cells.round(decimals=3).tolist()
