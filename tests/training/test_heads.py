"""A linear head on frozen features, under its default settings."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from planning import CPU, plan_of
from sklearn.linear_model import LogisticRegression
from small_study import outcome
from torch import nn

from sassy_ray import Architecture, TrainingSet, load_model
from sassy_ray.inputs.base import Feed
from sassy_ray.inputs.features import Features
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
