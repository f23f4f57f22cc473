"""Each fast network against its plain self, in float64 so that any true difference shows."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from sassy_ray.clevr.models.fast_set_transformer import CoinDropout
from sassy_ray.clevr.models.resnets import ReasoningResNet18
from sassy_ray.clevr.models.set_transformer import SetTransformer
from sassy_ray.models.fast import accelerate, convolution, write_back
from sassy_ray.models.fast.convolution import FastConv
from sassy_ray.models.resnet import ResNet18
from sassy_ray.study.architectures import MODELS
from sassy_ray.training.classifier import Classifier

INPUTS = {
    "pure_resnet18": (2, 3, 64, 32),
    "perceptual_resnet18": (3, 3, 36, 24),
    "reasoning_resnet18": (6, 10, 19),
    "concept_learner": (6, 10, 19),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def trained_part(name):
    return Classifier(MODELS[name], classes=3, seed=0).trained_part()


def without_dropout(network):
    for module in network.modules():
        if isinstance(module, nn.Dropout):
            module.eval()
    return network


def close(actual, expected, tolerance=1e-8):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() <= tolerance * max(1, expected.abs().max())


def assert_same_pass(fast, plain, inputs, penalty=lambda logits: 0):
    """Check the logits and the gradients. A weight that `fast` leaves out must have no gradient."""
    logits = [without_dropout(network)(inputs) for network in (fast, plain)]
    close(*logits)
    for each in logits:
        (F.cross_entropy(each, torch.arange(len(inputs)) % 3) + penalty(each)).backward()
    for name, parameter in plain.named_parameters():
        close(whole_gradient(fast, name, parameter), parameter.grad)


def whole_gradient(fast, name, plain_parameter):
    """Return a fast network's gradient for a parameter, with zeros for any part that it leaves out."""
    whole = torch.zeros_like(plain_parameter)
    gradient = fast.get_parameter(name).grad
    if gradient is None:
        return whole
    layer = fast.get_submodule(name.rpartition(".")[0])
    if not isinstance(layer, FastConv):
        return gradient
    whole[*layer.live] = gradient
    return whole


@pytest.mark.parametrize("name", INPUTS)
def test_training_gives_the_plain_outputs_gradients_statistics_and_weights(name):
    plain = trained_part(name).double()
    saved = deepcopy(plain)
    fast = accelerate(saved)
    assert all(ours is not theirs for ours, theirs in zip(fast, saved, strict=True))
    optimizers = [torch.optim.Adam(network.parameters(), 1e-4, fused=True) for network in (fast, plain)]
    for _ in range(2):
        assert_same_pass(fast, plain, torch.rand(INPUTS[name]).double())
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    write_back(fast, saved)
    for key, expected in plain.state_dict().items():
        close(saved.state_dict()[key], expected)
    inputs = torch.rand(INPUTS[name]).double()
    close(fast.eval()(inputs), plain.eval()(inputs))


@pytest.mark.parametrize("name", INPUTS)
def test_a_gradient_penalty_gives_the_plain_gradients(name):
    plain = trained_part(name).double()
    inputs = torch.rand(INPUTS[name]).double().requires_grad_()

    def penalty(logits):
        return torch.autograd.grad(logits[:, 0].sum(), inputs, create_graph=True)[0].square().sum()

    assert_same_pass(accelerate(plain), plain, inputs, penalty)


@pytest.mark.parametrize("name", INPUTS)
def test_float32_logits_differ_by_rounding_alone(name):
    plain = trained_part(name).eval()
    inputs = torch.rand(INPUTS[name])
    close(accelerate(plain)(inputs), plain(inputs), 1e-5)


def test_the_reasoning_resnet_keeps_exactly_the_weights_that_get_a_gradient():
    plain = trained_part("reasoning_resnet18")
    fast = accelerate(plain)
    plain(torch.rand(16, 10, 19)).square().sum().backward()
    for name, module in fast.named_modules():
        if isinstance(module, FastConv):
            live_taps = plain.get_submodule(name).weight.grad.abs().sum((0, 1)).count_nonzero()
            assert module.weight.shape[2:].numel() == live_taps
    assert sum(p.numel() for p in fast.parameters()) < sum(p.numel() for p in plain.parameters()) / 4


def test_the_stock_kernels_that_a_gpu_or_bfloat16_takes_fit_the_pruned_weights():
    plain = trained_part("reasoning_resnet18").double()
    tables = torch.rand(4, 10, 19).double()
    with torch.autocast("cpu"):  # which leaves float64 as it is
        close(accelerate(plain)(tables), plain(tables))


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(3, 1, 1), (3, 2, 1), (1, 2, 0)])
def test_bfloat16_on_the_float32_kernel_is_pytorchs_to_rounding(monkeypatch, kernel, stride, padding):
    monkeypatch.setattr(convolution, "EMULATES_BFLOAT16", True)
    plain = nn.Conv2d(4, 8, kernel, stride, padding, bias=False)
    maps = torch.randn(2, 4, 6, 6).bfloat16().requires_grad_()

    def output_and_gradients(layer):
        with torch.autocast("cpu", torch.bfloat16):
            output = layer(maps)
        return output, *torch.autograd.grad(output.float().square().sum(), [maps, plain.weight])

    for ours, theirs in zip(output_and_gradients(FastConv(plain)), output_and_gradients(plain), strict=True):
        assert torch.equal(ours, ours.bfloat16())
        assert_close(ours, theirs, rtol=0, atol=theirs.abs().max().item() / 64)


@pytest.mark.parametrize("name", ["reasoning_resnet18", "concept_learner"])
def test_bfloat16_trains(name):
    fast = accelerate(trained_part(name))
    with torch.autocast("cpu", torch.bfloat16):
        logits = fast(torch.rand(2, 10, 19))
    logits.float().square().sum().backward()
    assert logits.dtype == torch.bfloat16
    assert next(fast.parameters()).grad.abs().sum() > 0


@pytest.mark.parametrize(
    ("reasoner", "rows"), [(SetTransformer, 1), (SetTransformer, 23), (ReasoningResNet18, 40)]
)
def test_a_reasoner_after_another_perception_takes_any_number_of_rows(reasoner, rows):
    plain = nn.Sequential(nn.Identity(), reasoner(3)).double()
    assert_same_pass(accelerate(plain), plain, torch.rand(3, rows, 19).double())


@pytest.mark.parametrize("name", ["pure_resnet18", "reasoning_resnet18", "concept_learner"])
def test_training_goes_on_bit_for_bit_from_a_saved_state(planned, name):
    plan = planned(models=[name])
    whole = plan.trainer(plan.spec.trial)
    resumed = plan.trainer(plan.spec.trial)
    whole.run_epoch()
    # As a file gives them back: contiguous, whatever their layout in training.
    saved = {key: value.clone(memory_format=torch.contiguous_format) for key, value in whole.state().items()}
    resumed.restore(saved, list(whole.history))
    whole.run_epoch()
    resumed.run_epoch()
    ours = resumed.state()
    expected = whole.state()
    assert ours.keys() == expected.keys()
    assert all(torch.equal(ours[key], expected[key]) for key in expected)


class Subclass(SetTransformer):
    pass


@pytest.mark.parametrize(
    ("kind", "alter"),
    [
        (Subclass, lambda m: None),
        (SetTransformer, lambda m: setattr(m.dropout, "p", 0.1)),
        (SetTransformer, lambda m: setattr(m, "forward", lambda tables: tables)),
        (SetTransformer, lambda m: setattr(m, "head", nn.Identity())),
        (SetTransformer, lambda m: m.pool.key.register_forward_hook(lambda *_: None)),
        (SetTransformer, lambda m: m.pool.requires_grad_(False)),
        (ReasoningResNet18, lambda m: setattr(m.conv1, "stride", (1, 1))),
        (ResNet18, lambda m: setattr(m, "maxpool", nn.AvgPool2d(2))),
    ],
)
def test_a_subclass_or_an_altered_module_is_trained_as_it_is(kind, alter):
    module = kind(3)
    alter(module)
    before = repr(module)
    assert accelerate(nn.Sequential(module))[0] is module
    assert repr(module) == before


def test_dropout_doubles_an_independent_half_and_follows_the_seed():
    dropout = CoinDropout()
    ones = torch.ones(20_000, 16)
    torch.manual_seed(1)
    dropped = dropout(ones)
    assert dropped.unique().tolist() == [0, 2]
    signs = dropped - 1  # a mean of 20,000 fair signs has a standard deviation of 0.007
    assert_close(signs.mean(0), torch.zeros(16), atol=0.03, rtol=0)
    assert_close(signs.T @ signs / len(signs), torch.eye(16), atol=0.03, rtol=0)
    assert not torch.equal(dropout(ones), dropped)
    torch.manual_seed(1)
    assert torch.equal(dropout(ones), dropped)
    assert torch.equal(dropout.eval()(ones), ones)
