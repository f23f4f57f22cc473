"""Intervals and tests over seeds and units, against cases worked by hand and against leaving images out."""

import math
from dataclasses import replace

import numpy as np
import pytest
from drawn_studies import answers_with, first_right
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sassy_ray.analysis.estimates import Estimate, estimate
from sassy_ray.analysis.readings import expected_lowest, read
from sassy_ray.analysis.sample import Sample
from sassy_ray.metrics import ACCURACY, AUROC, BALANCED_ACCURACY, ECE, F1, METRICS, WORST_GROUP, Answers


def estimate_of(firsts, seconds=(), metric=ACCURACY, units=None, has_folds=False):
    """Estimate from each seed's answers."""
    sample = Sample.of(np.arange(len(firsts[0].labels)) if units is None else units, has_folds=has_folds)
    sides = [[[read(metric, each, sample, metric(each))] for each in side] for side in (firsts, seconds)]
    return estimate(sample, *sides)


def thrice(is_right, labels=None, groups=None):
    """The answers of three seeds that all agree."""
    return [answers_with(is_right, labels, groups)] * 3


def random_answers(rng, images=60, classes=3):
    """Answers with probabilities, some of which tie."""
    labels = np.arange(images) % classes
    logits = rng.normal(size=(images, classes)) + 1.5 * np.eye(classes)[labels]
    probabilities = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)).round(2)
    return Answers(labels, probabilities.argmax(axis=1), probabilities, labels)


def test_the_two_variances_each_take_their_own_t():
    found = Estimate(np.array([0.1, 0.2, 0.3]), 11, shared_variance=0.0025, own_variance=0, unit_degrees=10)
    half_width = math.sqrt(4.3027**2 * 0.01 / 3 + 2.2281**2 * 0.0025)
    assert found.interval == pytest.approx((0, 0.2 + half_width), abs=1e-4)


@given(st.lists(st.floats(-0.1, 0.1), min_size=3, max_size=8).filter(lambda values: np.ptp(values) > 1e-3))
def test_on_an_endless_test_set_it_is_the_paired_t_test(differences):
    found = Estimate(np.array(differences), 10**9, 0, 0, unit_degrees=10**9, limits=(-1, 1))
    expected = stats.ttest_1samp(differences, 0)
    assert found.p == pytest.approx(expected.pvalue, rel=1e-6, abs=1e-11)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()), abs=1e-9)


def test_seeds_that_agree_leave_the_test_sets_own_interval():
    found = estimate_of(thrice(first_right(50, 100)))
    half_width = 1.9842 * math.sqrt(0.25 / 99)
    assert found.interval == pytest.approx((0.5 - half_width, 0.5 + half_width), abs=1e-5)


def test_seeds_with_equal_scores_on_different_images_keep_the_noise_of_each():
    """Their errors are uncorrelated, so each seed has 0.25 / 3 to itself, and the mean a third of that."""
    seeds = [answers_with(row) for row in np.array([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1]], bool)]
    found = estimate_of(seeds)
    assert found.own_variance == pytest.approx(0.25 / 3)
    assert found.seed_variance == 0 and found.interval == (0, 1)


def test_a_difference_rests_on_the_images_where_the_models_differ():
    """Of 100 images, only the first is right on 12, and only the second on 2."""
    images = np.arange(100)
    found = estimate_of(thrice(images < 60), thrice((images >= 12) & (images < 62)))
    variance = 0.14 - 0.1**2
    standard_error = math.sqrt(variance / 99 + 3 * (1 - variance) / 103**2)
    assert found.mean == pytest.approx(0.1)
    assert found.p == pytest.approx(2 * stats.t.sf(0.1 / standard_error, 99), rel=1e-5)


@pytest.mark.parametrize("images", [10, 30, 100, 1000])
def test_a_perfect_score_is_about_as_uncertain_as_the_exact_binomial_says(images):
    low, high = estimate_of(thrice(np.ones(images, bool))).interval
    assert high == 1 and 0.02 < low**images < 0.05


@pytest.mark.parametrize("images", [10, 25, 100])
def test_one_models_interval_covers_every_true_accuracy(images):
    rights = np.arange(images + 1)
    lows, highs = np.array([estimate_of(thrice(first_right(n, images))).interval for n in rights]).T
    truths = np.linspace(0.001, 0.999, 999)[:, None]
    coverage = np.sum(
        stats.binom.pmf(rights, images, truths) * ((lows <= truths) & (truths <= highs)), axis=1
    )
    assert coverage.min() > 0.93


@pytest.mark.parametrize("metric", [ACCURACY, BALANCED_ACCURACY])
def test_the_interval_of_a_fixed_model_is_that_of_seeds_that_agree(metric):
    answers = thrice(first_right(31, 40), labels=np.arange(40) % 3)
    alone = estimate_of(answers[:1], metric=metric)
    assert alone.interval is None
    assert alone.interval_of_these_models == pytest.approx(estimate_of(answers, metric=metric).interval)


@pytest.mark.parametrize("metric", [ACCURACY, BALANCED_ACCURACY, F1, WORST_GROUP])
@pytest.mark.parametrize("right", [12, 20, 24])
def test_copies_of_each_image_add_nothing(metric, right):
    is_right, labels = first_right(right, 24), np.arange(24) % 2
    once = estimate_of(thrice(is_right, labels), metric=metric)
    copies = thrice(is_right.repeat(5), labels.repeat(5))
    assert estimate_of(copies, metric=metric, units=np.arange(24).repeat(5)).interval == pytest.approx(
        once.interval, abs=0.03
    )
    assert estimate_of(copies, metric=metric).interval.low > once.interval.low + 0.05


def test_folds_double_the_test_sets_variance():
    answers = thrice(first_right(50, 100))
    assert estimate_of(answers, has_folds=True).shared_variance == pytest.approx(2 * 0.25 / 99)


@pytest.mark.parametrize("metric", [BALANCED_ACCURACY, F1, AUROC])
@pytest.mark.parametrize("rare", [1, 2, 3])
def test_a_lead_on_a_class_of_a_few_images_is_no_verdict(metric, rare):
    labels = np.repeat([0, 1, 2], [500, 500, rare])
    blind = np.where(labels == 2, 0, labels)
    first, second = (Answers(labels, each, np.eye(3)[each], labels) for each in (labels, blind))
    found = estimate_of([first] * 3, [second] * 3, metric)
    assert found.mean > 0.15 and found.p > 0.05


@pytest.mark.parametrize("seeds", [1, 2])
def test_under_three_seeds_there_is_only_a_mean(seeds):
    found = estimate_of([answers_with(first_right(90, 100))] * seeds)
    assert found.mean == 0.9 and found.interval is None and math.isnan(found.p)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("metric", [ACCURACY, BALANCED_ACCURACY, F1, AUROC, ECE])
def test_an_images_influence_is_what_one_more_of_it_does_to_the_score(metric, classes):
    answers = random_answers(np.random.default_rng(1), 24, classes)
    many = np.arange(24).repeat(200)
    changes = [200 * (metric(answers.take(np.append(many, image))) - metric(answers)) for image in range(24)]
    reading = read(metric, answers, Sample.of(np.arange(24)), metric(answers))
    np.testing.assert_allclose(reading.influence, changes, atol=1e-4)


def test_a_metric_with_no_formula_gets_the_same_variance_from_the_jackknife():
    answers = thrice(np.random.default_rng(0).random(120) < 0.7)
    units = np.arange(40).repeat(3)
    added = estimate_of(answers, metric=replace(ACCURACY, name="added"), units=units)
    assert added.interval == pytest.approx(estimate_of(answers, units=units).interval, abs=0.003)


def test_the_lowest_of_equal_normals_has_its_tabulated_mean():
    for count, mean in {1: 0, 2: -1 / math.sqrt(math.pi), 4: -1.02938, 20: -1.86748}.items():
        assert expected_lowest(np.zeros(count), np.ones(count)) == pytest.approx(mean, abs=1e-4)


def groups_with(rights, sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    is_right = np.concatenate([first_right(right, size) for right, size in zip(rights, sizes, strict=True)])
    return thrice(is_right, groups % 2, groups)


def test_the_worst_of_like_groups_may_read_too_low_and_a_clear_worst_does_not():
    error = math.sqrt(0.25 / 99)
    alike = estimate_of(groups_with([50] * 4, [100] * 4), metric=WORST_GROUP)
    assert alike.interval == pytest.approx((0.5 - 1.9842 * error, 0.5 + (1.9842 + 1.0294) * error), abs=1e-4)
    clear = estimate_of(groups_with([50, 95, 95, 95], [100] * 4), metric=WORST_GROUP)
    assert clear.interval == pytest.approx((0.5 - 1.9842 * error, 0.5 + 1.9842 * error), abs=1e-4)


def test_a_small_group_that_could_be_the_worst_sets_the_lower_end():
    found = estimate_of(groups_with([480, 5], [1000, 10]), metric=WORST_GROUP)
    assert found.mean == 0.48
    assert found.interval.low == pytest.approx(0.5 - 2.2622 * math.sqrt(0.25 / 9), abs=1e-4)


def test_calibration_error_that_noise_alone_gives_reaches_zero():
    rng = np.random.default_rng(0)
    confidences = rng.uniform(0.1, 1, 500)
    answers = replace(answers_with(rng.random(500) < confidences), confidences=confidences)
    found = estimate_of([answers] * 3, metric=ECE)
    assert found.mean > 0.04 and found.interval.low == 0


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(list(METRICS)), st.integers(1, 60))
def test_an_interval_agrees_with_its_p_and_with_its_mirror_and_ignores_the_images_order(seed, name, units):
    rng = np.random.default_rng(seed)
    firsts, seconds = ([random_answers(rng) for _ in range(3)] for _ in range(2))
    unit_of = rng.integers(units, size=60)
    found = estimate_of(firsts, seconds, METRICS[name], unit_of)
    low, high = found.interval
    assert -1 <= low < found.mean < high <= 1
    assert (found.p < 0.05) == (low > 0 or high < 0)
    mirrored = estimate_of(seconds, firsts, METRICS[name], unit_of)
    assert mirrored.interval == pytest.approx((-high, -low)) == (-found).interval

    order = rng.permutation(60)
    shuffled = ([each.take(order) for each in side] for side in (firsts, seconds))
    assert estimate_of(*shuffled, METRICS[name], unit_of[order]).interval == pytest.approx((low, high))
