"""Rendered scenes are the same data on every processor, though a few of their pixels round differently."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from planning import plan_of, undisturbed

from sassy_ray import Grid, InputError
from sassy_ray.clevr.datasets import Rendered
from sassy_ray.clevr.scenes import studio
from sassy_ray.clevr.scenes.dataset import recipe, render_dataset
from sassy_ray.clevr.scenes.rules import CLEVR_HANS7
from sassy_ray.runs.comparison import differences
from sassy_ray.runs.migrations.step_2_to_3 import Format2To3
from sassy_ray.runs.opening import open_run

FIXTURES = Path(__file__).parents[2] / "fixtures"
GRID = Grid(["oracle_concept_learner"], ["confounder"], [0])
OPTIONS = {"preset": "smoke", "epochs": 1}


@pytest.fixture(scope="module")
def renders(tmp_path_factory):
    """The same scenes twice: as this processor rounds them, and with some levels of light one higher."""
    folder = tmp_path_factory.mktemp("renders")
    render_dataset(folder / "here", 6, 3, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(studio, "_SRGB", np.roll(studio._SRGB, -1).clip(min=studio._SRGB))
        render_dataset(folder / "there", 6, 3, 3)
    return folder / "here", folder / "there"


def test_a_run_continues_and_pools_on_scenes_that_another_processor_rendered(renders, tmp_path):
    here, there = renders
    run = undisturbed(GRID, data=here, out=tmp_path / "run", **OPTIONS)
    first = open_run(run).manifest
    other = plan_of(GRID, data=there, out=tmp_path / "other", **OPTIONS).manifest
    assert other.data.digest != first.data.digest
    assert not differences(first, other)

    continued = plan_of(GRID, data=there, out=run, seeds=[0, 1], **OPTIONS)
    assert continued.manifest.data.digest == first.data.digest
    assert continued.manifest.data.folder == other.data.folder  # so it needs nothing of the first machine's
    assert continued.job(list(continued.specs)[1]).advance(float("inf"))

    changed = shutil.copytree(there, tmp_path / "changed")
    shutil.copy(min(here.glob("test/images/*")), changed / "test/images")
    with pytest.raises(InputError, match="--data: here"):
        plan_of(GRID, data=changed, out=run, **OPTIONS)


def test_the_same_scenes_in_other_splits_are_other_data(renders, tmp_path):
    recipes = [
        plan_of(GRID, data=renders[0], out=tmp_path / str(folds), folds=folds, **OPTIONS).manifest.recipe
        for folds in (None, 2)
    ]
    assert recipes[0] == Rendered(6, 3, 3).recipe != recipes[1]


def test_other_scenes_have_another_recipe():
    recipes = [recipe(6, 3, 3), recipe(6, 3, 6), recipe(6, 3, 3, seed=1), recipe(6, 3, 3, rules=CLEVR_HANS7)]
    assert len(set(recipes)) == 4


@pytest.mark.parametrize(("name", "is_known"), [("built-in scenes", True), ("toy.zip", False)])
def test_a_releases_run_on_the_presets_scenes_gains_their_recipe(name, is_known):
    run = json.loads((FIXTURES / "format1/run/manifest.json").read_text())
    run["data"] |= {"name": name, "rendered": True}
    expected = Rendered(**run["data"]["counts"]).recipe if is_known else ""
    assert Format2To3().manifest(run)["recipe"] == expected
