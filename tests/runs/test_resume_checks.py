"""A later sweep keeps a run's settings, and never mixes its results with those of a replaced algorithm."""

from dataclasses import replace

import pytest
from fake_runs import plan, write_run

from sassy_ray import Grid, InputError
from sassy_ray.config.options import Options
from sassy_ray.config.presets import PRESETS
from sassy_ray.config.request import resolve
from sassy_ray.runs.records import FAILURE, trial_file
from sassy_ray.runs.resume_checks import as_preset, check_request, joined
from sassy_ray.runs.searches import Sample, SearchResult
from sassy_ray.runs.storage import Storage
from sassy_ray.study.settings import Settings
from sassy_ray.study.trial import Trial

FIRST = Trial("mine", "noise", 0)
CHECKPOINT = "checkpoint-1-0123abcd.safetensors"


def manifest(models=("mine",), complications=("noise",), seeds=(0,), replaced=None):
    """Describe a sweep in which the row or the complication named `replaced` has its second algorithm."""
    run = plan(models, complications, seeds, counts=(9, 6, 6))
    if replaced in run.models:
        run.models[replaced] = replace(run.models[replaced], algorithm_version=2, told="something new")
    for info in run.complications.values():
        for index, part in enumerate(info.parts):
            if part.name == replaced:
                info.parts[index] = replace(part, algorithm_version=2)
    return run


@pytest.fixture
def storage(tmp_path):
    return Storage(tmp_path)


@pytest.fixture
def run(tmp_path):
    """A run whose one trial has finished."""
    run = manifest()
    write_run(tmp_path, run)
    return run


@pytest.mark.parametrize("replaced", ["mine", "noise"])
@pytest.mark.parametrize("accept", [False, True])
def test_no_trial_is_added_with_a_replaced_algorithm(storage, run, replaced, accept):
    asked = manifest(seeds=[0, 1], replaced=replaced)
    with pytest.raises(InputError, match=f"version 1 .* version 2.* Leave .*{replaced} out .* another --out"):
        joined(storage, run, asked, [Trial("mine", "noise", 1)], accept)


@pytest.mark.parametrize("replaced", ["mine", "noise"])
def test_a_sweep_with_nothing_to_add_keeps_the_stored_version(storage, run, replaced):
    extended, accepted = joined(storage, run, manifest(replaced=replaced), [], accept=False)
    assert replace(extended, launches=run.launches) == run and accepted == []


def test_other_rows_can_be_added_beside_a_replaced_one(storage, run):
    asked = manifest(["mine", "yours"], replaced="mine")
    extended, _ = joined(storage, run, asked, [Trial("yours", "noise", 0)], accept=False)
    assert extended.models == {"mine": run.models["mine"], "yours": asked.models["yours"]}


def test_a_replaced_complication_is_refused_in_a_new_combination_too(storage, run):
    asked = manifest(complications=["noise+small"], replaced="noise")
    with pytest.raises(InputError, match="the complication noise"):
        joined(storage, run, asked, asked.trials, accept=False)


@pytest.mark.parametrize("replaced", ["mine", "noise"])
def test_what_has_only_failed_takes_todays_version(storage, replaced):
    storage.write(trial_file(FIRST, FAILURE), b"it broke")
    asked = manifest(replaced=replaced)
    extended, _ = joined(storage, manifest(), asked, [FIRST], accept=False)
    assert (extended.models, extended.complications) == (asked.models, asked.complications)


def test_a_checkpoint_is_not_resumed_with_a_replaced_algorithm(storage):
    storage.write(trial_file(FIRST, CHECKPOINT), b"")
    with pytest.raises(InputError, match="must not mix"):
        joined(storage, manifest(), manifest(replaced="mine"), [FIRST], accept=False)


def test_a_search_is_not_continued_with_a_replaced_algorithm(storage):
    search = SearchResult("mine", "noise", {}, "val_loss", [1], [Sample({}, [0.5], [1])], chosen=0)
    with pytest.raises(InputError, match="must not mix"):
        joined(storage, replace(manifest(), searches=[search]), manifest(replaced="mine"), [FIRST], False)


def test_a_resumed_run_keeps_its_settings_grid_and_seeds(storage):
    run = plan(["concept_learner"], ["noise", "small"], [3, 4], epochs=7)
    run = replace(
        run,
        settings=Settings(precision="tf32", select="last"),
        default_models=("concept_learner",),
        default_complications=("noise", "small"),
        trials=[*run.trials, Trial("concept_learner", "noise", 9)],  # a seed added to only one cell
    )
    request = resolve(Grid(), Options(out=storage.location), as_preset(run))
    check_request(storage, request, run)
    assert request.settings == run.settings and request.trials == run.trials[:-1]
    assert request.rows["concept_learner"].training.epochs == 7

    request = resolve(Grid(), Options(out=storage.location, precision="float32", epochs=8), as_preset(run))
    with pytest.raises(InputError, match="--precision: tf32 -> float32\n  epochs of concept_learner: 7 -> 8"):
        check_request(storage, request, run)


def test_a_run_outlives_its_preset():
    run = replace(manifest(), preset="withdrawn")
    assert "withdrawn" not in PRESETS
    assert as_preset(run).training.items() >= run.training.items()
