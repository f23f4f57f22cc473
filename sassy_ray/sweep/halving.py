"""One row's search: which draws train next, given the scores so far.

This is successive halving, as in ASHA, but each round waits for all its draws. So the choice cannot depend on
which of them finished first.
"""

import copy
from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search.sample import Domain

from sassy_ray.common.cache import digest
from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import stream
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.searches import FOLDER, SCORE, Draw, Tuning
from sassy_ray.runs.storage import Storage
from sassy_ray.study.spaces import SEARCH_SEED, TUNABLE, Range, Space, applied, rounds, span
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import judged_by
from sassy_ray.training.draws import read_json, write_json

WAVE = 4  # draws that a searcher suggests before it hears their scores
Asked = list[tuple[int, int]]  # draws, each with its round


class Search:
    def __init__(self, spec: TrialSpec, space: Space, run: Manifest, searcher: Any, storage: Storage) -> None:
        """`spec` is the untuned row, under the search's own seed."""
        self.untuned, self.searcher, self.space = (
            spec,
            searcher,
            {n: _domain(each) for n, each in space.items()},
        )
        self.spans = {name: span(name, each) for name, each in space.items()}
        self.rounds, (self.metric, self.sign) = (
            rounds(run.search, spec.training.epochs),
            judged_by(run.selection),
        )
        info, recorded = run.models[spec.trial.model], run.complications.get(spec.trial.complication)
        named = spec.trial, self.spans, type(searcher).__name__
        key = digest(*named, asdict(replace(info, title="")), recorded and asdict(recorded))
        self.storage = storage.within(f"{FOLDER}/{key[:16]}")
        first = {name: getattr(spec.training if name in TUNABLE else spec.method, name) for name in space}
        self.draws: list[dict[str, Any]] = read_json(self.storage, "draws.json") or [first]
        # Rows share their draws of a setting, so that none is luckier than another.
        for number in range(len(self.draws), 0 if searcher else run.search):
            self.add(
                {n: d.sample(random_state=stream(SEARCH_SEED, n, number)) for n, d in self.space.items()}
            )

    def add(self, settings: Mapping[str, Any]) -> None:
        self.draws.append(
            {n: v.item() if isinstance(v := settings[n], np.generic) else v for n in self.space}
        )
        self.spec(len(self.draws) - 1, 0)  # which refuses a value that its setting cannot take

    def spec(self, draw: int, round_: int) -> TrialSpec:
        """A round is a whole training on a shorter schedule, which also suits a method with stages."""
        training, method = applied(self.draws[draw], self.untuned.training, self.untuned.method)
        return replace(self.untuned, training=replace(training, epochs=self.rounds[round_][1]), method=method)

    def folder(self, draw: int, round_: int) -> Storage:
        return self.storage.within(f"{round_}-{digest(self.draws[draw])[:16]}-{draw}")

    def steps(self) -> Generator[Asked, list[float | None], Tuning | None]:
        """Send it the scores of what it asks for. It ends with None if all of a round's draws diverge."""
        scores: list[list[float | None]] = []
        searcher, total = self._own_searcher(), self.rounds[0][0]
        for start in range(0, total, WAVE if searcher else total):
            wave = range(start, min(total, start + WAVE) if searcher else total)
            asked = {number: self._suggestion(searcher, number) for number in wave if searcher and number}
            scores += [[score] for score in (yield [(number, 0) for number in wave])]
            for number, suggestion in asked.items():
                score, is_its_own = scores[number][0], suggestion == self.draws[number]
                result = {self.metric: score} if is_its_own and score is not None else None
                searcher.on_trial_complete(str(number), result, error=result is None)
                if not is_its_own and score is not None:
                    with suppress(NotImplementedError):
                        searcher.add_evaluated_point(self.draws[number], score)

        def ranked(numbers: Any) -> list[int]:
            sound = [number for number in numbers if scores[number][-1] is not None]
            return sorted(sound, key=lambda number: (self.sign * (scores[number][-1] or 0), number))

        left = ranked(range(total))
        for round_, (count, _) in enumerate(self.rounds[1:], 1):
            tried: list[int] = []
            # The next best stand in for any that diverge.
            while wanted := left[len(tried) : len(tried) + count - len(ranked(tried))]:
                for number, score in zip(
                    wanted, (yield [(number, round_) for number in wanted]), strict=True
                ):
                    scores[number].append(score)
                tried += wanted
            left = ranked(tried)
        lengths = [epochs for _, epochs in self.rounds]
        draws = [
            Draw(self.draws[n], each, [self._ran(n, r) for r in range(len(each))])
            for n, each in enumerate(scores)
        ]
        return (
            Tuning(*self.untuned.trial[:2], self.spans, self.metric, lengths, draws, left[0])
            if left
            else None
        )

    def _ran(self, draw: int, round_: int) -> int:
        return (read_json(self.folder(draw, round_), SCORE) or {}).get("epochs", 0)

    def _suggestion(self, searcher: Any, number: int) -> dict[str, Any]:
        """It is asked again after an interruption, so that a seeded one goes on as it would have."""
        if not isinstance(suggested := searcher.suggest(str(number)), Mapping):
            raise InputError(f"the searcher had no draw to give after {number} of {self.rounds[0][0]}.")
        if number == len(self.draws):
            self.add(suggested)
            write_json(self.storage, "draws.json", self.draws)
        return {name: suggested[name] for name in self.space}

    def _own_searcher(self) -> Any:
        searcher, mode = copy.deepcopy(self.searcher), "min" if self.sign > 0 else "max"
        if searcher and not searcher.set_search_properties(self.metric, mode, dict(self.space)):
            raise InputError("the searcher has a space of its own, and it must take each row's.")
        if searcher and (searcher.metric or self.metric, searcher.mode or mode) != (self.metric, mode):
            raise InputError(
                f"the searcher has a metric or mode of its own, and the run's is {mode} {self.metric}."
            )
        return searcher


def _domain(given: Any) -> Domain:
    if isinstance(given, Range):
        return (tune.loguniform if given.log else tune.uniform)(given.low, given.high)
    return given
