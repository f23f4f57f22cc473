"""The three readers of the rule language agree: the renderer's check, the bit masks and the logic program."""

from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_sets import true_tables

from sassy_ray import LogicReasoner
from sassy_ray.clevr.diagnoses.perturbations import object_falls
from sassy_ray.clevr.logic.bits import Scenes
from sassy_ray.clevr.scenes.objects import COLUMNS, FRONT, RIGHT, scene_table
from sassy_ray.clevr.scenes.patterns import WORDS, Pattern
from sassy_ray.clevr.scenes.rules import CLEVR_HANS7, KINDS, ClassRule, Rules

FEW = [kind for kind in KINDS if kind["color"] in ("cyan", "blue")]  # so that rules are often met


@st.composite
def class_rules(draw):
    def group(row):
        names = draw(st.sets(st.sampled_from(list(WORDS)), min_size=1, max_size=2))
        traits = tuple(sorted((name, draw(st.sampled_from(WORDS[name][:2]))) for name in names))
        return [Pattern(traits, row=row)] * draw(st.integers(1, 2))

    rows = draw(st.sampled_from([[0], [0, 0], [0, 0, 0], [1, -1], [1, -1, 0], [1, -1, 2, -2]]))
    return ClassRule(tuple(each for row in rows for each in group(row)))


def graphs(seed, number=40):
    rng = np.random.default_rng(seed)
    scenes = [
        [FEW[rng.integers(len(FEW))] | {"3d_coords": [*rng.uniform(-3, 3, 2), 0.5]} for _ in range(size)]
        for size in rng.integers(0, 11, number)
    ]
    tables = [
        scene_table({"objects": each, "directions": {"right": RIGHT, "front": FRONT}}) for each in scenes
    ]
    return scenes, np.array([table[rng.permutation(10)] for table in tables])


@settings(max_examples=100)
@given(class_rules(), st.integers(0, 2**32))
def test_on_true_scene_graphs_they_agree_exactly(rule, seed):
    scenes, tables = graphs(seed)
    met = np.array([rule.met_by(things) for things in scenes])
    chances = LogicReasoner(Rules((rule,))).log_probabilities(torch.from_numpy(tables))[:, 0].exp().numpy()
    assert np.array_equal(chances == 1, met) and (chances[~met] < 0.5).all()
    assert np.array_equal(Scenes.of(tables).meet(rule.patterns), met)


@given(class_rules(), st.integers(0, 2**32))
def test_an_object_is_spare_if_the_rule_holds_without_it(rule, seed):
    scenes = Scenes.of(graphs(seed)[1])
    for slot in range(10):
        without = scenes.kinds.copy()
        without[:, slot] = 192
        expected = Scenes(without).meet(rule.patterns) & (scenes.kinds[:, slot] != 192)
        assert np.array_equal(scenes.spare(rule.patterns) >> slot & 1, expected)


@given(st.integers(0, 2**32))
def test_a_rules_probability_is_that_of_its_likeliest_objects(seed):
    table = torch.rand(4, 19, generator=torch.Generator().manual_seed(seed)) * 0.9 + 0.05
    cube, red = (
        table[:, COLUMNS[a]][:, n] / table[:, COLUMNS[a]].sum(1) for a, n in (("shape", 1), ("color", 4))
    )
    ways = {
        (a, b, c): (table[[a, b, c], 0].prod() * cube[a] * cube[b] * cube[c] * red[c]).item()
        for a, b, c in permutations(range(4), 3)
    }
    reasoner = LogicReasoner(Rules((ClassRule.parse("2 cubes", "red cube"),)))
    assert reasoner(table[None]).exp().item() == pytest.approx(max(ways.values()), rel=1e-4)
    assert ways[tuple(slot for _, slot in reasoner.witnesses(table, 0))] == pytest.approx(
        max(ways.values()), rel=1e-4
    )


@given(class_rules(), st.integers(0, 2**32), st.integers(1, 4))
def test_of_several_draws_it_takes_the_mean_probability_and_describes_the_clearest(rule, seed, draws):
    tables = torch.rand(3, draws, 10, 19, generator=torch.Generator().manual_seed(seed))
    reasoner = LogicReasoner(Rules((rule,)))
    each = torch.stack([reasoner(tables[:, draw])[:, 0].double().exp() for draw in range(draws)], 1)
    torch.testing.assert_close(reasoner(tables)[:, 0].double().exp(), each.mean(1), rtol=1e-4, atol=0)

    described = reasoner.describe_answer(tables[0], 0)
    assert described["objects"] == reasoner.describe_answer(tables[0, each[0].argmax()], 0)["objects"]
    assert described["rule_probability"] == pytest.approx(each[0].mean().item(), rel=1e-4)


@given(st.integers(0, 2**32))
def test_an_objects_fall_is_that_of_the_combined_answer_without_it_in_every_draw(seed):
    table = torch.from_numpy(true_tables(CLEVR_HANS7, 1, np.random.default_rng(seed))[0][0])
    shuffled = torch.stack([table, table.flip(0), table.roll(3, 0)])
    reasoner = LogicReasoner("clevr-hans7")
    assert object_falls(reasoner, shuffled, 0) == pytest.approx(object_falls(reasoner, table, 0), abs=1e-4)

    misread = shuffled.clone()
    misread[1:] = 0
    assert max(object_falls(reasoner, misread, 0)) <= reasoner(misread[None]).softmax(1)[0, 0]


def test_it_names_every_class_of_clevr_hans7_even_where_two_rules_hold():
    both = ClassRule(CLEVR_HANS7.classes[4].patterns, 5, 0.5)
    rules = Rules((*CLEVR_HANS7.classes[:4], both, *CLEVR_HANS7.classes[5:]))
    tables, labels = true_tables(rules, 12, np.random.default_rng(0), "test", most=7)
    assert Scenes.of(tables[labels == 4]).meet(rules.classes[5].patterns).any()
    assert LogicReasoner("clevr-hans7")(torch.from_numpy(tables)).argmax(1).tolist() == labels.tolist()


def test_gradients_alone_turn_any_table_into_one_that_meets_the_rule():
    rule = ClassRule.parse("cyan cube in front of 2 red objects", "metal sphere on the left")
    reasoner, scores = LogicReasoner(Rules((rule,))), torch.randn(8, 4, 19, generator=torch.manual_seed(0))
    scores[..., 1:3] *= 0.2
    optimizer = torch.optim.Adam([scores.requires_grad_()], 0.1)
    assert (
        not Scenes.of(np.pad(scores.detach().sigmoid(), [(0, 0), (0, 6), (0, 0)])).meet(rule.patterns).any()
    )
    for _ in range(100):
        optimizer.zero_grad()
        (-reasoner(scores.sigmoid()).sum()).backward()
        optimizer.step()
    assert Scenes.of(np.pad(scores.detach().sigmoid(), [(0, 0), (0, 6), (0, 0)])).meet(rule.patterns).all()


def test_its_rules_travel_in_its_state():
    blank = LogicReasoner(classes=7)
    blank.load_state_dict(LogicReasoner("clevr-hans7").state_dict())
    assert blank.rules.classes == CLEVR_HANS7.classes
