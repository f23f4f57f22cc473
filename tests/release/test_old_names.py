"""Stored code finds this package's classes and functions by their old names, and nothing else does."""

import io
import os
import pickle
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import sassy_ray
from sassy_ray import load_model
from sassy_ray.runs.migrations import RenamingUnpickler, is_same_model
from sassy_ray.runs.migrations.old_names import EARLIER_DEFINITIONS, EARLIER_FOLDERS, EARLIER_MODULES
from sassy_ray.runs.migrations.step_2_to_3 import newest_fingerprint

PICKLES = Path(__file__).parents[1] / "fixtures/pickles"  # of format 1
HELD_OBJECTS = Path(__file__).with_name("held_objects.py")


def revived(content):
    return RenamingUnpickler(io.BytesIO(content)).load()


def test_every_old_name_leads_to_something_that_exists():
    for module in EARLIER_MODULES | EARLIER_FOLDERS:
        assert import_module(f"sassy_ray.{module}")
    for current, earlier in EARLIER_DEFINITIONS.items():
        module, _, name = f"sassy_ray.{current}".rpartition(".")
        found = RenamingUnpickler(io.BytesIO()).find_class(*f"sassy_ray.{earlier}".rsplit(".", 1))
        assert found is getattr(import_module(module), name)


def test_pickled_values_find_their_classes():
    things = revived((PICKLES / "things.pickle").read_bytes())
    assert things["api"] == [getattr(sassy_ray, thing.__name__) for thing in things["api"]]
    assert things["grid"].complications[0].name == "noise@0.5+small" and things["train"].edited().sum() == 3
    assert [trial.model for trial in things["outcome"].failed] == ["a"]
    assert isinstance(things["error"], sassy_ray.InputError)


def test_a_pickled_model_finds_its_classes(copy_of):
    renaming = SimpleNamespace(__name__="renaming", Unpickler=RenamingUnpickler)
    model = torch.load(PICKLES / "model.pt", weights_only=False, pickle_module=renaming)
    stored = load_model(copy_of("format1").folder, "oracle_concept_learner", "noise")
    tables = torch.rand(2, 10, 19)
    assert torch.equal(model(tables), stored(tables))


def test_stored_code_may_import_any_module_that_was_released():
    import_in_a_pickle = RenamingUnpickler(io.BytesIO()).find_class("cloudpickle.cloudpickle", "subimport")
    for name in (PICKLES / "modules.txt").read_text().split():
        assert import_in_a_pickle(name).__name__.startswith("sassy_ray")
    assert import_in_a_pickle("sassy_ray.errors").InputError is sassy_ray.InputError


def test_the_old_names_hold_only_while_a_model_is_revived(copy_of):
    stored = copy_of("own_code")
    stored.needs_its_python()
    hooks = list(sys.meta_path)
    assert load_model(stored.folder, "a+b", "dark+mislabel@0.5", trust_code=True).image_size == 32
    assert sys.meta_path == hooks
    for name in ("sassy_ray.objects", "sassy_ray.errors", "sassy_ray.names"):
        with pytest.raises(ModuleNotFoundError):
            import_module(name)


@pytest.mark.slow
def test_whatever_the_releases_code_held_is_revived_and_recognised(release, tmp_path):
    file = tmp_path / "stored.pickle"
    environment = os.environ | {"PYTHONPATH": str(release)}
    subprocess.run([sys.executable, HELD_OBJECTS, file], cwd=release, env=environment, check=True)
    script = runpy.run_path(str(HELD_OBJECTS))
    today = script["held_objects"](tmp_path)

    faults = []
    for name, (code, fingerprints) in pickle.loads(file.read_bytes()).items():
        value = revived(code)(3)
        if type(value) is not type(today[name]):
            faults.append(f"{name} is revived as {type(value)}")
        is_recognised = is_same_model(script["holding"](today[name]), newest_fingerprint(fingerprints))
        # A whole trained model has other private attributes now, and so takes --accept-changed-code.
        # So does code that holds an algorithm that has been replaced.
        may_differ = name.startswith("a trained") or name.endswith(("dfr", "long_tail"))
        if not is_recognised and not may_differ:
            faults.append(f"{name} is not recognised")
        if isinstance(value, torch.nn.Module):
            takes_images = "ResNet" in name or "trained" in name
            inputs = torch.rand((1, 3, 128, 128) if takes_images else (2, 10, 19))
            assert torch.equal(value.eval()(inputs), today[name].eval()(inputs)), name
    assert faults == []
