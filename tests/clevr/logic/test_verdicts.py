"""A learned rule's verdict on a word follows from the Bayes factor that is printed beside it."""

import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from fake_runs import Page
from hypothesis import example, given
from hypothesis import strategies as st
from rule_sets import true_tables

from sassy_ray.analysis.outputs import write_outputs
from sassy_ray.clevr.diagnoses import learned_rules
from sassy_ray.clevr.logic.evidence import Count, WideningEvidence
from sassy_ray.clevr.logic.learning import learn, with_fit
from sassy_ray.clevr.logic.rule_text import notes, without_unsound_factors
from sassy_ray.clevr.logic.verdicts import STRONG, Verdict, bayes_factor_text, verdict
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3
from sassy_ray.cli import main as sassy

RELEASED_RUN = Path(__file__).parents[2] / "fixtures/format2/rules/run"
FACTOR = r"Bayes factor for the wider rule: (10\^-?\d+|\d+(?:\.\d+)?)"

near_a_threshold = st.floats(STRONG - 0.01, STRONG + 0.01) | st.floats(-STRONG - 0.01, -STRONG + 0.01)
log_factors = near_a_threshold | st.floats(-10, 10) | st.floats(-2000, 2000)


def verdict_of_printed(text):
    """Judge a printed Bayes factor as the docs tell a reader to."""
    if text.startswith("10^"):
        return Verdict.NOT_NEEDED if int(text[3:]) > 0 else Verdict.NEEDED
    return verdict(math.log(float(text)))


def assert_sound(note):
    for printed in re.findall(FACTOR, note):
        judged = verdict_of_printed(printed)
        assert judged != Verdict.NEEDED, note
        assert ("cannot tell" in note) == (judged == Verdict.UNDECIDED), note


@given(log_factors)
@example(math.log(20.04))
@example(math.log(0.04999))
def test_rounding_never_changes_a_verdict(log_factor):
    assert verdict_of_printed(bayes_factor_text(log_factor)) == verdict(log_factor)


@given(log_factors, log_factors)
def test_a_word_is_needed_only_if_the_data_also_keeps_something_out(support, exclusion):
    evidence = WideningEvidence(Count(0, 0), Count(0, 0), support, exclusion, parts_classes=False)
    judged = verdict(evidence.log_bayes_factor)
    assert (judged == Verdict.NEEDED) == (support < -STRONG and exclusion > STRONG)
    assert (judged == Verdict.NOT_NEEDED) == (support > STRONG)


@given(log_factors)
def test_whatever_is_stored_for_a_kept_word_its_sentence_follows_from_its_factor(log_factor):
    entry = {"word": "gray", "of": "gray cube", "elsewhere": [8, 8.0], "repeats": [1, 2.0]}
    found = {"objects": ["gray cube"], "met": 1.0, "met_elsewhere": 0.0, "dropped": [], "usual": []}
    found["undecided"] = [entry | {"log_bayes_factor": log_factor}]
    _, note = notes(without_unsound_factors(found))
    assert_sound(note)
    assert ("Bayes factor" in note) == (log_factor >= -STRONG)


@pytest.mark.parametrize("scenes", [15, 40])
def test_on_little_data_every_stored_factor_bears_out_its_verdict(scenes):
    tables, labels = true_tables(CLEVR_HANS3, scenes, np.random.default_rng(scenes), most=6)
    found = with_fit(learn(tables, labels, 3, 0), tables, labels)
    undecided = [entry for each in found for entry in each["undecided"]]
    assert any(entry.get("is_limited") for entry in undecided)
    assert {verdict(entry["log_bayes_factor"]) for entry in undecided} == {Verdict.UNDECIDED}
    for each in found:
        for note in notes(each):
            assert_sound(note)


def test_a_released_run_shows_no_factor_that_contradicts_its_verdict(tmp_path, capsys, monkeypatch):
    run = shutil.copytree(RELEASED_RUN, tmp_path / "run")
    assert sassy(["rules", str(run), "--json"]) == 0
    stored = [entry for each in json.loads(capsys.readouterr().out) for entry in each["undecided"]]
    factors = [entry["log_bayes_factor"] for entry in stored]
    assert None in factors
    assert all(factor is None or abs(factor) <= STRONG for factor in factors)

    common_rules = learned_rules.common_rules
    calls = []

    def counted(study, results):
        calls.append(study)
        return common_rules(study, results)

    monkeypatch.setattr(learned_rules, "common_rules", counted)
    write_outputs(run)
    assert len(calls) == len({id(study) for study in calls})

    capsys.readouterr()
    assert sassy(["rules", str(run)]) == 0
    for text in (capsys.readouterr().out.replace("#", ""), Page(run).text):
        printed = re.findall(FACTOR, " ".join(text.split()))
        assert {verdict_of_printed(factor) for factor in printed} == {Verdict.UNDECIDED}
