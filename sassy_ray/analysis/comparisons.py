"""Paired tests between models, under one complication or ranked over several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple, TypeVar

import numpy as np

from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS, has_spread, holm, paired_p, seeds_needed
from sassy_ray.analysis.study import Study
from sassy_ray.metrics import BALANCED_ACCURACY, F1, SMALLEST_GROUP

Key = TypeVar("Key")
Pair = tuple[str, str, str]  # the first model, the second model, and the complication


@dataclass(frozen=True)
class Comparison:
    """A paired t-test of one model against another."""

    differences: np.ndarray  # the first's score less the second's, for each seed that both have finished
    p: float  # NaN with too few seeds
    adjusted: float  # p after Holm's correction, within its family of tests

    @property
    def sign(self) -> int:
        """After the correction: 1 if the first model is significantly better, -1 if the second is, else 0."""
        return int(np.sign(self.differences.mean())) if self.adjusted < ALPHA else 0

    @property
    def holds(self) -> bool:
        """Whether the first is better with no correction, which is enough where all of a set must hold."""
        return bool(self.p < ALPHA and self.differences.mean() > 0)

    @property
    def shown_p(self) -> float | None:
        """The adjusted p for a table, or None if the differences allow no test."""
        return self.adjusted if has_spread(self.differences) else None


def family(differences: Mapping[Key, np.ndarray]) -> dict[Key, Comparison]:
    """Test each set of paired differences, with Holm's correction over all of them."""
    p = np.array([paired_p(values) for values in differences.values()])
    adjusted = holm(p)
    return {
        key: Comparison(values, p[index], adjusted[index])
        for index, (key, values) in enumerate(differences.items())
    }


def pairs(study: Study) -> list[Pair]:
    """Return each pair of models that is planned under each complication, once."""
    return [
        (first, second, complication)
        for complication in study.complications
        for first, second in combinations(study.models_under(complication), 2)
    ]


def compare(study: Study, among: Sequence[Pair]) -> dict[Pair, Comparison]:
    """Test these pairs as one family, and return each comparison in both orders."""
    differences = {
        (first, second, complication): study.differences((first, complication), (second, complication))
        for first, second, complication in among
    }
    comparisons = family(differences)
    for (first, second, complication), comparison in list(comparisons.items()):
        comparisons[second, first, complication] = replace(comparison, differences=-comparison.differences)
    return comparisons


@dataclass(frozen=True)
class Ranking:
    """Models in order of their scores. A seed gives each model one score, its mean over the complications.

    A lucky seed may lift a model under every complication alike, so those are not separate observations.
    """

    complications: list[str]
    seeds: list[int]
    scores: dict[str, np.ndarray]  # each model's by seed, the highest mean first
    leads: dict[tuple[str, str], Comparison]  # of each model over each below it, as one family
    leader_failures: list[str]  # the complications under which the leader did not learn
    # The model that leads without the classes that are too small to measure, if that is another.
    other_leader: str = ""

    @property
    def leader(self) -> str:
        return next(iter(self.scores))

    @property
    def rivals(self) -> dict[str, Comparison]:
        """The leader's lead over each other model."""
        return {second: lead for (first, second), lead in self.leads.items() if first == self.leader}

    @property
    def p(self) -> float:
        """The p of the test that the leader is best, which is that of its weakest lead.

        This is an intersection-union test. It is NaN if the leader has no rival, somewhere did not learn,
        or leads only by classes that are too small to measure.
        """
        if self.leader_failures or self.other_leader or not self.rivals:
            return np.nan
        return float(np.max([lead.p for lead in self.rivals.values()]))

    def scores_of(self, study: Study, model: str) -> np.ndarray:
        """Score a model that is not ranked as if it were. It has no scores if it lacks one of the trials."""
        if not all(study.finished((model, name)).keys() >= set(self.seeds) for name in self.complications):
            return np.zeros(0)
        return _mean_over_complications(study, model, _Block(self.complications, [model], self.seeds))

    def is_established(self, first: str, second: str) -> bool:
        """Tell whether a lead passes its own test, or is part of the leader's being best."""
        if (first, second) == (self.leader, self.other_leader):
            return False
        return self.leads[first, second].sign > 0 or (first == self.leader and self.p < ALPHA)

    def seeds_for_leader(self, alpha: float = ALPHA) -> int | None:
        """Return the seeds that would show the leader to be best, or None if that takes too many."""
        return seeds_needed([lead.differences for lead in self.rivals.values()], alpha)


class _Block(NamedTuple):
    """A part of the grid in which every trial has finished."""

    complications: list[str]
    models: list[str]
    seeds: list[int]

    def merit(self) -> tuple[bool, int, int, int]:
        """Prefer enough seeds for a test, and then the most complications, models and seeds."""
        return len(self.seeds) >= FEWEST_SEEDS, len(self.complications), len(self.models), len(self.seeds)


def rank(study: Study, complications: Sequence[str]) -> Ranking | None:
    """Rank the models on the largest finished block of the grid. None if they have no trial in common."""
    blocks = []
    for models in _sets_of_models(study, complications):
        blocks += _blocks(study, models, complications)
    if not blocks:
        return None
    block = max(blocks, key=_Block.merit)
    unordered = {model: _mean_over_complications(study, model, block) for model in block.models}
    scores = dict(sorted(unordered.items(), key=lambda item: -item[1].mean()))
    leads = family({(high, low): scores[high] - scores[low] for high, low in combinations(scores, 2)})
    leader = next(iter(scores))
    leader_failures = [name for name in block.complications if study.has_failed((leader, name))]
    other_leader = _leader_without_small_classes(study, block, leader)
    return Ranking(block.complications, block.seeds, scores, leads, leader_failures, other_leader)


def _leader_without_small_classes(study: Study, block: _Block, leader: str) -> str:
    """Return the model that overtakes the leader once small classes are left out. Empty if none does.

    It takes two large classes to tell, since on one alone a constant answer would lead.
    """
    if study.metric not in (BALANCED_ACCURACY, F1):
        return ""
    sizes = study.test_class_sizes
    large = np.flatnonzero(sizes >= SMALLEST_GROUP)
    if not 2 <= len(large) < np.count_nonzero(sizes):
        return ""

    means = {}
    for model in block.models:
        scores = []
        for name, seed in product(block.complications, block.seeds):
            images, right, predicted = (
                counts[large] for counts in study.finished((model, name))[seed].classes
            )
            scores.append(2 * right / (images + predicted) if study.metric == F1 else right / images)
        means[model] = np.mean(scores)
    first = max(means, key=lambda model: means[model])
    return "" if np.isclose(means[first], means[leader]) else first


def _sets_of_models(study: Study, complications: Sequence[str]) -> list[list[str]]:
    """Return the sets of models that could be ranked: all, and then without those that have finished least.

    A model that learned nowhere is left out, since on unequal classes it could still score highest.
    """
    finished_trials = {}
    learned = []
    for model in study.models:
        cells = [(model, name) for name in complications if study.finished((model, name))]
        if cells:
            finished_trials[model] = sum(len(study.finished(cell)) for cell in cells)
        if not all(study.has_failed(cell) for cell in cells):
            learned.append(model)
    candidates = learned or list(finished_trials)
    if len(candidates) == 1:
        return [candidates]
    sets = []
    for least in sorted({finished_trials[model] for model in candidates}):
        models = [model for model in candidates if finished_trials[model] >= least]
        if len(models) > 1:
            sets.append(models)
    return sets


def _blocks(study: Study, models: list[str], complications: Sequence[str]) -> list[_Block]:
    """Return these models' blocks: one for each complication's seeds, and one for the seeds that all have."""
    shared_seeds = {}
    for name in complications:
        seeds = frozenset.intersection(*(frozenset(study.finished((model, name))) for model in models))
        if seeds:
            shared_seeds[name] = seeds
    if not shared_seeds:
        return []
    choices = [*shared_seeds.values(), frozenset.intersection(*shared_seeds.values())]
    blocks = []
    for seeds in dict.fromkeys(choices):
        if seeds:
            covered = [name for name, finished in shared_seeds.items() if finished >= seeds]
            blocks.append(_Block(covered, models, sorted(seeds)))
    return blocks


def _mean_over_complications(study: Study, model: str, block: _Block) -> np.ndarray:
    """Return a model's score for each of the block's seeds."""
    rows = []
    for name in block.complications:
        results = study.finished((model, name))
        rows.append([results[seed].score(study.score_column) for seed in block.seeds])
    return np.mean(rows, axis=0)


def winners(study: Study) -> dict[str, tuple[Ranking, bool]]:
    """Return each complication's own ranking, and whether its leader is best after Holm's correction."""
    rankings = {}
    for name in study.complications:
        if ranking := rank(study, [name]):
            rankings[name] = ranking
    adjusted = holm(np.array([ranking.p for ranking in rankings.values()]))
    return {name: (rankings[name], bool(p < ALPHA)) for name, p in zip(rankings, adjusted, strict=True)}
