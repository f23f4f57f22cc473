"""What users stored with commit c0a2ffc. Never regenerate it: it is a promise.

`own_code` is a finished run of `own_study.py`. `interrupted` had one trial finished, and was killed after the
other's first checkpoint; `undisturbed.parquet` holds that grid's epochs from a run that was not.
"""

import pickle
import runpy
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch
from planning import plan_of
from small_study import assert_curves_match_parquet, numbers, stamps

import sassy_ray
from sassy_ray import Grid, load_model
from sassy_ray.cli import main as sassy

FIXTURES = Path(__file__).parents[1] / "fixtures"
TOY = FIXTURES / "format1" / "toy.zip"
bytecode = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the stored code is Python 3.11's")
both = pytest.mark.parametrize("name", [pytest.param("own_code", marks=bytecode), "interrupted"])


@pytest.fixture
def run(name, tmp_path):
    return shutil.copytree(FIXTURES / name / "run", tmp_path / "run")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    shutil.unpack_archive(TOY, folder := tmp_path_factory.mktemp("toy"))
    return sorted(folder.glob("**/test/images/*"))


@both
def test_it_opens_and_reports_what_it_did(run, name, capsys):
    assert sassy(["status", str(run)]) == 0
    assert {"own_code": "2 done.", "interrupted": "1 done, 1 waiting."}[name] in capsys.readouterr().out
    then = pd.read_csv(run / "tables/table3.csv").filter(regex="model|complication|_acc")
    shutil.rmtree(run / "tables")
    assert sassy(["report", str(run)]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(run / "tables/table3.csv")[then.columns], then)


@both
def test_it_predicts_what_it_did(run, name, images):
    then = pd.read_json(FIXTURES / name / "predicted.json")
    for (model, complication), rows in then.groupby(["model", "complication"]):
        now = pd.DataFrame(load_model(run, model, complication, trust_code=True).predict(images))
        assert now.label.tolist() == rows.label.tolist()
        assert now.probabilities.sum() == pytest.approx(rows.probabilities.sum(), abs=1e-3)


@bytecode
@pytest.mark.parametrize("name", ["own_code"])
def test_a_users_study_continues_with_its_fingerprints_unchanged(local_ray, run):
    grid = runpy.run_path(str(FIXTURES / "own_code" / "own_study.py"))["grid"]
    before, then = stamps(run), numbers(run)["epochs"]
    assert not sassy_ray.run(grid, preset="smoke", data=TOY, epochs=3, out=run, seeds=[0, 1]).failed
    now = numbers(run)["epochs"]
    assert before.items() <= stamps(run).items() and len(now) == 2 * len(then) == 2 * len(now.merge(then))
    assert not load_model(run, grid.models[1], "mislabel@1/2+dark").training


@pytest.mark.parametrize("name", ["interrupted"])
def test_a_killed_sweep_goes_on_from_its_checkpoint(run):
    (checkpoint,) = run.glob("trials/*/*/1/checkpoint-*")
    saved = int(checkpoint.name.split("-")[1])
    shutil.rmtree(run / "leases")  # or the sweep would first wait for a heartbeat
    grid = Grid(["concept_learner"], ["noise"], [0, 1])
    plan = plan_of(grid, preset="smoke", data=TOY, epochs=40, out=run)
    assert plan.job(plan.manifest.trials[1]).advance(float("inf"))
    assert not sassy_ray.run(grid, preset="smoke", data=TOY, epochs=40, out=run).failed
    now, then = numbers(run)["epochs"], pd.read_parquet(FIXTURES / "interrupted" / "undisturbed.parquet")
    assert len(now) == len(then) and now.val_loss[: 40 + saved].equals(then.val_loss[: 40 + saved])
    # Another kind of processor rounds differently, and drifts from there.
    assert now.val_loss[40 + saved] == pytest.approx(then.val_loss[40 + saved], rel=0.01)
    assert_curves_match_parquet(run)


def test_pickled_models_and_values_find_their_classes():
    tables = torch.rand(2, 10, 19)
    model = torch.load(FIXTURES / "pickles" / "model.pt", weights_only=False)
    stored = load_model(FIXTURES / "format1" / "run", "oracle_concept_learner", "noise")
    assert torch.equal(model(tables), stored(tables))
    with pytest.raises(sassy_ray.InputError, match="cannot read images"):
        model.predict("image.png")

    things = pickle.loads((FIXTURES / "pickles" / "things.pickle").read_bytes())
    assert things["api"] == [getattr(sassy_ray, thing.__name__) for thing in things["api"]]
    assert things["grid"].complications[0].name == "noise@0.5+small" and things["train"].edited().sum() == 3
    assert [trial.model for trial in things["outcome"].failed] == ["a"]
    assert isinstance(things["error"], sassy_ray.InputError)


def test_every_released_module_imports_since_a_pickle_may_name_any():
    names = (FIXTURES / "pickles" / "modules.txt").read_text().split()
    assert "sassy_ray.names" in names and all(map(import_module, names))
    with pytest.raises(ModuleNotFoundError):
        import_module("sassy_ray.never_released")
