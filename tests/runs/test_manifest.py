"""The manifest is read back as it was written, and two of them are compared in all that shapes a result."""

import json
from dataclasses import asdict, replace

import pytest
from fake_runs import plan
from hypothesis import given
from hypothesis import strategies as st

from sassy_ray import InputError
from sassy_ray.common.options import flag
from sassy_ray.common.terminal import visible
from sassy_ray.data.columns import Columns
from sassy_ray.runs.checksums import json_with_checksum
from sassy_ray.runs.comparison import changed_code, differences, replaced_algorithms
from sassy_ray.runs.manifest import FORMAT, DamagedManifest, Manifest
from sassy_ray.runs.searches import Sample, SearchResult
from sassy_ray.study.selection import SELECTIONS
from sassy_ray.study.settings import Settings, Training
from sassy_ray.study.trial import Trial

RUN = plan(["mine"], ["noise", "small"], [0, 1])
SEARCH = SearchResult(
    model="mine",
    complication="noise",
    space={"lr": {"low": 1e-5, "high": 0.1, "log": True}, "batch_size": {"choices": [8, 16]}},
    metric="val_loss",
    rounds=[1, 4],
    samples=[
        Sample({"lr": 1e-4, "batch_size": 128}, [None], [1]),
        Sample({"lr": 0.09, "batch_size": 8}, [0.5, 0.25], [1, 4]),
    ],
    chosen=1,
)
ANY_TEXT = st.text(st.characters(exclude_categories=["Cs"]) | st.just("\udce9"))  # a byte that is not UTF-8


def with_row(run, **changes):
    return replace(run, models={"mine": replace(run.models["mine"], **changes)})


def read(values):
    return Manifest.from_json(json.dumps(values).encode(), "manifest.json")


@given(text=ANY_TEXT, lr=st.floats(1e-300, 1e15))
def test_a_manifest_is_read_back_as_it_was_written(text, lr):
    data = replace(
        RUN.data, name=text, class_names=[text, "b", "c"], columns=Columns(label="dx", group=["sex"])
    )
    run = replace(RUN, data=data, settings=Settings(search=2), searches=[SEARCH])
    run = with_row(run, title=text, training=Training(lr=lr))

    back = Manifest.from_json(run.to_json(), "")
    assert back == run and back.to_json() == run.to_json()
    assert isinstance(back.trials[0], Trial)
    printable = run.printable()
    for shown in (printable.data.name, printable.data.class_names[0], printable.models["mine"].title):
        assert visible(shown) == shown


def test_reformatting_is_harmless_and_an_edit_is_noticed():
    stored = json.loads(RUN.to_json())
    assert Manifest.from_json(json.dumps(stored, indent=8, sort_keys=True).encode(), "") == RUN
    with pytest.raises(DamagedManifest, match=r"manifest\.json is damaged"):
        read(stored | {"preset": "demo"})
    del stored["checksum"]
    with pytest.raises(DamagedManifest):
        read(stored)


@pytest.mark.parametrize("version", [FORMAT - 1, None])
def test_a_right_checksum_does_not_excuse_another_format(version):
    with pytest.raises(DamagedManifest):
        Manifest.from_json(json_with_checksum(json.loads(RUN.to_json()) | {"format": version}), "")


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {"a_later_option": None}},
        {"trials": [["mine", "noise"]]},
        {"settings": {"precision": "half"}},
        {"settings": 3},
        {"models": {"mine": {"title": "Mine"}}},
        {"launches": [{"started": "today"}]},
        {"unheard_of": 1},
    ],
)
def test_unknown_values_under_a_right_checksum_are_a_later_releases_and_no_damage(change):
    with pytest.raises(InputError, match="Upgrade sassy-ray") as refusal:
        Manifest.from_json(json_with_checksum(json.loads(RUN.to_json()) | change), "")
    assert not isinstance(refusal.value, DamagedManifest)


@pytest.mark.parametrize("content", [b"", b"3", b"[]", b"null", b"\xff", b"[" * 100_000])
def test_what_is_no_json_object_is_damaged(content):
    with pytest.raises(DamagedManifest):
        Manifest.from_json(content, "")


def test_a_newer_format_asks_for_an_upgrade_whatever_it_holds():
    with pytest.raises(InputError, match="Upgrade sassy-ray") as refusal:
        read({"format": FORMAT + 1})
    assert not isinstance(refusal.value, DamagedManifest)


def test_a_setting_that_a_manifest_lacks_takes_its_default():
    stored = json.loads(RUN.to_json())
    del stored["settings"]["search_each"], stored["models"]["mine"]["training"]["augment"]
    assert Manifest.from_json(json_with_checksum(stored), "") == RUN


def test_the_runs_own_rule_of_selection_comes_first():
    run = replace(RUN, settings=Settings(select="last"), selections=SELECTIONS)
    assert run.selections[0] == "last" and sorted(run.selections) == sorted(SELECTIONS)


@pytest.mark.parametrize("search_each", [False, True])
def test_a_trial_trains_with_what_its_search_chose(search_each):
    run = replace(RUN, settings=Settings(search=2, search_each=search_each), searches=[SEARCH])
    untuned = run.models["mine"].training
    tuned = replace(untuned, lr=0.09, batch_size=8)
    assert run.training_of(Trial("mine", "noise", 1)) == tuned
    assert run.training_of(Trial("mine", "small", 1)) == (untuned if search_each else tuned)


@pytest.mark.parametrize("name", asdict(Settings()))
def test_every_setting_is_compared(name):
    settings = Settings()
    object.__setattr__(settings, name, "other")  # a value that no field allows, so that it suits them all
    (line,) = differences(RUN, replace(RUN, settings=settings))
    assert line.startswith(f"{flag(name)}: ") and line.endswith(" -> other")


@pytest.mark.parametrize("name", asdict(Training()))
def test_every_hyperparameter_is_compared_and_named_once(name):
    training = replace(RUN.models["mine"].training)
    object.__setattr__(training, name, "other")
    for_later_models = replace(RUN, training=dict.fromkeys(RUN.training, training))

    (line,) = differences(RUN, for_later_models)
    assert line.startswith(f"{name.replace('_', ' ')}: ")
    (line,) = differences(RUN, with_row(for_later_models, training=training))
    assert line.startswith(f"{name.replace('_', ' ')} of mine: ")


def test_other_rows_complications_and_seeds_are_no_difference():
    assert differences(RUN, plan(["yours"], ["skew"], [7])) == []


def test_changed_code_and_a_replaced_algorithm_are_differences():
    edited = with_row(RUN, code=None)
    assert changed_code(RUN, edited) == ["the code of model mine: c0dec0dec0de -> built in"]
    assert differences(RUN, edited) == changed_code(RUN, edited)

    replaced = with_row(RUN, algorithm_version=2)
    assert replaced_algorithms(RUN, replaced) == ["the algorithm of mine: version 1 -> version 2"]
    assert differences(RUN, replaced) == replaced_algorithms(RUN, replaced)
