"""A run continues with the command that made it, whatever its preset has become."""

from dataclasses import replace

import pytest
from planning import plan_of
from small_study import write_slot_weights

from sassy_ray import Grid, InputError
from sassy_ray.clevr.datasets import Rendered
from sassy_ray.config.presets import PRESETS
from sassy_ray.runs.manifest import FILE
from sassy_ray.study.settings import Settings, Training

GRID = Grid(["pure_resnet18", "concept_learner"], ["small"])
CHANGES = {
    "data": Rendered(9, 3, 3),
    "weights": {"slot_weights": "published", "imagenet_weights": "torchvision"},
    "training": dict.fromkeys(PRESETS["smoke"].training, Training(3, 0.1, 4, 16, patience=1)),
    "settings": Settings(precision="bfloat16", select="last"),
}


def change_smoke(monkeypatch, **changes):
    """Change the preset as a later release might."""
    monkeypatch.setitem(PRESETS._things, "smoke", replace(PRESETS["smoke"], **changes))


def begin(out, **options):
    plan = plan_of(GRID, preset="smoke", out=out, **options)
    plan.storage.write(FILE, plan.manifest.to_json())
    return plan


@pytest.mark.parametrize("setting", CHANGES)
def test_the_runs_own_value_holds(tmp_path, monkeypatch, toy, slot_file, setting):
    weights = {"slot_weights": str(slot_file), "imagenet_weights": "none"}
    change_smoke(monkeypatch, data=str(toy), weights=weights)
    then = begin(tmp_path)
    change_smoke(monkeypatch, seeds=(0, 1), **{setting: CHANGES[setting]})
    now = plan_of(GRID, preset="smoke", out=tmp_path)
    assert now.manifest == then.manifest
    assert [(s.training, s.settings, s.draws) for s in now.specs.values()] == [
        (s.training, s.settings, s.draws) for s in then.specs.values()
    ]
    assert len(plan_of(GRID, preset="smoke", out=tmp_path, seeds=[0, 1]).manifest.trials) == 4


def test_a_run_of_fewer_seeds_still_gains_its_presets(tmp_path, toy, slot_file):
    begin(tmp_path, data=toy, slot_weights=slot_file, seeds=[7], epochs=1)
    again = plan_of(GRID, preset="smoke", out=tmp_path, data=toy, slot_weights=slot_file, epochs=1)
    assert {trial.seed for trial in again.manifest.trials} == {7, 0}


def test_seeds_added_to_a_few_cells_do_not_spread(tmp_path, toy, slot_file):
    begin(tmp_path, data=toy, slot_weights=slot_file)
    then = begin(tmp_path, models=["concept_learner"], seeds=[7])
    assert plan_of(GRID, out=tmp_path).manifest.trials == then.manifest.trials


def test_another_preset_or_option_is_still_refused(tmp_path, toy, slot_file):
    begin(tmp_path / "run", data=toy, slot_weights=slot_file)
    other = write_slot_weights(tmp_path / "other", 1)
    for options in ({"preset": "demo"}, {"epochs": 3}, {"slot_weights": other}):
        with pytest.raises(InputError, match="started with other settings"):
            plan_of(GRID, out=tmp_path / "run", **{"preset": "smoke"} | options)


def test_what_the_cache_has_lost_is_asked_for(tmp_path, toy, slot_file, monkeypatch):
    begin(tmp_path / "run", data=toy, slot_weights=slot_file)
    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "empty"))
    with pytest.raises(InputError, match="--slot-weights: there is no file slots"):
        plan_of(GRID, preset="smoke", out=tmp_path / "run")
    with pytest.raises(InputError, match=r"toy, is not in the cache\. Give its path with --data"):
        plan_of(GRID, preset="smoke", out=tmp_path / "run", slot_weights=slot_file)
