"""Tests the label audit on generated features, where it is known which labels are wrong."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from sassy_ray.diagnosis.audit import SUSPECT, check_against
from sassy_ray.diagnosis.class_scores import GROUP_SCALE, class_scores, kernel_features
from sassy_ray.diagnosis.label_noise import NoiseModel
from sassy_ray.diagnosis.labels import estimate_label_errors


def blobs(true_labels, distance, rng, dimensions=12):
    """Return features that scatter around a point for each class."""
    centres = distance * np.eye(true_labels.max() + 1, dimensions)
    return centres[true_labels] + rng.standard_normal((len(true_labels), dimensions))


def audit(features, labels, classes=None, units=None, groups=None):
    if units is None:
        units = np.arange(len(labels))
    if groups is None:
        groups = np.zeros(len(labels), int)
    return estimate_label_errors(features, labels, classes or labels.max() + 1, units, groups)


def shortcut(rng):
    """Return features, classes and backgrounds. A background shows clearly, and goes with its class."""
    true_labels = np.arange(400) % 2
    backgrounds = true_labels ^ (np.arange(400) < 40)
    features = blobs(true_labels, 1.5, rng, dimensions=24)
    features[:, 8:] += 2 * backgrounds[:, None]
    return features, true_labels, backgrounds


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("share", [0.05, 0.3])
def test_wrong_labels_are_ranked_first_and_corrected(classes, share):
    rng = np.random.default_rng(0)
    true_labels = np.arange(300) % classes
    is_wrong = np.arange(300) < share * 300
    labels = (true_labels + is_wrong) % classes
    errors, alternatives, _ = audit(blobs(true_labels, 5, rng), labels)
    assert roc_auc_score(is_wrong, errors) > 0.97
    assert (np.where(errors > SUSPECT, alternatives, labels) != true_labels).sum() < is_wrong.sum() / 2


@settings(max_examples=15, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 4), st.sampled_from([0, 1, 1e6]))
def test_any_labels_get_a_probability_and_another_class(labels, dimensions, spread):
    labels = np.array(labels)
    rng = np.random.default_rng(0)
    features = (spread * rng.standard_normal((len(labels), dimensions))).astype(np.float32)
    errors, alternatives, _ = audit(features, labels, classes=4, units=rng.integers(0, 30, len(labels)))
    assert ((errors >= 0) & (errors <= 1)).all()
    assert (alternatives != labels).all()


@pytest.mark.parametrize("sizes", [(80, 80, 5, 1), (200, 40, 12, 8)])
@pytest.mark.parametrize("distance", [0, 2, 6])
def test_rare_and_hard_classes_are_spared(sizes, distance):
    labels = np.repeat(np.arange(4), sizes)
    errors, _, _ = audit(blobs(labels, distance, np.random.default_rng(distance)), labels)
    assert (np.bincount(labels, errors > SUSPECT) <= np.array(sizes) / 5).all()
    assert (errors > SUSPECT).mean() < 0.02


@pytest.mark.parametrize("seed", range(5))
def test_features_that_tell_nothing_give_no_suspect(seed):
    labels = np.repeat([0, 1], 100)
    errors, _, is_weak = audit(blobs(labels, 0, np.random.default_rng(seed)), labels)
    assert is_weak
    assert errors.max() <= SUSPECT


def test_beside_tiny_classes_the_top_suspect_is_the_wrong_label():
    true_labels = np.repeat(np.arange(4), (80, 80, 5, 1))
    labels = true_labels.copy()
    labels[0] = 1
    errors, alternatives, _ = audit(blobs(true_labels, 6, np.random.default_rng(0)), labels)
    assert np.flatnonzero(errors > SUSPECT).tolist() == [0]
    assert alternatives[0] == 0


@pytest.mark.parametrize("is_told_groups", [True, False])
def test_a_rightly_labelled_minority_is_spared(is_told_groups):
    features, labels, backgrounds = shortcut(np.random.default_rng(0))
    errors, _, _ = audit(features, labels, groups=backgrounds if is_told_groups else None)
    is_minority = labels != backgrounds
    assert (errors[is_minority] > SUSPECT).mean() <= 0.1
    assert is_minority[np.argsort(-errors)[:20]].mean() <= 0.5


def test_beside_a_minority_wrong_labels_are_still_ranked_first():
    rng = np.random.default_rng(0)
    features, true_labels, backgrounds = shortcut(rng)
    is_wrong = rng.random(len(true_labels)) < 0.15
    errors, _, _ = audit(features, true_labels ^ is_wrong, groups=backgrounds)
    assert roc_auc_score(is_wrong, errors) > 0.85


def test_copies_do_not_vouch_for_each_other():
    rng = np.random.default_rng(0)
    true_labels = np.arange(80) % 2
    is_wrong = np.arange(80) < 8
    features = blobs(true_labels, 8, rng, dimensions=40)
    units = np.repeat(np.arange(80), 3)
    labels = (true_labels ^ is_wrong)[units]
    with_units, _, _ = audit(features[units], labels, units=units)
    without, _, _ = audit(features[units], labels)
    assert (with_units[is_wrong[units]] > SUSPECT).mean() > 0.7
    assert (without[is_wrong[units]] > SUSPECT).mean() < 0.3


def test_the_labels_of_a_unit_do_not_change_its_own_scores(monkeypatch):
    monkeypatch.setattr("sassy_ray.diagnosis.class_scores.PENALTIES", (1,))
    labels = np.arange(60) % 3
    units = np.arange(60) // 4
    groups = np.arange(60) % 2
    kernel = kernel_features(blobs(labels, 2, np.random.default_rng(0)))
    (before,) = class_scores(kernel, labels, 3, units, [groups])
    (after,) = class_scores(kernel, np.where(units == 0, 2, labels), 3, units, [groups])
    ratios = after[units == 0] / before[units == 0]  # each class's scores are scaled as a whole
    assert ratios == pytest.approx(np.tile(ratios[0], (4, 1)), rel=1e-4)


@pytest.mark.parametrize("most_in_float32", [0, 1000])
@pytest.mark.parametrize("dimensions", [3, 40])
def test_the_scores_are_those_of_a_plain_ridge_regression(most_in_float32, dimensions, monkeypatch):
    monkeypatch.setattr("sassy_ray.diagnosis.class_scores.MOST_IN_FLOAT32", most_in_float32)
    monkeypatch.setattr("sassy_ray.diagnosis.class_scores.PENALTIES", (0.3,))
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 3
    units = np.arange(120) % 8  # so few that each is a fold
    kernel = kernel_features(blobs(labels, 2, rng, dimensions))
    groupings = [np.zeros(120, int), rng.integers(0, 4, 120), units]

    for groups, scores in zip(groupings, class_scores(kernel, labels, 3, units, groupings), strict=True):
        design = np.hstack([kernel, GROUP_SCALE * np.eye(groups.max() + 1)[groups]])
        looks = kernel - np.array([kernel[groups == group].mean(0) for group in groups])
        plain = np.empty((120, 3))
        for unit in range(8):
            ridge = Ridge(0.3, fit_intercept=False).fit(
                design[units != unit], np.eye(3)[labels[units != unit]]
            )
            plain[units == unit] = looks[units == unit] @ ridge.coef_.T[: kernel.shape[1]]
        assert scores == pytest.approx(plain / plain.std(0), abs=1e-3)


@pytest.mark.parametrize("images", [8, 40])
@pytest.mark.parametrize("allows_noise", [True, False])
def test_the_noise_models_gradient_is_that_of_its_loss(images, allows_noise):
    rng = np.random.default_rng(0)
    model = NoiseModel(
        rng.standard_normal((images, 3)), rng.integers(0, 3, images), np.arange(images) % 2, allows_noise
    )
    point = model.start + rng.normal(0, 0.5, len(model.start))
    by_differences = approx_fprime(point, lambda flat: model.loss(flat)[0])
    assert model.loss(point)[1] == pytest.approx(by_differences, abs=1e-4)
    assert model.loss(point)[0] > 0  # on which the audit relies, to skip a fit that cannot win


def test_an_audit_is_scored_on_the_images_whose_true_label_is_known():
    true_labels = np.array([0, 0, 1, 1, -1])
    labels = np.array([1, 0, 0, 1, 0])
    errors = np.array([0.9, 0.6, 0.4, 0.1, 0.99])
    check = check_against(true_labels, labels, errors)
    assert check == {"known": 4, "wrong": 2, "suspects": 2, "found": 1, "auc": 0.75}
