"""What the built-in complications beyond the paper's do."""

import colorsys
from functools import partial

import numpy as np

from sassy_ray.models import weights
from sassy_ray.study.training_set import Grouping, TrainingSet


def add_gaussian_noise(train: TrainingSet, sigma: float, rng: np.random.Generator) -> TrainingSet:
    return train.edit(np.ones(len(train), bool), partial(_with_noise, sigma), rng)


def blur(train: TrainingSet, sigma: float, rng: np.random.Generator) -> TrainingSet:
    return train.edit(np.ones(len(train), bool), partial(_blurred, sigma), rng)


def attack(train: TrainingSet, bound: float, rng: np.random.Generator) -> TrainingSet:
    return train.edit(np.ones(len(train), bool), partial(_attacked, weights.ATTACKED, bound), rng)


def relabel_evenly(train: TrainingSet, share: float, rng: np.random.Generator) -> TrainingSet:
    mask = train.pick(share, rng)
    return train.relabel(
        mask, (train.true_labels + rng.integers(1, train.classes, len(train))) % train.classes
    )


def thin_to_a_tail(train: TrainingSet, last: float, rng: np.random.Generator) -> TrainingSet:
    """Class k keeps `last ** (k / (classes - 1))` of its images, and at least one."""
    sizes = np.bincount(train.true_labels, minlength=train.classes)
    kept = np.maximum(1, np.floor(sizes * last ** np.linspace(0, 1, train.classes) + 0.5))
    return train.keep(_turns(train.true_labels, rng) < kept[train.true_labels])


def plant_a_shortcut(images: TrainingSet, share: float, rng: np.random.Generator) -> TrainingSet:
    """Each image gets a class's mark: its own in `share` of train and val, and by turns any in test."""
    labels, classes = images.true_labels, images.classes
    if images.split == "test":
        marks = (labels + _turns(labels, rng)) % classes
    else:
        marks = (labels + ~images.pick(share, rng) * rng.integers(1, classes, len(images))) % classes
    for mark in np.unique(marks):
        images = images.edit(marks == mark, partial(_marked, int(mark)), rng)
    values = np.zeros(images.rows.max() + 1, np.int64)
    values[images.rows] = marks != labels
    return images.regrouped(Grouping(values, ("own mark", "another's mark"), tells_true_class=True))


def _turns(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each image's place in a random order of its class."""
    order, turns = np.lexsort((rng.random(len(labels)), labels)), np.empty(len(labels), np.int64)
    turns[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return turns


def _with_noise(sigma: float, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (image + np.float32(sigma) * rng.standard_normal(image.shape, np.float32)).clip(0, 1)


def _blurred(sigma: float, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(image, sigma * len(image), axes=(0, 1)).clip(0, 1)


def _attacked(
    target: weights.Weights, bound: float, image: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    from sassy_ray.models.attack import perturbed

    return perturbed(target, bound, image)


def _marked(mark: int, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A square of a quarter of the side, near the top left. The golden ratio keeps classes' hues apart."""
    marked, place = image.copy(), slice(len(image) // 16, len(image) // 16 + max(1, len(image) // 4))
    marked[place, place] = colorsys.hsv_to_rgb(mark * 0.618034 % 1, 1, 1 - mark // 8 % 3 / 4)
    return marked
