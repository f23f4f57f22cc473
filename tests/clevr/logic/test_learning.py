"""The Rule Learner on true scene graphs, where the answer is known."""

import math
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_sets import random_rules, true_tables, verdict

from sassy_ray.clevr.logic import rule_text
from sassy_ray.clevr.logic.bits import Scenes
from sassy_ray.clevr.logic.evidence import Count
from sassy_ray.clevr.logic.learning import learn, with_fit
from sassy_ray.clevr.scenes.objects import COLUMNS, POSITION
from sassy_ray.clevr.scenes.rule_file import load_rules
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, CLEVR_HANS7, NO_RULES, Rules


def learned(tables, labels):
    return with_fit(learn(tables, labels, labels.max() + 1, 0), tables, labels)


@pytest.fixture(scope="module")
def hans3():
    return true_tables(CLEVR_HANS3, 200, np.random.default_rng(0), most=8)


@pytest.fixture(scope="module")
def uniform():
    return true_tables(NO_RULES, 2500, np.random.default_rng(0), most=6)[0]


@pytest.mark.parametrize(("wrong", "misread"), [(0, 0), (1 / 3, 0), (0, 0.03)])
def test_it_finds_the_rules_and_their_confounders(hans3, wrong, misread):
    tables = hans3[0].copy()
    rng = np.random.default_rng(1)
    for columns in COLUMNS.values():
        slots = rng.random(tables.shape[:2]) < misread
        tables[..., columns][slots] = rng.permuted(tables[..., columns][slots], axis=1)
    is_mislabelled = rng.random(len(tables)) < wrong
    found = learn(tables, (hans3[1] + is_mislabelled) % 3, 3, 0)
    assert [each["objects"] for each in found] == [rule.texts for rule in CLEVR_HANS3.classes]
    assert [[entry["word"] for entry in each["dropped"]] for each in found] == [["gray"], ["metal"], []]
    seen, by_chance = found[0]["dropped"][0]["elsewhere"]
    assert seen < by_chance / 3


@pytest.mark.slow
def test_it_finds_counts_places_and_a_class_that_wins_over_another(tmp_path):
    found = learned(*true_tables(CLEVR_HANS7, 200, np.random.default_rng(0), most=8))
    (tmp_path / "rules.toml").write_text(rule_text.as_file("Found", found, list("abcdefg")))
    rules = load_rules(str(tmp_path / "rules.toml"))
    assert [sorted(rule.texts) for rule in rules.classes] == [
        sorted(rule.texts) for rule in CLEVR_HANS7.classes
    ]
    assert [rule.also_class for rule in rules.classes] == [rule.also_class for rule in CLEVR_HANS7.classes]
    assert rules.classes[4].also_share == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize(
    "objects",
    ["3 spheres on the left", "3 metal cylinders on the right", "cyan cube in front of 2 red objects"],
)
def test_misread_positions_shorten_no_rule_and_add_no_order(objects):
    rules = Rules.of_tables([{"objects": [objects]}, {"objects": ["large blue sphere", "small yellow cube"]}])
    rng = np.random.default_rng(0)
    tables, labels = true_tables(rules, 400, rng, most=8)
    tables[..., POSITION] += rng.normal(0, 0.08, tables[..., POSITION].shape)  # as Slot Attention's are
    assert learn(tables, labels, 2, 0)[0]["objects"] == [objects]


@pytest.mark.slow
@settings(max_examples=3)
@given(st.integers(0, 99))
def test_with_random_rules_it_is_right_or_says_what_it_could_not_decide(seed):
    rng = np.random.default_rng(seed)
    rules = random_rules(rng)
    found = learn(*true_tables(rules, 150, rng, most=7), len(rules.classes), 0)
    assert verdict(rules, found, rng) != "wrong"


@given(st.integers(0, 5000), st.floats(1, 2000), st.integers(0, 500), st.floats(0, 500))
def test_a_count_at_or_above_chance_never_speaks_for_a_wider_rule(more, by_chance, errors, their_chance):
    assert Count(math.ceil(by_chance) + more, by_chance).support(Count(errors, their_chance)) < 0


@pytest.mark.parametrize(
    "classes",
    [
        ["green cube, metal object", "large (gray) sphere, red object"],
        ["(gray) cube, small object", "2 (red) spheres"],
        ["red cube in front of blue sphere", "blue sphere in front of red cube"],
    ],
)
def test_objects_of_one_word_are_found_and_none_is_invented(classes):
    rules = Rules.of_tables([{"objects": each.split(", ")} for each in classes])
    found = learned(*true_tables(rules, 150, np.random.default_rng(0), most=7))
    assert [rule.essence for rule in Rules.of_tables(found).classes] == [
        rule.essence for rule in rules.classes
    ]
    assert {e["word"] for each in found for e in each["dropped"]} <= {"gray", "red"}
    assert "in front of" not in [e["word"] for each in found for e in each["undecided"]]


def test_a_confounder_that_holds_in_half_the_scenes_is_named_and_an_absent_class_is_no_misfit():
    tables, labels = true_tables(Rules(CLEVR_HANS3.classes, 0.5), 150, np.random.default_rng(0), most=6)
    found = with_fit(learn(tables, labels, 4, 0), tables[labels != 1], labels[labels != 1])
    said = [" ".join(rule_text.notes(each)) for each in found]
    assert "its 'large cube' is 'gray' in 50%" in said[0] and "no training images" in said[3]
    assert "no validation images" in said[1] and rule_text.fits(found[1])


def test_where_the_narrow_rule_is_the_real_one_no_word_is_dropped():
    rules = Rules.of_tables(
        [{"objects": ["large gray cube", "large cylinder"]}, {"objects": ["2 small metal spheres"]}]
    )
    found = learn(*true_tables(rules, 300, np.random.default_rng(0), most=8), 2, 0)
    assert [each["objects"] for each in found] == [rule.texts for rule in rules.classes]


def test_where_classes_do_not_exclude_each_other_it_says_that_it_cannot_tell(uniform):
    rules = Rules.of_tables([{"objects": ["gray cube"]}, {"objects": ["red sphere"]}])
    chosen = [uniform[Scenes.of(uniform).meet(rule.patterns)] for rule in rules.classes]
    found = learned(np.concatenate(chosen), np.repeat([0, 1], list(map(len, chosen))))
    assert [each["objects"] for each in found] == [["gray cube"], ["red sphere"]]
    assert all("The data cannot tell whether" in " ".join(rule_text.notes(each)) for each in found)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["labels by chance", "no objects", "one image each"])
def test_where_no_rule_fits_it_says_so(uniform, case):
    tables = {
        "labels by chance": uniform[:600],
        "no objects": 0 * uniform[:60],
        "one image each": uniform[:3],
    }[case]
    found = with_fit(learn(tables, np.arange(len(tables)) % 3, 3, 0), uniform[-300:], np.arange(300) % 3)
    text = rule_text.as_file("Found", found, ["a", "b", "c"])
    assert text.count("No short rule fits") == 3 and tomllib.loads(text) == {"class": [{}] * 3}
