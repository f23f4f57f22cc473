"""Tests the diagnoses' mathematics on made-up cases where the truth is known."""

import numpy as np
import pytest
import torch

from sassy_ray.clevr.diagnoses.reliance import phrase, probabilities_by, relied_words
from sassy_ray.clevr.models.resnets import ReasoningResNet18
from sassy_ray.clevr.models.set_transformer import SetTransformer
from sassy_ray.clevr.scenes import sampler
from sassy_ray.clevr.scenes.objects import FRONT, RIGHT, describe, scene_table
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3
from sassy_ray.common.seeding import stream


def training_tables(label):
    """Return the object tables of 40 scenes of a class of CLEVR-Hans3, in which its confounder holds."""
    tables = []
    for number in range(label, 120, 3):
        objects = sampler.draw_objects(CLEVR_HANS3, label, 6, True, stream(0, number))
        tables.append(scene_table({"objects": objects, "directions": {"right": RIGHT, "front": FRONT}}))
    return torch.from_numpy(np.array(tables))


@pytest.mark.parametrize("confounded", [True, False])
def test_a_model_that_is_a_rule_is_found_to_rely_on_its_words(confounded):
    def accepts(rule, things):
        if confounded and rule.confounder_holds(things) is False:
            return False
        return rule.met_by(things)

    def probabilities(tables):
        accepted = []
        for table in tables.numpy():
            things = describe(table)
            accepted.append([accepts(rule, things) for rule in CLEVR_HANS3.classes])
        return (20.0 * torch.tensor(accepted)).softmax(1)

    found = []
    not_in_rule = []
    for label, rule in enumerate(CLEVR_HANS3.classes):
        words = relied_words(training_tables(label), probabilities, label, rule)
        found.append({word["word"] for word in words})
        not_in_rule.append([phrase(word) for word in words if not word["in_rule"]])

    if confounded:
        assert not_in_rule == [["gray cube"], ["metal sphere"], []]
        assert found[0] == {"large", "cube", "cylinder", "gray"}
    else:
        assert not_in_rule == [[], [], []]
        assert found[0] == {"large", "cube", "cylinder"}
    assert found[2] == {"large", "small", "blue", "yellow", "sphere"}


@pytest.mark.parametrize("images", [1, 3, 8])
def test_a_model_that_answers_at_random_relies_on_no_word(images):
    generator = torch.Generator().manual_seed(images)

    def probabilities(tables):
        return torch.rand(len(tables), 3, generator=generator)

    tables = training_tables(0)[:images]
    claims = sum(bool(relied_words(tables, probabilities, 0, None)) for _ in range(20))
    assert claims <= 1


@pytest.mark.parametrize("network", [ReasoningResNet18, SetTransformer])
def test_reliance_is_read_from_the_plain_models_probabilities(network):
    torch.manual_seed(0)
    plain = network(3).eval()
    tables = training_tables(0)[:8]
    probabilities = probabilities_by(plain, has_fitter=False)(tables)
    torch.testing.assert_close(probabilities, plain(tables).softmax(1), rtol=0, atol=1e-6)
