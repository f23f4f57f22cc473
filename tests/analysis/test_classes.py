"""Each class's recall, the ROC curves, calibration, and the charts that show them."""

import re
from dataclasses import replace

import numpy as np
import pytest
from fake_runs import Images, Page, plan, plan_on, write_answers, write_run
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve
from small_study import with_quick_reports

from sassy_ray.analysis import probability_charts, recall
from sassy_ray.analysis.calibration import confidence_bins
from sassy_ray.analysis.charts import Chart, Series, linear_axis, log_axis, share_axis
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.outputs import write_outputs
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.roc import FALSE_POSITIVE_RATES, roc_curves
from sassy_ray.analysis.sample import Sample
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.trial_results import scored
from sassy_ray.metrics import BALANCED_ACCURACY, Answers

CELL = ("a", "none")


def study_of(labels, probabilities_by_seed, units=None, has_folds=False):
    """A study of one row, made from its seeds' probabilities with no file."""
    manifest = plan_on(Images(labels), ["a"], data={"classes": probabilities_by_seed[0].shape[1]})
    sample = Sample.of(np.arange(len(labels)) if units is None else units, units is not None, has_folds)
    names = manifest.data.group_names([""])
    results = {
        trial: scored(Answers(labels, each.argmax(axis=1), each, labels), sample, manifest.data, names)
        for trial, each in zip(manifest.trials, probabilities_by_seed, strict=True)
    }
    return Study([], manifest, "last", results)


def answering(labels, is_right, classes=2):
    return np.eye(classes)[np.where(is_right, labels, (labels + 1) % classes)]


def test_recalls_average_to_balanced_accuracy_and_leave_out_a_class_with_no_test_image():
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 2, 3], 200, p=[0.8, 0.19, 0.01])
    study = study_of(labels, [rng.dirichlet(np.ones(5), 200) for _ in range(3)])
    found = recall.recalls(study, CELL)
    assert [(each.label, each.images) for each in found] == [(n, sum(labels == n)) for n in (0, 2, 3)]
    mean = np.mean([each.recall.mean for each in found])
    assert mean == pytest.approx(score(study, CELL, BALANCED_ACCURACY).mean)
    said = np.array([result.answers.unpacked().predictions[labels == 0] for result in study.results.values()])
    assert found[0].share == pytest.approx(np.mean(said == found[0].taken_for))
    assert found[0].share == pytest.approx(max(np.mean(said == other) for other in range(1, 5)))


@pytest.mark.parametrize(("subjects", "truth"), [(12, 0.9), (40, 0.5)])
def test_a_recalls_interval_covers_the_truth_where_a_subjects_images_fail_together(subjects, truth):
    rng = np.random.default_rng(0)
    count = 20 * subjects  # in 20 classes, each of which is one try
    covered = []
    for _ in range(40):
        units = np.repeat(np.arange(count), rng.integers(1, 6, count))
        labels = units // subjects
        answers = answering(labels, (rng.random(count) < truth)[units], 20)
        for each in recall.recalls(study_of(labels, [answers] * 3, units), CELL):
            covered.append(each.recall.interval.low <= truth <= each.recall.interval.high)
    assert np.mean(covered) >= 0.93


def test_folds_and_seeds_that_differ_each_widen_a_recalls_interval():
    labels = np.arange(600) % 2

    def width(wrong, **options):
        answers = [answering(labels, np.arange(600) >= count) for count in wrong]
        return np.ptp(recall.recalls(study_of(labels, answers, **options), CELL)[0].recall.interval)

    assert width([200] * 3, has_folds=True) == pytest.approx(2**0.5 * width([200] * 3), rel=0.02)
    assert width([150, 200, 250]) > 2 * width([200] * 3)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=20))
def test_roc_curves_are_scikit_learns_with_ties_and_missing_classes(images):
    labels, *scores = np.array(images).T
    probabilities = np.stack([*scores, 8 - sum(scores)], axis=1) / 8
    curves = roc_curves(Answers(labels, probabilities.argmax(axis=1), probabilities, labels))
    if np.ptp(labels) == 0:
        assert curves is None
        return
    assert curves.labels.tolist() == sorted(set(labels))
    for label, rates, area in zip(*curves, strict=True):
        false_rates, true_rates, _ = roc_curve(labels == label, probabilities[:, label])
        assert area == pytest.approx(roc_auc_score(labels == label, probabilities[:, label]))
        # At an upright stretch of the curve, rounding decides between its ends.
        below, above = (
            np.interp(FALSE_POSITIVE_RATES + step, false_rates, true_rates) for step in (-1e-9, 1e-9)
        )
        assert np.all((below - 1e-6 <= rates) & (rates <= above + 1e-6))


@pytest.mark.parametrize(
    ("sizes", "curves", "expected"),
    [
        ([50, 50], 1, "AUROC is 0."),
        ([50, 50, 2], 3, "A dotted curve has under 10"),
        ([12] * 30, 9, "Of 30 classes"),
    ],
)
def test_the_roc_chart_suits_two_classes_rare_ones_and_many(sizes, curves, expected):
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    study = study_of(labels, [rng.dirichlet(np.ones(len(sizes)), len(labels)) for _ in range(3)])
    panels, caption = probability_charts.roc(study, CELL)
    assert len(panels.legend) == len(panels.charts[0].series) - 1 == curves and expected in caption


@pytest.mark.parametrize("excess", [0, 0.2])
def test_calibration_shows_how_much_too_sure_a_model_is(excess):
    rng = np.random.default_rng(0)
    labels = np.arange(4000) % 2
    seeds = []
    for _ in range(3):
        confidences = rng.uniform(0.55, 1, (4000, 1))
        is_said = answering(labels, rng.random(4000) < confidences[:, 0] - excess)
        seeds.append(np.where(is_said, confidences, 1 - confidences))
    bins = confidence_bins(study_of(labels, seeds), CELL)
    assert [each.confidence for each in bins] == pytest.approx(np.linspace(0.5725, 0.9775, 10), abs=0.01)
    assert all(
        each.accuracy.interval.low < each.confidence - excess < each.accuracy.interval.high for each in bins
    )
    assert max(np.ptp(each.accuracy.interval) for each in bins) < 0.3


def test_equal_confidences_do_not_fall_into_bins_by_class():
    labels = np.repeat([0, 1], 1500)
    bins = confidence_bins(study_of(labels, [answering(labels, labels == 0)] * 3), CELL)
    assert [each.accuracy.mean for each in bins] == pytest.approx([0.5] * 10, abs=0.1)


def test_a_run_in_folds_with_no_probabilities_has_recall_and_calibration(tmp_path, monkeypatch):
    with_quick_reports(monkeypatch)
    manifest = plan(["a"], ["none"], range(3), counts=(30, 6, 60), folds=2, data_name="mine")
    write_outputs(write_run(tmp_path, manifest, lambda trial: 0.8, scene_graphs=False))
    text = Page(tmp_path).text
    assert "older runs did not store" in text and "its accuracy is 0.80" in text
    assert [record["images"] for record in recall.table(studies_of([tmp_path])[0]).records] == [40] * 3


def test_class_names_stay_text_in_the_charts(tmp_path, monkeypatch):
    with_quick_reports(monkeypatch)
    images = Images(np.arange(90) % 3)
    names = ["<script>", '"><c>', "a & b"]
    manifest = plan_on(images, ["<c>"], data={"class_names": names})
    write_outputs(write_answers(tmp_path, manifest, images, lambda trial: np.arange(90) > 20))
    page = Page(tmp_path)
    assert not page.tags & {"script", "c"} and all(f"{name} (0." in page.text for name in names)


@given(st.lists(st.sampled_from([np.nan, np.inf, 0, 1e-9, 0.5, 1, -3, 1e6]), max_size=4))
def test_an_axis_holds_any_finite_values_and_a_chart_leaves_out_the_rest(values):
    up = linear_axis("", [values])
    series = Series(np.full(len(values), 0.5), values, "red", line="solid")
    places = re.findall(r"[ML]90.0 ([^L]+)", Chart("", share_axis(""), up, []).line_path(series))
    assert len(places) == np.isfinite(values).sum() and all(0 < float(place) < 120 for place in places)
    assert len(up.ticks) >= 2


def test_points_and_bars_are_drawn_where_their_axes_say():
    chart = Chart("", log_axis("", [10, 1000], str), share_axis(""), [], 100, 100)
    series = Series([100, 100], [0.25, 0.5], "red", "s", intervals=[(0.1, 0.4), (np.nan, np.nan)])
    assert chart.bars_path(series) == "M50.0 90.0L50.0 60.0"
    assert re.findall("M(.*?)m", chart.markers_path(series)) == ["50.0 75.0", "50.0 50.0"]
    assert chart.line_path(series) == "" != chart.line_path(replace(series, line="solid"))
