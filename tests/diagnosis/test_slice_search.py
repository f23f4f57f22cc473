"""Tests the search for slices on made answers: its error rate, its independence, and what it tells once."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import normalize

from sassy_ray.diagnosis.slices.candidates import (
    Candidate,
    cluster_candidates,
    principal_components,
    trait_candidates,
)
from sassy_ray.diagnosis.slices.clustering import cluster_centres
from sassy_ray.diagnosis.slices.columns import telling_columns
from sassy_ray.diagnosis.slices.pool import ridge_answers
from sassy_ray.diagnosis.slices.search import Outcomes, weak_slices
from sassy_ray.diagnosis.slices.traits import Trait, pixel_traits
from sassy_ray.diagnosis.slices.weakness import Tally, accuracy_interval, p_values, tally

IMAGES = 600
LABELS = np.arange(IMAGES) % 2
HALF_IS_TEST = np.arange(IMAGES) >= IMAGES // 2
ALL_IS_TEST = np.ones(IMAGES, bool)  # as with folds
with_and_without_folds = pytest.mark.parametrize("is_test", [HALF_IS_TEST, ALL_IS_TEST])


def outcomes(right, is_test=HALF_IS_TEST, units=None):
    return Outcomes(LABELS, np.arange(IMAGES) if units is None else units, right.astype(float), is_test)


def column(name, is_member):
    return Candidate("column", is_member, name, name)


@with_and_without_folds
def test_a_hard_class_and_unlucky_subjects_make_no_slice(is_test):
    """Each subject's six images share their candidates and their answer, and one class is far harder."""
    units = np.arange(IMAGES) // 12 * 2 + LABELS
    named = named_by_image = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        candidates = [column(str(each), (rng.random(IMAGES) < 0.4)[units]) for each in range(10)]
        right = rng.random(IMAGES)[units] < np.array([0.4, 0.9])[LABELS]
        named += bool(weak_slices(candidates, outcomes(right, is_test, units)).slices)
        named_by_image += bool(weak_slices(candidates, outcomes(right, is_test)).slices)
    assert named <= 2
    assert named_by_image >= 10


@pytest.mark.parametrize(("weak_in", "found"), [(ALL_IS_TEST, 1), (HALF_IS_TEST, 0), (~HALF_IS_TEST, 0)])
def test_a_slice_must_be_weak_both_on_test_and_outside_it(weak_in, found):
    is_member = np.random.default_rng(0).random(IMAGES) < 0.2
    right = ~(is_member & weak_in & (LABELS == 1))
    assert len(weak_slices([column("a", is_member)], outcomes(right)).slices) == found


def test_a_subject_that_leaks_into_train_does_not_shortlist_its_own_test_images():
    units = np.arange(IMAGES) % (IMAGES // 2)  # each has one image in test, and one outside it
    is_member = (np.random.default_rng(0).random(IMAGES) < 0.2)[units]
    assert weak_slices([column("a", is_member)], outcomes(~is_member)).tested == 2
    assert weak_slices([column("a", is_member)], outcomes(~is_member, units=units)).tested == 0


@with_and_without_folds
def test_overlapping_slices_are_told_once_by_their_column_and_the_worst_comes_first(is_test):
    rng = np.random.default_rng(0)
    place = rng.integers(0, 5, IMAGES)
    right = rng.random(IMAGES) < np.where(LABELS == 0, np.array([0.4, 0, 1, 1, 1])[place], 1)
    look_alikes = Candidate("cluster", place == 1, "cluster")
    part = column("part", (place == 1) & (rng.random(IMAGES) < 0.7))
    candidates = [look_alikes, part, *(column(f"place {each}", place == each) for each in range(5))]
    worst, other = weak_slices(candidates, outcomes(right, is_test)).slices
    assert (worst.candidate.description, other.candidate.description) == ("place 1", "place 0")
    assert {each.description for each in worst.overlapping} == {"cluster", "part"}
    assert worst.members.tolist() == np.flatnonzero(is_test & (place == 1) & (LABELS == 0)).tolist()


def test_a_broad_slice_gives_way_to_its_weak_core():
    look = np.random.default_rng(0).random(IMAGES)
    right = (look > 0.4) | (LABELS == 1)
    broad = Candidate("property", look < 0.45, "broad")
    core = Candidate("cluster", look < 0.27, "core")
    speck = Candidate("cluster", look < 0.1, "speck")
    (told,) = weak_slices([broad, core, speck], outcomes(right)).slices
    assert told.candidate is core


def test_test_images_have_no_say_in_the_candidates():
    def candidates(seed_of_test):
        values = np.random.default_rng(0).normal(size=(IMAGES, 4))
        values[HALF_IS_TEST] = 3 * np.random.default_rng(seed_of_test).normal(size=(IMAGES // 2, 4))
        components = principal_components(values, ~HALF_IS_TEST)
        found = [
            *trait_candidates(Trait("age", values[:, 0]), ~HALF_IS_TEST),
            *cluster_candidates(components, LABELS, ~HALF_IS_TEST),
        ]
        return [(each.description, each.is_member[~HALF_IS_TEST].tolist()) for each in found]

    assert candidates(1) == candidates(2)


@pytest.mark.parametrize("scale", [1e-4, 1, 37, 1e9])
def test_the_words_for_a_number_say_exactly_which_images_are_meant(scale):
    values = scale * np.random.default_rng(0).normal(5, 1, IMAGES)
    candidates = list(trait_candidates(Trait("x", values), ALL_IS_TEST))
    assert len(candidates) == 6
    for candidate in candidates:
        *_, cut, _, side = candidate.description.split()
        meant = values <= float(cut) if side == "less" else values >= float(cut)
        assert candidate.is_member.tolist() == meant.tolist()


def test_on_single_images_the_test_and_the_interval_are_the_exact_ones():
    right = np.array([1] * 3 + [0] * 9 + [1] * 25 + [0] * 5, float)
    units = np.arange(len(right))
    (p,) = p_values([tally(units < 12, right, units)])
    assert p == pytest.approx(stats.fisher_exact([[3, 9], [25, 5]], alternative="less").pvalue)
    interval = accuracy_interval(right[:12], units[:12])
    assert interval == pytest.approx(tuple(stats.binomtest(3, 12).proportion_ci()))
    assert accuracy_interval(right[:12].repeat(4), units[:12].repeat(4)) == pytest.approx(interval)


def test_a_subject_with_images_on_both_sides_counts_on_one():
    is_inside = np.arange(40) % 2 == 0
    assert tally(is_inside, 1.0 - is_inside, np.arange(40) // 4) == (5, 0, 5, 5)


def test_identifiers_and_other_labels_are_no_columns_to_search():
    rows = range(240)
    cells = pd.DataFrame(
        {
            "site": ["ab"[row % 2] for row in rows],
            "flag": [str(row % 2) for row in rows],
            "scanner_id": [str(row % 8) for row in rows],
            "age": [["", "NA", "7,5"][row] if row < 3 else str(row % 60) for row in rows],
            "row": [str(row) for row in rows],
            "caption": [f"picture {row}" for row in rows],
            "album_id": [str(row // 2) for row in rows],
            "patient": [f"P{row % 12}" for row in rows],
            "clean_label": [str(row % 2) for row in rows],
            "second_opinion": [["Cat", "dog"][row % 2] for row in rows],
            "year": "2020",
        }
    )
    columns = telling_columns(cells, ["cat", "dog", "0", "1"])
    kinds = {name: values.dtype.kind for name, values in columns.items()}
    assert kinds == {"site": "O", "flag": "O", "scanner_id": "O", "age": "f"}
    np.testing.assert_array_equal(columns["age"][:4], [np.nan, np.nan, 7.5, 3])


def test_each_property_follows_its_words():
    image = np.random.default_rng(0).uniform(0.3, 0.7, (32, 32, 1)).repeat(3, axis=2)
    changed = {
        "darker": image - 0.2,
        "flatter": image / 2 + 0.25,
        "more colourful": image + np.array([0, 0, 0.2]),
        "redder": image + np.array([0.2, 0, 0]),
        "greener": image + np.array([0, 0.2, 0]),
        "blurrier": image[::4, ::4].repeat(4, axis=0).repeat(4, axis=1),
    }
    for position, (word, other) in enumerate(changed.items()):
        trait = pixel_traits([image, other])[position]
        before, after = trait.values
        assert word == (trait.wording.high if after > before else trait.wording.low)


def scattered(seed, images=300, dimensions=16):
    """Return points around five centres of unequal popularity, and the centre of each."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(5, images, p=[0.5, 0.25, 0.15, 0.07, 0.03])
    return rng.normal(size=(5, dimensions))[labels] + 2 * rng.normal(size=(images, dimensions)), labels


@pytest.mark.parametrize("count", [2, 4, 8, 16])
@pytest.mark.parametrize("seed", range(3))
def test_the_clusters_are_scikit_learns(seed, count):
    points, _ = scattered(seed)
    expected = KMeans(count, n_init=3, random_state=0).fit(points).cluster_centers_
    assert cluster_centres(points, count) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 5])
def test_the_probes_answers_are_scikit_learns(classes):
    points, labels = scattered(0)
    labels = 2 * labels.clip(max=classes - 1)  # so some classes are absent
    expected = RidgeClassifier(class_weight="balanced").fit(points[:200], labels[:200]).predict(points[200:])
    assert ridge_answers(points[:200], labels[:200], points[200:]).tolist() == expected.tolist()


def test_the_leading_components_are_the_exact_ones():
    features = (scattered(0, dimensions=200)[0] / np.arange(1, 201)).astype(np.float32)
    expected = PCA(16, svd_solver="full").fit_transform(normalize(features - features.mean(0)))
    found = principal_components(features, np.ones(len(features), bool))[:, :16]
    assert np.abs(found) == pytest.approx(np.abs(expected), abs=1e-4)


@given(st.integers(1, 5000), st.floats(0, 1), st.integers(1, 5000), st.floats(0, 1))
def test_the_p_values_are_scipys(units, accuracy, other_units, other_accuracy):
    right, other_right = round(units * accuracy), round(other_units * other_accuracy)
    expected = stats.hypergeom.cdf(right, units + other_units, right + other_right, units)
    assert p_values([Tally(units, right, other_units, other_right)]) == pytest.approx([expected], rel=1e-6)
