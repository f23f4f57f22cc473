"""Which metric a report goes by, and what it says of that, of small groups and of leaks."""

import re
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fake_runs import Page, plan, simulate, write_run
from hypothesis import given
from hypothesis import strategies as st
from small_study import with_quick_reports

from sassy_ray.analysis import figures
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.statistics import auroc_at_chance, balanced_at_chance
from sassy_ray.cli import main
from sassy_ray.metrics import AUROC, Answers, class_counts
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.parquet import write_parquet
from sassy_ray.runs.records import write_record
from sassy_ray.runs.results import probabilities_column
from sassy_ray.runs.schemas import TRIAL_PREDICTIONS
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import read_table
from sassy_ray.study.judging import Judging

CLASSES = ["nevus", "melanoma", "wart"]
UNEQUAL = [(0, 0, 92), (1, 0, 20)]  # each group's class, place and test images
# The right answers in each group: one model calls everything a nevus.
BY_CLASS = {"plain": [92, 0], "fair": [76, 14]}


@pytest.fixture
def report(monkeypatch, capsys):
    """Writes a report with blank figures, and returns what the terminal shows, on one line."""
    with_quick_reports(monkeypatch)

    def run(folder, *options, status=0):
        assert main(["report", str(folder), *options]) == status
        return " ".join(" ".join(capsys.readouterr()).split())

    return run


def write_answers(folder, groups, right, has_probabilities=True, train=(920, 80), data=(), **changes):
    """Write a run that recorded no metric. Each model has these right answers in each group, less its seed.

    Its probabilities always put the classes in the right order, even where it answers wrongly.
    """
    sizes = [size for *_, size in groups]
    labels, places, _ = np.repeat(groups, sizes, axis=0).T
    classes = int(labels.max()) + 1
    manifest = plan(list(right), ["none"], range(3), counts=(1000, 6, sum(sizes)), classes=classes, **changes)
    facts = {"name": "skin", "class_names": CLASSES[:classes], "leaks": ""}
    if places.any():
        facts["group_values"] = ["clinic", "home"]
    dataset = replace(manifest.data, **facts | dict(data))
    manifest = replace(manifest, data=dataset)
    write_run(folder, manifest, lambda trial: None, gathered=False)
    storage = Storage(folder)
    examples = read_table(storage, "examples")
    examples = examples.set_column(5, "class_counts", pa.array([list(train)] * len(examples)))
    write_parquet(storage, "examples.parquet", examples)

    for trial in manifest.trials:
        counts = [
            count - trial.seed if count < size else count
            for count, size in zip(right[trial.model], sizes, strict=True)
        ]
        is_right = np.concatenate(
            [np.arange(size) < count for count, size in zip(counts, sizes, strict=True)]
        )
        predictions = np.where(is_right, labels, labels == 0)
        second = 0.2 + 0.5 * predictions + 0.1 * labels
        probabilities = np.stack([1 - second, second], axis=1)
        attributes = np.array(dataset.group_values)[places] if places.any() else [""] * len(labels)
        names = [
            f"{CLASSES[label]}, {each}".rstrip(", ") for label, each in zip(labels, attributes, strict=True)
        ]
        rows = pd.DataFrame({"label": labels, "prediction": predictions, "group": names})
        rows = rows.assign(selection="best-val-loss", epoch=2, split="test", image=rows.index.astype(str))
        rows = rows.assign(confidence=probabilities.max(1), confounder_holds=None, subject=None, unit=None)
        rows["probabilities"] = probabilities_column(probabilities).to_pylist() if has_probabilities else None
        record = simulate(manifest, trial, is_right.mean())
        write_record(
            storage, trial, replace(record, predictions=pa.Table.from_pandas(rows, TRIAL_PREDICTIONS))
        )
    write_results(storage, manifest)
    return folder


def ranking_in(folder):
    return pd.read_csv(folder / "tables/ranking.csv").set_index("model")


def test_naming_the_larger_class_does_not_score_highest_even_in_a_run_that_recorded_no_metric(
    tmp_path, report
):
    said = report(write_answers(tmp_path, UNEQUAL, BY_CLASS))
    assert re.search(
        r"fair scores 0.73 balanced accuracy \(95% interval .*? 112 test images\), where guessing gives 0.50",
        said,
    )
    assert "by balanced accuracy, because the largest class is 12 times the size of the smallest" in said
    assert "A weak spot of plain is melanoma: its accuracy is 0.00 on those 20 test images" in said
    assert "Whether fair has a weak spot is undecided." in said
    assert "plain: collapsed" in said and "Guessing gives 0.50" in figures.caption(
        studies_of([tmp_path])[0], "ranking"
    )
    assert "Ranked by balanced accuracy, because" in Page(tmp_path).text

    ranking = ranking_in(tmp_path)
    scores = (np.array([76, 75, 74]) / 92 + np.array([14, 13, 12]) / 20) / 2
    assert ranking.score["fair"] == pytest.approx(scores.mean())
    assert f"interval {ranking.low['fair']:.2f} to {ranking.high['fair']:.2f}," in said
    assert ranking.loc["plain", ["metric", "score", "ranked"]].tolist() == ["balanced-accuracy", 0.5, False]


@pytest.mark.parametrize(("train", "expected"), [((60, 40), "accuracy"), ((61, 40), "balanced-accuracy")])
def test_such_a_runs_default_goes_by_its_training_classes(tmp_path, train, expected):
    assert studies_of([write_answers(tmp_path, UNEQUAL, BY_CLASS, train=train)])[0].metric.name == expected


def test_another_metric_decides_everything_in_a_report_of_its_own(tmp_path, report):
    run = write_answers(tmp_path, UNEQUAL, {"a": [88, 9], "b": [70, 20]})
    assert "b is best, at" in report(run) and not (run / "reports").exists()
    assert "b is best, at" in report(run, "--metric", "balanced-accuracy")
    assert not (run / "reports").exists()

    said = report(run, "--metric", "accuracy")
    assert "a scores highest, at 0.85 test accuracy" in said and "where guessing gives 0.82" in said
    assert "Metric: accuracy, because --metric names it." in said
    assert ranking_in(run / "reports/accuracy").metric.to_dict() == {"a": "accuracy", "b": "accuracy"}
    assert pd.read_csv(run / "reports/accuracy/tables/table3.csv").highest.tolist() == [True, False]
    assert pd.read_csv(run / "tables/table3.csv").highest.tolist() == [False, True]


def test_by_auroc_a_model_that_gives_one_answer_can_still_lead(tmp_path, report):
    said = report(write_answers(tmp_path, UNEQUAL, BY_CLASS, metric="auroc"))
    assert re.search(r"plain (is best|scores highest), at 1.00 AUROC .*?, where guessing gives 0.50", said)
    assert "collapsed" not in said


def test_a_run_without_probabilities_has_the_other_metrics_and_refuses_auroc(tmp_path, report):
    run = write_answers(tmp_path, UNEQUAL, BY_CLASS, has_probabilities=False)
    results = pd.read_parquet(run / "results.parquet")
    assert results.test_auroc.isna().all()
    assert results[["test_balanced_acc", "test_f1", "test_ece"]].notna().all(axis=None)
    said = report(run, "--metric", "auroc", status=2)
    assert (
        "6 of the 6 trials" in said and "Choose one of accuracy, worst-group, balanced-accuracy, f1," in said
    )
    assert "Did you mean auroc?" in report(run, "--metric", "auc", status=2)


@pytest.mark.parametrize("smallest_group", [10, 1])
def test_a_group_of_two_images_decides_nothing_and_is_shown(tmp_path, report, smallest_group):
    groups = [(0, 0, 100), (0, 1, 2), (1, 0, 49), (1, 1, 49)]
    right = {"good": [95, 0, 46, 46], "poor": [88, 2, 44, 44]}
    said = report(write_answers(tmp_path, groups, right, judging=Judging(smallest_group=smallest_group)))
    assert "good scores highest, at 0.92 worst-group accuracy" in said and "0.00 worst" not in said
    assert "under 10 test images: nevus, home (2). Such a group is never the worst." in said
    assert "nevus, home (2)" in Page(tmp_path).text

    recorded = (
        pd.read_parquet(tmp_path / "results.parquet").query("model == 'good'").test_worst_group_acc.mean()
    )
    if smallest_group == 10:
        assert recorded == pytest.approx(ranking_in(tmp_path).score["good"])
    else:
        assert recorded == 0 and "since they count all sizes" in said


@pytest.mark.parametrize("options", [[], ["--metric", "worst-group"]])
def test_with_no_group_large_enough_balanced_accuracy_ranks(tmp_path, report, options):
    groups = [(0, 0, 9), (0, 1, 9), (1, 0, 9), (1, 1, 9)]
    run = write_answers(tmp_path / "run", groups, {"a": [9, 9, 9, 2], "b": [7, 7, 7, 7]})
    said = report(run, *options, "--out", str(tmp_path))
    assert "by balanced accuracy, because too few groups have 10 test images to tell the worst" in said
    assert ranking_in(tmp_path).index.tolist() == ["a", "b"]
    assert pd.read_parquet(run / "results.parquet").test_worst_group_acc.isna().all()
    assert not pd.read_csv(tmp_path / "tables/worst_group.csv").best.any()


def test_a_class_of_small_groups_counts_whole(tmp_path, report):
    said = report(write_answers(tmp_path, [(0, 0, 50), (1, 0, 8), (1, 1, 8)], {"a": [50, 8, 5]}))
    assert "A class with no larger group counts as one: melanoma." in said
    assert "melanoma (16)" in pd.read_csv(tmp_path / "tables/worst_group.csv").worst_group[0]


def test_with_folds_a_groups_test_images_are_counted_over_all(tmp_path):
    manifest = plan(["a"], ["noise"], [0], counts=(30, 6, 12), folds=3, metric="worst-group")
    run = write_run(tmp_path, manifest, lambda trial: 0.75, scene_graphs=False)
    (study,) = studies_of([run])
    assert pd.read_parquet(run / "results.parquet").test_worst_group_acc.isna().all()
    assert study.metric.name == "worst-group" and 0 < study.scores(("a", "noise"))[0] <= 0.75


LEAK = "The splits leak: 9 of 112 test images share a subject (lesion_id) with train."


@pytest.mark.parametrize(
    ("data", "keep_leaks", "in_findings", "in_caption"),
    [
        ({"leaks": LEAK}, True, f"These scores may be too high. {LEAK}", "though they leak (--keep-leaks)"),
        ({"leaks": None}, True, "may leak: this run was never checked", "run its sweep's command again"),
        ({"dropped_count": 7, "notes": ["Dropped 7."]}, False, "7 images were dropped", "Dropped 7."),
        ({}, True, "", "kept exactly (--keep-leaks), and no leak was found"),
    ],
)
def test_findings_and_captions_tell_of_leaks(tmp_path, report, data, keep_leaks, in_findings, in_caption):
    said = report(write_answers(tmp_path, UNEQUAL, BY_CLASS, data=data, keep_leaks=keep_leaks))
    assert in_findings in said.partition("Findings")[2] and in_findings in Page(tmp_path).text
    for name in ("table3", "ranking"):
        assert in_caption in pd.read_csv(tmp_path / f"tables/{name}.csv").caption[0]


def test_clean_splits_and_the_papers_data_get_no_word_of_leaks(tmp_path, report):
    assert "leak" not in report(write_answers(tmp_path / "clean", UNEQUAL, BY_CLASS)).rpartition("Wrote")[0]
    papers = write_run(tmp_path / "paper", plan(seeds=[0], complications=["noise"], keep_leaks=True))
    assert "leak" not in report(papers).rpartition("Wrote")[0]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=2, max_size=6))
def test_balanced_chance_is_judged_against_every_shuffle_of_the_answers(answers):
    labels, predictions = np.array(answers).T
    weights = 1 / np.bincount(labels)[labels]
    shuffled = (np.array(list(permutations(predictions))) == labels) @ weights
    is_right = labels == predictions
    is_usual = is_right @ weights <= shuffled.mean() + 2 * shuffled.std() + 1e-9
    counts = class_counts(Answers(labels, predictions, None, labels))
    assert balanced_at_chance(counts) == (np.ptp(labels) > 0 and not is_right.all() and is_usual)


@pytest.mark.parametrize("sizes", [(92, 8), (120, 40, 20, 5)])
def test_the_auroc_of_random_probabilities_is_nearly_always_at_chance(sizes):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    at_chance = []
    for _ in range(400):
        probabilities = rng.dirichlet(np.ones(len(sizes)), len(labels))
        auroc = AUROC(Answers(labels, probabilities.argmax(1), probabilities, labels))
        at_chance.append(auroc_at_chance(auroc, np.array(sizes)))
    assert 0.95 <= np.mean(at_chance) < 1
