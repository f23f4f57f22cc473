"""Compares each row's score on an outside set with its score on the run's own test split.

Like is compared with like: the same seeds, the classes that both have, and a metric that does not move when
the classes are merely mixed in other proportions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from sassy_ray.analysis.comparisons import Comparison, family
from sassy_ray.analysis.estimates import Estimate, estimate
from sassy_ray.analysis.outside_sets import OutsideSet
from sassy_ray.analysis.readings import Reading, TrialAnswers, read
from sassy_ray.analysis.sample import Sample
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.analysis.wording import estimate_text, mean_text, spaced
from sassy_ray.metrics import AUROC, BALANCED_ACCURACY, SMALLEST_GROUP, WORST_GROUP, Metric
from sassy_ray.study.trial import Trial


@dataclass(frozen=True)
class OutsideResult:
    """One score on test and on an outside set."""

    name: str  # of the set
    metric: Metric
    on_test: Estimate
    outside: Estimate
    comparison: Comparison  # of the outside score against that on test
    images: int  # of the set, that the score is over
    scope: str = ""  # which classes it is over, if not all
    caution: str = ""  # a sentence, if the set may hold what the trials have seen

    @property
    def change(self) -> Estimate:
        """The outside score less that on test."""
        return self.comparison.difference

    @property
    def doubt(self) -> str:
        """Why a change that is not shown is left open, as a clause."""
        return "that may be luck" if self.change.interval else "there are too few seeds to test that"

    @property
    def sentence(self) -> str:
        """The result in words. It says that the score falls or rises only where a test shows that."""
        before = mean_text(self.on_test)
        after = estimate_text(self.outside)
        scope = f" {self.scope}" if self.scope else ""
        start = f"On {self.name}, its {self.metric.title}{scope}"
        if self.comparison.sign:
            verb = "falls" if self.comparison.sign < 0 else "rises"
            return spaced(f"{start} {verb} from {before} to {after}.", self.caution)
        if before == mean_text(self.outside):
            return spaced(f"{start} is {after}, as on test.", self.caution)
        return spaced(f"{start} is {after}, against {before} on test, though {self.doubt}.", self.caution)


class ClassResult(NamedTuple):
    """One class's recall on test and on an outside set."""

    label: int
    result: OutsideResult
    mistaken_for: int | None  # the class that its outside images are most often given wrongly


def outside_results(study: Study, cell: Cell) -> list[OutsideResult]:
    """Return a cell's result on each outside set that has scored it."""
    by_set = [OutsideComparison(study, each).results for each in study.outside_sets]
    return [results[cell] for results in by_set if cell in results]


def independent_difference(first: Estimate, second: Estimate) -> Estimate:
    """Estimate one score less another, where the two have the same seeds and independent test sets.

    The seeds pair, and the two sets' variances add. The fewer degrees of freedom err on the safe side.
    """
    return Estimate(
        first.by_seed - second.by_seed,
        units=first.units + second.units,
        shared_variance=first.shared_variance + second.shared_variance,
        own_variance=first.own_variance + second.own_variance,
        unit_degrees=min(first.unit_degrees, second.unit_degrees),
        too_low=first.too_low + second.too_high,
        too_high=first.too_high + second.too_low,
        limits=(first.limits[0] - second.limits[1], first.limits[1] - second.limits[0]),
    )


class _Side(NamedTuple):
    """Some seeds' answers on one of the two sets."""

    answers: tuple[TrialAnswers, ...]
    repeats: int = 1  # of each image, where several folds answer it


@dataclass(frozen=True)
class OutsideComparison:
    """A study beside one of its outside sets."""

    study: Study
    outside_set: OutsideSet

    @cached_property
    def trials(self) -> dict[Cell, list[Trial]]:
        """The finished trials that were scored on the set, by their cell."""
        by_cell = {}
        for cell in self.study.finished_cells():
            trials = [Trial(*cell, seed) for seed in self.study.finished(cell)]
            if scored := [trial for trial in trials if trial in self.outside_set.results]:
                by_cell[cell] = scored
        return by_cell

    @property
    def unscored(self) -> list[Trial]:
        """The finished trials that were trained after the set was scored, or trained again."""
        unable = self.outside_set.evaluation.unable
        scored = self.outside_set.results
        return [trial for trial in self.study.results if trial not in scored and trial.model not in unable]

    @cached_property
    def classes(self) -> tuple[int, ...]:
        """The classes that both the set and the test split have images of."""
        if not self.trials:
            return ()
        return tuple(np.intersect1d(self._labels, np.flatnonzero(self.study.test_class_sizes)).tolist())

    @property
    def has_all_classes(self) -> bool:
        """Whether the set and the test split have the same classes."""
        tested = np.count_nonzero(self.study.test_class_sizes)
        return len(self.classes) == tested == len(np.unique(self._labels))

    @cached_property
    def metric(self) -> Metric:
        """The study's metric if it means the same on both sets, and else balanced accuracy."""
        if self.study.metric == AUROC and self.has_all_classes:
            return AUROC
        if self.study.metric == WORST_GROUP and self.has_all_classes and self._has_same_groups():
            return WORST_GROUP
        return BALANCED_ACCURACY

    @cached_property
    def results(self) -> dict[Cell, OutsideResult]:
        """Each cell's result. The changes under one complication are one family of tests."""
        if not self.classes:
            return {}
        scope = ""
        if not self.has_all_classes:
            scope = f"over the {len(self.classes)} classes that both have"
            if len(self.classes) == 1:
                scope = f"on {self.study.manifest.data.class_title(self.classes[0])} alone"
        caution = "A leak cannot be ruled out." if self.outside_set.evaluation.warnings else ""
        results = {}
        for complication in self.study.complications:
            cells = [cell for cell in self.trials if cell[1] == complication]
            compared = self._compared([(self.trials[cell], self.classes) for cell in cells], self.metric)
            for cell, result in zip(cells, compared, strict=True):
                results[cell] = replace(result, scope=scope, caution=caution)
        return results

    def by_class(self, cell: Cell) -> list[ClassResult]:
        """Return a cell's recall of each class, from the largest fall. Those changes are one family."""
        trials = self.trials[cell]
        results = self._compared([(trials, (label,)) for label in self.classes], BALANCED_ACCURACY)
        predictions = np.stack([each.unpacked().predictions for each in self._outside(trials).answers])
        found = []
        for label, result in zip(self.classes, results, strict=True):
            given = predictions[:, self._labels == label]
            wrong = given[given != label]
            found.append(ClassResult(label, result, int(np.bincount(wrong).argmax()) if len(wrong) else None))
        return sorted(found, key=lambda each: each.result.change.mean)

    def leads(self, cells: Sequence[Cell]) -> dict[tuple[Cell, Cell], Comparison]:
        """Test on the set each of these cells against each later one, as one family, on the seeds of both."""
        differences = {}
        for first, second in combinations(cells, 2):
            seeds = {trial.seed for trial in self.trials[first]} & {
                trial.seed for trial in self.trials[second]
            }
            if seeds:
                added, subtracted = (
                    [Trial(*cell, seed) for seed in sorted(seeds)] for cell in (first, second)
                )
                sides = self._outside(added), self._outside(subtracted)
                differences[first, second] = self._estimate(self.metric, self.classes, *sides)
        return family(differences)

    @cached_property
    def _labels(self) -> np.ndarray:
        """The class of each of a seed's answers on the set."""
        return next(iter(self.outside_set.results.values())).answers.unpacked().labels

    def _has_same_groups(self) -> bool:
        return all(
            self.outside_set.results[trial].measured == self.study.results[trial].measured.keys()
            for trials in self.trials.values()
            for trial in trials
        )

    def _outside(self, trials: Sequence[Trial]) -> _Side:
        results = [self.outside_set.results[trial] for trial in trials]
        return _Side(tuple(result.answers for result in results), results[0].repeats)

    def _compared(
        self, questions: Sequence[tuple[list[Trial], tuple[int, ...]]], metric: Metric
    ) -> list[OutsideResult]:
        """Score some trials over some classes on both sets, for each question, and test all as one family."""
        on_test = []
        outside = []
        for trials, classes in questions:
            tested = _Side(tuple(self.study.results[trial].answers for trial in trials))
            on_test.append(self._estimate(metric, classes, tested))
            outside.append(self._estimate(metric, classes, self._outside(trials)))
        changes = family(dict(enumerate(map(independent_difference, outside, on_test))))
        results = []
        for index, (_, classes) in enumerate(questions):
            images = int(self.outside_set.class_sizes[list(classes)].sum())
            name = self.outside_set.name
            results.append(
                OutsideResult(name, metric, on_test[index], outside[index], changes[index], images)
            )
        return results

    def _estimate(self, metric: Metric, classes: tuple[int, ...], *sides: _Side) -> Estimate:
        """Estimate a score over some classes, or that of one side less that of another on the same images."""
        key = (metric, classes, sides)
        if (known := self.study.estimates.get(key)) is None:
            known = self.study.estimates[key] = _estimate(metric, classes, sides)
        return known


def _estimate(metric: Metric, classes: tuple[int, ...], sides: Sequence[_Side]) -> Estimate:
    everyone = [answers for side in sides for answers in side.answers]
    sample = reduce(Sample.joined, dict.fromkeys(answers.sample for answers in everyone))
    is_kept = np.isin(everyone[0].unpacked().labels, classes)
    if not is_kept.all():
        sample = Sample.of(sample.units[is_kept], sample.has_subjects, sample.has_folds)

    def reading(answers: TrialAnswers, repeats: int) -> Reading:
        if metric.needs_probabilities:  # which is asked only over all classes
            return answers.reading(metric)
        kept = replace(answers.unpacked().take(is_kept), smallest_group=SMALLEST_GROUP * repeats)
        score = metric(kept)
        assert score is not None
        return read(metric, kept, sample, score)

    return estimate(sample, *([[reading(each, side.repeats)] for each in side.answers] for side in sides))
