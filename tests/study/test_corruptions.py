"""The complications beyond the paper's, each against its definition."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_study import colours

from sassy_ray import Complication, Grid, InputError, ResNet18
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.data.preparation import prepare
from sassy_ray.models import attack, imagenet, weights
from sassy_ray.study.complications import as_condition
from sassy_ray.usercode.definitions import complication_code

LABELS = np.arange(1200) % 4
GRAY = np.full((1200, 32, 32, 3), 128, np.uint8)


def spoiled(text, split="train", seed=0):
    return as_condition(text).training_set(LABELS, 4, seed, None, split)


def test_gaussian_noise_has_its_spread():
    assert (spoiled("gaussian@0.05").image(GRAY, 3) - 128 / 255).std() == pytest.approx(0.05, rel=0.05)


@pytest.mark.parametrize("size", [32, 96])
def test_blur_spreads_a_point_by_its_share_of_the_side(size):
    point = np.zeros((1, size, size, 3), np.uint8)
    point[0, size // 2, size // 2, 0] = 255
    image = spoiled("blur@0.05").image(point, 0)
    assert np.average((np.arange(size) - size // 2) ** 2, weights=image.sum((1, 2))) ** 0.5 == pytest.approx(
        0.05 * size, rel=0.01
    )
    assert not image[..., 1:].any()


@given(st.integers(0, 300), st.integers(0, 99))
def test_wrong_labels_are_exact_in_number_and_go_to_every_other_class(wrong, seed):
    train = spoiled(f"symmetric@{wrong}/300", seed=seed)
    counts = np.bincount(4 * train.true_labels + train.labels, minlength=16).reshape(4, 4)
    assert (counts.diagonal() == 300 - wrong).all() and abs(
        counts[~np.eye(4, dtype=bool)] - wrong / 3
    ).max() < 35


def test_a_long_tail_falls_geometrically():
    assert np.bincount(spoiled("long_tail@0.125").labels).tolist() == [300, 150, 75, 38]
    assert np.bincount(spoiled("long_tail@0").labels).tolist() == [300, 1, 1, 1]


def sizes_after(text, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.bincount(as_condition(text).training_set(labels, len(sizes), 0).labels, minlength=len(sizes))


def test_a_long_tail_goes_by_size_and_skips_an_empty_class():
    assert sizes_after("long_tail@0.25", [40, 0, 400, 100]).tolist() == [10, 0, 400, 50]


@given(st.lists(st.integers(2, 200), min_size=2, max_size=8), st.floats(0, 1))
def test_a_long_tail_never_makes_classes_more_even(sizes, share):
    after = sizes_after(f"long_tail@{share}", sizes)
    ratios = after[:, None] / after
    ratios_before = np.divide.outer(sizes, sizes)
    assert after.max() == max(sizes) and ratios.max() >= ratios_before.max()
    assert (ratios[ratios_before > 1] >= 1).all()


def test_skew_is_refused_where_it_would_make_classes_more_even():
    assert sizes_after("skew", [90, 30]).tolist() == [90, 10]
    assert sizes_after("skew", [30, 33]).tolist() == [30, 11]
    with pytest.raises(InputError, match="Use long_tail"):
        sizes_after("skew", [30, 90])
    assert sizes_after("long_tail", [30, 90]).tolist() == [3, 90]


@pytest.mark.parametrize(("split", "own"), [("train", 270), ("val", 270), ("test", 75)])
def test_a_mark_tells_the_class_but_in_test(split, own):
    images = spoiled("shortcut@0.9", split)
    colours, marks = np.unique(
        [images.image(GRAY, row)[4, 4] for row in images.rows], axis=0, return_inverse=True
    )
    matches = images.grouping.values == 0
    assert len(colours) == 4 and np.bincount(LABELS[matches]).tolist() == [own] * 4
    for label in range(4):
        (mark,) = set(marks[matches & (label == LABELS)])
        assert mark not in marks[~matches & (label == LABELS)]


def test_other_complications_leave_val_and_test_alone():
    images = spoiled("gaussian+symmetric+long_tail+blur", "val")
    assert images.labels.tolist() == LABELS.tolist() and not images.edits


def test_adversarial_noise_keeps_its_bound_and_moves_features_more_than_chance(monkeypatch):
    torch.manual_seed(0)
    state = {name: value for name, value in ResNet18(1).state_dict().items() if not name.startswith("fc")}
    monkeypatch.setattr(imagenet, "ATTACKED", target := weights.store_tensors("random", state))
    images = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)
    clean, attacked = images[0] / np.float32(255), spoiled("adversarial@0.03").image(images, 0)
    shuffled = (clean + np.random.default_rng(0).permuted(attacked - clean)).clip(0, 1)
    before, after, by_chance = (
        attack.features(target, torch.from_numpy(i)) for i in (clean, attacked, shuffled)
    )
    assert abs(attacked - clean).max() == pytest.approx(0.03, abs=1e-6)
    assert (after - before).norm() > 2 * (by_chance - before).norm()
    monkeypatch.setattr(attack, "_attack", None)
    assert np.array_equal(spoiled("adversarial@0.03", seed=1).image(images, 0), attacked)


def test_a_complication_sees_names_and_groups(photos):
    def indoors(train, share, rng):
        return train.keep(np.char.endswith(np.array(train.group_names)[train.groups], "indoors"))

    data = prepare(photos, [])
    train = (Complication("indoors", indoors) @ 1).training_set(data.split("train").labels, 2, 0, data)
    assert train.names.tolist() == [f"images/{n:03}.png" for n in (0, 1, 2, 3, 8, 9, 10, 11)]


def test_a_users_complication_keeps_a_name_that_has_since_been_built_in():
    own = Complication("blur", lambda train, share, rng: train)
    conditions = resolve(Grid([colours], [own, "blur@0.9", "none"]), Options()).conditions
    assert all(complication_code(conditions[name].parts[0][0]) for name in ("blur", "blur@0.9"))
    assert conditions["none"].identity == as_condition("confounder").identity
