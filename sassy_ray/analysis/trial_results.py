"""Reads what a report needs of each finished trial, without holding all of a run's predictions at once.

In a run with folds, the folds of one seed make one result, under the trial's name without its fold.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sassy_ray.analysis.names import GroupTitles
from sassy_ray.analysis.readings import TrialAnswers
from sassy_ray.analysis.roc import RocCurves, roc_curves
from sassy_ray.analysis.sample import Sample
from sassy_ray.analysis.statistics import at_chance
from sassy_ray.analysis.tally import GroupScore, measured_scores
from sassy_ray.analysis.tested_images import ImageOrder
from sassy_ray.common.errors import InputError
from sassy_ray.data.dataset import UNKNOWN, Dataset
from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.metrics import (
    ACCURACY,
    METRICS,
    WORST_GROUP,
    Answers,
    ClassCounts,
    class_counts,
    group_counts,
    measure,
)
from sassy_ray.runs.gathering import gather
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.results import answers_of
from sassy_ray.runs.schemas import PREDICTIONS, score_columns
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import trial_slices
from sassy_ray.study.selection import selected_epoch
from sassy_ray.study.trial import Trial, fold_numbers

TEST_ACCURACY = ACCURACY.column("test")
TEST_WORST_GROUP = WORST_GROUP.column("test")
HOLDS = 0  # the row of `ConfounderCounts` for images in which the class's confounder holds
BROKEN = 1  # and for those in which it is broken
MOST_CONFUSED = 20  # classes; a larger confusion matrix cannot be read

History = dict[str, np.ndarray]  # by column, a score for each epoch. NaN where a trial did not record it.


class ConfounderCounts(NamedTuple):
    """Counts of the test images whose confounder is known, each as (HOLDS or BROKEN, class)."""

    right: np.ndarray = np.zeros((2, 0), int)
    images: np.ndarray = np.zeros((2, 0), int)


class Course(NamedTuple):
    """How the training of one model went."""

    fold: int | None
    history: History
    epoch: int  # the selected one, from 1
    train_images: int
    upweighted: int | None  # training images, under a method that picks some
    val_scores: dict[str, float]  # as `TrialResult` has them


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """One finished trial. All but its history describes the selected epoch.

    With folds, what describes test comes from all their answers together, each fold's at its own selected
    epoch. The history, as far as every fold ran, the epoch and the training images are means over the folds.
    """

    history: History
    epoch: int  # the selected one, from 1
    test_scores: dict[str, float]  # by column, of every metric that the stored answers allow
    # By column, from the stored answers. Only in a run of an older release, which recorded few metrics.
    val_scores: dict[str, float] = field(default_factory=dict)
    answers: TrialAnswers  # in the order of the images' names
    confounder_states: np.ndarray  # of each image: HOLDS, BROKEN or UNKNOWN
    groups: dict[str, GroupScore] = field(default_factory=dict)  # by name
    measured: dict[str, GroupScore] = field(default_factory=dict)  # the groups that can be the worst
    classes: ClassCounts = field(default_factory=ClassCounts)
    by_confounder: ConfounderCounts = field(default_factory=ConfounderCounts)
    # (true class, predicted class). Empty past MOST_CONFUSED classes.
    confusion: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), int))
    roc: RocCurves | None = None  # None where AUROC is undefined
    train_images: int = 0
    is_collapsed: bool = False  # it gives all test images one class
    is_at_chance: bool = False  # by its number of right answers. `Study.is_at_chance` minds the metric.
    upweighted: Sequence[int] = ()  # training images in each fold, under a method that picks some
    folds: Sequence[Course] = ()  # empty without --folds

    @property
    def knows_confounders(self) -> bool:
        """Whether any test image is known to keep or break a confounder."""
        return bool(self.by_confounder.images.any())

    def has_score(self, column: str) -> bool:
        """Tell whether `score` has a number for this column."""
        if column in self.test_scores or column in self.val_scores:
            return True
        return column in self.history and not np.isnan(self.score(column))

    def score(self, column: str) -> float:
        """Return a score such as `val_acc`: from the stored answers if they give it, else as recorded.

        What folds have recorded is averaged over them.
        """
        if column in self.test_scores:
            return self.test_scores[column]
        if column in self.val_scores:
            return self.val_scores[column]
        if self.folds:
            return float(np.mean([fold.history[column][fold.epoch - 1] for fold in self.folds]))
        return float(self.history[column][self.epoch - 1])


def read_trial_results(
    storage: Storage, manifest: Manifest, selection: str, titles: GroupTitles, splits: StoredSplits | None
) -> dict[Trial, TrialResult]:
    """Return the result of each finished trial under a rule of selection, in the order planned.

    A seed with folds has no result until every one of them has finished.
    """
    if selection not in manifest.selections:
        raise InputError(
            f"{storage} did not keep its answers under {selection}. "
            f"Sweep with --select {selection} and another --out."
        )
    scorer = _Scorer(manifest, selection, titles, splits)
    gathered = gather(storage, manifest, scorer.take, scorer.columns)
    on_test = scorer.finish()
    histories = _histories(gathered.epochs)
    train_images = _by_trial(gathered.results, "train_images")
    upweighted = _by_trial(gathered.results, "upweighted_images")

    results = {}
    for trial in pooled_trials(manifest):
        parts = [trial._replace(fold=fold) for fold in fold_numbers(manifest.settings.folds)]
        if trial not in on_test or not all(part in train_images for part in parts):
            continue
        courses = []
        for part in parts:
            epoch = _selected_epoch(histories[part], selection)
            on_val = scorer.val_scores(part)
            courses.append(
                Course(part.fold, histories[part], epoch, train_images[part], upweighted[part], on_val)
            )
        results[trial] = _with_courses(on_test[trial], courses)
    return results


def pooled_trials(manifest: Manifest) -> list[Trial]:
    """Return the planned trials as a report counts them: the folds of one seed are one."""
    return list(dict.fromkeys(trial.pooled for trial in manifest.trials))


def _with_courses(result: TrialResult, courses: Sequence[Course]) -> TrialResult:
    """Add to a result how its training went: that of its one model, or the mean over its folds."""
    first = courses[0]
    result = replace(
        result,
        upweighted=[each.upweighted for each in courses if each.upweighted is not None],
        val_scores={
            column: float(np.mean([each.val_scores[column] for each in courses]))
            for column in first.val_scores
            if all(column in each.val_scores for each in courses)
        },
    )
    if first.fold is None:
        return replace(result, history=first.history, epoch=first.epoch, train_images=first.train_images)
    history = {}
    for column in first.history:
        curves = [course.history[column] for course in courses]
        shortest = min(len(curve) for curve in curves)  # patience or a search may end the folds apart
        history[column] = np.mean([curve[:shortest] for curve in curves], axis=0)
    return replace(
        result,
        history=history,
        epoch=round(np.mean([course.epoch for course in courses])),
        train_images=round(np.mean([course.train_images for course in courses])),
        folds=courses,
    )


class _Scorer:
    """Scores each trial's test answers as pieces of predictions pass, and then lets go of its rows.

    The folds of one seed are scored together, as one trial.
    """

    def __init__(
        self, manifest: Manifest, selection: str, titles: GroupTitles, splits: StoredSplits | None
    ) -> None:
        self.columns = [name for name in PREDICTIONS.names if name != "epoch"]
        self._titles = titles
        self._order = ImageOrder(bool(manifest.data.folds), splits)
        self._data = manifest.data
        self._selection = selection
        # Groups are shown in this order. Any that a complication brings come after the data's own.
        self._group_names = list(dict.fromkeys(self._data.group_names(self._data.attributes)))
        self._group_numbers = {name: number for number, name in enumerate(self._group_names)}
        self._waiting: dict[Trial, list[pa.Table]] = defaultdict(list)  # of trials that have more to come
        self._scored: dict[Trial, TrialResult] = {}
        self._keeps_val = not manifest.judging.metric  # a run that names its metric records all on val
        self._val_rows: dict[Trial, list[pa.Table]] = defaultdict(list)

    def take(self, piece: pa.Table) -> None:
        """Take the next piece of predictions."""
        is_selected = pc.field("selection") == self._selection
        if self._keeps_val:
            on_val = piece.filter(is_selected & (pc.field("split") == "val"))
            for trial, stretch in trial_slices(on_val):
                self._val_rows[trial].append(on_val[stretch].select(["label", "prediction", "group"]))
        rows = piece.filter(is_selected & (pc.field("split") == "test"))
        if len(rows) == 0:
            return
        rows = rows.append_column("group_number", pa.array(self._number_groups(rows["group"])))
        for trial, stretch in trial_slices(rows):
            waiting = self._waiting[trial.pooled]
            waiting.append(rows[stretch])
            if sum(len(part) for part in waiting) == self._data.tested:
                self._score(trial.pooled)

    def finish(self) -> dict[Trial, TrialResult]:
        """Return every trial's result, so far without its history."""
        for trial in list(self._waiting):
            self._score(trial)
        return self._scored

    def val_scores(self, trial: Trial) -> dict[str, float]:
        """Score a trial's answers on val, if its run is of a release that recorded few metrics."""
        if trial not in self._val_rows:
            return {}
        return measure(answers_of(pa.concat_tables(self._val_rows[trial])), "val")

    def _number_groups(self, column: pa.ChunkedArray) -> np.ndarray:
        groups = column.combine_chunks()
        names = [self._titles[name] for name in groups.dictionary.to_pylist()]
        for name in names:
            if name not in self._group_numbers:
                self._group_numbers[name] = len(self._group_names)
                self._group_names.append(name)
        numbers = np.array([self._group_numbers[name] for name in names])
        return numbers[groups.indices.to_numpy()]

    def _score(self, trial: Trial) -> None:
        rows = pa.concat_tables(self._waiting.pop(trial))
        if self._data.folds:  # which may come in any order, and may repeat a name
            rows = rows.take(np.argsort(rows["fold"].to_numpy(), kind="stable"))
        order, sample = self._order.arrange(rows)
        answers = replace(answers_of(rows), groups=rows["group_number"].to_numpy())
        states = pc.if_else(rows["confounder_holds"], HOLDS, BROKEN).fill_null(UNKNOWN).to_numpy()
        self._scored[trial] = scored(
            answers.take(order), sample, self._data, self._group_names, states[order]
        )


def scored(
    answers: Answers,
    sample: Sample,
    data: Dataset,
    group_names: Sequence[str],
    confounder_states: np.ndarray | None = None,
) -> TrialResult:
    """Return the result that a trial's answers on test give, so far without its history."""
    if confounder_states is None:
        confounder_states = np.full(sample.images, UNKNOWN)
    scores = {metric: score for metric in METRICS.values() if (score := metric(answers)) is not None}
    groups = {
        group_names[number]: GroupScore(right / images, images)
        for number, (right, images) in group_counts(answers).items()
    }
    return TrialResult(
        history={},
        epoch=0,
        test_scores={metric.column("test"): score for metric, score in scores.items()},
        answers=TrialAnswers(answers, sample, scores),
        confounder_states=confounder_states.astype(np.int8),
        groups=groups,
        measured=measured_scores(answers, group_names, data),
        classes=class_counts(answers),
        by_confounder=_confounder_counts(answers, confounder_states, data.classes),
        confusion=_confusion(answers, data.classes),
        roc=roc_curves(answers),
        is_collapsed=bool(np.ptp(answers.predictions) == 0),
        is_at_chance=at_chance(answers.labels, answers.predictions),
    )


def _confounder_counts(answers: Answers, states: np.ndarray, classes: int) -> ConfounderCounts:
    counts = ConfounderCounts(right=np.zeros((2, classes), int), images=np.zeros((2, classes), int))
    for state in (HOLDS, BROKEN):
        is_in_state = states == state
        counts.images[state] = np.bincount(answers.labels[is_in_state], minlength=classes)
        counts.right[state] = np.bincount(answers.labels[is_in_state & answers.is_right], minlength=classes)
    return counts


def _confusion(answers: Answers, classes: int) -> np.ndarray:
    if classes > MOST_CONFUSED:
        return np.zeros((0, 0), int)
    cells = answers.labels * classes + answers.predictions
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def _histories(epochs: pa.Table) -> dict[Trial, History]:
    epochs = epochs.sort_by([(name, "ascending") for name in (*Trial._fields, "epoch")])
    columns = {name: epochs[name].to_numpy() for name in score_columns()}
    return {
        trial: {name: values[rows] for name, values in columns.items()}
        for trial, rows in trial_slices(epochs)
    }


def _selected_epoch(history: History, selection: str) -> int:
    rows = [dict(zip(history, scores, strict=True)) for scores in zip(*history.values(), strict=True)]
    return selected_epoch(rows, selection)


def _by_trial(results: pa.Table, column: str) -> dict[Trial, Any]:
    values = results[column].to_pylist()
    return {trial: values[rows.start] for trial, rows in trial_slices(results)}
