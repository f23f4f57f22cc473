"""Compare `--search N` with N full-length samples, or time what Ray adds to it.

It takes the options of `sassy sweep`.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import ours

from sassy_ray import Grid
from sassy_ray.cli.sweep import add_arguments
from sassy_ray.cluster import connection
from sassy_ray.common.errors import Diverged
from sassy_ray.common.options import options_of
from sassy_ray.config.options import GROUPS, Options
from sassy_ray.config.request import resolve
from sassy_ray.runs.storage import Storage
from sassy_ray.study.judging import search_score
from sassy_ray.study.selection import selected_epoch
from sassy_ray.sweep import driver
from sassy_ray.sweep.halving import HalvingSearch
from sassy_ray.sweep.planning import SweepPlan, make_plan
from sassy_ray.training.device import configure
from sassy_ray.training.loop import Trainer
from sassy_ray.training.spec import TrialSpec

LAST_ROUND = -1  # whose samples train for all the epochs


def score(spec: TrialSpec) -> float | None:
    """Train in this process, and return the validation score that a search goes by, or None on divergence."""
    trainer = Trainer(spec, configure(1, 0))
    try:
        while not trainer.finished:
            trainer.run_epoch()
    except Diverged:
        return None
    epoch = selected_epoch(trainer.history, spec.settings.select)
    return search_score(trainer.history[epoch - 1], spec.search_criterion)


def sample_spec(search: HalvingSearch, sample: int, round_: int) -> TrialSpec:
    """Return the spec of one of a search's samples in one round."""
    return search.task(sample, round_).spec({search.spec.trial: search.spec})


def halving_winner(search: HalvingSearch) -> int:
    """Run a search to its end in this process, and return the sample that it chose."""
    heats = search.heats()
    try:
        heat = next(heats)
        while True:
            heat = heats.send([score(sample_spec(search, sample, heat.round)) for sample in heat.samples])
    except StopIteration as end:
        return end.value.chosen


def grid_scores(search: HalvingSearch, sample: int, plan: SweepPlan) -> np.ndarray:
    """Train the grid's trials that a search serves with one sample's hyperparameters, and score each."""
    tuned = sample_spec(search, sample, LAST_ROUND)
    trials = [trial for trial, spec in plan.search_specs.items() if spec.trial == search.spec.trial]
    specs = [replace(plan.specs[trial], training=tuned.training, method=tuned.method) for trial in trials]
    return np.array([score(spec) for spec in specs])


def compare(search: HalvingSearch, plan: SweepPlan) -> str:
    """Say how the search's winner does beside the best of all its samples at full length."""
    winner = halving_winner(search)
    full_scores = {}
    for sample in range(len(search.samples)):
        if (full_score := score(sample_spec(search, sample, LAST_ROUND))) is not None:
            full_scores[sample] = full_score
    criterion = search.spec.search_criterion
    best = min(full_scores, key=lambda sample: criterion.sign * full_scores[sample])

    winners_scores = grid_scores(search, winner, plan)
    bests_scores = winners_scores if best == winner else grid_scores(search, best, plan)
    searched_epochs = sum(samples * epochs for samples, epochs in search.rounds)
    share = searched_epochs / (len(search.samples) * search.spec.training.epochs)
    return (
        f"{search.spec.trial.model}: {share:.0%} of the epochs. "
        f"{criterion.column} of our winner / the full search's: "
        f"{full_scores[winner]:.3f} / {full_scores[best]:.3f} on the search's seed, "
        f"{winners_scores.mean():.3f} / {bests_scores.mean():.3f} ± {bests_scores.std(ddof=1):.3f} "
        "on the grid's"
    )


def seconds_with_ray(options: Options) -> float:
    """Run the real sweep on one core, print its table, and return the time from Ray's start to its end."""
    connected = connection.connected
    spans = []

    @contextmanager
    def timed_connection(*arguments: Any) -> Iterator[None]:
        started = time.perf_counter()
        with connected(*arguments):
            yield
        spans.append(time.perf_counter() - started)

    os.environ["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 1}'
    with patch.object(connection, "connected", timed_connection):
        print(driver.sweep(Grid(), options).table)
    return spans[-1]


def measure(options: Options, scratch: Storage, wants_overhead: bool) -> None:
    """Plan the searches that the options ask for, and print either measurement."""
    request = resolve(Grid(), options)
    plan = make_plan(request, None, request.trials)
    for spec in [*plan.searches.values(), *plan.specs.values()]:
        ours.precompute(spec, configure(1, 0))
    searches = [
        HalvingSearch(spec, request.rows[trial.model].space, plan.manifest, None, scratch)
        for trial, spec in plan.searches.items()
    ]
    if not wants_overhead:
        for search in searches:
            print(compare(search, plan), flush=True)
        return

    started = time.perf_counter()
    for search in searches:
        grid_scores(search, halving_winner(search), plan)
    without_ray = time.perf_counter() - started
    with_ray = seconds_with_ray(options)
    print(f"Without Ray {without_ray:.0f} s. From Ray's start to its end {with_ray:.0f} s.")
    print(f"Overhead: {1 - without_ray / with_ray:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--overhead", action="store_true", help="time a real sweep on one core instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.out = arguments.out or f"{scratch}/run"
        given = {name: getattr(arguments, name) for group in GROUPS for name in options_of(group)}
        measure(Options(**given), Storage(scratch), arguments.overhead)


if __name__ == "__main__":
    main()
