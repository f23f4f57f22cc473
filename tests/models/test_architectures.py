"""The paper's networks, against calculations by hand and the authors' own outputs."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sassy_ray.clevr.inputs.bank import perceive
from sassy_ray.clevr.inputs.packing import pack, unpack
from sassy_ray.clevr.models.attention import AttentionBlock
from sassy_ray.clevr.models.set_transformer import SetTransformer
from sassy_ray.clevr.models.slot_attention import binarise, load_slot_attention
from sassy_ray.clevr.weights import SLOT_WEIGHTS
from sassy_ray.inputs.pixels import network_input
from sassy_ray.study.architectures import MODELS
from sassy_ray.training.classifier import Classifier


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("pure_resnet18", (11_178_051, 11_178_051)),
        ("perceptual_resnet18", (11_432_321, 11_432_321)),
        ("reasoning_resnet18", (11_558_998, 11_178_051)),
        ("concept_learner", (539_286, 158_339)),
    ],
)
def test_parameter_counts(name, counts):
    assert Classifier(MODELS[name], 3, seed=0).parameter_counts() == counts


@given(st.permutations(range(10)))
def test_the_set_transformer_ignores_row_order(order):
    torch.manual_seed(0)
    model = SetTransformer(3).eval()
    tables = torch.rand(4, 10, 19)
    torch.testing.assert_close(model(tables[:, order]), model(tables))
    assert not torch.allclose(model(tables.flip(2)), model(tables))


def test_an_attention_block_against_a_head_by_head_calculation():
    torch.manual_seed(0)
    block = AttentionBlock(19)
    rows = torch.rand(10, 19)
    queries, keys, values = (layer(rows).split(32, 1) for layer in (block.query, block.key, block.value))
    heads = []
    for query, key, value in zip(queries, keys, values, strict=True):
        heads.append(query + (query @ key.T / 128**0.5).softmax(1) @ value)
    attended = block.norm_attended(torch.cat(heads, 1))
    expected = block.norm_output(attended + block.linear(attended).relu())
    torch.testing.assert_close(block(rows[None], rows[None])[0], expected)


def test_binarising_picks_each_attribute_and_empties_a_row_below_a_half():
    row = [0.5, 0.1, 0.2, 0.3, 0.2, 0.7, 0.1, 0.4, 0.3, 0.1, 0.2, 0, 0, 0, 0, 0, 0, 0.1, 0]
    hard = [0.5, 0.1, 0.2, 0.3, 0, 1, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0]
    assert torch.equal(binarise(torch.tensor([row, [0.49, *row[1:]]])), torch.tensor([hard, [0] * 19]))


@given(st.integers(0, 2**32))
def test_the_bank_packs_tables_without_loss(seed):
    tables = binarise(torch.rand(3, 20, 10, 19, generator=torch.Generator().manual_seed(seed)))
    assert torch.equal(unpack(pack(tables)), tables)


def test_published_weights_give_the_authors_slots_directly_and_through_the_bank(reference):
    expected = np.load(reference / "slot-attention" / "expected.npz")
    published = reference / "slot-attention" / "slot-attention-clevr-state-3_final"
    model = load_slot_attention(SLOT_WEIGHTS.fetch(str(published)))
    images = expected["images"]
    noise = expected["noise"]
    slots = expected["slots"]
    direct = model(network_input(torch.from_numpy(images)), torch.from_numpy(noise))
    assert np.abs(direct.numpy() - slots).max() < 1e-3
    among_other_draws = np.stack([noise[::-1], noise, -noise], 1)
    (banked,) = perceive(model, images, [among_other_draws])
    assert np.abs(banked[:, 1].numpy() - slots).max() < 1e-3
