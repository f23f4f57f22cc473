"""One row's hyperparameter search: which samples train next, given the scores so far.

This is successive halving, as in ASHA, but each round waits for all its samples. So the choice cannot depend
on which of them finished first.
"""

import copy
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from ray import tune
from ray.tune.search.sample import Domain

from sassy_ray.common.cache import digest
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import stream
from sassy_ray.config.search import SEARCH_SEED, applied, rounds
from sassy_ray.runs import migrations
from sassy_ray.runs.checksums import read_json, write_json
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.searches import FOLDER, Sample, SearchResult
from sassy_ray.runs.storage import Storage
from sassy_ray.study.spaces import TUNABLE, Range, Space, span
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.tasks import SampleRound, Task
from sassy_ray.training.job import SampleScore, read_score
from sassy_ray.training.spec import TrialSpec

WAVE = 4  # samples that a searcher suggests before it hears their scores
SUGGESTED = "draws.json"  # in a search's folder: the samples that its searcher has suggested so far

Score = float | None  # on the validation set. None if the sample diverged.


class Heat(NamedTuple):
    """Samples that train side by side. The search goes on once it has all their scores."""

    round: int  # counted from 0
    samples: list[int]  # their numbers


class HalvingSearch:
    """Decides the course of one search. It trains nothing itself.

    Sample 0 has the row's untuned hyperparameters. The others are random, or come from a searcher of Tune's.
    """

    def __init__(
        self, spec: TrialSpec, space: Space, manifest: Manifest, searcher: Any, storage: Storage
    ) -> None:
        """`spec` is the untuned row, under the search's own seed."""
        assert spec.settings.search is not None
        self.spec = spec
        self.storage = storage
        self.rounds = rounds(spec.settings.search, spec.training.epochs)  # (samples, epochs) for each
        self._total = spec.settings.search
        self._searcher = searcher
        self._criterion = spec.search_criterion
        self._domains = {name: _as_domain(each) for name, each in space.items()}
        self._spans = {name: span(name, each) for name, each in space.items()}
        self._scores: list[list[Score]] = []  # of each sample, in each round that it has reached

        searcher_name = type(searcher).__name__
        self.folder = _folder_of(manifest, spec.trial, self._spans, searcher_name)
        migrations.adopt_search(storage, manifest, spec.trial, self._spans, searcher_name, self.folder)

        self.samples = self._suggested_before() or [self._untuned_sample()]
        if not searcher:
            for number in range(len(self.samples), self._total):
                self._add(self._random_sample(number))

    def task(self, number: int, round_: int) -> Task:
        """Return the task that trains one sample for one round."""
        hyperparameters = self.samples[number]
        folder = f"{self.folder}/{round_}-{digest(hyperparameters)[:16]}-{number}"
        _, epochs = self.rounds[round_]
        return Task(self.spec.trial, hyperparameters, SampleRound(number, epochs, folder))

    def stored_score(self, number: int, round_: int) -> SampleScore | None:
        """Return what a sample stored as it finished a round, in this sweep or an earlier one, or None."""
        sample = self.task(number, round_).sample
        assert sample is not None
        return read_score(self.storage.within(sample.folder))

    def heats(self) -> Generator[Heat, list[Score], SearchResult | None]:
        """Yield each heat, and be sent its scores. Return the result, or None if a whole round diverges."""
        ranking = yield from self._first_round()
        for round_ in range(1, len(self.rounds)):
            ranking = yield from self._later_round(round_, ranking)
        if not ranking:
            return None
        return self._result(chosen=ranking[0])

    def _first_round(self) -> Generator[Heat, list[Score], list[int]]:
        """Score every sample, and return the ranking. A searcher hears of each wave before the next."""
        total, _ = self.rounds[0]
        if not self._searcher:
            scores = yield Heat(0, list(range(total)))
            self._scores = [[score] for score in scores]
            return self._ranked(range(total))

        searcher = self._fresh_searcher()
        for start in range(0, total, WAVE):
            wave = list(range(start, min(total, start + WAVE)))
            suggestions = {number: self._ask(searcher, number) for number in wave if number != 0}
            scores = yield Heat(0, wave)
            self._scores += [[score] for score in scores]
            for number, suggestion in suggestions.items():
                self._tell(searcher, number, suggestion)
        return self._ranked(range(total))

    def _later_round(self, round_: int, ranking: list[int]) -> Generator[Heat, list[Score], list[int]]:
        """Score the best of the last round, and rank them. The next best stand in for any that diverge."""
        wanted, _ = self.rounds[round_]
        tried: list[int] = []
        while True:
            lacking = wanted - len(self._ranked(tried))
            numbers = ranking[len(tried) : len(tried) + lacking]
            if not numbers:
                return self._ranked(tried)
            scores = yield Heat(round_, numbers)
            for number, score in zip(numbers, scores, strict=True):
                self._scores[number].append(score)
            tried += numbers

    def _ranked(self, numbers: Iterable[int]) -> list[int]:
        """Order samples by their latest score, best first, and leave out those that diverged."""
        keys = []
        for number in numbers:
            score = self._scores[number][-1]
            if score is not None:
                keys.append((self._criterion.sign * score, number))
        return [number for _, number in sorted(keys)]

    def _result(self, chosen: int) -> SearchResult:
        samples = []
        for number, scores in enumerate(self._scores):
            stored = [self.stored_score(number, round_) for round_ in range(len(scores))]
            epochs = [each.epochs if each else 0 for each in stored]
            samples.append(Sample(self.samples[number], scores, epochs))
        return SearchResult(
            model=self.spec.trial.model,
            complication=self.spec.trial.complication,
            space=self._spans,
            metric=self._criterion.column,
            rounds=[epochs for _, epochs in self.rounds],
            samples=samples,
            chosen=chosen,
            fold=self.spec.trial.fold,
        )

    def _untuned_sample(self) -> dict[str, Any]:
        sample = {}
        for name in self._domains:
            owner = self.spec.training if name in TUNABLE else self.spec.method
            sample[name] = getattr(owner, name)
        return sample

    def _random_sample(self, number: int) -> dict[str, Any]:
        """Sample each hyperparameter. All rows get the same values of it, so that none is luckier."""
        return {
            name: domain.sample(random_state=stream(SEARCH_SEED, name, number))
            for name, domain in self._domains.items()
        }

    def _add(self, hyperparameters: Mapping[str, Any]) -> None:
        """Add a sample, or refuse it if a value is one that its hyperparameter cannot take."""
        sample = {name: _as_python(hyperparameters[name]) for name in self._domains}
        applied(sample, self.spec.training, self.spec.method)
        self.samples.append(sample)

    def _fresh_searcher(self) -> Any:
        """Return a copy of the user's searcher that is set up for this row."""
        searcher = copy.deepcopy(self._searcher)
        metric = self._criterion.column
        mode = "min" if self._criterion.sign > 0 else "max"
        if not searcher.set_search_properties(metric, mode, dict(self._domains)):
            raise InputError("the searcher has a space of its own, and it must take each row's.")
        if (searcher.metric or metric) != metric or (searcher.mode or mode) != mode:
            raise InputError(
                f"the searcher has a metric or mode of its own, and the run's is {mode} {metric}."
            )
        return searcher

    def _ask(self, searcher: Any, number: int) -> dict[str, Any]:
        """Return the searcher's next suggestion, which becomes a sample unless an earlier sweep has that one.

        After an interruption it is asked everything again, so that a seeded one goes on as it would have.
        """
        suggestion = searcher.suggest(str(number))
        if not isinstance(suggestion, Mapping):
            raise InputError(f"the searcher had no sample to give after {number} of {self._total}.")
        if number == len(self.samples):
            self._add(suggestion)
            write_json(self.storage, f"{self.folder}/{SUGGESTED}", {"samples": self.samples})
        return {name: suggestion[name] for name in self._domains}

    def _tell(self, searcher: Any, number: int, suggestion: dict[str, Any]) -> None:
        """Give the searcher a sample's first score. If it suggested something else, that counts as failed."""
        score = self._scores[number][0]
        is_its_own = suggestion == self.samples[number]
        if is_its_own and score is not None:
            searcher.on_trial_complete(str(number), {self._criterion.column: score}, error=False)
            return
        searcher.on_trial_complete(str(number), None, error=True)
        if score is not None:
            with suppress(NotImplementedError):
                searcher.add_evaluated_point(self.samples[number], score)

    def _suggested_before(self) -> list[dict[str, Any]]:
        """Return the samples that a searcher gave an earlier sweep. Empty if their file is damaged."""
        stored = read_json(self.storage, f"{self.folder}/{SUGGESTED}")
        return stored["samples"] if stored else []


def _folder_of(manifest: Manifest, trial: Trial, spans: dict[str, Any], searcher_name: str) -> str:
    """Name the folder of a search's unfinished samples, within the run.

    A run lets a row change until it has a result. So the name covers all that could then change a score, and
    nothing else, so that a later release still finds the folder.
    """
    row = manifest.models[trial.model]
    backbone = row.backbone.digest if row.backbone else None
    model = [row.code, row.parameters, backbone, row.training.notable, row.cosine]
    method = [row.method_code, row.algorithm_version, row.told]
    recorded = manifest.complications.get(trial.complication)
    parts = recorded.parts if recorded else []
    complication = [[part.name, part.strength, part.code, part.algorithm_version] for part in parts]
    return f"{FOLDER}/{digest(trial, spans, searcher_name, model, method, complication)[:16]}"


def _as_domain(given: Any) -> Domain:
    if not isinstance(given, Range):
        return given
    if given.log:
        return tune.loguniform(given.low, given.high)
    return tune.uniform(given.low, given.high)


def _as_python(value: Any) -> Any:
    """Turn a NumPy number into a plain one, which JSON can hold."""
    return value.item() if isinstance(value, np.generic) else value
