"""Adversarial noise against the paper's ImageNet ResNet18: a small change that moves an image's features far.

It takes two steps of projected gradient ascent on their squared distance from the clean image's features, so
it needs no label. A change is a whole number of levels for each value, which makes it small to cache.
"""

import hashlib
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from sassy_ray.common.cache import atomic, cache_dir, digest
from sassy_ray.common.seeding import stream
from sassy_ray.models.resnet import ResNet18
from sassy_ray.models.weights import Weights

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
LEVELS = 4  # between no change and the bound
STEPS = 2
LEVELS_PER_STEP = 3


def perturbed(target: Weights, bound: float, image: np.ndarray) -> np.ndarray:
    """Return a (size, size, 3) image with no value moved by more than `bound`. Each is attacked only once."""
    key = digest(target.digest, bound, hashlib.sha256(image.tobytes()).hexdigest())
    file = cache_dir() / "attacks" / f"{key[:32]}.npy"
    try:
        levels = np.load(file)
    except (OSError, ValueError, EOFError):
        levels = _attack(target, bound, image, stream(0, key))
        with atomic(file) as scratch:
            np.save(scratch, levels)
    return (image + np.float32(bound / LEVELS) * levels).clip(0, 1)


def features(target: Weights, image: Tensor) -> Tensor:
    """Return the attacked network's features for a (size, size, 3) image in [0, 1]."""
    normalised = (image - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    return _network(target)(normalised[None].permute(0, 3, 1, 2))


@cache
def _network(target: Weights) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        model = ResNet18(1)
    model.fc = nn.Identity()
    model.load_state_dict(target.load())
    return model.eval().requires_grad_(False)


@torch.enable_grad()
def _attack(target: Weights, bound: float, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the change to each value of an image, in levels."""
    pixels = torch.from_numpy(image)
    clean = features(target, pixels)
    # It starts one level away, because the distance has no gradient at no change.
    levels = torch.from_numpy(rng.choice([-1.0, 1.0], image.shape)).float()
    for _ in range(STEPS):
        levels.requires_grad_()
        changed = (pixels + bound / LEVELS * levels).clamp(0, 1)
        distance = (features(target, changed) - clean).square().sum()
        (gradient,) = torch.autograd.grad(distance, levels)
        levels = (levels.detach() + LEVELS_PER_STEP * gradient.sign()).clamp(-LEVELS, LEVELS)
    return levels.numpy().astype(np.int8)
