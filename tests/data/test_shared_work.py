"""Pixels and frozen features are cached by image, so other splits or labels of the images cost nothing."""

import numpy as np
import pandas as pd
import pytest
import torch
from planning import CPU, plan_of
from torch import nn
from toy_data import write_photos, write_table

from sassy_ray import Architecture
from sassy_ray.data import images
from sassy_ray.data.layout import SPLITS
from sassy_ray.inputs import features

IMAGES = 80  # more than one file of features holds


def encoder():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 33))


FROZEN = Architecture("frozen", perception=encoder, frozen=True, image_size=16)


@pytest.fixture
def rows(tmp_path, empty_cache):
    return pd.DataFrame(write_photos(tmp_path, per_group=(10, 5, 5)))


@pytest.fixture
def work(monkeypatch):
    """Lists of what has been done: each file that was decoded, and each image that a backbone was given."""
    done = {"decoded": [], "computed": []}
    decode = images._decode
    network_input = features.network_input

    def counted_decode(file, data):
        done["decoded"].append(file)
        return decode(file, data)

    def counted_network_input(batch):
        done["computed"].extend(batch)
        return network_input(batch)

    monkeypatch.setattr(images, "_decode", counted_decode)
    monkeypatch.setattr(features, "network_input", counted_network_input)
    return done


def planned(folder, name, rows, **options):
    """Plan a frozen model's trial on a table of these rows, and precompute its features."""
    table = write_table(folder / f"{name}.csv", rows)
    usual = {"models": [FROZEN], "complications": ["none"], "seeds": [0]}
    return plan_of(data=table, out=folder / name, **usual, **options).spec


def features_by_name(spec):
    """Return the bytes of the features that the trial is fed for each image."""
    found = {}
    for split in SPLITS:
        feed = features.StoredFeatures(spec, split, CPU)
        fed = feed.inputs(torch.arange(len(feed))).numpy()
        for name, vector in zip(spec.dataset.split(split).names, fed, strict=True):
            found[name] = vector.tobytes()
    return found


def test_other_splits_and_labels_decode_and_compute_nothing_again(tmp_path, rows, work):
    first = planned(tmp_path, "first", rows)
    assert len(work["decoded"]) == len(work["computed"]) == IMAGES

    others = [
        planned(tmp_path, "moved", rows.assign(split=np.roll(rows.split, 7))),
        planned(tmp_path, "made", rows.drop(columns="split")),
        planned(tmp_path, "places", rows, label="place"),
    ]
    assert len(work["decoded"]) == len(work["computed"]) == IMAGES
    assert len({spec.dataset.digest for spec in [first, *others]}) == 4
    for other in others:
        assert features_by_name(other) == features_by_name(first)


@pytest.mark.parametrize("kept", [65, 43])
def test_a_feature_does_not_depend_on_which_images_shared_its_batch(tmp_path, rows, kept):
    among_all = features_by_name(planned(tmp_path, "all", rows))
    among_few = features_by_name(planned(tmp_path, "few", rows.sample(kept, random_state=0)))
    assert len(among_few) == kept
    assert among_few == {name: among_all[name] for name in among_few}
