"""Rankings, families of tests and advice, on studies in memory."""

import math
from dataclasses import replace

import error_rates
import numpy as np
import pytest
from drawn_studies import first_right, study_with
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from worlds import RealAnswers, Resampled, Simulated

from sassy_ray.analysis import standing
from sassy_ray.analysis.comparisons import compare, costs, method_gains, pairs, rank, rankings, winners
from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.evidence import standings
from sassy_ray.analysis.gaps import worst_group_gap
from sassy_ray.analysis.power import Needed, needed
from sassy_ray.analysis.statistics import holm
from sassy_ray.analysis.tables import shown_best
from sassy_ray.clevr.claims import claims
from sassy_ray.clevr.paper import COMPLICATIONS, CONCEPT, MODELS, PERCEPTUAL, PURE, REASONING

BASE, NOISE, SKEW = COMPLICATIONS[:3]
CONCEPT_BEATS_PURE = "The Concept Learner always beats Pure ResNet18"


def study_of(rights, complications=1, seeds=3, images=100):
    """A study in which each model gets so many images right, in every trial unless the counts say more."""
    counts = np.array(rights)
    counts = counts.reshape(counts.shape + (1,) * (3 - counts.ndim))
    is_right = first_right(np.broadcast_to(counts, (len(counts), complications, seeds)), images)
    return study_with(is_right, labels=np.arange(images) % 3)


def without(study, is_missing):
    results = {trial: result for trial, result in study.results.items() if not is_missing(trial)}
    return replace(study, results=results)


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


@pytest.mark.parametrize(
    "world",
    [
        Simulated([50, 50], seeds=5, seed_noise=0.1, complications=1),
        Simulated([10, 10], images_per_unit=10, seed_noise=0.1, complications=1),
    ],
)
def test_equal_models_are_rarely_told_apart(world, studies=20):
    """A test over seeds alone would call one best in about half of these."""
    (rates,) = error_rates.rates(world, studies).values()
    assert rates.pop("Coverage") >= 0.85 and max(rates.values()) <= 0.15


def test_a_real_lead_is_found():
    rng = np.random.default_rng(0)
    labels = np.arange(2000) % 2
    is_right = rng.random((2, 1, 2000)) < 0.9
    real = RealAnswers(labels, np.where(is_right, labels, 1 - labels))
    assert error_rates.rates(Resampled(real, 1000, lead=0.05), 20)["accuracy"]["Power"] >= 0.85


def test_more_seeds_never_decide_what_the_test_set_cannot():
    for seeds in (3, 30):
        ranking = rank(study_of([80, 83], seeds=seeds), [BASE])
        assert ranking.leader == PERCEPTUAL and not ranking.is_best


def test_complications_on_one_test_set_are_not_separate_observations():
    one, five = (rank(study_of([80, 86], count), COMPLICATIONS) for count in (1, 5))
    assert len(five.complications) == 5 and five.p == pytest.approx(one.p)


def test_the_leader_is_best_by_its_weakest_lead():
    ranking = rank(study_of([70, 90, 80]), [BASE])
    assert list(ranking.scores) == [PERCEPTUAL, REASONING, PURE]
    assert ranking.is_best and ranking.p == ranking.leads[PERCEPTUAL, REASONING].p


def test_a_ranking_takes_only_what_every_model_has_finished():
    rights = np.full((2, 3, 5), 70)
    rights[:, 2] = rights[:, :, 4] = 99
    study = without(
        study_of(rights, 3, 5),
        lambda t: t.model == PERCEPTUAL and (t.seed == 4 or (t.complication == SKEW and t.seed)),
    )
    ranking = rank(study, COMPLICATIONS[:3])
    assert (ranking.complications, ranking.seeds) == ([BASE, NOISE], [0, 1, 2, 3])
    assert [score.by_seed.tolist() for score in ranking.scores.values()] == [[0.7] * 4] * 2


def test_models_are_paired_on_common_seeds_only():
    study = study_of([[[10, 62, 73, 85, 0]], [[0, 60, 70, 80, 99]]], seeds=5)
    study = without(study, lambda trial: (trial.model, trial.seed) in [(PURE, 4), (PERCEPTUAL, 0)])
    found = compare(study, pairs(study))
    np.testing.assert_allclose(found[PERCEPTUAL, PURE, BASE].difference.by_seed, [-0.02, -0.03, -0.05])


def test_rows_that_were_given_more_are_ranked_apart_but_corrected_together():
    study = study_of([70, 78, 85, 93])
    told = {name: replace(study.manifest.models[name], told="the groups") for name in (REASONING, CONCEPT)}
    study = replace(study, manifest=replace(study.manifest, models=study.manifest.models | told))
    plain, given = rankings(study).values()
    assert (list(plain.scores), list(given.scores)) == ([PERCEPTUAL, PURE], [CONCEPT, REASONING])
    assert plain.adjusted == plain.leads[PERCEPTUAL, PURE].adjusted == pytest.approx(2 * plain.p)
    assert pairs(study) == [(PURE, PERCEPTUAL, BASE), (REASONING, CONCEPT, BASE)]


def test_costs_and_gains_are_each_one_family():
    study = study_of([[90, 70], [90, 88]], complications=2)
    assert {cell: cost.sign for cell, cost in costs(study).items()} == {
        (PURE, NOISE): -1,
        (PERCEPTUAL, NOISE): 0,
    }
    gain = method_gains(study)[PERCEPTUAL, NOISE]
    assert gain.difference.mean == pytest.approx(0.18) and gain.adjusted == pytest.approx(2 * gain.p)


def verdicts(study):
    return {claim.text: claim.verdict for claim in claims(study)}


def test_claims_are_supported_or_contradicted_by_clear_differences():
    study = study_of([260, 300, 380, 340], complications=5, images=400)
    assert list(verdicts(study).values()) == ["supported"] * 3 + ["contradicted"]
    assert {(ranking.leader, ranking.is_best) for ranking in winners(study).values()} == {(REASONING, True)}


@pytest.mark.parametrize("rival", [PURE, PERCEPTUAL, CONCEPT])
def test_no_model_is_marked_best_while_a_rival_has_too_few_seeds(rival):
    study = study_of([260, 300, 380, 340], images=400)
    assert shown_best(study) == {(REASONING, "confounder")}

    first_seed = min(study.seeds)
    ragged = without(study, lambda trial: trial.model == rival and trial.seed != first_seed)
    assert shown_best(ragged) == set()
    assert "too few seeds" in standings(ragged).rows[0][2].aside


@pytest.mark.parametrize("complications", [1, 3])
@pytest.mark.parametrize("rival", [PURE, PERCEPTUAL, CONCEPT])
def test_no_finding_calls_a_model_best_while_a_rival_has_too_few_seeds(rival, complications):
    study = study_of([260, 300, 380, 340], complications, images=400)
    assert standing.findings(study)[0].point.endswith("best,")

    first_seed = min(study.seeds)
    ragged = without(study, lambda trial: trial.model == rival and trial.seed != first_seed)
    (ranking,) = rankings(ragged).values()
    assert ranking.untested == [rival] and not ranking.is_best
    assert all(ranking.is_established(REASONING, other) for other in ranking.rivals)
    assert standing.findings(ragged)[0].point.endswith("leads the models that have enough trials,")


def test_no_finding_says_that_a_model_scores_highest_of_all_while_a_rival_has_too_few_seeds():
    study = study_of([260, 338, 380, 340], 1, images=400)
    ragged = without(study, lambda trial: trial.model == REASONING and trial.seed != min(study.seeds))
    assert standing.findings(ragged)[0].point.endswith("highest of the models that have enough trials,")


@pytest.mark.parametrize(("sign", "verdict"), [(1, "supported"), (-1, "undecided")])
def test_support_needs_no_correction_and_contradiction_does(sign, verdict):
    study = study_of([80, 80, 80, 80 + 7 * sign], complications=5)  # p is 0.024
    assert verdicts(study)[CONCEPT_BEATS_PURE] == verdict
    assert not any(ranking.is_best for ranking in winners(study).values())  # any of five may be a false alarm


def test_part_of_a_grid_can_contradict_a_claim_but_not_support_it():
    assert verdicts(study_of([70, 70, 70, 95]))[CONCEPT_BEATS_PURE] == "undecided"
    assert verdicts(study_of([95, 70, 70, 70]))[CONCEPT_BEATS_PURE] == "contradicted"


def test_two_seeds_claim_nothing_however_large_the_gap():
    study = study_of([65, 75, 85, 99], complications=5, seeds=2)
    ranking = rank(study, COMPLICATIONS)
    assert list(ranking.scores) == list(reversed(MODELS)) and not ranking.is_best
    assert not any(lead.sign for lead in ranking.leads.values())
    assert set(verdicts(study).values()) == {"undecided"}
    assert needed(study, [lead.difference for lead in ranking.rivals.values()]) == Needed(seeds=3)


@pytest.mark.parametrize(("others", "is_shown"), [(1, True), (19, False)])
def test_a_gap_must_be_more_than_the_lowest_of_that_many_groups_would_show(others, is_shown):
    is_right = first_right([14] + [21] * others, 25).ravel()
    groups = np.arange(1 + others).repeat(25)
    gap = worst_group_gap(study_with([[[is_right] * 3]], groups % 2, groups), (PURE, BASE))
    assert (gap.group, gap.images, gap.accuracy) == ("group 0", 25, pytest.approx(0.56))
    assert gap.rest == pytest.approx(0.84)
    assert gap.p == pytest.approx(gap.shortfall.p * (1 + others) / 2)
    assert gap.is_shown == is_shown == (gap.interval.low > 0)


def lead(mean, between_seeds, over_units):
    """A lead on 200 units, from the deviation that each source gives it."""
    return Estimate(mean + between_seeds * np.array([-1, 0, 1]), 200, over_units**2, 0, unit_degrees=199)


@pytest.mark.parametrize("effects", [[0.5], [1.5], [1, 1, 2]])
def test_the_seeds_that_would_decide_a_question_do_so_four_times_in_five(effects):
    advice = needed(study_of([80]), [lead(effect, 1, 1e-6) for effect in effects])

    def power(seeds):
        samples = np.random.default_rng(0).normal(effects, 1, (4000, seeds, len(effects)))
        return np.mean((stats.ttest_1samp(samples, 0, axis=1).pvalue < 0.05).all(axis=1))

    assert advice.units is None and power(advice.seeds) > 0.78 and power(advice.seeds - 1) < 0.83


def test_where_the_test_set_is_the_limit_units_are_advised_and_no_seeds():
    study = study_of([80])
    advice = needed(study, [lead(0.02, 0, 0.02)])
    assert advice.seeds is None and 1570 <= advice.units <= 1700  # 200 * (1.96 + 0.84)²
    both = needed(study, [lead(0.02, 0.03, 0.02)])
    assert both.seeds > 3 and both.units > advice.units
    assert needed(study, [lead(0.001, 0, 0.02)]) is needed(study, [lead(0, 0, 0.02)]) is None


@pytest.mark.parametrize(("train", "folds"), [(900, True), (400, False)])
def test_folds_are_advised_if_half_of_all_the_images_would_be_enough(train, folds):
    study = study_of([80])
    data = replace(study.manifest.data, counts={"train": train, "val": 0, "test": 100})
    study = replace(study, manifest=replace(study.manifest, data=data))
    assert needed(study, [lead(0.03, 0, 0.02)]).folds == folds  # it takes 3.5 times the units
