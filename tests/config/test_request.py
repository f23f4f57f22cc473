"""Where each value of a request comes from. An option at its default is still an option that was given."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_study import colours

from sassy_ray import Grid, InputError, Method
from sassy_ray.cli.sweep import add_arguments
from sassy_ray.common.options import options_of
from sassy_ray.config.options import GROUPS, Options
from sassy_ray.config.presets import PAPER_COMPLICATIONS, PAPER_MODELS, PRESETS
from sassy_ray.config.request import resolve
from sassy_ray.methods.gce import GCE
from sassy_ray.study.settings import Settings, Training


def asked(grid=None, run=None, **options):
    return resolve(grid or Grid(), Options(**options), run)


def parsed(*words):
    add_arguments(parser := argparse.ArgumentParser())
    arguments = parser.parse_args(words)
    return Options(**{name: getattr(arguments, name) for group in GROUPS for name in options_of(group)})


def test_where_defaults_come_from(monkeypatch, toy):
    demo = asked()
    assert (demo.out, len(demo.trials), demo.execution.address) == ("runs/demo", 75, None)
    assert len(asked(preset="smoke").trials) == 20
    assert asked(data=toy).preset.name == "paper"
    assert asked(Grid(seeds=[7])).seeds == [7]
    assert asked(Grid(seeds=[7]), seeds=[1, 1]).seeds == [1]
    assert {row.training for row in asked(preset="paper", epochs=2).rows.values()} == {Training(epochs=2)}

    for name, value in {"SASSY_PRESET": "paper", "SASSY_OUT": "s3://b/r", "RAY_ADDRESS": "auto"}.items():
        monkeypatch.setenv(name, value)
    request = asked()
    assert (request.preset.name, request.out, request.execution.address) == ("paper", "s3://b/r", "auto")
    request = asked(preset="smoke", out="here", address="local")
    assert (request.out, request.execution.address) == ("here", None)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("as_type", [list, tuple])
def test_a_grid_that_names_the_papers_axes_gets_them_under_every_preset(preset, as_type):
    request = asked(Grid(as_type(PAPER_MODELS), as_type(PAPER_COMPLICATIONS)), preset=preset)
    assert (tuple(request.rows), tuple(request.conditions)) == (PAPER_MODELS, PAPER_COMPLICATIONS)


def test_an_axis_that_a_grid_leaves_out_is_the_presets():
    assert tuple(asked(Grid([colours]), preset="own").conditions) == PRESETS["own"].complications
    assert "rule_learner" in asked(Grid(complications=["noise"]), preset="demo").rows


def test_a_study_can_add_to_the_default_grid():
    assert list(asked(Grid([*Grid().models, colours]), preset="demo").rows) == [*PAPER_MODELS, "colours"]


@pytest.mark.parametrize(
    "grid",
    [
        Grid([colours], methods=["gce@q=0.7"]),
        Grid([colours], methods=["gce@0.7"]),
        Grid([colours], methods=["gce@q=0.5"]),
        Grid([colours], methods=[Method.named("gce", q=0.7)]),
        Grid([colours], methods=[GCE(q=0.7)]),
        Grid([colours], methods=[GCE(0.7)]),
        Grid(["concept_learner+gce@q=0.7"]),
    ],
)
def test_a_named_setting_is_not_searched_even_at_its_default(grid):
    (row,) = asked(grid, preset="smoke", search=4).rows.values()
    assert set(row.space) == {"lr", "weight_decay"}


@pytest.mark.parametrize("method", ["gce", GCE()])
def test_a_setting_that_is_not_named_is_searched(method):
    (row,) = asked(Grid([colours], methods=[method]), preset="smoke", search=4).rows.values()
    assert "q" in row.space


def test_a_row_cannot_both_search_a_setting_and_fix_it():
    with pytest.raises(InputError, match="two different rows"):
        asked(Grid([colours], methods=["gce", "gce@q=0.7"]), preset="smoke", search=4)


VALUES = {
    "epochs": [50, 3],
    "lr": [1e-4, 0.5],
    "optimizer": ["adam", "sgd"],
    "weight_decay": [0.0, 0.1],
    "augment": ["none", "flip"],
    "precision": ["float32", "bfloat16"],
    "select": ["best-val-loss", "last"],
}
some_options = st.fixed_dictionaries({}, optional={n: st.sampled_from(v) for n, v in VALUES.items()})


@given(some_options, some_options)
def test_a_given_option_goes_over_the_run_and_the_run_over_the_preset(first, second):
    grid = Grid(["pure_resnet18"])
    run = asked(grid, preset="smoke", **first).preset
    untouched, later = asked(grid, preset="smoke"), asked(grid, run, preset="smoke", **second)

    def values(request):
        return asdict(request.settings) | asdict(request.rows["pure_resnet18"].training)

    assert values(later) == values(untouched) | first | second


def test_a_flag_that_is_not_typed_is_not_given():
    assert not any(parsed().given(group) for group in GROUPS)
    options = parsed("--precision", "float32", "--search-each", "--epochs", "50")
    assert options.given(Settings) == {"precision": "float32", "search_each": True}
    assert options.given(Training) == {"epochs": 50}


def test_python_takes_paths_numpy_numbers_and_a_lone_group():
    options = Options(out=Path("here"), epochs=np.int64(3), lr=np.float32(0.5), group="place")
    training = options.over(Training())
    assert (options.scope.out, type(training.epochs), type(training.lr)) == ("here", int, float)
    assert options.over(PRESETS["own"].columns).group == ["place"]


@pytest.mark.parametrize("change", [{"epochs": 0}, {"lr": float("inf")}, {"optimizer": "lion"}])
def test_a_copy_is_checked_as_the_original_was(change):
    with pytest.raises(InputError, match=f"--{next(iter(change))}"):
        replace(Training(), **change)


@pytest.mark.parametrize("name", ["data", "out", "slot_weights", "imagenet_weights", "label", "true_label"])
def test_an_unset_shell_variable_is_refused(name):
    with pytest.raises(InputError, match="is empty"):
        Options(**{name: ""})
