"""Which metric a new run goes by, and how it picks epochs and judges searches."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planning import plan_of, undisturbed
from sklearn import metrics as sk
from small_study import with_quick_reports
from uneven_data import linear, write_uneven

from sassy_ray import Grid
from sassy_ray.analysis.outputs import write_report
from sassy_ray.runs.opening import open_run
from sassy_ray.study.judging import Judging, default_metric, search_score
from sassy_ray.study.selection import Criterion, selected_epoch
from sassy_ray.study.training_set import Grouping, TrainingSet

EVEN = {(0, 0): (12, 12, 4), (1, 0): (12, 12, 4)}
UNEQUAL = {(0, 0): (184, 46, 92), (1, 0): (16, 10, 12)}
# The place gives the class away, but for a few images. On test it does not.
CONFOUNDED = {(0, 0): (60, 90, 20), (0, 1): (3, 10, 20), (1, 0): (3, 10, 20), (1, 1): (60, 90, 20)}
TINY_VAL = {(0, 0): (30, 5, 10), (0, 1): (30, 1, 10), (1, 0): (30, 2, 10), (1, 1): (30, 4, 10)}
GRID = Grid([linear], ["none"], [0])


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    return {
        "even": write_uneven(folder / "even", EVEN),
        "unequal": write_uneven(folder / "unequal", UNEQUAL),
        "confounded": write_uneven(folder / "confounded", CONFOUNDED, class_gap=60, place_gap=20, blur=30),
        "tiny val": write_uneven(folder / "tiny", TINY_VAL),
    }


@pytest.fixture
def options(tables, tmp_path, monkeypatch):
    with_quick_reports(monkeypatch)

    def for_table(name, **more):
        groups = {"group": ["place"]} if name in ("confounded", "tiny val") else {}
        return {"data": tables[name], "out": tmp_path / "run", "batch_size": 50, **groups, **more}

    return for_table


def said_by(run, **options):
    written = write_report([run], **options)
    return " ".join(f"{written.table} {written.findings}".split())


@pytest.mark.parametrize(
    ("sizes", "expected", "reason"),
    [
        ([60, 40], "accuracy", "no class is over 1.5 times"),
        ([61, 40], "balanced-accuracy", "is over 1.5 times"),
        ([50, 0, 50], "accuracy", "no class"),
        ([920, 80], "balanced-accuracy", "is 12 times"),
    ],
)
def test_classes_are_unequal_past_one_and_a_half_times(sizes, expected, reason):
    metric, why = default_metric(np.array(sizes), has_groups=False)
    assert metric.name == expected and reason in why


def test_a_given_test_set_has_no_say_in_the_metric(tmp_path):
    table = write_uneven(tmp_path / "data", {(0, 0): (6, 2, 30), (1, 0): (6, 2, 2)})
    assert plan_of(GRID, data=table, out=tmp_path / "run").manifest.judging.metric == "accuracy"


@pytest.mark.parametrize(
    ("table", "given", "metric", "criterion"),
    [
        ("even", {}, "accuracy", "val_acc"),
        ("unequal", {}, "balanced-accuracy", "val_balanced_acc"),
        ("unequal", {"select": "last"}, "balanced-accuracy", "val_balanced_acc"),
        ("unequal", {"metric": "auroc"}, "auroc", "val_auroc"),
        ("unequal", {"preset": "smoke"}, "balanced-accuracy", "val_loss"),
        ("unequal", {"preset": "smoke", "metric": "f1"}, "f1", "val_f1"),
        ("confounded", {}, "worst-group", "val_worst_group_acc"),
        ("tiny val", {}, "worst-group", "val_balanced_loss"),
    ],
)
def test_the_metric_suits_the_data_and_judges_a_search(options, table, given, metric, criterion):
    plan = plan_of(GRID, **options(table, **given))
    assert (plan.manifest.judging.metric, plan.spec.search_criterion.column) == (metric, criterion)
    usual_rule = "best-val-loss" if "preset" in given else "best-val-balanced-loss"
    assert plan.spec.selections[0] == given.get("select", usual_rule)


def test_a_sample_that_scores_too_little_of_val_is_judged_by_balanced_accuracy():
    criterion = Criterion("val_worst_group_acc", -1)
    assert search_score({"val_worst_group_acc": 0.2, "val_balanced_acc": 0.7}, criterion) == 0.2
    assert search_score({"val_balanced_acc": 0.7}, criterion) == 0.7


@pytest.mark.parametrize(
    ("table", "given", "balanced_by", "column"),
    [
        ("even", {}, "image", "split"),
        ("unequal", {}, "class", "label"),
        ("unequal", {"metric": "accuracy"}, "image", "split"),
        ("confounded", {}, "group", "group"),
        ("confounded", {"metric": "f1"}, "class", "label"),
    ],
)
def test_the_default_epoch_has_the_lowest_loss_balanced_as_the_metric_is(
    options, table, given, balanced_by, column
):
    run = undisturbed(GRID, **options(table, epochs=3, lr=0.1, **given))
    (result,) = pd.read_parquet(run / "results.parquet").itertuples()
    assert (result.selection, result.balanced_by) == ("best-val-balanced-loss", balanced_by)
    assert result.metric == open_run(run).manifest.judging.metric
    assert result.val_balanced_loss == pd.read_parquet(run / "epochs.parquet").val_balanced_loss.min()

    rows = pd.read_parquet(run / "predictions.parquet").query(
        "selection == @result.selection and split == 'val'"
    )
    losses = pd.Series(-np.log(np.stack(rows.probabilities)[np.arange(len(rows)), rows.label]), rows.index)
    assert result.val_balanced_loss == pytest.approx(
        losses.groupby(rows[column], observed=True).mean().mean()
    )
    assert ("used val's groups to pick its epoch" in said_by(run)) == (balanced_by == "group")


def weights_of(sizes, metric):
    """Return the total weight of each (class, place) in the balanced loss, given its validation images."""
    labels, places = np.repeat(list(sizes), list(sizes.values()), axis=0).T
    val = TrainingSet.whole(labels, labels.max() + 1).regrouped(Grouping(places, "abc", False))
    weights = Judging(metric=metric, reason="--metric names it").loss_weights(val, np.arange(len(val)))
    return [weights[(labels == label) & (places == place)].sum() for label, place in sizes]


@given(st.integers(10, 200), st.integers(10, 200), st.integers(1, 9))
def test_a_small_group_weighs_only_what_it_would_in_the_plain_loss(first, second, small):
    weights = weights_of({(0, 0): first, (1, 0): second, (1, 1): small}, "worst-group")
    assert weights[0] == pytest.approx(weights[1])
    assert weights[2] == pytest.approx(small / (first + second + small))


def test_small_groups_that_together_have_ten_images_weigh_as_one():
    weights = weights_of({(0, 0): 90, (0, 1): 5, (1, 0): 5, (1, 1): 40}, "worst-group")
    assert weights == pytest.approx([1 / 3, 1 / 6, 1 / 6, 1 / 3])


@pytest.mark.parametrize(("small", "expected"), [(1, 1 / 101), (2, 2 / 102), (5, 0.5 / 2.5), (10, 1 / 3)])
def test_a_class_of_one_or_two_images_gains_no_weight_and_it_takes_ten_to_gain_all(small, expected):
    assert weights_of({(0, 0): 80, (1, 0): 20, (2, 0): small}, "f1")[2] == pytest.approx(expected)


def test_the_balanced_loss_breaks_the_worst_groups_ties_only_where_it_is_recorded():
    history = [{"val_worst_group_acc": score} for score in (0.1, 0.3, 0.3)]
    assert selected_epoch(history, "best-val-worst-group") == 2
    with_loss = [
        row | {"val_balanced_loss": loss} for row, loss in zip(history, (0.1, 0.9, 0.8), strict=True)
    ]
    assert selected_epoch(with_loss, "best-val-worst-group") == 3


def test_validation_groups_of_one_to_five_images_pick_no_epoch_and_the_report_says_so(options):
    run = undisturbed(GRID, **options("tiny val", epochs=6, lr=0.02, select="best-val-worst-group"))
    epochs = pd.read_parquet(run / "epochs.parquet")
    (result,) = pd.read_parquet(run / "results.parquet").itertuples()
    assert epochs.val_worst_group_acc.isna().all() and result.test_worst_group_acc > 0
    assert result.selected_epoch == epochs.epoch[epochs.val_balanced_loss.idxmin()] > 1
    said = said_by(run)
    assert (
        "Too few of val's groups have 10 images to pick the epoch" in said and "used val's groups" not in said
    )


def test_a_run_that_began_with_groups_of_any_size_goes_on_so(options):
    plan = plan_of(GRID, **options("tiny val", epochs=1, select="best-val-worst-group"))
    judging = Judging(smallest_group=1, metric_judges_searches=False)
    trial = plan.spec.trial
    plan.specs[trial] = replace(plan.spec, judging=judging, selections=("best-val-worst-group", "last"))
    row = plan.trainer(trial).run_epoch()
    assert "val_worst_group_acc" in row and "val_balanced_loss" not in row
    assert plan.spec.search_criterion.column == "val_worst_group_acc"


def test_on_a_confounded_val_the_default_keeps_a_better_epoch_than_the_mean_loss(options):
    run = undisturbed(GRID, **options("confounded", epochs=14, lr=0.3))
    epochs = pd.read_parquet(run / "epochs.parquet")
    by_mean_loss = epochs.test_worst_group_acc[epochs.val_loss.idxmin()]
    assert pd.read_parquet(run / "results.parquet").test_worst_group_acc[0] >= by_mean_loss + 0.1


def test_jtt_is_given_nothing_that_plain_training_lacks(options):
    plan = plan_of(replace(GRID, methods=["jtt"]), **options("confounded"))
    assert plan.manifest.models["linear+jtt"].told == ""


def test_planted_groups_balance_the_loss_only_of_the_trials_that_have_them(options):
    grid = Grid([linear], ["symmetric", "shortcut@0.5+symmetric"], [0])
    run = undisturbed(grid, **options("unequal", epochs=1))
    results = pd.read_parquet(run / "results.parquet")
    assert results.metric.tolist() == ["balanced-accuracy", "worst-group"]
    assert results.balanced_by.tolist() == ["class", "group"]
    assert "used val's groups to pick its epoch, where a complication plants them" in said_by(run)


def test_with_classes_of_8_and_92_percent_reweighting_is_shown_to_help(options):
    grid = Grid([linear], ["none"], [0, 1, 2], methods=["erm", "reweight"])
    run = undisturbed(grid, **options("unequal", epochs=4, lr=0.4))
    said = said_by(run)
    assert "- linear, reweighted scores 0.8" in said and "where guessing gives 0.50" in said
    assert "linear: collapsed" in said
    assert "Training with reweighting helped linear. Balanced accuracy rose by" in said
    assert "because the largest class is 8.8 times the size of the smallest" in said

    results = pd.read_parquet(run / "results.parquet")
    ranking = pd.read_csv(run / "tables/ranking.csv")
    assert ranking.model.tolist() == ["linear+reweight", "linear"]
    assert ranking.score.tolist() == pytest.approx(
        results.groupby("model").test_balanced_acc.mean()[ranking.model].tolist()
    )

    rows = pd.read_parquet(run / "predictions.parquet").query(
        "model == 'linear+reweight' & seed == 0 & split == 'test' & selection == 'best-val-balanced-loss'"
    )
    (result,) = results.query("model == 'linear+reweight' and seed == 0").itertuples()
    assert result.test_f1 == pytest.approx(sk.f1_score(rows.label, rows.prediction, average="macro"))
    assert result.test_auroc == pytest.approx(
        sk.roc_auc_score(rows.label, np.stack(rows.probabilities)[:, 1])
    )
