"""Worlds with a known truth, from which `error_rates.py` draws studies: a test set, and trials' answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import expit, ndtr, ndtri

from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.sample import Sample
from sassy_ray.common.errors import InputError
from sassy_ray.metrics import ACCURACY, BALANCED_ACCURACY, WORST_GROUP, Answers, Metric

POPULATION = 300_000  # images, on which a metric with no formula for its truth is measured
FEATURES = 20


class Draw(NamedTuple):
    """One simulated study."""

    sample: Sample
    answers: dict[tuple[int, int, int], Answers]  # by model, complication and seed
    truth: dict[Metric, np.ndarray]  # each model's true score, which no complication changes
    has_equal_groups: bool = False
    has_a_leader: bool = False  # by design, so that the study measures power


class World(Protocol):
    def draw(self, rng: np.random.Generator) -> Draw: ...


@dataclass(frozen=True)
class Simulated:
    """Models that get an image right if its difficulty, a sum of normal terms, is under their threshold."""

    sizes: Sequence[int]  # the units in each group
    metrics: Sequence[Metric] = (ACCURACY,)
    accuracies: Sequence[float | Sequence[float]] = (0.8, 0.8)  # of each model, or of each in each group
    classes: int = 0  # among which the groups are dealt; by default, each group is one
    seeds: int = 3
    complications: int = 2
    images_per_unit: float = 1  # on average; the numbers are geometric, and so far from equal
    units_span_groups: bool = False
    seed_noise: float = 0.3  # the deviation of an image's difficulty between seeds
    luck: Sequence[float] = (0, 0)  # each model's deviation between seeds, over all images and complications
    group_luck: float = 0  # and that of each group, on its own
    overconfidence: float = 1  # a factor on the log odds; at 1, a model is about calibrated
    has_a_leader: bool = False

    def draw(self, rng: np.random.Generator) -> Draw:
        sample, answers = self._answers(rng)
        is_equal = bool(np.all(np.ptp(self._accuracies, axis=1) == 0))
        return Draw(sample, answers, self._truth, is_equal, self.has_a_leader)

    @cached_property
    def _accuracies(self) -> np.ndarray:
        """Each model's accuracy in each group, with a seed of no luck."""
        return np.array([np.broadcast_to(each, len(self.sizes)) for each in self.accuracies])

    @cached_property
    def _labels(self) -> np.ndarray:
        return np.arange(len(self.sizes)) % (self.classes or len(self.sizes))

    def _answers(self, rng: np.random.Generator) -> tuple[Sample, dict[tuple[int, int, int], Answers]]:
        group_of_unit = np.repeat(np.arange(len(self.sizes)), self.sizes)
        images = rng.geometric(1 / self.images_per_unit, len(group_of_unit))
        units = np.repeat(np.arange(len(images)), images)
        groups = rng.permutation(group_of_unit[units]) if self.units_span_groups else group_of_unit[units]

        def normal() -> np.ndarray:
            """Draw a standard normal for each image, with half of its variance common to the unit."""
            return (rng.normal(size=len(images))[units] + rng.normal(size=len(units))) / np.sqrt(2)

        for_all = normal()
        confused_with = rng.integers(1, self._labels.max() + 1, len(units))
        answers = {}
        for model, accuracies in enumerate(self._accuracies):
            for_model = 0.8 * for_all + 0.6 * normal()
            luck = self._luck(rng, model, self.seeds)
            for complication in range(self.complications):
                for_cell = 0.96 * for_model + 0.28 * normal()
                for seed in range(self.seeds):
                    difficulty = np.sqrt(1 - self.seed_noise**2) * for_cell + self.seed_noise * normal()
                    margins = (ndtri(accuracies) + luck[seed])[groups] - difficulty
                    answers[model, complication, seed] = self._answer(groups, margins, confused_with)
        return Sample.of(units, has_subjects=self.images_per_unit > 1), answers

    def _luck(self, rng: np.random.Generator, model: int, seeds: int) -> np.ndarray:
        of_groups = rng.normal(0, self.group_luck, (seeds, len(self.sizes)))
        return rng.normal(0, self.luck[model], (seeds, 1)) + of_groups

    def _answer(self, groups: np.ndarray, margins: np.ndarray, confused_with: np.ndarray) -> Answers:
        """Split most of the probability between an image's class and the one that it is confused with."""
        labels = self._labels[groups]
        classes = self._labels.max() + 1
        rivals = (labels + confused_with) % classes
        predictions = np.where(margins > 0, labels, rivals)
        if set(self.metrics) <= {ACCURACY, BALANCED_ACCURACY, WORST_GROUP}:
            return Answers(labels, predictions, None, groups)
        log_odds = self.overconfidence * 2 * ndtri(self._accuracies.mean()) * margins
        probabilities = np.zeros((len(labels), classes), np.float32)
        probabilities[np.arange(len(labels)), labels] = expit(log_odds)
        probabilities[np.arange(len(labels)), rivals] = expit(-log_odds)
        return Answers(labels, predictions, probabilities, groups)

    @cached_property
    def _truth(self) -> dict[Metric, np.ndarray]:
        rng = np.random.default_rng(1)
        lucks = [self._luck(rng, model, 20_000) for model in range(len(self.accuracies))]
        by_group = ndtr(ndtri(self._accuracies)[:, None] + lucks)  # (models, seeds, groups)
        sizes = np.array(self.sizes)
        shares_of_classes = sizes / np.bincount(self._labels, sizes)[self._labels] / (self._labels.max() + 1)
        truth = {
            ACCURACY: by_group.mean(axis=1) @ sizes / sizes.sum(),
            BALANCED_ACCURACY: by_group.mean(axis=1) @ shares_of_classes,
            WORST_GROUP: by_group.min(axis=2).mean(axis=1),
        }
        if others := [metric for metric in self.metrics if metric not in truth]:
            assert not any(self.luck) and not self.group_luck, "one seed stands for all"
            scaled = sizes * (POPULATION // sizes.sum())
            population = replace(self, sizes=scaled.tolist(), seeds=1, complications=1, images_per_unit=1)
            answers = population._answers(rng)[1].values()
            truth |= {metric: np.array([metric(each) for each in answers]) for metric in others}
        return {metric: truth[metric] for metric in self.metrics}


@dataclass(frozen=True)
class Trained:
    """Two nearest-mean classifiers that are really trained, on different features of equal worth.

    They take no seed, and each study has a training set of its own.
    """

    images: int
    signal: float  # the distance from each class's mean to the boundary
    folds: int = 5  # or 0, to test all of `images` and train on a tenth as many others
    shared_features: int = 0  # of the FEATURES that each has
    over_training_sets: bool = False  # if so, the truth is their mean over training sets, and they are equal

    def draw(self, rng: np.random.Generator) -> Draw:
        predictions, accuracies = self._train_and_test(rng)
        labels = np.arange(self.images) % 2
        answers = {
            (model, 0, seed): Answers(labels, predictions[model], None, labels)
            for model, seed in product(range(2), range(3))
        }
        sample = Sample.of(np.arange(self.images), has_folds=self.folds > 0)
        return Draw(
            sample, answers, {ACCURACY: self._mean_accuracy if self.over_training_sets else accuracies}
        )

    def _train_and_test(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return each model's predictions, and its true accuracy as a mean over the folds."""
        count = self.images if self.folds else self.images + self.images // 10
        signs = np.arange(count) % 2 * 2 - 1
        centre = self.signal / np.sqrt(FEATURES)
        points = centre * signs[:, None] + rng.normal(size=(count, 2 * FEATURES - self.shared_features))
        fold_of = np.arange(count) // 2 % self.folds if self.folds else np.arange(count) // self.images

        predictions = np.zeros((2, count), int)
        accuracies = np.zeros((2, self.folds or 1))
        for model, seen in enumerate([points[:, :FEATURES], points[:, -FEATURES:]]):
            for fold in range(self.folds or 1):
                is_test = fold_of == fold
                direction = signs[~is_test] @ seen[~is_test]
                predictions[model, is_test] = seen[is_test] @ direction > 0
                accuracies[model, fold] = ndtr(centre * direction.sum() / np.linalg.norm(direction))
        return predictions[:, : self.images], accuracies.mean(axis=1)

    @cached_property
    def _mean_accuracy(self) -> np.ndarray:
        rng = np.random.default_rng(1)
        return np.full(2, np.mean([self._train_and_test(rng)[1] for _ in range(1000)]))


class RealAnswers(NamedTuple):
    """The test answers of a finished run's first two plainly trained models, in its base condition."""

    labels: np.ndarray
    predictions: np.ndarray  # (models, seeds, images)

    @classmethod
    def of(cls, run: str) -> "RealAnswers":
        (study,) = studies_of([run])
        models = [
            name for name in study.finished_models(study.base) if not study.manifest.models[name].method
        ]
        if len(models) < 2:
            raise InputError(f"{run} must have two plainly trained models with no complication.")
        cells = [study.finished((model, study.base)) for model in models[:2]]
        seeds = sorted(cells[0].keys() & cells[1].keys())
        answers = [[cell[seed].answers.unpacked() for seed in seeds] for cell in cells]
        predictions = [[each.predictions for each in of_model] for of_model in answers]
        return cls(answers[0][0].labels, np.array(predictions))


@dataclass(frozen=True)
class Resampled:
    """Real answers as a population, from which images are drawn independently.

    The two models trade answers on just enough of the images where they differ to give the lead. That keeps
    how often they disagree. A seed's answer on an image is that of one of the real seeds.
    """

    real: RealAnswers
    images: int
    lead: float = 0  # of the second model, in accuracy
    seeds: int = 3

    def draw(self, rng: np.random.Generator) -> Draw:
        accuracies = (self.real.predictions == self.real.labels).mean(axis=1)  # (models, images)
        leads = accuracies[1] - accuracies[0]
        surplus = leads.mean() - self.lead
        can_trade = leads * surplus > 0
        share_traded = surplus / (2 * np.mean(leads * can_trade)) if surplus else 0
        if not 0 <= share_traded <= 1:
            raise InputError(f"these models agree too often for one to lead by {self.lead}.")

        chosen = rng.integers(len(leads), size=self.images)
        is_traded = can_trade[chosen] & (rng.random(self.images) < share_traded)
        labels = self.real.labels[chosen]
        answers = {}
        for model, seed in product(range(2), range(self.seeds)):
            real_seeds = rng.integers(self.real.predictions.shape[1], size=self.images)
            predictions = self.real.predictions[np.where(is_traded, 1 - model, model), real_seeds, chosen]
            answers[model, 0, seed] = Answers(labels, predictions, None, labels)
        truth = accuracies.mean() + np.array([-0.5, 0.5]) * self.lead
        return Draw(Sample.of(np.arange(self.images)), answers, {ACCURACY: truth}, has_a_leader=self.lead > 0)
