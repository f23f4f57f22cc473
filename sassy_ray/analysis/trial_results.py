"""Reads what a report needs of each finished trial, without holding all of a run's predictions at once."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sassy_ray.analysis.statistics import at_chance
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import one_line
from sassy_ray.metrics import ACCURACY, METRICS, WORST_GROUP, Answers, group_counts, measure
from sassy_ray.runs.gathering import gather
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.results import answers_of
from sassy_ray.runs.schemas import score_columns
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import trial_slices
from sassy_ray.study.selection import selected_epoch
from sassy_ray.study.trial import Trial

TEST_ACCURACY = ACCURACY.column("test")
TEST_WORST_GROUP = WORST_GROUP.column("test")
HOLDS = 0  # the row of `ConfounderCounts` for images in which the class's confounder holds
BROKEN = 1  # and for those in which it is broken
MOST_CONFUSED = 20  # classes; a larger confusion matrix cannot be read

History = dict[str, np.ndarray]  # by column, a score for each epoch. NaN where a trial did not record it.


class GroupScore(NamedTuple):
    """How a trial did on one group of test images."""

    accuracy: float
    images: int


class ConfounderCounts(NamedTuple):
    """Counts of the test images whose confounder is known, each as (HOLDS or BROKEN, class)."""

    right: np.ndarray = np.zeros((2, 0), int)
    images: np.ndarray = np.zeros((2, 0), int)


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """One finished trial. All but its history describes the selected epoch."""

    history: History
    epoch: int  # the selected one, from 1
    test_scores: dict[str, float]  # by column, of every metric that the stored answers allow
    groups: dict[str, GroupScore] = field(default_factory=dict)  # by name
    by_confounder: ConfounderCounts = field(default_factory=ConfounderCounts)
    # (true class, predicted class). Empty past MOST_CONFUSED classes.
    confusion: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), int))
    train_images: int = 0
    is_collapsed: bool = False  # it gives all test images one class
    is_at_chance: bool = False

    @property
    def knows_confounders(self) -> bool:
        """Whether any test image is known to keep or break a confounder."""
        return bool(self.by_confounder.images.any())

    def has_score(self, column: str) -> bool:
        """Tell whether `score` has a number for this column."""
        if column in self.test_scores:
            return True
        return column in self.history and not np.isnan(self.score(column))

    def score(self, column: str) -> float:
        """Return a score such as `val_acc`: from the stored answers if they give it, else as recorded."""
        if column in self.test_scores:
            return self.test_scores[column]
        return float(self.history[column][self.epoch - 1])


def read_trial_results(storage: Storage, manifest: Manifest, selection: str) -> dict[Trial, TrialResult]:
    """Return the result of each finished trial under a rule of selection, in the order planned."""
    if selection not in manifest.selections:
        raise InputError(
            f"{storage} did not keep its answers under {selection}. "
            f"Sweep with --select {selection} and another --out."
        )
    scorer = _Scorer(manifest, selection)
    gathered = gather(storage, manifest, scorer.take, scorer.columns)
    scored = scorer.finish()
    histories = _histories(gathered.epochs)
    train_images = _train_images(gathered.results)

    results = {}
    for trial in manifest.trials:
        if trial in scored:
            results[trial] = replace(
                scored[trial],
                history=histories[trial],
                epoch=_selected_epoch(histories[trial], selection),
                train_images=train_images[trial],
            )
    return results


class _Scorer:
    """Scores each trial's test answers as pieces of predictions pass, and then lets go of its rows."""

    def __init__(self, manifest: Manifest, selection: str) -> None:
        self.columns = [
            *Trial._fields,
            "selection",
            "split",
            "label",
            "prediction",
            "confounder_holds",
            "group",
        ]
        if any(metric.needs_probabilities for metric in METRICS.values()):
            self.columns.append("probabilities")
        self._data = manifest.data
        self._selection = selection
        # Groups are shown in this order. Any that a complication brings come after the data's own.
        self._group_names = list(dict.fromkeys(self._data.group_names(self._data.attributes)))
        self._group_numbers = {name: number for number, name in enumerate(self._group_names)}
        self._waiting: dict[Trial, list[pa.Table]] = {}  # the rows of trials that have more to come
        self._scored: dict[Trial, TrialResult] = {}

    def take(self, piece: pa.Table) -> None:
        """Take the next piece of predictions."""
        rows = piece.filter((pc.field("selection") == self._selection) & (pc.field("split") == "test"))
        if len(rows) == 0:
            return
        rows = rows.append_column("group_number", pa.array(self._number_groups(rows["group"])))
        for trial, stretch in trial_slices(rows):
            waiting = self._waiting.setdefault(trial, [])
            waiting.append(rows[stretch])
            if sum(len(part) for part in waiting) == self._data.counts["test"]:
                self._score(trial)

    def finish(self) -> dict[Trial, TrialResult]:
        """Return every trial's result, so far without its history."""
        for trial in list(self._waiting):
            self._score(trial)
        return self._scored

    def _number_groups(self, column: pa.ChunkedArray) -> np.ndarray:
        groups = column.combine_chunks()
        names = [one_line(name) for name in groups.dictionary.to_pylist()]
        for name in names:
            if name not in self._group_numbers:
                self._group_numbers[name] = len(self._group_names)
                self._group_names.append(name)
        numbers = np.array([self._group_numbers[name] for name in names])
        return numbers[groups.indices.to_numpy()]

    def _score(self, trial: Trial) -> None:
        rows = pa.concat_tables(self._waiting.pop(trial))
        answers = replace(answers_of(rows), groups=rows["group_number"].to_numpy())
        groups = {
            self._group_names[number]: GroupScore(right / images, images)
            for number, (right, images) in group_counts(answers).items()
        }
        self._scored[trial] = TrialResult(
            history={},
            epoch=0,
            test_scores=measure(answers, "test"),
            groups=groups,
            by_confounder=_confounder_counts(answers, rows["confounder_holds"], self._data.classes),
            confusion=_confusion(answers, self._data.classes),
            is_collapsed=bool(np.ptp(answers.predictions) == 0),
            is_at_chance=at_chance(answers.labels, answers.predictions),
        )


def _confounder_counts(answers: Answers, holds: pa.ChunkedArray, classes: int) -> ConfounderCounts:
    counts = ConfounderCounts(right=np.zeros((2, classes), int), images=np.zeros((2, classes), int))
    for state, flags in ((HOLDS, holds), (BROKEN, pc.invert(holds))):
        is_in_state = flags.fill_null(False).to_numpy()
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


def _train_images(results: pa.Table) -> dict[Trial, int]:
    images = results["train_images"].to_pylist()
    return {trial: images[rows.start] for trial, rows in trial_slices(results)}
