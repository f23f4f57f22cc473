"""A linear head on frozen features, under its default settings."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from planning import CPU, plan_of
from sklearn.linear_model import LogisticRegression
from small_study import outcome
from torch import nn

from sassy_ray import Architecture, TrainingSet, load_model
from sassy_ray.inputs.base import Batch, Feed
from sassy_ray.inputs.features import Features
from sassy_ray.methods.base import METHODS, Method
from sassy_ray.methods.erm import ERM
from sassy_ray.methods.gce import GCE
from sassy_ray.methods.logit_adjust import LogitAdjust
from sassy_ray.methods.reweight import Reweight
from sassy_ray.training.loop import Trainer

FROZEN = Architecture("frozen", perception=nn.Flatten, frozen=True, image_size=8)
WIDTH = 192


@pytest.fixture
def plan(photos, tmp_path):
    usual = {"data": photos, "models": [FROZEN], "complications": ["none"], "seeds": [0], "group": ["none"]}
    return lambda out="run", **options: plan_of(out=tmp_path / out, **usual | options)


def with_drawn_features(spec, images, unit, offset):
    """Give a trial so many training images, whose features are correlated normal draws around two means."""
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(WIDTH, WIDTH)) / np.sqrt(WIDTH * np.arange(1, WIDTH + 1))[:, None]
    gap = 0.2 * rng.normal(size=WIDTH)

    class Drawn(Feed):
        def load(self):
            self.labels = torch.arange(images if self.split == "train" else 2000) % 2
            self.groups = self.labels
            self.rows = torch.arange(len(self))
            self.chosen = TrainingSet.whole(self.labels.numpy(), 2)
            draws = rng.normal(size=(len(self), WIDTH)) + self.labels.numpy()[:, None] * gap
            self.features = torch.from_numpy(unit * (draws @ mixing + offset)).float()

        def inputs(self, indices):
            return self.features[indices]

    model_input = Features()
    model_input.feed = Drawn
    return replace(spec, input=model_input)


@pytest.mark.parametrize(("images", "unit", "offset"), [(300, 0.001, 0), (1500, 100, 3)])
def test_it_matches_a_tuned_logistic_regression_in_any_unit(plan, images, unit, offset):
    spec = with_drawn_features(plan().spec, images, unit, offset)
    trainer = Trainer(spec, CPU)
    while not trainer.finished:
        trainer.run_epoch()
    ours = min(trainer.history, key=lambda row: row["val_loss"])

    train, val, test = ((feed.features / unit - offset, feed.labels) for feed in trainer.feeds.values())
    fits = [LogisticRegression(C=c, solver="newton-cg").fit(*train) for c in (0.3, 3, 30, 300)]
    theirs = max(fits, key=lambda fit: fit.score(*val))
    assert 0.75 < theirs.score(*test) < ours["test_acc"] + 0.015


@pytest.mark.parametrize("method", ["group_dro", "dfr"])
def test_it_resumes_to_the_same_bits_and_is_stored_as_a_plain_linear_layer(plan, photos, method):
    options = {"methods": [method], "group": ["place"], "epochs": 3, "batch_size": 8}
    calm = plan("calm", **options)
    resumed = plan("resumed", **options)
    trial = calm.spec.trial
    assert calm.job(trial).advance(1e9)
    for _ in range(sum(calm.spec.stages)):
        resumed.job(trial, 0).advance(0)
    assert outcome(resumed, trial) == outcome(calm, trial)

    calm.storage.write("manifest.json", calm.manifest.to_json())
    model = load_model(str(calm.storage), FROZEN, "none", method="" if method == "erm" else method)
    rows = outcome(calm, trial)[1].to_pandas().query("selection == 'best-val-balanced-loss'")
    predicted = [each["probabilities"] for each in model.predict(photos / name for name in rows.image)]
    assert isinstance(model.reasoner, nn.Linear)
    np.testing.assert_allclose(predicted, np.stack(rows.probabilities), atol=1e-4)


def without_fast_paths(monkeypatch):
    monkeypatch.setattr(Trainer, "_may_replace", lambda *_: False)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((name, {}) for name in METHODS if name != "xil"),  # which needs tables of objects
        ("gce@0", {"optimizer": "sgd"}),
        ("reweight@0.7", {"optimizer": "adamw", "weight_decay": 0.1}),
        ("logit_adjust@0.5", {"weight_decay": 0.1}),
    ],
)
def test_the_fast_head_gives_the_bits_of_autograd_and_pytorchs_optimizer(plan, monkeypatch, method, options):
    options = options | {"methods": [method], "group": ["place"], "complications": ["long_tail"]}
    fast, plain = (plan(out, epochs=3, batch_size=5, **options) for out in ("fast", "plain"))
    trial = fast.spec.trial
    job = fast.job(trial)
    assert job.advance(1e9) and job.trainer._fast_head

    without_fast_paths(monkeypatch)
    job = plain.job(trial)
    assert job.advance(1e9) and type(job.trainer.optimizer).__module__.startswith("torch.optim")
    assert outcome(fast, trial) == outcome(plain, trial)


def test_a_large_split_is_not_held_twice_and_gives_the_same_bits(plan, monkeypatch):
    small, large = (plan(out, epochs=2, batch_size=5) for out in ("small", "large"))
    trial = small.spec.trial
    assert small.job(trial).advance(1e9)

    monkeypatch.setattr("sassy_ray.training.fast_head.MOST_KEPT", 0)
    job = large.job(trial)
    assert job.advance(1e9)
    assert not job.trainer._fast_head._standardised
    assert outcome(large, trial) == outcome(small, trial)


@given(
    method=st.sampled_from([ERM(), GCE(), GCE(0.13), GCE(1), LogitAdjust(1.7), Reweight()]),
    images=st.integers(1, 130),
    classes=st.integers(2, 40),
    spread=st.sampled_from([0.0, 1.0, 80.0]),
)
@settings(max_examples=150)
def test_each_closed_form_gives_the_bits_of_autograd(method, images, classes, spread):
    torch.manual_seed(images)
    logits = spread * torch.randn(images, classes)
    labels = torch.randint(classes, (images,))
    batch = Batch(logits, labels, labels, labels)
    trainer = SimpleNamespace(memory={"priors": torch.rand(classes), "weights": 9 * torch.rand(classes)})
    by_autograd = Method.logit_gradient(method, logits, batch, trainer)
    assert torch.equal(method.logit_gradient(logits, batch, trainer), by_autograd)


def test_a_users_subclass_trains_by_its_own_loss_and_with_pytorchs_optimizer(plan):
    class Shrink(ERM):
        name = "shrink"

        def loss(self, logits, batch, trainer):
            return sum((each - 1).square().sum() for each in trainer.network.parameters())

    trainer = Trainer(replace(plan().spec, method=Shrink()), CPU)
    trainer.run_epoch()
    assert isinstance(trainer.optimizer, torch.optim.Adam)
    assert (trainer.network.linear.weight > 0).all()


def test_a_checkpoint_moves_between_the_two_adams(plan, monkeypatch):
    calm, moved = (plan(out, epochs=3, batch_size=5) for out in ("calm", "moved"))
    trial = calm.spec.trial
    assert calm.job(trial).advance(1e9)
    moved.job(trial, 0).advance(0)
    with monkeypatch.context() as patch:
        without_fast_paths(patch)
        moved.job(trial, 0).advance(0)
    assert moved.job(trial, 0).advance(0)
    assert outcome(moved, trial) == outcome(calm, trial)
