"""Arrays on disk behave like those in memory, so results do not depend on where the data is held."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from sassy_ray.data import disk_array
from sassy_ray.data.arrays import in_batches
from sassy_ray.data.copies import SIDE, find_copies
from sassy_ray.data.disk_array import DiskArray, joined
from sassy_ray.diagnosis.labels import estimate_label_errors
from sassy_ray.diagnosis.slices.candidates import principal_components

ROWS = np.arange(42, dtype=np.float32).reshape(7, 2, 3)
INDEX = st.integers(-7, 6)
INDICES = st.lists(INDEX).map(lambda indices: np.array(indices, int))
MASK = st.lists(st.booleans(), min_size=7, max_size=7).map(np.array)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("array") / "rows.npy"
    np.save(path, ROWS)
    return DiskArray.open(path)


@pytest.fixture
def to_disk(monkeypatch, empty_cache):
    """Return a function that puts an array on disk. From then on all scratch arrays go there, in pieces."""
    empty_cache.mkdir()

    def move(array):
        monkeypatch.setattr(disk_array, "MOST_IN_MEMORY", 0)
        monkeypatch.setattr("sassy_ray.diagnosis.class_scores.BATCH", 7)
        monkeypatch.setattr("sassy_ray.diagnosis.slices.candidates.AT_ONCE", 7)
        moved = joined(in_batches(array, 5), len(array))
        assert isinstance(moved, DiskArray)
        assert not any(empty_cache.iterdir())  # so a kill leaves nothing behind
        return moved

    return move


@given(which=INDEX | st.slices(7) | INDICES | MASK)
def test_it_is_indexed_like_an_array(saved, which):
    assert np.array_equal(saved[which], ROWS[which])


def test_it_has_no_row_beyond_its_last(saved):
    with pytest.raises(IndexError):
        saved[np.array([0, 7])]


def test_near_copies_are_the_same_from_disk(to_disk):
    thumbnails = np.random.default_rng(0).integers(0, 250, (8, SIDE, SIDE, 3), np.uint8)
    thumbnails[5] = thumbnails[2] + 3
    assert find_copies(to_disk(thumbnails)).tolist() == [0, 1, 2, 3, 4, 2, 6, 7]


def test_an_audit_is_the_same_from_disk(to_disk):
    labels = np.arange(120) % 3
    features = np.random.default_rng(0).normal(3 * np.eye(3, 10)[labels]).astype(np.float32)
    labels[:4] = [1, 2, 0, 1]
    others = labels, 3, np.arange(120), np.zeros(120, int)
    in_memory = estimate_label_errors(features, *others).error_probabilities
    from_disk = estimate_label_errors(to_disk(features), *others).error_probabilities
    assert in_memory[:4].min() > 0.5
    assert from_disk == pytest.approx(in_memory, abs=1e-3)


@pytest.mark.parametrize("shape", [(400, 200), (40, 300), (300, 20)])
def test_principal_components_from_disk_are_those_of_an_exact_pca(to_disk, shape):
    features = np.random.default_rng(0).normal(5, 0.9 ** np.arange(shape[1]), shape).astype(np.float32)
    is_fitted = np.arange(len(features)) % 4 > 0
    directions = normalize(features - features[is_fitted].mean(0))
    exact = PCA(16, svd_solver="full").fit(directions[is_fitted]).transform(directions)
    found = principal_components(to_disk(features), is_fitted)[:, :16]
    assert np.abs(found) == pytest.approx(np.abs(exact), abs=1e-3)
