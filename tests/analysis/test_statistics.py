"""The report's tests and intervals, against SciPy and against simulated studies."""

import math

import error_rates
import numpy as np
import pytest
from fake_runs import plan
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from sassy_ray.analysis import evidence
from sassy_ray.analysis.comparisons import compare, pairs, rank, winners
from sassy_ray.analysis.statistics import holm, paired_p, seeds_needed, t_interval, wilson_interval
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.trial_results import TEST_ACCURACY, TrialResult
from sassy_ray.clevr import paper
from sassy_ray.clevr.claims import claims

accuracies = st.integers(0, 2250).map(lambda right: right / 2250)
CONCEPT_BEATS_PURE = "The Concept Learner always beats Pure ResNet18"


def study_of(manifest, accuracy):
    """A study in memory, where files would be too slow. Trials whose accuracy is None are unfinished."""
    scores = {trial: accuracy(trial) for trial in manifest.trials}
    results = {
        trial: TrialResult(history={}, epoch=1, test_scores={TEST_ACCURACY: score})
        for trial, score in scores.items()
        if score is not None
    }
    return Study(["run"], manifest, "last", results)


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


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("world", error_rates.NOTHING_DIFFERS)
def test_each_kind_of_statement_is_wrong_at_most_five_percent_of_the_time(world, seeds, studies=300):
    for kind, rate in error_rates.rates(error_rates.WORLDS[world], seeds, studies).items():
        assert stats.binomtest(round(rate * studies), studies, 0.05, "greater").pvalue > 0.01, kind


def test_a_tie_for_first_place_is_broken_at_most_five_percent_of_the_time(studies=600):
    """The hardest case for a test with no correction: all of its comparisons but one are true."""
    rng = np.random.default_rng(0)
    ahead = np.array([0, 0, 0.2, 0.2])[:, None, None]
    made = (error_rates.study_of(error_rates.lucky_seeds(rng, 3) + ahead) for _ in range(studies))
    wrong = sum(rank(study, paper.COMPLICATIONS).p < 0.05 for study in made)
    assert wrong and stats.binomtest(wrong, studies, 0.05, "greater").pvalue > 0.01


def test_real_differences_are_found():
    power = error_rates.rates(error_rates.ahead_by(0.1), 5, 100)
    assert min(power.values()) > 0.9
    assert error_rates.rates(error_rates.ahead_by(0.05), 3, 100)["Best model"] > 0.6


@pytest.mark.parametrize("effects", [[0.5], [1.5], [4], [1, 1, 2]])
def test_the_seeds_that_would_decide_a_question_do_so_four_times_in_five(effects):
    needed = seeds_needed([effect + np.array([-1, 0, 1]) for effect in effects])

    def power(seeds):
        samples = np.random.default_rng(0).normal(effects, 1, (4000, seeds, len(effects)))
        return np.mean((stats.ttest_1samp(samples, 0, axis=1).pvalue < 0.05).all(axis=1))

    assert power(needed) > 0.78 and (needed == 4 or power(needed - 1) < 0.82)


def test_seeds_are_not_promised_for_a_difference_too_small_to_find():
    assert seeds_needed([np.array([-1, 0.01, 1])]) is seeds_needed([np.zeros(3)]) is None
    assert seeds_needed([np.array([0.1])]) == 3 and seeds_needed([np.full(3, 0.1)]) == 4


@given(st.integers(0, 1000))
def test_a_lead_is_a_paired_test_on_each_seeds_mean_over_complications(seed):
    accuracy = error_rates.lucky_seeds(np.random.default_rng(seed), 4)
    ranking = rank(error_rates.study_of(accuracy), paper.COMPLICATIONS)
    means = dict(zip(paper.MODELS, accuracy.mean(axis=1), strict=True))
    assert list(ranking.scores) == sorted(means, key=lambda model: -means[model].mean())
    for (first, second), lead in ranking.leads.items():
        assert lead.p == pytest.approx(stats.ttest_rel(means[first], means[second]).pvalue)
    assert ranking.p == max(lead.p for (first, _), lead in ranking.leads.items() if first == ranking.leader)


def test_a_ranking_takes_only_what_every_model_has_finished():
    def accuracy(trial):
        is_missing = trial.model == "b" and (trial.seed == 4 or (trial.complication == "skew" and trial.seed))
        if is_missing:
            return None
        return 0.99 if trial.seed == 4 or trial.complication == "skew" else 0.5

    ranking = rank(
        study_of(plan(["a", "b"], ["noise", "skew", "small"], range(5)), accuracy), ["noise", "skew", "small"]
    )
    assert (ranking.complications, ranking.seeds) == (["noise", "small"], [0, 1, 2, 3])
    assert [scores.tolist() for scores in ranking.scores.values()] == [[0.5] * 4] * 2


def test_models_are_paired_on_common_seeds_only():
    scores = {"a": {0: 0.1, 1: 0.52, 2: 0.63, 3: 0.75}, "b": {1: 0.5, 2: 0.6, 3: 0.7, 4: 0.99}}
    study = study_of(plan(["a", "b"], ["noise"], range(5)), lambda t: scores[t.model].get(t.seed))
    found = compare(study, pairs(study))
    assert found["a", "b", "noise"].p == pytest.approx(
        stats.ttest_rel([0.52, 0.63, 0.75], [0.5, 0.6, 0.7])[1]
    )
    np.testing.assert_allclose(found["b", "a", "noise"].differences, [-0.02, -0.03, -0.05])


def verdicts(study):
    return {claim.text: claim.verdict for claim in claims(study)}


def test_claims_are_supported_or_contradicted_by_clear_differences():
    study = study_of(plan(), ranked(paper.REASONING, paper.CONCEPT, paper.PERCEPTUAL, paper.PURE))
    assert list(verdicts(study).values()) == ["supported"] * 3 + ["contradicted"]
    assert {(ranking.leader, is_best) for ranking, is_best in winners(study).values()} == {
        (paper.REASONING, True)
    }


@pytest.mark.parametrize(("sign", "verdict"), [(1, "supported"), (-1, "undecided")])
def test_support_needs_no_correction_and_contradiction_does(sign, verdict):
    lead = {0: 0.07, 1: 0.1, 2: 0.13}  # p is 0.029
    manifest = plan([paper.PURE, paper.CONCEPT], seeds=lead)
    study = study_of(manifest, lambda t: 0.6 + sign * lead[t.seed] * (t.model == paper.CONCEPT))
    assert verdicts(study)[CONCEPT_BEATS_PURE] == verdict
    assert not any(is_best for _, is_best in winners(study).values())  # any of five could be a false alarm


def test_part_of_a_grid_can_contradict_a_claim_but_not_support_it():
    study = study_of(plan([paper.PURE, paper.CONCEPT], ["noise"]), ranked(paper.CONCEPT, paper.PURE))
    (claim,) = (claim for claim in claims(study) if claim.text == CONCEPT_BEATS_PURE)
    assert (claim.verdict, claim.tally) == ("undecided", "4 not in the grid, 1 in favour")
    study = study_of(study.manifest, ranked(paper.PURE, paper.CONCEPT))
    assert verdicts(study)[CONCEPT_BEATS_PURE] == "contradicted"


def test_two_seeds_claim_nothing_however_large_the_gap():
    study = study_of(plan(seeds=[0, 5]), ranked(*paper.MODELS))
    assert not any(error_rates.statements(study).values())
    assert {row[3].text for row in evidence.intervals(study).rows} == {"too few seeds"}


def test_drops_are_paired_with_the_base_condition():
    scores = {"confounder": {0: 0.9, 1: 0.8, 2: 0.7, 3: 0.1}, "noise": {0: 0.8, 1: 0.6, 2: 0.4}}
    study = study_of(plan(["a"], list(scores), range(4)), lambda t: scores[t.complication].get(t.seed))
    ((_, entry),) = evidence.drops(study).rows
    # -0.2 ± 4.303 * 0.1 / sqrt(3)
    assert (entry.text, entry.aside) == ("−0.200", "−0.448 to +0.048 (n=3)")
