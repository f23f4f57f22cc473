"""Reads what a report needs of the outside sets that `sassy evaluate` has stored in a run."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sassy_ray.analysis.names import GroupTitles
from sassy_ray.analysis.readings import TrialAnswers
from sassy_ray.analysis.sample import Sample
from sassy_ray.analysis.tally import measured_scores
from sassy_ray.common.terminal import one_line
from sassy_ray.data.dataset import Dataset
from sassy_ray.metrics import METRICS, SMALLEST_GROUP
from sassy_ray.runs.evaluations import Evaluation, read_evaluations, rows_by_seed
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.records import WEIGHTS, read_records
from sassy_ray.runs.results import answers_of
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial, fold_numbers


@dataclass(frozen=True)
class OutsideAnswers:
    """One seed's answers on an outside set. With folds, those of all its folds' models are put together."""

    answers: TrialAnswers
    repeats: int  # how many of its folds answer an image, on average
    measured: frozenset[str]  # the groups that can be the worst


@dataclass(frozen=True)
class OutsideSet:
    """An outside set, with the answers of those trials that are still as they were when it was scored."""

    evaluation: Evaluation
    class_sizes: np.ndarray  # of each of the run's classes, the images that any fold is scored on
    results: Mapping[Trial, OutsideAnswers]  # by the trial's name without a fold

    @property
    def name(self) -> str:
        return one_line(self.evaluation.name)


def read_outside_sets(
    storage: Storage, manifest: Manifest, selection: str, titles: GroupTitles
) -> list[OutsideSet]:
    """Return a run's outside sets by name. Weights are of the run's own selection, so another has none."""
    stored = list(read_evaluations(storage))
    if not stored or selection != manifest.settings.select:
        return []
    records = read_records(storage, manifest.trials)
    weights = {trial: record.checksums.get(WEIGHTS, "") for trial, record in records}
    sets = []
    for evaluation, file in stored:
        results = {}
        sizes = np.zeros(manifest.data.classes, int)
        sample = None
        for trial, rows in rows_by_seed(file):
            folds = [trial._replace(fold=fold) for fold in fold_numbers(manifest.settings.folds)]
            if any(evaluation.weights.get(each.path) != weights.get(each, "") for each in folds):
                continue
            is_scored = rows["left_out"].is_null()
            by_any_fold = np.logical_or.reduce(np.asarray(is_scored).reshape(len(folds), -1))
            labels = rows["label"][: len(by_any_fold)].filter(by_any_fold).to_numpy()
            sizes = np.bincount(labels, minlength=manifest.data.classes)
            rows = rows.filter(is_scored)
            sample = sample or _sample(rows, len(folds))  # which is the same for every seed
            results[trial] = _seeds_answers(
                rows, sample, round(len(rows) / len(labels)), manifest.data, titles
            )
        sets.append(OutsideSet(evaluation, sizes, results))
    return sorted(sets, key=lambda each: each.name)


def pooled_sets(
    ours: Sequence[OutsideSet], theirs: Sequence[OutsideSet], finished: Container[Trial]
) -> list[OutsideSet]:
    """Add another run's answers to a study's sets, but for the trials that the study has `finished` itself.

    Two sets are one if they have the same name, and were read alike from the same images.
    """
    sets = {each.name: each for each in ours}
    for new in theirs:
        results = {trial: answers for trial, answers in new.results.items() if trial not in finished}
        known = sets.setdefault(new.name, replace(new, results={}))
        if known.results and results and not _are_alike(known, new):
            continue
        sets[new.name] = replace(known if known.results else new, results={**known.results, **results})
    return list(sets.values())


def _are_alike(first: OutsideSet, second: OutsideSet) -> bool:
    if first.evaluation.images_key != second.evaluation.images_key:
        return False
    one, other = (next(iter(each.results.values())).answers for each in (first, second))
    has_same_labels = np.array_equal(one.unpacked().labels, other.unpacked().labels)
    return has_same_labels and np.array_equal(one.sample.units, other.sample.units)


def _sample(rows: pa.Table, folds: int) -> Sample:
    """Return the units of the scored rows. The folds' answers on one image share its unit."""
    units = rows["unit"].to_numpy()
    # A unit that only some folds answer has trained the others, as the run's own images have.
    answered = len(rows.group_by(["unit", "fold"]).aggregate([]))
    has_trained = answered < folds * len(np.unique(units))
    return Sample.of(units, has_subjects=rows["subject"].null_count < len(rows), has_folds=has_trained)


def _seeds_answers(
    rows: pa.Table, sample: Sample, repeats: int, data: Dataset, titles: GroupTitles
) -> OutsideAnswers:
    answers = replace(answers_of(rows), smallest_group=SMALLEST_GROUP * repeats)
    scores = {metric: score for metric in METRICS.values() if (score := metric(answers)) is not None}
    group_names = [titles[name] for name in pc.unique(rows["group"]).to_pylist()]
    measured = frozenset(measured_scores(answers, group_names, data))
    return OutsideAnswers(TrialAnswers(answers, sample, scores), repeats, measured)
