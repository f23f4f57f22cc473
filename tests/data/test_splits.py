"""How splits are made, stored and given back."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from listed import is_remembered
from toy_data import write_dataset, write_photos, write_table

from sassy_ray.data import splits
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.partition import DROPPED, TEST, TRAIN, VAL, Partition, as_codes
from sassy_ray.data.preparation import identify, prepare
from sassy_ray.data.splits import Splitting, make_splits
from sassy_ray.data.stored_splits import StoredSplits, stored_splits
from sassy_ray.data.units import Units


@pytest.fixture
def table(tmp_path, empty_cache):
    """A table of 32 images that gives no splits."""
    rows = pd.DataFrame(write_photos(tmp_path))
    return write_table(tmp_path / "t.csv", rows.drop(columns="split"))


def in_turn(rows):
    """Deal the rows to train, val and test in turn."""
    return [SPLITS[row % 3] for row in range(len(rows))]


def split(images, **splitting):
    """Split images that are each (content, subject, class, group, source's split). Return their codes.

    Contents that differ only in their last bit are near copies.
    """
    contents, subjects, labels, groups, sources = map(list, zip(*images, strict=True))
    checksums = [content.to_bytes(4) for content in contents]
    names = [str(row) for row in range(len(images))]
    rows = ListedRows(names, labels, groups, sources, checksums, subjects)
    units = Units.of(rows, near_copies=np.sort(contents) // 2)
    return make_splits(rows, units, Splitting(**splitting)).codes


def any_images(sources):
    subjects = st.sampled_from(["", "", "", *"abcdefghijklmnop"])
    image = st.tuples(st.integers(0, 400), subjects, st.integers(0, 3), st.integers(0, 2), sources)
    return st.lists(image, min_size=10, max_size=80)


def assert_no_leak(images, codes):
    for splits_in_fold in codes:
        seen = {}
        for (content, subject, *_), code in zip(images, splits_in_fold, strict=True):
            if code != DROPPED:
                assert seen.setdefault(content // 2, code) == code
                assert not subject or seen.setdefault(subject, code) == code


@given(any_images(st.just("train")), st.sampled_from([0, 2, 5, 30]), st.booleans(), st.randoms())
def test_no_subject_or_copy_crosses_a_made_split_in_any_order_of_rows(images, folds, keep_leaks, random):
    codes = split(images, folds=folds, keep_leaks=keep_leaks)
    assert_no_leak(images, codes)
    assert (codes != DROPPED).all()
    if folds:
        assert ((codes == TEST).sum(axis=0) == 1).all()
    else:
        labels = np.array([image[2] for image in images])
        assert set(labels[codes[0] == TRAIN]) == set(labels)

    order = random.sample(range(len(images)), len(images))
    shuffled = split([images[row] for row in order], folds=folds, keep_leaks=keep_leaks)
    assert (shuffled == codes[:, order]).all()


@given(any_images(st.sampled_from(["train"] * 6 + ["val", "test"])))
def test_given_splits_lose_their_leaks_and_test_never_changes(images):
    sources = as_codes(image[4] for image in images)
    codes = split(images)
    assert_no_leak(images, codes)
    if TEST in sources:
        assert ((codes == TEST) == (sources == TEST)).all()
    if TEST in sources and VAL in sources:
        assert (split(images, keep_leaks=True) == sources).all()


@given(st.lists(st.integers(1, 60), min_size=2, max_size=8))
def test_each_group_gives_its_share_and_rare_ones_reach_test_first(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    images = [(2 * row, "", group // 2, group % 2, "train") for row, group in enumerate(groups.tolist())]
    (codes,) = split(images)
    in_folds = split(images, folds=4)
    for group, size in enumerate(sizes):
        counts = Counter(codes[groups == group].tolist())
        assert np.ptp((in_folds[:, groups == group] == TEST).sum(axis=1)) <= 1
        if size >= 3:
            assert counts[TRAIN] and counts[VAL] and counts[TEST]
            assert abs(counts[VAL] - 0.15 * size) < 1.2 and abs(counts[TEST] - 0.15 * size) < 1.2


def test_subjects_of_any_size_are_stratified_and_a_rare_class_is_in_every_split():
    rng = np.random.default_rng(0)
    labels = [0] * 150 + [1] * 40 + [2] * 3
    subjects = np.repeat(np.arange(len(labels)), rng.geometric(0.2, len(labels))).tolist()
    images = [(2 * row, str(each), labels[each], 0, "train") for row, each in enumerate(subjects)]
    of_images = np.array(labels)[subjects]
    (codes,) = split(images)
    assert set(codes[of_images == 2]) == {TRAIN, VAL, TEST}
    for label in 0, 1:
        shares = np.bincount(codes[of_images == label]) / (of_images == label).sum()
        assert shares == pytest.approx([0.7, 0.15, 0.15], abs=0.01)
        tested = (split(images, folds=5)[:, of_images == label] == TEST).mean(axis=1)
        assert tested == pytest.approx([0.2] * 5, abs=0.01)


def test_a_split_that_is_made_beside_kept_leaks_has_none_of_its_own():
    train = [(2 * row, f"p{row}", row % 2, 0, "train") for row in range(40)]
    test = [(100 + 2 * row, f"p{row}", row % 2, 0, "test") for row in range(30)]
    (codes,) = split(train + test, keep_leaks=True)
    assert set(codes[:30]) == {TRAIN} and VAL in codes[30:40]


def test_stored_splits_outlast_a_change_in_how_splits_are_made(table, monkeypatch):
    first = prepare(table, [4])
    stored = StoredSplits.from_columns(stored_splits(first).to_columns())
    monkeypatch.setattr(splits, "make_splits", lambda rows, *_: Partition(as_codes(in_turn(rows))))
    monkeypatch.setattr(splits, "VERSION", splits.VERSION + 1)
    assert prepare(table, [4]).digest != first.digest
    assert identify(table, splits=stored) == first
    assert prepare(table, [4], splits=stored) == first
    assert is_remembered(table, stored)


def test_given_splits_are_not_remembered_as_the_usual_ones(table):
    dealt = prepare(table, [4], splits=in_turn)
    assert dealt.counts == {"train": 11, "val": 11, "test": 10}
    assert prepare(table, [4], splits=stored_splits(dealt)) == dealt
    assert not is_remembered(table)
    assert prepare(table, [4]).counts == {"train": 24, "val": 4, "test": 4}


def test_each_image_keeps_its_row_and_pixels_in_any_split(tmp_path):
    def by_image(dataset):
        found = {}
        for name in SPLITS:
            split = dataset.split(name)
            for row, pixels in enumerate(dataset.images(name, 4)):
                image = split.source_splits[row], split.names[row]  # names repeat across the source's splits
                found[image] = split.labels[row], split.tables[row].tobytes(), pixels.tobytes()
        return found

    folder = write_dataset(tmp_path / "toy", size=(4, 4))
    usual = prepare(folder, [4])
    dealt = prepare(folder, [4], splits=in_turn)
    assert dealt.digest != usual.digest
    assert by_image(dealt) == by_image(usual)
    assert identify(folder, splits=stored_splits(dealt)) == dealt


def test_the_stored_splits_of_other_images_are_ignored(table):
    stored = stored_splits(prepare(table, [], splits=in_turn))
    renamed = replace(stored, names=["gone.png", *stored.names[1:]])
    assert prepare(table, [], splits=renamed) == prepare(table, [])


def test_stored_splits_do_not_hide_an_edit_of_the_split_column(table):
    rows = pd.read_csv(table)
    write_table(table, rows.assign(split=in_turn(rows)))
    before = prepare(table, [])
    write_table(table, rows.assign(split=np.roll(in_turn(rows), 1)))
    assert prepare(table, [], splits=stored_splits(before)).digest != before.digest
