"""The measures of perception, and `sassy perceive`."""

import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sassy_ray.clevr.pretraining.scoring import DISTANCES, average_precision, score
from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.dataset import builtin
from sassy_ray.clevr.scenes.objects import COLUMNS, scene_table
from sassy_ray.clevr.scenes.rules import NO_RULES
from sassy_ray.clevr.scenes.scene import DIRECTIONS
from sassy_ray.clevr.weights import BUNDLED_REAL_SCORE
from sassy_ray.cli import main

seeds = st.integers(0, 2**32)


def true_tables(rng, counts):
    scenes = [sampler.draw_objects(NO_RULES, 0, count, None, rng) for count in counts]
    return np.stack([scene_table({"objects": things, "directions": DIRECTIONS}) for things in scenes])


def plain_average_precision(predicted, true, distance):
    def kind(row):
        return [row[columns].argmax() for columns in COLUMNS.values()]

    slots = [(image, row) for image, table in enumerate(predicted) for row in table]
    claimed, hits = set(), []
    for image, row in sorted(slots, key=lambda slot: -slot[1][0]):
        alike = [
            (8 * np.linalg.norm(row[1:4] - thing[1:4]), index)
            for index, thing in enumerate(true[image])
            if thing[0] and kind(thing) == kind(row)
        ]
        gap, index = min(alike, default=(math.inf, None))
        hits.append(gap < distance and (image, index) not in claimed)
        if hits[-1]:
            claimed.add((image, index))
    precision = [sum(hits[: rank + 1]) / (rank + 1) for rank in range(len(hits))]
    return sum(max(precision[rank:]) for rank, hit in enumerate(hits) if hit) / true[..., 0].sum()


@given(seeds)
def test_the_truth_in_any_order_scores_one(seed):
    rng = np.random.default_rng(seed)
    true = true_tables(rng, [1, 6, 10])
    assert set(score(true[:, rng.permutation(10)], true).values()) == {1}


@given(seeds, st.sampled_from(DISTANCES))
def test_average_precision_equals_the_plain_loop(seed, distance):
    rng = np.random.default_rng(seed)
    true = true_tables(rng, [3, 7, 10])
    spread = np.array([0.3] + [0.03] * 3 + [0.25] * 15)
    predicted = true[:, rng.integers(10, size=10)] + rng.normal(0, spread, true.shape)  # with repeats
    expected = plain_average_precision(predicted, true, distance)
    assert average_precision(predicted, true, distance) == pytest.approx(expected)


def test_each_mistake_costs_what_it_should():
    true = true_tables(np.random.default_rng(0), [4, 6])
    predicted = true.copy()
    predicted[0, 0, COLUMNS["material"]] = 1 - true[0, 0, COLUMNS["material"]]
    predicted[1, 0, 0] = 0.4  # read correctly, but thought absent
    scores = score(predicted, true)
    assert scores["object_accuracy"] == scores["material_accuracy"] == 0.8
    assert scores["presence_accuracy"] == scores["color_accuracy"] == 0.9
    assert scores["count_accuracy"] == 0.5

    shifted = true.copy()
    shifted[..., 1] += 0.3 / 8
    assert [average_precision(shifted, true, distance) for distance in DISTANCES] == [1, 1, 1, 0, 0]


def perceived(capsys, *words):
    assert main(["perceive", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_bundled_weights_read_fresh_scenes_and_can_be_drawn(capsys, tmp_path):
    scores = perceived(capsys, builtin(0, 0, 30, seed=7), "--draw", tmp_path / "slots.png")
    assert scores["images"] == 30
    assert scores["object_accuracy"] >= 0.85
    assert np.asarray(Image.open(tmp_path / "slots.png").convert("L")).std() > 20


def test_scores_repeat_and_the_table_shows_them(capsys):
    words = [str(builtin(0, 0, 30, seed=7)), "--limit", "4"]
    scores = perceived(capsys, *words)
    assert scores["images"] == 4
    assert main(["perceive", *words]) == 0
    assert f"ap_0.5              {scores['ap_0.5']:.3f}" in capsys.readouterr().out


def test_bad_input_is_refused(capsys, tmp_path):
    (tmp_path / "test/images").mkdir(parents=True)
    picture = tmp_path / "test/images/CLEVR_Hans_classid_0_000000.png"
    Image.new("RGB", (8, 8)).save(picture)
    for words, cause in (
        ([], "has no scene graphs"),
        (["--draws", "0"], "at least 1"),
        (["--draw", "slots.txt"], "must end in"),
        (["--draw", str(picture)], "exists"),
    ):
        assert main(["perceive", str(tmp_path), *words]) == 2
        assert cause in capsys.readouterr().err


def test_the_bundled_weights_score_on_real_images_what_the_notice_says(reference, capsys):
    scores = perceived(capsys, reference / "clevr-hans3-sample")
    assert scores["object_accuracy"] == pytest.approx(BUNDLED_REAL_SCORE, abs=0.005)


@pytest.mark.slow
def test_the_published_weights_read_real_and_rendered_scenes(reference, capsys):
    weights = ["--slot-weights", reference / "slot-attention/slot-attention-clevr-state-3_final"]
    assert perceived(capsys, reference / "clevr-hans3-sample", *weights)["object_accuracy"] >= 0.93
    assert perceived(capsys, builtin(0, 0, 90, seed=7), *weights)["object_accuracy"] >= 0.92
