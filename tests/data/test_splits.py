"""How splits are made, stored and given back."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_data import write_dataset, write_photos, write_table

from sassy_ray.data import splits
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.preparation import identify, peek, prepare
from sassy_ray.data.splits import StoredSplits, make_splits, stored_splits


@pytest.fixture
def table(tmp_path, empty_cache):
    """A table of 32 images that gives no splits."""
    rows = pd.DataFrame(write_photos(tmp_path))
    return write_table(tmp_path / "t.csv", rows.drop(columns="split"))


def in_turn(rows):
    """Deal the rows to train, val and test in turn."""
    return [SPLITS[row % 3] for row in range(len(rows))]


def label_and_group(content):
    return content % 3, content // 3 % 2


def made_splits(contents):
    """Split images that are each known by one byte, and return the distinct contents in each split."""
    labels, groups = zip(*map(label_and_group, contents), strict=True)
    rows = ListedRows(
        names=[str(row) for row in range(len(contents))],
        labels=list(labels),
        groups=list(groups),
        source_splits=["train"] * len(contents),
        checksums=[bytes([content]) for content in contents],
    )
    made = {split: set() for split in SPLITS}
    for content, split in zip(contents, make_splits(rows), strict=True):
        made[split].add(content)
    return made


@given(st.lists(st.integers(0, 150), min_size=1, max_size=200), st.randoms())
def test_made_splits_are_stratified_keep_copies_together_and_ignore_the_order(contents, random):
    made = made_splits(contents)
    assert made == made_splits(random.sample(contents, len(contents)))
    assert sum(map(len, made.values())) == len(set(contents))

    train, val, test = (Counter(map(label_and_group, made[split])) for split in SPLITS)
    for group, size in Counter(map(label_and_group, set(contents))).items():
        assert train[group] > 0
        if size >= 3:
            assert abs(val[group] - 0.15 * size) < 1
            assert val[group] == test[group] > 0


def test_stored_splits_outlast_a_change_in_how_splits_are_made(table, monkeypatch):
    first = prepare(table, [4])
    stored = StoredSplits.from_columns(stored_splits(first).to_columns())
    monkeypatch.setattr(splits, "make_splits", in_turn)
    monkeypatch.setattr(splits, "VERSION", splits.VERSION + 1)
    assert prepare(table, [4]).digest != first.digest
    assert identify(table, splits=stored) == first
    assert prepare(table, [4], splits=stored) == first
    assert peek(table, splits=stored) == first


def test_given_splits_are_not_remembered_as_the_usual_ones(table):
    dealt = prepare(table, [4], splits=in_turn)
    assert dealt.counts == {"train": 11, "val": 11, "test": 10}
    assert prepare(table, [4], splits=stored_splits(dealt)) == dealt
    assert peek(table) is None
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
