import hashlib
import json
from dataclasses import replace
from itertools import combinations, permutations, product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from rule_sets import random_rules

from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.dataset import planned_confounder
from sassy_ray.clevr.scenes.objects import ATTRIBUTES
from sassy_ray.clevr.scenes.patterns import Pattern
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, CLEVR_HANS7, ClassRule, Rules, confounder_flag, is_stray
from sassy_ray.common.errors import InputError

seeds = st.integers(0, 2**32)


@st.composite
def patterns(draw):
    names = draw(st.permutations(list(ATTRIBUTES)))
    traits = [(name, draw(st.sampled_from(ATTRIBUTES[name]))) for name in names]
    required = draw(st.integers(2, 3))
    return Pattern(tuple(traits[:required]), tuple(traits[required : required + draw(st.integers(0, 1))]))


class_rules = st.lists(patterns(), min_size=1, max_size=3).map(lambda found: ClassRule(tuple(found)))
any_rules = st.lists(class_rules, min_size=2, max_size=4).map(lambda found: Rules(tuple(found)))


def times_met(rule, things, *, with_confounder=False):
    """How many sets of objects meet the rule, by brute force."""
    wanted = [dict(p.required + (p.confounder if with_confounder else ())) for p in rule.patterns]
    fits = [
        [
            n
            for n, t in enumerate(things)
            if w.items() <= (t | {"side": ["right", "left"][int(along(t, 0) < 0)]}).items()
        ]
        for w in wanted
    ]
    rows = [(a, b) for (a, p), (b, q) in permutations(enumerate(rule.patterns), 2) if p.row == -q.row > 0]
    ways = (way for way in product(*fits) if len(set(way)) == len(way))
    return len(
        {
            frozenset(w)
            for w in ways
            if all(along(things[w[a]], 1) - along(things[w[b]], 1) >= 0.4 for a, b in rows)
        }
    )


def along(thing, axis):
    return np.dot(thing.get("3d_coords", [0, 0, 0]), [sampler.RIGHT, sampler.FRONT][axis])


def assert_scenes_follow(rules, seed, count):
    rng = np.random.default_rng(seed)
    for label, rule in enumerate(rules.classes):
        for split in ("train", "val", "test"):
            size, with_also = (
                max(count, len(rule.patterns)),
                bool(rule.also_share) and split == "val" and count > 5,
            )
            things = sampler.draw_objects(
                rules, label, size, planned_confounder(rules, split, label, 0), rng, with_also
            )
            assert len(things) == size
            assert [times_met(r, things) for r in rules.classes] == [
                k == label or (with_also and k == rule.also_class) for k in range(len(rules.classes))
            ]
            holds = times_met(rule, things, with_confounder=True) == 1
            assert holds or split == "test"
            assert rule.confounder_holds(things) == (holds if rule.confounded else None)


@given(seeds, st.integers(3, 10))
def test_a_clevr_hans3_scene_meets_its_own_rule_once_and_no_other(seed, count):
    assert_scenes_follow(CLEVR_HANS3, seed, count)


@settings(max_examples=10)
@given(seeds, st.integers(3, 8))
def test_so_does_one_of_clevr_hans7_or_of_random_rules_with_places(seed, count):
    assert_scenes_follow(CLEVR_HANS7, seed, count)
    assert_scenes_follow(rules := random_rules(np.random.default_rng(seed)), seed, count)
    assert replace(Rules.of_tables(rules.tables), max_objects=rules.max_objects) == rules


def test_rules_without_places_draw_the_scenes_that_the_first_release_drew():
    rules = Rules(
        (ClassRule.parse("large (red) sphere", "small cylinder"), ClassRule.parse("2 cyan spheres"))
    )
    rng = np.random.default_rng(0)
    drawn = [
        sampler.draw_objects(rules, n % 2, 3 + n % 8, [None, True, False][n % 3 * (1 - n % 2)], rng)
        for n in range(24)
    ]
    assert hashlib.sha256(json.dumps(drawn).encode()).hexdigest()[:16] == "8e4247e701336aaa"


@given(any_rules, seeds, st.integers(3, 7))
def test_so_does_a_scene_of_any_rules_that_pass_the_check(rules, seed, count):
    try:
        sampler.check(rules)
    except InputError:
        assume(False)
    assert_scenes_follow(rules, seed, count)


@given(class_rules, st.lists(st.sampled_from(sampler.KINDS), max_size=8))
def test_matching_agrees_with_brute_force(rule, things):
    assert rule.met_by(things) == (times_met(rule, things) > 0)


def test_one_object_cannot_serve_two_patterns():
    rule = ClassRule.parse("cube", "red cube")
    red, blue = ({"shape": "cube", "color": color} for color in ("red", "blue"))
    assert not rule.met_by([red])
    assert rule.met_by([red, blue])


@pytest.mark.parametrize(("label", "chance"), [(0, 1 / 8), (1, 1 / 2)])
def test_in_test_a_confounder_holds_only_by_chance(label, chance):
    rng, rule = np.random.default_rng(0), CLEVR_HANS3.classes[label]
    plans = [planned_confounder(CLEVR_HANS3, "test", label, index) for index in range(600)]
    held = [rule.confounder_holds(sampler.draw_objects(CLEVR_HANS3, label, 4, plan, rng)) for plan in plans]
    assert np.mean(held) == pytest.approx(chance, abs=0.06)


@given(st.floats(0, 1), st.integers(1, 30), seeds)
def test_the_confounder_rate_is_exact(rate, scenes, seed):
    rules, rng = Rules(CLEVR_HANS3.classes, rate), np.random.default_rng(seed)
    drawn = [
        sampler.draw_objects(rules, 1, 4, planned_confounder(rules, "train", 1, i), rng)
        for i in range(scenes)
    ]
    held = sum(times_met(rules.classes[1], things, with_confounder=True) for things in drawn)
    assert abs(held - rate * scenes) <= 0.5 + 1e-9


@given(seeds)
def test_objects_keep_their_distance(seed):
    things = sampler.draw_objects(CLEVR_HANS3, 0, 10, True, np.random.default_rng(seed))
    for a, b in combinations([np.array(thing["3d_coords"]) for thing in things], 2):
        assert np.linalg.norm((a - b)[:2]) >= a[2] + b[2] + 0.25
        assert min(abs((a - b) @ sampler.RIGHT), abs((a - b) @ sampler.FRONT)) >= 0.4
        assert np.abs([a, b]).max() <= 3


def test_flags_come_from_the_scene_or_from_clevr_hans3s_rules_or_not_at_all():
    rng = np.random.default_rng(0)
    scenes = [
        {"class_id": label, "objects": sampler.draw_objects(CLEVR_HANS3, label, 4, holds, rng)}
        for label, holds in ((0, True), (1, False), (2, None))
    ]
    assert not any(map(is_stray, scenes))
    assert [confounder_flag(scene, among_strays=False) for scene in scenes] == [True, False, None]
    assert [confounder_flag(scene, among_strays=True) for scene in scenes] == [None] * 3
    for change in ({"class_id": 3}, {"class_id": 1}, {"objects": []}):
        assert is_stray(scenes[0] | change)
        rendered = scenes[0] | change | {"confounder_holds": False}
        assert not is_stray(rendered) and confounder_flag(rendered, among_strays=True) is False


def test_real_scenes_follow_the_built_in_rules(reference):
    scenes = json.loads((reference / "clevr-hans3-sample/test/CLEVR_HANS_scenes_test.json").read_text())[
        "scenes"
    ]
    for scene in scenes:
        flag = confounder_flag(scene, among_strays=False)
        met = [times_met(rule, scene["objects"]) for rule in CLEVR_HANS3.classes]
        assert met == [label == scene["class_id"] for label in range(3)]
        assert (flag is None) == (scene["class_id"] == 2)
