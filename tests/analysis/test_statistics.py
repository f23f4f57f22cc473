import math

import numpy as np
import pandas as pd
import pytest
from fake_runs import plan
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from sassy_ray.analysis import evidence, paper
from sassy_ray.analysis.comparisons import compare, verdict
from sassy_ray.analysis.statistics import holm, paired_p, t_interval, wilson_interval
from sassy_ray.analysis.study import Outcome, Study

accuracies = st.integers(0, 2250).map(lambda right: right / 2250)
CONCEPT_BEATS_PURE = "The Concept Learner always beats Pure ResNet18"


def study_of(manifest, accuracy):
    """A study in memory, where files would be too slow. Trials whose accuracy is None are unfinished."""
    scores = {trial: accuracy(trial) for trial in manifest.trials}
    outcomes = {
        trial: Outcome({"test_acc": np.array([score])}, 1, np.empty(0), np.empty(0), 9000)
        for trial, score in scores.items()
        if score is not None
    }
    return Study(["run"], manifest, "last", outcomes, 0, pd.DataFrame())


def ranked(*models):
    """Accuracy that falls by 0.1 from each model to the next, far more than it varies between seeds."""
    rng = np.random.default_rng(0)
    return lambda trial: 0.9 - 0.1 * models.index(trial.model) + rng.normal(0, 0.001)


@given(st.lists(st.tuples(accuracies, accuracies), min_size=3, max_size=12))
def test_paired_test_and_interval_agree_with_scipy(scores):
    a, b = np.array(scores).T
    assume(np.ptp(a - b) > 1e-6)
    expected = stats.ttest_rel(a, b)
    assert paired_p(a - b) == pytest.approx(expected.pvalue, rel=1e-9)
    assert t_interval(a - b) == pytest.approx(tuple(expected.confidence_interval(0.95)), abs=1e-12)


@given(st.integers(1, 3000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_sampling_error_agrees_with_scipy(counts):
    right, images = counts
    expected = stats.binomtest(right, images).proportion_ci(method="wilson")
    assert wilson_interval(right / images, images) == pytest.approx(tuple(expected), abs=1e-12)


def test_holm_on_a_worked_example():
    adjusted = holm(np.array([0.04, math.nan, 0.01, 0.03, 0.005, 0.6]))
    np.testing.assert_allclose(adjusted, [0.09, math.nan, 0.04, 0.09, 0.025, 0.6])
    assert holm(np.array([])).shape == (0,)


@given(st.lists(st.floats(0, 1), max_size=20), st.floats(0.001, 0.5))
def test_holm_rejects_what_the_step_down_procedure_rejects(p, alpha):
    rejected = set()
    for step, index in enumerate(sorted(range(len(p)), key=p.__getitem__)):
        if p[index] * (len(p) - step) >= alpha:
            break
        rejected.add(index)
    assert set(np.flatnonzero(holm(np.array(p)) < alpha)) == rejected


def test_the_same_difference_for_every_seed_is_not_certainty():
    differences = np.array([7, 8, 11]) / 12 - np.array([6, 7, 10]) / 12
    assert np.ptp(differences) > 0  # by rounding alone
    assert paired_p(differences) == paired_p(np.zeros(5)) == 1
    assert t_interval(differences) is None


@pytest.mark.parametrize(("seeds", "images"), [(5, 2250), (3, 12)])
def test_false_alarms_stay_within_five_percent(seeds, images):
    """Equal models, with effects of seed and complication that they share. Few images make ties common."""
    rng, manifest, pages = np.random.default_rng(1), plan(seeds=range(seeds)), 400
    alarms = 0
    for _ in range(pages):
        shared = {(c, seed): rng.uniform(0.6, 0.8) for c in paper.COMPLICATIONS for seed in range(seeds)}
        scores = {trial: rng.binomial(images, shared[trial[1:]]) / images for trial in manifest.trials}
        (found,) = compare([study_of(manifest, scores.get)])
        alarms += any(comparison.sign for comparison in found.values())
    assert stats.binomtest(alarms, pages, 0.05, alternative="greater").pvalue > 0.05


def test_models_are_paired_on_common_seeds_only():
    scores = {"a": {0: 0.1, 1: 0.52, 2: 0.63, 3: 0.75}, "b": {1: 0.5, 2: 0.6, 3: 0.7, 4: 0.99}}
    study = study_of(plan(["a", "b"], ["noise"], range(5)), lambda t: scores[t.model].get(t.seed))
    (found,) = compare([study])
    assert found["a", "b", "noise"].p == pytest.approx(
        stats.ttest_rel([0.52, 0.63, 0.75], [0.5, 0.6, 0.7])[1]
    )
    np.testing.assert_allclose(found["b", "a", "noise"].differences, [-0.02, -0.03, -0.05])


def test_studies_on_one_page_share_one_correction():
    study = study_of(plan(["a", "b"], ["noise"]), ranked("a", "b"))
    comparison = compare([study, study])[0]["a", "b", "noise"]
    assert comparison.adjusted / comparison.p == pytest.approx(2)


def test_claims_are_supported_or_contradicted_by_clear_differences():
    study = study_of(plan(), ranked(paper.REASONING, paper.CONCEPT, paper.PERCEPTUAL, paper.PURE))
    (found,) = compare([study])
    assert [verdict(claim, found) for claim in paper.CLAIMS] == ["supported"] * 3 + ["contradicted"]
    assert evidence.headline(study, found).startswith("Reasoning ResNet18 beats every other model under Conf")


def test_part_of_a_grid_can_contradict_a_claim_but_not_support_it():
    study = study_of(plan([paper.PURE, paper.CONCEPT], ["noise"]), ranked(paper.CONCEPT, paper.PURE))
    claims = {claim.text: claim for claim in evidence.claims(study, compare([study])[0])}
    assert claims[CONCEPT_BEATS_PURE].verdict == "undecided"
    assert claims[CONCEPT_BEATS_PURE].tally == "4 not in the grid, 1 significant in favour"
    study = study_of(study.manifest, ranked(paper.PURE, paper.CONCEPT))
    assert verdict(CONCEPT_BEATS_PURE, compare([study])[0]) == "contradicted"


def test_two_seeds_claim_nothing_however_large_the_gap():
    study = study_of(plan(seeds=[0, 5]), ranked(*paper.MODELS))
    (found,) = compare([study])
    assert {verdict(claim, found) for claim in paper.CLAIMS} == {"undecided"}
    assert "claims nothing" in evidence.headline(study, found)
    assert {row[3].text for row in evidence.intervals(study).rows} == {"too few seeds"}


def test_a_model_with_no_results_is_not_counted_as_beaten():
    accuracy = ranked("a", "b")
    study = study_of(plan(["a", "b", "c"], ["noise"]), lambda t: None if t.model == "c" else accuracy(t))
    (found,) = compare([study])
    assert "beats" not in evidence.headline(study, found)
    assert evidence.standings(study, found).rows[0][2].text == "b"


def test_drops_are_paired_with_the_base_condition():
    scores = {"confounder": {0: 0.9, 1: 0.8, 2: 0.7, 3: 0.1}, "noise": {0: 0.8, 1: 0.6, 2: 0.4}}
    study = study_of(plan(["a"], list(scores), range(4)), lambda t: scores[t.complication].get(t.seed))
    ((_, entry),) = evidence.drops(study).rows
    # -0.2 ± 4.303 * 0.1 / sqrt(3)
    assert (entry.text, entry.aside) == ("−0.200", "−0.448 to +0.048 (n=3)")
