"""Runs the rows' hyperparameter searches side by side, by submitting their samples to the executor."""

from collections.abc import Generator, Mapping
from functools import partial

from sassy_ray.common.terminal import say, warn
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.searches import SearchResult, hyperparameters_text
from sassy_ray.study.trial import Trial, fold_suffix
from sassy_ray.sweep.display import Display
from sassy_ray.sweep.executor import Executor
from sassy_ray.sweep.failures import Failure
from sassy_ray.sweep.halving import HalvingSearch, Heat
from sassy_ray.sweep.tasks import StepReport
from sassy_ray.sweep.workload import workload
from sassy_ray.training.spec import TrialSpec

ALL_DIVERGED = Failure("every sample that was left diverged.")
NO_SCORE = Failure("a sample ended without a score.")


def run_searches(
    searches: Mapping[Trial, HalvingSearch], manifest: Manifest, executor: Executor
) -> Generator[Display, None, dict[Trial, SearchResult | Failure]]:
    """Be the part of an executor's schedule that runs these searches, and return how each one ended."""
    specs: dict[Trial, TrialSpec] = {}
    for search in searches.values():
        for round_, labels in enumerate(_labels_by_round(search)):
            specs |= dict.fromkeys(labels, search.task(0, round_).spec(executor.assignment.specs))

    with Display(workload(manifest, specs), noun="search trials", heading="Searching") as display:
        runners = {trial: SearchRunner(search, executor, display) for trial, search in searches.items()}
        for runner in runners.values():
            runner.advance()
        yield display
    return {trial: runner.result or NO_SCORE for trial, runner in runners.items()}


def _labels_by_round(search: HalvingSearch) -> list[list[Trial]]:
    """Name a search's lines in the display, which knows how many samples a round has but not yet which."""
    trial = search.spec.trial
    searched = trial.complication + fold_suffix(trial.fold)
    labels = []
    for round_number, (samples, _) in enumerate(search.rounds, 1):
        labels.append([Trial(trial.model, f"{searched}/round {round_number}", n + 1) for n in range(samples)])
    return labels


class SearchRunner:
    """Takes one search from heat to heat."""

    def __init__(self, search: HalvingSearch, executor: Executor, display: Display) -> None:
        self.result: SearchResult | Failure | None = None  # None until it has ended
        self._search = search
        self._executor = executor
        self._display = display
        self._unused_labels = _labels_by_round(search)
        self._heats = search.heats()
        self._heat: Heat | None = None
        self._in_training = 0  # samples of that heat

    def advance(self) -> None:
        """Submit the next heat that has something to train. An earlier sweep may have scored whole heats."""
        while self.result is None and self._in_training == 0:
            try:
                self._heat = self._next_heat()
            except StopIteration as end:
                self._end(end.value or ALL_DIVERGED)
            else:
                if self._heat is None:
                    self._end(NO_SCORE)
                else:
                    self._submit(self._heat)

    def _next_heat(self) -> Heat | None:
        """Give the search the last heat's scores, and return its next heat. None if a score is missing."""
        if self._heat is None:
            return next(self._heats)
        scores = []
        for number in self._heat.samples:
            stored = self._search.stored_score(number, self._heat.round)
            if stored is None:
                return None
            scores.append(stored.score)
        return self._heats.send(scores)

    def _submit(self, heat: Heat) -> None:
        labels = self._unused_labels[heat.round]
        for number in heat.samples:
            label = labels.pop(0) if labels else None  # a stand-in for a sample that diverged has no line
            if self._search.stored_score(number, heat.round) is None:
                self._in_training += 1
                task = self._search.task(number, heat.round)
                self._executor.submit(task, label, partial(self._on_sample_end, label))
            elif label:
                self._display.end(label)

    def _on_sample_end(self, label: Trial | None, report: StepReport) -> None:
        self._in_training -= 1
        if label:
            self._display.end(label)
        if report.failure and self.result is None:
            self._end(report.failure)
        self.advance()

    def _end(self, result: SearchResult | Failure) -> None:
        self.result = result
        for labels in self._unused_labels:
            for label in labels:
                self._display.end(label)
        if isinstance(result, SearchResult):
            _announce(result)


def _announce(result: SearchResult) -> None:
    name = f"{result.model}/{result.complication}{fold_suffix(result.fold)}"
    chosen = hyperparameters_text(result.hyperparameters)
    if result.chosen == 0:
        chosen += " (as untuned)"
    say(f"chosen: {name}: {chosen}")
    for edge in result.edges:
        warn(f"{name}: the chosen {edge} is at the edge of its range. A better one may lie beyond.")
