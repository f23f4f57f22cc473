"""The scenes that are drawn for a class meet its rule, and no other."""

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
from sassy_ray.clevr.scenes.objects import ATTRIBUTES, FRONT, RIGHT
from sassy_ray.clevr.scenes.patterns import Pattern
from sassy_ray.clevr.scenes.rules import (
    CLEVR_HANS3,
    CLEVR_HANS7,
    KINDS,
    ClassRule,
    Rules,
    confounder_flag,
    is_stray,
)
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
    """Count the sets of objects that meet the rule, by brute force."""
    candidates = []
    for pattern in rule.patterns:
        traits = pattern.required + pattern.confounder if with_confounder else pattern.required
        candidates.append([index for index, thing in enumerate(things) if has_traits(thing, traits)])

    sets = set()
    for choice in product(*candidates):
        if len(set(choice)) == len(choice) and is_in_order(rule, [things[index] for index in choice]):
            sets.add(frozenset(choice))
    return len(sets)


def has_traits(thing, traits):
    side = "left" if along(thing, RIGHT) < 0 else "right"
    return dict(traits).items() <= (thing | {"side": side}).items()


def is_in_order(rule, chosen):
    """Tell whether each object that the rule puts in front of another clearly stands there."""
    for (front, in_front), (back, behind) in permutations(zip(rule.patterns, chosen, strict=True), 2):
        if front.row == -back.row > 0 and along(in_front, FRONT) - along(behind, FRONT) < 0.4:
            return False
    return True


def along(thing, direction):
    return np.dot(thing.get("3d_coords", [0, 0, 0]), direction)


def assert_scenes_follow(rules, seed, count):
    """Draw a scene of each class in each split, and check which rules and confounders it meets."""
    rng = np.random.default_rng(seed)
    for label, rule in enumerate(rules.classes):
        for split in ("train", "val", "test"):
            size = max(count, len(rule.patterns))
            with_also = bool(rule.also_share) and split == "val" and count > 5
            planned = planned_confounder(rules, split, label, 0)
            things = sampler.draw_objects(rules, label, size, planned, rng, with_also)
            assert len(things) == size

            own_classes = {label, rule.also_class} if with_also else {label}
            expected = [int(other in own_classes) for other in range(len(rules.classes))]
            assert [times_met(other, things) for other in rules.classes] == expected
            holds = times_met(rule, things, with_confounder=True) == 1
            assert holds or split == "test"
            assert rule.confounder_holds(things) == (holds if rule.confounded else None)


@given(seeds, st.integers(3, 10))
def test_a_clevr_hans3_scene_meets_its_own_rule_once_and_no_other(seed, count):
    assert_scenes_follow(CLEVR_HANS3, seed, count)


@settings(max_examples=10)
@given(seeds, st.integers(3, 8))
def test_so_does_one_of_clevr_hans7_or_of_random_rules_with_places(seed, count):
    assert_scenes_follow(replace(CLEVR_HANS7, uniform_extras=False), seed, count)
    rules = random_rules(np.random.default_rng(seed))
    assert_scenes_follow(rules, seed, count)
    assert replace(Rules.of_tables(rules.tables), max_objects=rules.max_objects) == rules


@settings(max_examples=10)
@given(seeds, st.sampled_from([True, False, None]))
def test_with_uniform_extras_a_scene_meets_its_own_rule_and_no_other(seed, holds):
    rng = np.random.default_rng(seed)
    for rules in (CLEVR_HANS7, replace(random_rules(rng), uniform_extras=True)):
        for label, rule in enumerate(rules.classes):
            with_also = rule.also_share > 0 and holds is None
            planned = holds if rule.confounded else None
            count = sampler.draw_count(rules, label, rng, with_also)
            things = sampler.draw_objects(rules, label, count, planned, rng, with_also)
            assert rules.min_objects <= len(things) <= rules.max_objects

            met = {other for other, each in enumerate(rules.classes) if times_met(each, things)}
            assert met == ({label, rule.also_class} if with_also else {label})
            if planned is not None:
                assert (times_met(rule, things, with_confounder=True) > 0) == planned


def test_clevr_hans7_repeats_a_rules_objects_and_has_fewer_crowded_scenes_than_sparse_ones():
    rng = np.random.default_rng(0)
    scenes = [
        sampler.draw_objects(CLEVR_HANS7, 0, sampler.draw_count(CLEVR_HANS7, 0, rng), True, rng)
        for _ in range(300)
    ]
    large_cube = Pattern((("shape", "cube"), ("size", "large"))).required
    assert np.mean([sum(has_traits(thing, large_cube) for thing in each) > 1 for each in scenes]) > 0.25
    sizes = np.bincount([len(each) for each in scenes], minlength=11)
    assert 0 < sizes[9:].sum() < 0.75 * sizes[3:5].sum()


@pytest.mark.parametrize(
    ("objects", "cause"),
    [(["large cube"], "also meet class 1's rule"), (["10 large spheres on the left"], "do not fit")],
)
def test_with_uniform_extras_rules_that_cannot_be_met_are_refused(objects, cause):
    rules = Rules((ClassRule.parse(*objects), ClassRule.parse("cube")), uniform_extras=True)
    with pytest.raises(InputError, match=cause):
        sampler.check(rules)


def test_rules_without_places_draw_the_scenes_that_the_first_release_drew():
    rules = Rules(
        (ClassRule.parse("large (red) sphere", "small cylinder"), ClassRule.parse("2 cyan spheres"))
    )
    rng = np.random.default_rng(0)
    drawn = []
    for number in range(24):
        label = number % 2
        holds = [None, True, False][number % 3] if label == 0 else None
        drawn.append(sampler.draw_objects(rules, label, 3 + number % 8, holds, rng))
    assert hashlib.sha256(json.dumps(drawn).encode()).hexdigest()[:16] == "8e4247e701336aaa"


@given(any_rules, seeds, st.integers(3, 7))
def test_so_does_a_scene_of_any_rules_that_pass_the_check(rules, seed, count):
    try:
        sampler.check(rules)
    except InputError:
        assume(False)
    assert_scenes_follow(rules, seed, count)


@given(class_rules, st.lists(st.sampled_from(KINDS), max_size=8))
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
        assert min(abs((a - b) @ RIGHT), abs((a - b) @ FRONT)) >= 0.4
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
    file = reference / "clevr-hans3-sample/test/CLEVR_HANS_scenes_test.json"
    for scene in json.loads(file.read_text())["scenes"]:
        flag = confounder_flag(scene, among_strays=False)
        met = [times_met(rule, scene["objects"]) for rule in CLEVR_HANS3.classes]
        assert met == [label == scene["class_id"] for label in range(3)]
        assert (flag is None) == (scene["class_id"] == 2)
