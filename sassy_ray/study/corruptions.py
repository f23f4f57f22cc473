"""The built-in complications: the paper's five, and six more that users' data suffers from."""

import colorsys
from functools import partial

import numpy as np
from numpy.random import Generator

from sassy_ray.common.errors import InputError
from sassy_ray.data.fixes import NO_LABEL
from sassy_ray.data.layout import SPLITS
from sassy_ray.models import imagenet
from sassy_ray.models.weights import Weights
from sassy_ray.study.complications import ADVERSARIAL, BASE, COMPLICATIONS, Complication
from sassy_ray.study.training_set import Grouping, TrainingSet

GOLDEN_RATIO = 0.618034  # steps of it round the colour wheel keep any number of hues apart


def _unchanged(train: TrainingSet, strength: float, rng: Generator) -> TrainingSet:
    return train


def _noise(train: TrainingSet, share: float, rng: Generator) -> TrainingSet:
    return train.edit(train.pick(share, rng), _multiplied_by_noise, rng)


def _skew(train: TrainingSet, share: float, rng: Generator) -> TrainingSet:
    """Thin class 1, as the paper does. Refuse if that is so large a class that the data gets more even."""
    skewed = train.keep(train.pick(share, rng) | (train.true_labels != 1))
    keeps_class = (skewed.true_labels == 1).any()
    if train.split == "train" and keeps_class and _imbalance(skewed) < _imbalance(train):
        raise InputError(
            "skew thins class 1, which is the largest here, and so would make the classes more even. "
            "Use long_tail in its place, which thins classes by their size."
        )
    return skewed


def _imbalance(images: TrainingSet) -> float:
    """Return the size of the largest class over that of the smallest."""
    _, sizes = np.unique(images.true_labels, return_counts=True)
    return sizes.max() / sizes.min()


def _small(train: TrainingSet, share: float, rng: Generator) -> TrainingSet:
    return train.keep(train.pick(share, rng))


def _mislabel(train: TrainingSet, share: float, rng: Generator) -> TrainingSet:
    return train.relabel(train.pick(share, rng), (train.true_labels + 1) % train.classes)


def _gaussian(train: TrainingSet, sigma: float, rng: Generator) -> TrainingSet:
    return train.edit(_all(train), partial(_with_gaussian_noise, sigma), rng)


def _blur(train: TrainingSet, sigma: float, rng: Generator) -> TrainingSet:
    return train.edit(_all(train), partial(_blurred, sigma), rng)


def _adversarial(train: TrainingSet, bound: float, rng: Generator) -> TrainingSet:
    return train.edit(_all(train), partial(_attacked, imagenet.ATTACKED, bound), rng)


def _symmetric(train: TrainingSet, share: float, rng: Generator) -> TrainingSet:
    """Give a share of the images another class's label, each other class being as likely."""
    mask = train.pick(share, rng)
    shifts = rng.integers(1, train.classes, len(train))
    return train.relabel(mask, (train.true_labels + shifts) % train.classes)


def _long_tail(images: TrainingSet, last_share: float, rng: Generator) -> TrainingSet:
    """Thin the classes geometrically by size, from all of the largest to `last_share` of the smallest.

    Each keeps at least one image. Of equal classes, the later is thinned more.
    """
    sizes = np.bincount(images.true_labels, minlength=images.classes)
    train_sizes = sizes
    if images.dataset and images.split != "train":  # the same classes must be rare in all that is fitted
        train_labels = images.dataset.fixed_train_labels()
        train_sizes = np.bincount(train_labels[train_labels != NO_LABEL], minlength=images.classes)
    by_size = np.argsort(-train_sizes, kind="stable")[: np.count_nonzero(train_sizes)]
    shares = np.full(images.classes, last_share, float)
    shares[by_size] = last_share ** np.linspace(0, 1, len(by_size))
    kept = np.maximum(1, np.floor(sizes * shares + 0.5))
    return images.keep(_random_ranks(images.true_labels, rng) < kept[images.true_labels])


def _shortcut(images: TrainingSet, share: float, rng: Generator) -> TrainingSet:
    """Put a class's mark on every image: its own on `share` of train and val, and each equally on test."""
    labels = images.true_labels
    if images.split == "test":
        shifts = _random_ranks(labels, rng)
    else:
        has_own_mark = images.pick(share, rng)
        shifts = np.where(has_own_mark, 0, rng.integers(1, images.classes, len(images)))
    marks = (labels + shifts) % images.classes

    for mark in np.unique(marks):
        images = images.edit(marks == mark, partial(_marked, int(mark)), rng)
    groups = np.zeros(images.rows.max() + 1, np.int64)
    groups[images.rows] = marks != labels
    return images.regrouped(Grouping(groups, ("own mark", "another's mark"), tells_true_class=True))


def _all(train: TrainingSet) -> np.ndarray:
    return np.ones(len(train), bool)


def _random_ranks(labels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return each image's rank, from 0, in a random order of its class."""
    order = np.lexsort((rng.random(len(labels)), labels))
    class_starts = np.searchsorted(labels[order], labels[order])
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - class_starts
    return ranks


def _multiplied_by_noise(image: np.ndarray, rng: Generator) -> np.ndarray:
    return image * rng.random(image.shape, np.float32)


def _with_gaussian_noise(sigma: float, image: np.ndarray, rng: Generator) -> np.ndarray:
    return (image + np.float32(sigma) * rng.standard_normal(image.shape, np.float32)).clip(0, 1)


def _blurred(sigma: float, image: np.ndarray, rng: Generator) -> np.ndarray:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(image, sigma * len(image), axes=(0, 1)).clip(0, 1)


def _attacked(target: Weights, bound: float, image: np.ndarray, rng: Generator) -> np.ndarray:
    from sassy_ray.models.attack import perturbed

    return perturbed(target, bound, image)


def _marked(mark: int, image: np.ndarray, rng: Generator) -> np.ndarray:
    """Paint a square of the mark's colour near the top left, a quarter of the image's side across."""
    start = len(image) // 16
    square = slice(start, start + max(1, len(image) // 4))
    hue = mark * GOLDEN_RATIO % 1
    brightness = 1 - (mark // 8 % 3) / 4  # every eight marks, one of three levels
    marked = image.copy()
    marked[square, square] = colorsys.hsv_to_rgb(hue, 1, brightness)
    return marked


confounder = Complication(BASE, _unchanged, title="Confounder (base)", strength=1, limits=(1, 1))
noise = Complication("noise", _noise, title="Noise", meaning="share of images noised")
skew = Complication("skew", _skew, title="Skew", meaning="share of class 1 kept", removes_images=True)
small = Complication("small", _small, title="Small", meaning="share of images kept", removes_images=True)
mislabel = Complication("mislabel", _mislabel, title="Mislabel", meaning="share of images mislabelled")

gaussian = Complication(
    "gaussian", _gaussian, title="Gaussian noise", strength=0.1, meaning="standard deviation of the noise"
)
blur = Complication(
    "blur",
    _blur,
    title="Blur",
    strength=0.02,
    limits=(0, 0.25),
    meaning="standard deviation, as a share of the side",
    ignores_seed=True,
)
symmetric = Complication(
    "symmetric", _symmetric, title="Wrong labels", strength=0.2, meaning="share of labels wrong"
)
long_tail = Complication(
    "long_tail",
    _long_tail,
    title="Long tail",
    strength=0.1,
    meaning="share of the smallest class kept",
    removes_images=True,
    algorithm_version=2,  # 1 thinned the classes in the order of their names
)
shortcut = Complication(
    "shortcut",
    _shortcut,
    title="Planted shortcut",
    strength=0.95,
    meaning="share with their own class's mark",
    splits=SPLITS,
)
adversarial = Complication(
    ADVERSARIAL,
    _adversarial,
    title="Adversarial against ResNet18",
    strength=0.03,
    meaning="largest change of a value",
    ignores_seed=True,
)

# A report sets the paper's five beside its figures by their names, so no user's complication may take one.
for complication in (confounder, noise, skew, small, mislabel):
    COMPLICATIONS.register(complication.name, complication, reserved=True)
for complication in (gaussian, blur, symmetric, long_tail, shortcut, adversarial):
    COMPLICATIONS.register(complication.name, complication)
