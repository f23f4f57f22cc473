"""Paired tests between models, under one complication or ranked over several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np

from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import Results, difference, of_results
from sassy_ray.analysis.statistics import ALPHA, FEWEST_SEEDS, holm
from sassy_ray.analysis.study import Cell, Study, once_per_study

Key = TypeVar("Key")
Pair = tuple[str, str, str]  # the first model, the second model, and the complication


@dataclass(frozen=True)
class Comparison:
    """A paired test of one score against another, over the seeds and the test units."""

    difference: Estimate  # the first's score less the second's
    adjusted: float  # p after Holm's correction, within its family of tests

    @property
    def p(self) -> float:
        """The p with no correction. NaN with too few seeds."""
        return self.difference.p

    @property
    def sign(self) -> int:
        """After the correction: 1 if the first model is significantly better, -1 if the second is, else 0."""
        return int(np.sign(self.difference.mean)) if self.adjusted < ALPHA else 0

    @property
    def holds(self) -> bool:
        """Whether the first is better with no correction, which is enough where all of a set must hold."""
        return self.p < ALPHA and self.difference.mean > 0

    @property
    def shown_p(self) -> float | None:
        """The adjusted p for a table, or None with too few seeds."""
        return None if np.isnan(self.adjusted) else self.adjusted


def family(differences: Mapping[Key, Estimate | None]) -> dict[Key, Comparison]:
    """Test each difference, with Holm's correction over all of them. One that is None is left out."""
    made = {key: each for key, each in differences.items() if each}
    adjusted = holm(np.array([each.p for each in made.values()]))
    return {key: Comparison(made[key], float(p)) for key, p in zip(made, adjusted, strict=True)}


def pairs(study: Study) -> list[Pair]:
    """Return once each pair of models that is planned under a complication, and was given the same."""
    return [
        (first, second, complication)
        for complication in study.complications
        for first, second in combinations(study.models_under(complication), 2)
        if any(first in tier and second in tier for tier in study.tiers.values())
    ]


def compare(study: Study, among: Sequence[Pair]) -> dict[Pair, Comparison]:
    """Test as one family those of these pairs that have a seed in common, and return each in both orders."""
    differences = {
        (first, second, complication): difference(study, (first, complication), (second, complication))
        for first, second, complication in among
    }
    comparisons = family(differences)
    for (first, second, complication), comparison in list(comparisons.items()):
        comparisons[second, first, complication] = replace(comparison, difference=-comparison.difference)
    return comparisons


@once_per_study
def costs(study: Study) -> dict[Cell, Comparison]:
    """Test each cell against its model in the base condition, as one family. A cost has a sign of -1."""
    cells = [cell for cell in study.finished_cells() if cell[1] != study.base]
    return family({cell: difference(study, cell, (cell[0], study.base)) for cell in cells})


@once_per_study
def method_gains(study: Study) -> dict[Cell, Comparison]:
    """Test each method against plain training of the same architecture, as one family."""
    gains = {}
    for row, complication in study.finished_cells():
        model = study.manifest.models[row]
        if model.method:
            plain = (model.architecture, complication)
            gains[row, complication] = difference(study, (row, complication), plain)
    return family(gains)


@dataclass(frozen=True)
class Ranking:
    """Models in order of their scores. A seed gives each model one score, its mean over the complications.

    A lucky seed or test set may lift a model under all of them alike, so those are not separate observations.
    """

    complications: list[str]
    seeds: list[int]
    scores: dict[str, Estimate]  # the highest first
    leads: dict[tuple[str, str], Comparison]  # of each model over each below it
    leader_failures: list[str]  # the complications under which the leader did not learn
    untested: list[str]  # the models that learned, but have too few trials to be ranked
    adjusted: float = np.nan  # its p after Holm's correction, within its family of rankings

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

        This is an intersection-union test. It is NaN if the leader has no rival, or somewhere did not learn.
        """
        if self.leader_failures or not self.rivals:
            return np.nan
        return float(np.max([lead.p for lead in self.rivals.values()]))

    @property
    def beats_all_ranked(self) -> bool:
        """Whether the leader is shown to be ahead of every other model in the ranking."""
        return self.adjusted < ALPHA

    @property
    def is_best(self) -> bool:
        """Whether the leader is shown to be best, which it cannot be while a rival is untested."""
        return self.beats_all_ranked and not self.untested

    def scores_of(self, study: Study, model: str) -> Estimate | None:
        """Score a model that is not ranked as if it were. None if it lacks one of the trials."""
        if not all(study.finished((model, name)).keys() >= set(self.seeds) for name in self.complications):
            return None
        return of_results(study, _Block(self.complications, [model], self.seeds).results(study, model))

    def is_established(self, first: str, second: str) -> bool:
        """Tell whether a lead passes its own test, or is part of the leader's beating all the others."""
        return self.leads[first, second].sign > 0 or (first == self.leader and self.beats_all_ranked)


class _Block(NamedTuple):
    """A part of the grid in which every trial has finished."""

    complications: list[str]
    models: list[str]
    seeds: list[int]

    def merit(self) -> tuple[bool, int, int, int]:
        """Prefer enough seeds for a test, and then the most complications, models and seeds."""
        return len(self.seeds) >= FEWEST_SEEDS, len(self.complications), len(self.models), len(self.seeds)

    def results(self, study: Study, model: str) -> Results:
        """Return a model's results in the block."""
        return [[study.finished((model, name))[seed] for name in self.complications] for seed in self.seeds]


@once_per_study
def rankings(study: Study) -> dict[str, Ranking]:
    """Rank the rows of each tier, by what they were given. The leads of all tiers are one family."""
    complications = list(study.complications)
    return _as_family({given: rank(study, complications, models) for given, models in study.tiers.items()})


@once_per_study
def winners(study: Study) -> dict[tuple[str, str], Ranking]:
    """Rank each tier under each complication alone, by what it was given and that complication."""
    found = {}
    for name in study.complications:
        for given, models in study.tiers.items():
            found[given, name] = rank(study, [name], models)
    return _as_family(found)


def _as_family(alone: Mapping[Key, Ranking | None]) -> dict[Key, Ranking]:
    """Correct the rankings' leaders for each other, and likewise their leads. None is left out."""
    made = {key: ranking for key, ranking in alone.items() if ranking}
    differences = {(key, pair): lead.difference for key in made for pair, lead in made[key].leads.items()}
    leads = family(differences)
    corrected = {}
    for key, p in zip(made, holm(np.array([ranking.p for ranking in made.values()])), strict=True):
        own_leads = {pair: leads[key, pair] for pair in made[key].leads}
        corrected[key] = replace(made[key], leads=own_leads, adjusted=float(p))
    return corrected


def rank(study: Study, complications: Sequence[str], models: Sequence[str] | None = None) -> Ranking | None:
    """Rank models, by default the first tier, on the largest finished block of the grid.

    None if they have no trial in common, or the metric is undefined.
    """
    if models is None:
        models = next(iter(study.tiers.values()), [])
    blocks = []
    for some in _sets_of_models(study, complications, models):
        blocks += _blocks(study, some, complications)
    if not blocks:
        return None
    block = max(blocks, key=_Block.merit)
    results = {model: block.results(study, model) for model in block.models}
    unordered = {}
    for model in block.models:
        if not (score := of_results(study, results[model])):
            return None
        unordered[model] = score
    scores = dict(sorted(unordered.items(), key=lambda item: -item[1].mean))
    leads = family(
        {(high, low): of_results(study, results[high], results[low]) for high, low in combinations(scores, 2)}
    )
    leader = next(iter(scores))
    leader_failures = [name for name in block.complications if study.has_failed((leader, name))]
    untested = [model for model in _learned(study, complications, models) if model not in scores]
    ranking = Ranking(block.complications, block.seeds, scores, leads, leader_failures, untested)
    return replace(ranking, adjusted=ranking.p)


def _learned(study: Study, complications: Sequence[str], among: Sequence[str]) -> list[str]:
    """Return the models that do better than chance under at least one of these complications."""
    return [
        model
        for model in among
        if any(
            study.finished((model, name)) and not study.has_failed((model, name)) for name in complications
        )
    ]


def _sets_of_models(study: Study, complications: Sequence[str], among: Sequence[str]) -> list[list[str]]:
    """Return the sets of models that could be ranked: all, and then without those that have finished least.

    A model that learned nowhere is left out, since on unequal classes it could still score highest.
    """
    finished_trials = {
        model: sum(len(study.finished((model, name))) for name in complications) for model in among
    }
    candidates = _learned(study, complications, among) or [model for model in among if finished_trials[model]]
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
