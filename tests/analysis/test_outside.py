"""What a report says of an outside set, on answers whose truth is known."""

import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from fake_runs import Images, plan_on, write_answers

from sassy_ray.analysis.estimates import estimate
from sassy_ray.analysis.outside import OutsideComparison, independent_difference, outside_results
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.readings import read
from sassy_ray.analysis.sample import Sample
from sassy_ray.analysis.sections import SECTIONS
from sassy_ray.metrics import BALANCED_ACCURACY, Answers
from sassy_ray.runs.evaluations import SCHEMA, Evaluation, write_evaluation
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.records import WEIGHTS, read_record, write_record
from sassy_ray.runs.results import probabilities_column

SIZE = 200  # images of each class
LABELS = np.repeat(np.arange(3), SIZE)
CLASSES = ["bcc", "mel", "nv"]
ON_TEST = {"a": (0.9, 0.9, 0.6), "b": (0.6, 0.6, 0.6)}  # each row's recall of each class


def right(recalls, labels=LABELS):
    """Mark exactly these shares of each class as right."""
    return np.concatenate(
        [
            np.arange(size) < recall * size
            for recall, size in zip(recalls, np.bincount(labels, minlength=3), strict=True)
        ]
    )


def write_run(folder, rows=("a", "b"), places=None, **changes):
    data = {"class_names": CLASSES, "group_values": [] if places is None else ["x", "y"]}
    images = Images(LABELS, places)
    manifest = plan_on(images, rows, data=data, **changes)
    write_answers(folder, manifest, images, lambda trial: right(ON_TEST[trial.model]))
    storage, _ = open_run(folder)
    for trial in manifest.trials:
        write_record(storage, trial, replace(read_record(storage, trial), checksums={WEIGHTS: "sum"}))
    return folder


def with_outside(run, recalls, labels=LABELS, groups=None):
    """Store a set on which each row has these recalls, and return the run's study."""
    storage, manifest = open_run(run)

    def rows(trial):
        predictions = np.where(right(recalls[trial.model], labels), labels, (labels + 1) % 3)
        columns = {name: [value] * len(labels) for name, value in trial._asdict().items()}
        columns |= {"label": labels, "unit": np.arange(len(labels)), "prediction": predictions}
        columns["group"] = groups or [CLASSES[label] for label in labels]
        columns["probabilities"] = probabilities_column(np.eye(3)[predictions])
        return pa.table({name: columns.get(name, [None] * len(labels)) for name in SCHEMA.names}, SCHEMA)

    weights = {trial.path: "sum" for trial in manifest.trials}
    write_evaluation(storage, Evaluation("Far", "far", "key", weights), map(rows, manifest.trials))
    return studies_of([run])[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("outside"), metric="balanced-accuracy")


def said(study):
    section = SECTIONS["outside"]
    return " ".join(map(str, section.summary(study) + section.findings(study)))


def test_a_fall_names_its_classes_and_a_reversed_ranking(run):
    text = said(with_outside(run, {"a": (0.9, 0.0, 0.6), "b": (0.7, 0.7, 0.7)}))
    assert "On Far it falls to 0.50 (" in text
    assert "recall falls in 1 class: mel, from 0.90 to 0.00" in text
    assert "The ranking does not hold on Far. b is ahead of a there, by 0.20 (" in text
    assert "On test it scores 0.60 against 0.80." in text


def test_a_small_change_is_not_called_a_fall(run):
    text = said(with_outside(run, {"a": (0.87, 0.87, 0.6), "b": (0.6, 0.6, 0.6)}))
    assert "lower than on test, though that may be luck" in text and "falls" not in text
    assert "The ranking holds on Far" in text


def test_a_missing_class_is_left_out_of_the_test_score_too(run):
    study = with_outside(run, ON_TEST, labels=LABELS[LABELS > 0])
    (result,) = outside_results(study, ("a", study.base))
    assert result.on_test.mean == pytest.approx(0.75) and result.change.mean == pytest.approx(0)
    assert result.images == 2 * SIZE and "over the 2 classes that both have is 0.75" in said(study)
    assert "The ranking holds on Far, by balanced accuracy over the 2 classes that both have." in said(study)


def test_another_mix_of_classes_is_no_fall_in_a_run_that_ranks_by_accuracy(tmp_path):
    mostly_hard = np.repeat(np.arange(3), [20, 20, 600])
    study = with_outside(write_run(tmp_path, metric="accuracy"), ON_TEST, mostly_hard)
    (result,) = outside_results(study, ("a", study.base))
    assert result.metric == BALANCED_ACCURACY and result.change.mean == pytest.approx(0)
    assert "on Far, by balanced accuracy" in said(study)  # and not by the report's own ranking


def test_the_worst_group_is_compared_only_where_the_groups_are_the_same(tmp_path):
    places = np.arange(len(LABELS)) % 2
    run = write_run(tmp_path, places=places, metric="worst-group")
    groups = [f"{CLASSES[label]}, {'xy'[place]}" for label, place in zip(LABELS, places, strict=True)]
    for given, metric, score in (groups, "worst-group", 0.6), (None, "balanced-accuracy", 0.8):
        study = with_outside(run, ON_TEST, groups=given)
        (result,) = outside_results(study, ("a", study.base))
        assert result.metric.name == metric
        assert [result.on_test.mean, result.outside.mean] == pytest.approx([score, score])


def test_pooled_runs_pool_a_set_only_if_it_is_the_same(tmp_path):
    first, second = (write_run(tmp_path / row, [row]) for row in "ab")
    with_outside(first, ON_TEST)
    for labels, rows in (LABELS, 2), (LABELS[1:], 1):
        with_outside(second, ON_TEST, labels)
        (study,) = studies_of([first, second])
        comparison = OutsideComparison(study, *study.outside_sets)
        assert (len(comparison.results), len(comparison.unscored)) == (rows, 6 - 3 * rows)
    shutil.rmtree(first / "evaluations")
    assert len(studies_of([first, second])[0].outside_sets[0].results) == 3


def test_the_changes_interval_covers_the_truth_though_images_share_subjects_and_sets_share_seeds():
    rng = np.random.default_rng(0)

    def measured(skills, subjects):
        """Each subject has four images, which are as hard as each other for every seed."""
        units = np.arange(4 * subjects) // 4
        labels = units % 2
        sample = Sample.of(units)
        hardness = rng.random(subjects)[units]
        readings = []
        for skill in skills:
            answers = Answers(labels, np.where(hardness < skill, labels, 1 - labels), None, labels)
            readings.append([read(BALANCED_ACCURACY, answers, sample, BALANCED_ACCURACY(answers))])
        return estimate(sample, readings)

    intervals = []
    for _ in range(200):
        luck = rng.normal(0, 0.03, 3)
        intervals.append(
            independent_difference(measured(0.5 + luck, 40), measured(0.75 + luck, 100)).interval
        )
    low, high = np.array(intervals).T
    assert np.mean((low < -0.25) & (high > -0.25)) >= 0.95
    assert np.mean(high < 0) > 0.4  # so it is not wide enough to cover anything
