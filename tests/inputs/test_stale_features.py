"""Cached features are reused only if they would be computed the same."""

import json
import os
import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from planning import CPU, plan_of, undisturbed
from torch import nn

from sassy_ray import Architecture, Grid, InputError
from sassy_ray.inputs import features
from sassy_ray.runs.comparison import differences
from sassy_ray.study.complications import as_condition
from sassy_ray.training.spec import spec_of


class Tuned(nn.Module):
    """Does what a file says, which no fingerprint of its code or its weights can see."""

    def forward(self, images):
        settings = json.loads(Path(os.environ["TUNED_BY"]).read_text())
        images = images.clamp(max=settings.get("ceiling", 1)) * settings.get("gain", 1)
        if settings.get("mirrored"):
            images = images.flip(3)
        if settings.get("noisy"):
            images = images + random.random()
        return nn.functional.adaptive_avg_pool2d(images, 2).flatten(1)


GRID = Grid([Architecture("tuned", perception=Tuned, frozen=True, image_size=8)], ["none"], [0])


@pytest.fixture
def tune(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNED_BY", str(tmp_path / "settings.json"))
    monkeypatch.setattr("sassy_ray.training.inspection.run_isolated", lambda work, *_: work())
    monkeypatch.setattr("sassy_ray.sweep.planning.estimate", lambda spec: None)
    return lambda **settings: (tmp_path / "settings.json").write_text(json.dumps(settings))


@pytest.fixture
def plan(photos, tmp_path):
    return lambda out, **options: plan_of(GRID, data=photos, out=tmp_path / out, epochs=1, **options)


def stored(spec):
    feed = features.StoredFeatures(spec, "test", CPU)
    return feed.inputs(torch.arange(len(feed)))


def test_a_module_that_behaves_otherwise_gets_features_of_its_own(tune, plan):
    tune()
    first = plan("first")
    assert plan("again").spec.files() == first.spec.files()

    for number, change in enumerate([{"gain": 0}, {"gain": 1.0001}, {"mirrored": True}, {"ceiling": 0.7}]):
        tune(**change)
        other = plan(str(number))
        assert other.spec.files()[0] != first.spec.files()[0]
        assert stored(other.spec).any() == (change != {"gain": 0})
        # A change as small as another processor's rounding keeps no runs apart.
        assert bool(differences(first.manifest, other.manifest)) == (change != {"gain": 1.0001})


def test_a_module_that_never_repeats_itself_shares_features_with_no_other_run(tune, plan):
    tune(noisy=True)
    assert plan("first").spec.files()[0] != plan("second").spec.files()[0]


def test_a_run_is_not_continued_with_a_module_that_behaves_otherwise(tune, plan, photos, tmp_path):
    tune()
    undisturbed(GRID, data=photos, out=tmp_path / "run", epochs=1)
    assert len(plan("run", seeds=[0, 1]).specs) == 2
    tune(gain=0.5)
    with pytest.raises(
        InputError, match=r"(?s)frozen module of tuned: it gives other.*--accept-changed-code"
    ):
        plan("run", seeds=[0, 1])
    assert len(plan("run", seeds=[0, 1], accept_changed_code=True).specs) == 2


def test_features_are_not_stored_under_a_behaviour_that_the_module_no_longer_has(tune, plan, monkeypatch):
    tune(gain=3)
    spec = plan("run").spec
    spec.files()[0].unlink()
    monkeypatch.setattr(features, "_loaded", {})  # as on another node, or in a later command
    tune(gain=0)
    (work,) = spec.input.precomputations([spec])
    with pytest.raises(InputError, match="Restore any file or variable that it reads"):
        work.compute(CPU)
    tune(gain=3)
    work.store(work.compute(CPU))
    assert stored(spec).any()


def test_a_complications_new_algorithm_edits_the_images_anew(tune, plan):
    tune()
    planned = plan("run", complications=["blur"])
    spec = planned.spec
    blur = spec.condition.parts[0].complication
    newer = as_condition(replace(blur, algorithm_version=blur.algorithm_version + 1))
    assert spec_of(planned.manifest, spec.trial, spec.architecture, newer, None).edits != spec.edits
