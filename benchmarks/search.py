"""`--search N` beside N full-length draws, and what Ray adds to it. It takes the options of `sassy sweep`."""

import argparse
import os
import tempfile
import time
from dataclasses import fields, replace
from typing import Any

import numpy as np

from sassy_ray import Grid
from sassy_ray.cli.sweep import add_arguments
from sassy_ray.common.errors import Diverged
from sassy_ray.config.request import Options, make_request
from sassy_ray.runs.storage import Storage
from sassy_ray.study.spec import TrialSpec
from sassy_ray.study.trial import judged_by, selected_epoch
from sassy_ray.sweep import driver
from sassy_ray.sweep.halving import Search
from sassy_ray.sweep.planning import make_plan
from sassy_ray.training.device import configure
from sassy_ray.training.loop import Trainer


def score(spec: TrialSpec) -> Any:
    trainer, rule = Trainer(spec, configure(1, 0)), spec.selections[0]
    try:
        while not trainer.finished:
            trainer.run_epoch()
    except Diverged:
        return None
    return trainer.history[selected_epoch(trainer.history, rule) - 1][judged_by(rule)[0]]


def halved(search: Search) -> int:
    steps, scores = search.steps(), None
    try:
        while True:
            scores = [score(search.spec(*each)) for each in steps.send(scores)]  # type: ignore[arg-type]
    except StopIteration as end:
        return end.value.chosen


def main() -> None:
    add_arguments(parser := argparse.ArgumentParser(description=__doc__))
    parser.add_argument("--overhead", action="store_true", help="time a real sweep on one core instead")
    given, scratch = parser.parse_args(), tempfile.TemporaryDirectory()
    options = Options(**{f.name: getattr(given, f.name) for f in fields(Options)})
    request = make_request(Grid(), replace(options, out=options.out or scratch.name))
    plan, work = make_plan(request, None, request.axes.trials), 0.0
    untuned = {each.trial: each for each in plan.untuned.values()}
    specs = [*untuned.values(), *plan.specs.values()]
    for kind in {each.architecture.input for each in specs}:
        for chore in kind.chores([each for each in specs if each.architecture.input is kind]):
            chore.store(chore.compute(configure(1, 0)))

    for key, spec in untuned.items():
        search = Search(spec, request.spaces[key.model], plan.manifest, None, Storage(scratch.name))
        trials = [plan.specs[trial] for trial, its in plan.untuned.items() if its.trial == key]

        def on_seeds(draw: int, search: Search = search, trials: list[TrialSpec] = trials) -> np.ndarray:
            won = search.spec(draw, -1)
            return np.array([score(replace(t, training=won.training, method=won.method)) for t in trials])

        started = time.perf_counter()
        ours = on_seeds(winner := halved(search))
        work += time.perf_counter() - started
        if given.overhead:
            continue
        full = [score(search.spec(draw, -1)) for draw in range(len(search.draws))]
        best = min(
            (n for n, each in enumerate(full) if each is not None), key=lambda n: search.sign * full[n]
        )
        theirs = ours if best == winner else on_seeds(best)
        share = sum(n * epochs for n, epochs in search.rounds) / (len(full) * search.rounds[-1][1])
        print(
            f"{key.model}: {share:.0%} of the epochs. {search.metric} of our winner / the full search's: "
            f"{full[winner]:.3f} / {full[best]:.3f} on the search's seed, "
            f"{ours.mean():.3f} / {theirs.mean():.3f} ± {theirs.std(ddof=1):.3f} on the grid's",
            flush=True,
        )
    if given.overhead:
        os.environ["RAY_OVERRIDE_RESOURCES"], train, spent = '{"CPU": 1}', driver._train, []

        def timed(*arguments: Any) -> Any:
            started, result = time.perf_counter(), train(*arguments)
            spent.append(time.perf_counter() - started)
            return result

        driver._train = timed  # type: ignore[assignment]
        print(driver.sweep(request).table)
        print(f"Without Ray {work:.0f} s. From Ray's start to its end {spent[0]:.0f} s.")
        print(f"Overhead: {1 - work / spent[0]:.0%}")


if __name__ == "__main__":
    main()
