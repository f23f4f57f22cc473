"""Gathers the images that slices are looked for in, with a model's answers and all that is known of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from sassy_ray.analysis.statistics import at_chance
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import stream
from sassy_ray.data.arrays import in_batches
from sassy_ray.data.dataset import Split
from sassy_ray.data.disk_array import LargeArray, joined
from sassy_ray.data.layout import SPLITS
from sassy_ray.diagnosis.class_scores import membership
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.diagnosis.slices.candidates import (
    AT_ONCE,
    Candidate,
    cluster_candidates,
    principal_components,
    trait_candidates,
)
from sassy_ray.diagnosis.slices.image_facts import ImageFacts
from sassy_ray.diagnosis.slices.search import Outcomes
from sassy_ray.diagnosis.slices.traits import Trait, pixel_traits
from sassy_ray.runs import backbones
from sassy_ray.runs.records import Record, read_records
from sassy_ray.study.training_set import TrainingSet
from sassy_ray.study.trial import Trial

MOST_TRAIN_IMAGES = 10_000  # a larger train split is sampled
PROBE_FOLDS = 5
THUMBNAIL_SIDE = 8  # pixels, of the images that stand in for features where a model has no backbone


class Part(NamedTuple):
    """Images of one split, as one trial had them."""

    finished: FinishedTrial
    chosen: TrainingSet
    indices: np.ndarray  # among the chosen
    answers: dict[int, np.ndarray]  # the class that each seed gave each image. Empty for train.

    @property
    def rows(self) -> np.ndarray:
        return self.chosen.rows[self.indices]

    @property
    def stored(self) -> Split:
        """The columns of the whole split."""
        return self.finished.data.split(self.chosen.split)

    def images(self) -> Iterator[np.ndarray]:
        """Yield the images as the complication left them."""
        stored = self.finished.data.images(self.chosen.split, self.finished.spec.training.image_size)
        return (self.chosen.image(stored, row) for row in self.rows)


@dataclass(frozen=True)
class Pool:
    """A model's train, val and test images, or with folds those that each fold tests, one after another."""

    parts: list[Part]
    facts: ImageFacts | None

    @cached_property
    def names(self) -> np.ndarray:
        return np.concatenate([part.stored.names[part.rows] for part in self.parts])

    @cached_property
    def labels(self) -> np.ndarray:
        return np.concatenate([part.chosen.labels[part.indices] for part in self.parts])

    @cached_property
    def units(self) -> np.ndarray:
        return np.concatenate([part.stored.units[part.rows] for part in self.parts])

    @cached_property
    def is_test(self) -> np.ndarray:
        return np.concatenate([np.full(len(part.rows), part.chosen.split == "test") for part in self.parts])

    @property
    def is_fitted(self) -> np.ndarray:
        """The images that set a number's cuts and the clusters' centres."""
        return self.is_test if self.is_test.all() else ~self.is_test

    @property
    def seeds(self) -> list[int]:
        """Those whose answers on test are used."""
        return sorted({seed for part in self.parts if part.chosen.split == "test" for seed in part.answers})

    @cached_property
    def traits(self) -> list[Trait]:
        traits = pixel_traits(image for part in self.parts for image in part.images())
        if self.facts is None:
            return traits
        source_splits = np.concatenate([part.stored.source_splits[part.rows] for part in self.parts])
        return self.facts.traits(list(zip(source_splits.tolist(), self.names.tolist(), strict=True))) + traits

    @cached_property
    def components(self) -> np.ndarray:
        batches = (batch for part in self.parts for batch in in_batches(_features(part), AT_ONCE))
        return principal_components(joined(batches, len(self.labels)), self.is_fitted)

    @cached_property
    def answers(self) -> list[np.ndarray]:
        """Each part's answers, as (seeds, images). Where the model gave none, a linear probe's stand in."""
        if self.is_test.all():
            return [np.stack(list(part.answers.values())) for part in self.parts]
        known = ~self.is_test
        by_probe = np.zeros(len(known), int)
        by_probe[known] = probe_answers(self.components[known], self.labels[known], self.units[known])
        return [
            np.stack(list(part.answers.values()) or [of_probe])
            for part, of_probe in zip(self.parts, self._by_part(by_probe), strict=True)
        ]

    @cached_property
    def outcomes(self) -> Outcomes:
        pairs = zip(self.answers, self._by_part(self.labels), strict=True)
        right = np.concatenate([(answers == labels).mean(0) for answers, labels in pairs])
        return Outcomes(self.labels, self.units, right, self.is_test)

    @property
    def is_guesswork(self) -> bool:
        """Whether the answers are no better than chance, on train and on val or else on the folds.

        A model that guesses by an image's looks is weak in some slice of every class, which tells nothing.
        """
        answers = np.concatenate([of_part[0] for of_part in self.answers])
        splits = np.concatenate([np.full(len(part.rows), part.chosen.split) for part in self.parts])
        for split in np.unique(splits[self.is_fitted]):
            images = np.flatnonzero(splits == split)
            one_of_each_unit = images[np.unique(self.units[images], return_index=True)[1]]
            if not at_chance(self.labels[one_of_each_unit], answers[one_of_each_unit]):
                return False
        return True

    def candidates(self) -> list[Candidate]:
        """Propose slices from the traits and the clusters."""
        of_traits = [each for trait in self.traits for each in trait_candidates(trait, self.is_fitted)]
        return [*of_traits, *cluster_candidates(self.components, self.labels, self.is_fitted)]

    def answers_on(self, images: np.ndarray) -> np.ndarray:
        """Return every seed's answers on some of the images, all in one array."""
        is_wanted = self._by_part(np.isin(np.arange(len(self.labels)), images))
        pairs = zip(self.answers, is_wanted, strict=True)
        return np.concatenate([answers[:, mask].ravel() for answers, mask in pairs])

    def image(self, index: int) -> np.ndarray:
        """Return one image, as (size, size, 3) in [0, 1]."""
        for part in self.parts:
            if index < len(part.rows):
                return part.finished.images(part.chosen.split, part.rows[[index]])[0]
            index -= len(part.rows)
        raise IndexError(index)

    def _by_part(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum([len(part.rows) for part in self.parts])[:-1])


def gather(finished: FinishedTrial, facts: ImageFacts | None) -> Pool:
    """Pool a trial with the other seeds and folds of its model under its complication."""
    trial = finished.trial
    alike = [each for each in finished.manifest.trials if each[:2] == trial[:2]]
    records = dict(read_records(finished.storage, alike))
    if trial not in records:
        raise InputError(f"{trial} has no sound record. Run the sweep's command again to train it.")
    finished.require_data()
    if trial.fold is None:
        return Pool([_part(finished, split, records) for split in SPLITS], facts)

    first_of_fold: dict[int | None, Trial] = {}
    for each in records:
        first_of_fold.setdefault(each.fold, each)
    folds = [replace(finished, trial=each) for each in first_of_fold.values()]
    return Pool([_part(fold, "test", records) for fold in folds], facts)


def _part(finished: FinishedTrial, split: str, records: dict[Trial, Record]) -> Part:
    """Take a split, with the answers of each seed that was shown the very same images."""
    chosen = finished.spec.chosen(split)
    indices = np.arange(len(chosen))
    if split == "train":
        sample = np.sort(stream(0, "slices").permutation(indices)[:MOST_TRAIN_IMAGES])
        return Part(finished, chosen, sample, {})

    is_wanted = (pc.field("selection") == finished.manifest.settings.select) & (pc.field("split") == split)
    answers = {}
    for trial, record in records.items():
        if trial.fold != finished.trial.fold or (chosen.edits and trial != finished.trial):
            continue
        rows = record.predictions.filter(is_wanted)
        if rows["image"].to_pylist() == chosen.names.tolist():  # a method may have trained on part of val
            answers[trial.seed] = rows["prediction"].to_numpy()
    if split == "test" and not answers:
        raise InputError(f"{finished.trial} was tested on other images than the cache has for its run.")
    return Part(finished, chosen, indices, answers)


def _features(part: Part) -> LargeArray:
    """Return what the backbone gives before any training, or tiny pictures if there is no such backbone.

    A trained network's features would cluster by its answers, and so only say that its mistakes are wrong.
    """
    finished = part.finished
    architecture = finished.architecture
    info = finished.manifest.models[finished.trial.model]
    if info.backbone is None or not info.features:
        return np.array([_tiny(image) for image in part.images()])

    untrained = replace(finished, given_architecture=replace(architecture, frozen=True))
    if not info.backbone.is_cached:
        backbones.recover(finished.storage, info.backbone)
    return untrained.features(part.chosen.split, part.indices)


def _tiny(image: np.ndarray) -> np.ndarray:
    picture = Image.fromarray((image * 255).round().astype(np.uint8))
    return np.asarray(picture.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX), float).ravel()


def probe_answers(components: np.ndarray, labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Classify each image by a linear model that saw none of its unit, and weighs the classes equally."""
    distinct, unit_of_image = np.unique(units, return_inverse=True)
    fold_of_image = stream(0, "probe").permutation(len(distinct))[unit_of_image] % PROBE_FOLDS
    answers = np.zeros_like(labels)
    for fold in np.unique(fold_of_image):
        is_held_out = fold_of_image == fold
        if len(np.unique(labels[~is_held_out])) >= 2:
            answers[is_held_out] = ridge_answers(
                components[~is_held_out], labels[~is_held_out], components[is_held_out]
            )
    return answers


def ridge_answers(known: np.ndarray, labels: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """Fit a ridge regression of each class on the `known` points, and classify the `asked` ones by it."""
    classes, class_of_point, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    weights = sizes.mean() / sizes[class_of_point]
    mean = weights @ known / len(known)
    centred = known - mean
    weighted = centred * weights[:, None]
    sums = membership(class_of_point, len(classes)).T @ weighted
    # The classes weigh the same, so they have the same intercept.
    slopes = np.linalg.solve(weighted.T @ centred + np.eye(known.shape[1]), sums.T)
    return classes[((asked - mean) @ slopes).argmax(1)]
