"""A condition is its complications and their strengths, however it is written."""

import pytest
from fake_runs import plan, write_run
from hypothesis import given
from hypothesis import strategies as st

from sassy_ray import Complication, InputError
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.side_by_side import side_by_side
from sassy_ray.runs.opening import open_run


def dark(usual):
    return Complication("dark", lambda train, *_: train, strength=usual)


def run(folder, conditions, seeds, **changes):
    manifest = plan(["a"], conditions, seeds, counts=(30, 6, 100), **changes)
    return write_run(folder, manifest, lambda trial: 0.5 + trial.seed / 10)


ALIKE = [
    ("noise+small", "small+noise"),
    ("noise@0.5+small+skew", "skew+noise@1/2+small"),
    (dark(0.5), dark(0.1) @ 0.5),
]


@pytest.mark.parametrize(("first", "second"), ALIKE)
def test_pooled_runs_count_a_trial_once_however_they_spell_it(tmp_path, first, second):
    runs = run(tmp_path / "1", [first], [0, 1]), run(tmp_path / "2", ["noise", second], [1, 2])
    (study,) = studies_of(runs, "best-val-loss")
    (name,) = open_run(runs[0]).manifest.complications
    assert list(study.complications) == [name, "noise"] and study.repeats == 1
    assert study.scores(("a", name)).tolist() == [0.5, 0.6, 0.7] and not study.missing
    assert [example["complication"] for example in study.examples] == [name, name, "noise", "noise"]


@pytest.mark.parametrize(
    ("first", "second", "rows"),
    [*((*pair, 1) for pair in ALIKE), ("noise@0.5+small", "small@0.5+noise", 2), (dark(0.5), dark(0.1), 2)],
)
def test_unlike_runs_share_a_row_exactly_where_they_share_a_condition(tmp_path, first, second, rows):
    runs = run(tmp_path / "1", [first], [0]), run(tmp_path / "2", [second], [0], precision="bfloat16")
    studies = dict(zip("AB", studies_of(runs, "best-val-loss"), strict=True))
    assert len(side_by_side(studies).rows) == rows


@given(st.permutations(["dark", "small@1/2", "noise@0.250"]), st.sampled_from(["+", " + "]))
def test_any_order_finds_a_runs_condition(parts, plus):
    manifest = plan(["a"], ["noise", dark(0.1) + "small@0.5+noise@0.25"])
    assert manifest.complication(plus.join(parts)) == "dark+small@0.5+noise@0.25"


def test_any_spelling_of_a_condition_finds_its_trial_and_no_other():
    manifest = plan(["a"], [dark(0.1) + "small@0.5"])
    for text in ("dark@0.1+small@1/2", "small@0.50 + dark"):
        assert manifest.complication(text) == "dark+small@0.5"
    for text in ("dark+small", "dark", "dark@0.2+small@0.5", "dark+dark", "dark@x", "dark@1/0"):
        with pytest.raises(InputError, match="unknown complication"):
            manifest.complication(text)
