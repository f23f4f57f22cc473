import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sassy_ray import Complication, InputError, TrainingSet
from sassy_ray.study.complications import COMPLICATIONS, as_condition
from sassy_ray.study.corruptions import noise, small

PAPER = np.repeat([0, 1, 2], 3000)
shares = st.floats(0, 1)
seeds = st.integers(0, 2**32)


def spoil(name, labels=PAPER, seed=0):
    return as_condition(name).training_set(labels, int(labels.max()) + 1, seed)


def per_class(train, mask=slice(None)):
    return np.bincount(train.true_labels[mask], minlength=train.classes).tolist()


@pytest.mark.parametrize("share", [-0.1, 1.5, 30, float("nan")])
def test_an_impossible_share_is_refused(share):
    with pytest.raises(ValueError, match="from 0 to 1"):
        TrainingSet.whole(PAPER, 3).pick(share, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("name", "total", "kept", "noised", "mislabelled"),
    [
        ("confounder", 9000, [3000] * 3, 0, 0),
        ("noise", 9000, [3000] * 3, 1000, 0),
        ("skew", 7000, [3000, 1000, 3000], 0, 0),
        ("small", 3000, [1000] * 3, 0, 0),
        ("mislabel", 9000, [3000] * 3, 0, 1000),
        ("noise@0.5+small", 3000, [1000] * 3, 500, 0),
        ("mislabel@0.1+small@0.5", 4500, [1500] * 3, 0, 150),
    ],
)
def test_counts_are_exact_in_every_class(name, total, kept, noised, mislabelled):
    train = spoil(name)
    assert len(train) == len(set(train.rows)) == total
    assert per_class(train) == kept
    assert per_class(train, train.edited()) == [noised] * 3
    assert per_class(train, train.labels != train.true_labels) == [mislabelled] * 3
    assert (train.true_labels == PAPER[train.rows]).all()


@given(st.lists(st.integers(1, 40), min_size=2, max_size=7), shares, seeds)
def test_mislabels_move_on_by_one_class_whatever_the_classes(sizes, share, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))
    before = labels.copy()
    train = spoil(COMPLICATIONS["mislabel"] @ share, labels, seed)
    wrong = train.labels != labels
    assert (train.labels[wrong] == (labels[wrong] + 1) % len(sizes)).all()
    assert np.abs(np.array(per_class(train, wrong)) - share * np.array(sizes)).max() <= 0.5 + 1e-9
    assert (labels == before).all()


@given(seeds)
def test_the_seed_alone_decides_what_is_picked(seed):
    assert (spoil("small", seed=seed).rows == spoil("small", seed=seed).rows).all()
    assert (spoil("small", seed=seed).rows != spoil("small", seed=seed + 1).rows).any()
    assert set(spoil("small@0.1", seed=seed).rows) < set(spoil("small@0.2", seed=seed).rows)


def test_noise_multiplies_each_value_by_its_own_uniform_draw_fixed_per_seed():
    labels, images = np.repeat([0, 1, 2], 3), np.full((9, 64, 64, 3), 204, np.uint8)
    train = spoil("noise", labels)
    first, second, *_ = train.rows[train.edited()]
    factors = train.image(images, first) / 0.8
    assert np.histogram(factors, 4, (0, 1))[0] / factors.size == pytest.approx([0.25] * 4, abs=0.02)
    assert abs(np.corrcoef(factors[..., 0].ravel(), factors[..., 1].ravel())[0, 1]) < 0.05
    assert (train.image(images, first) == spoil("noise", labels).image(images, first)).all()
    assert (train.image(images, first) != train.image(images, second)).mean() > 0.99
    assert (train.image(images, train.rows[~train.edited()][0]) == np.float32(0.8)).all()


def test_the_order_of_a_combination_does_not_matter():
    one, other = spoil("noise+small+mislabel"), spoil("mislabel+small+noise")
    assert (one.rows == other.rows).all() and (one.labels == other.labels).all()
    assert (one.edited() == other.edited()).all()


@given(shares, shares)
def test_a_name_reads_back_as_the_same_condition(one, other):
    condition = noise @ one + small @ other
    assert as_condition(condition.name) == condition


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("noise@1/3", "noise"),
        ("noise@0.50", "noise@0.5"),
        ("noise@4/6", "noise@2/3"),
        (" noise @ .5 + small ", "noise@0.5+small"),
        ("confounder+skew", "skew"),
    ],
)
def test_spellings_share_one_name(typed, name):
    assert as_condition(typed).name == name


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("nois", "Did you mean noise"),
        ("noise@2", "from 0 to 1"),
        ("noise@", "must be a number"),
        ("noise@0,5", "must be a number"),
        ("noise@nan", "must be a number"),
        ("noise@1/0", "must be a number"),
        ("noise+", "unknown complication"),
        ("noise+noise@0.1", "twice"),
    ],
)
def test_bad_names_are_refused(typed, message):
    with pytest.raises(InputError, match=message):
        as_condition(typed)


def test_a_users_name_may_hold_the_operators():
    odd = Complication("=1+1", lambda train, strength, rng: train)
    assert as_condition("=1+1@0.5+small", {odd.name: odd}) == odd @ 0.5 + small


def test_an_empty_training_set_is_refused():
    with pytest.raises(InputError, match="leaves 0 of 9000"):
        spoil("small@0")


def test_mistakes_in_a_users_complication_do_not_pass_silently():
    train, rng = TrainingSet.whole(np.array([0, 1, 2]), 3), np.random.default_rng(0)
    everything = np.ones(3, bool)
    with pytest.raises(ValueError, match="booleans"):
        train.keep(np.array([0, 1, 1]))
    with pytest.raises(ValueError, match="from 0 to 2"):
        train.relabel(everything, 3)
    for edit in (
        lambda image, rng: image * 255,
        lambda image, rng: image[1:],
        lambda image, rng: image * np.nan,
    ):
        with pytest.raises(ValueError, match="edited image"):
            train.edit(everything, edit, rng).image(np.full((3, 4, 4, 3), 9, np.uint8), 0)


def test_names_and_objects_combine_in_either_order():
    assert ("small@0.1" + noise).name == "small@0.1+noise" and ("small" + noise @ 1).name == "small+noise@1"
