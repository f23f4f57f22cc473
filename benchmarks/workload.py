"""Describes the work in a row of the paper's Table 3, and writes stand-in images to time it on."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from sassy_ray.clevr.datasets import PUBLISHED_COUNTS
from sassy_ray.config.presets import PAPER_COMPLICATIONS, PRESETS
from sassy_ray.data.splits import Splitting
from sassy_ray.study.complications import as_condition
from sassy_ray.study.settings import Training

CLASSES = 3
WIDTH, HEIGHT = 480, 320  # pixels, as in CLEVR-Hans
DISTINCT_PICTURES = 8  # which the files take in turn
GIVEN_SPLITS = Splitting(keep_leaks=True, trusts_given=True)  # as the paper's presets take them
GRAIN = 0.7  # the standard deviation of a picture's noise, in levels of 255


class SplitSizes(NamedTuple):
    """The number of images in each split."""

    train: int
    val: int
    test: int


@dataclass(frozen=True)
class Workload:
    """One architecture's trials: each of the paper's complications with every seed."""

    sizes: SplitSizes  # of the dataset
    seeds: tuple[int, ...]
    training: Training
    trials: int
    trained_images: int  # in one epoch of every trial
    edited_images: int  # those of them whose pixels a complication changes

    @classmethod
    def of(cls, sizes: SplitSizes, seeds: tuple[int, ...], training: Training) -> Self:
        """Count the images that the complications leave of a dataset with equal classes."""
        labels = np.arange(sizes.train) % CLASSES
        conditions = [as_condition(name) for name in PAPER_COMPLICATIONS]
        sets = [condition.training_set(labels, CLASSES, seed) for condition in conditions for seed in seeds]
        return cls(
            sizes,
            seeds,
            training,
            trials=len(sets),
            trained_images=sum(len(each) for each in sets),
            edited_images=sum(int(each.edited().sum()) for each in sets),
        )

    def epoch(self, train: int | None = None) -> SplitSizes:
        """Return the average epoch, or one of `train` images that trains and scores in that proportion."""
        train = train or round(self.trained_images / self.trials)
        share = train * self.trials / self.trained_images
        return SplitSizes(train, round(self.sizes.val * share), round(self.sizes.test * share))

    def repeats(self, epoch: SplitSizes) -> float:
        """Return how many such epochs make the whole workload."""
        return self.trained_images * self.training.epochs / epoch.train


def paper_workload() -> Workload:
    """Return a row at the paper's size, with its seeds and hyperparameters."""
    return Workload.of(SplitSizes(*PUBLISHED_COUNTS["clevr-hans3"]), PRESETS["paper"].seeds, Training())


def write_images(folder: Path, sizes: SplitSizes) -> None:
    """Write a dataset in the CLEVR-Hans layout, without scene graphs."""
    rng = np.random.default_rng(0)
    pictures = [_picture(rng) for _ in range(DISTINCT_PICTURES)]
    for split, count in sizes._asdict().items():
        (folder / split / "images").mkdir(parents=True)
        for index in range(count):
            name = f"CLEVR_Hans_classid_{index % CLASSES}_{index:06d}.png"
            (folder / split / "images" / name).write_bytes(pictures[index % DISTINCT_PICTURES])


def _picture(rng: np.random.Generator) -> bytes:
    """Return a PNG of smooth shading under a renderer's faint grain, which sets its time to decode."""
    patches = Image.fromarray(rng.integers(80, 160, (3, 4, 3), np.uint8))
    shading = np.asarray(patches.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
    grain = rng.normal(0, GRAIN, shading.shape)
    file = io.BytesIO()
    Image.fromarray((shading + grain).round().astype(np.uint8)).convert("RGBA").save(file, "PNG")
    return file.getvalue()
