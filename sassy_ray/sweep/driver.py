"""A sweep from start to end: take the run, prepare, train what is missing, write the results."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from sassy_ray.common.errors import InputError
from sassy_ray.common.imports import import_quickly
from sassy_ray.common.signals import sigterm_as_interrupt
from sassy_ray.common.terminal import count, duration, phase, say
from sassy_ray.config.grid import Grid
from sassy_ray.config.request import Options, Request, make_request
from sassy_ray.runs.launches import launch, warn_of_changes
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.opening import read_manifest
from sassy_ray.runs.results import listed_trials, write_manifest, write_results
from sassy_ray.runs.resume_checks import agreed
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial
from sassy_ray.sweep import diagnose as insights
from sassy_ray.sweep import repair as upkeep
from sassy_ray.sweep.examples import examples
from sassy_ray.sweep.notices import announce
from sassy_ray.sweep.planning import Plan, make_plan, workload
from sassy_ray.sweep.result import Outcome  # users' pickles look for it here

PICKLE_DEPTH = 10_000  # Python's 1,000 stops at a chain of 200 objects in a user's model


def run(grid: Grid, **options: Any) -> Outcome:
    """Train the trials of a grid that its run is missing. The options are those of `sassy sweep`."""
    return sweep(make_request(grid, Options.of(options)))


def sweep(request: Request, waited: float = 0) -> Outcome:
    """The user has `waited` that many seconds already."""
    started, storage = time.monotonic() - waited, Storage(request.out)
    request, lease = agreed(request, read_manifest(storage)), Lease(storage)
    try:
        with sigterm_as_interrupt(), lease:
            return _sweep(request, storage, lease, started)
    except KeyboardInterrupt:
        if lease.lost:
            raise InputError(f"another sweep has taken over {storage}, or the folder was moved.") from None
        raise


def _sweep(request: Request, storage: Storage, lease: Lease, started: float) -> Outcome:
    existing = read_manifest(storage, quiet=True)  # again: until the lease was ours, another sweep could add
    health = upkeep.check(storage, existing, request)
    missing = upkeep.to_train(health, request)
    demanding = request.address or request.options.gpus_per_trial or (request.options.cpus_per_trial or 1) > 1
    if demanding and not existing:  # a new run's data may take long to download
        _check_cluster(request, storage, lease)
    if missing and "sassy_ray.training.job" not in sys.modules:
        with phase("Loading PyTorch"):
            import_quickly("sassy_ray.training.job")
    plan = make_plan(request, existing, missing)
    announce(request, plan.manifest, len(missing))
    if missing:
        try:
            manifest, failed = _train(request, plan, storage, lease)
        except KeyboardInterrupt:
            with suppress(InputError):
                if not lease.lost and (stored := read_manifest(storage, quiet=True)):
                    write_results(storage, stored, is_final=False)
            say("Run the same command again to continue.")
            raise
    else:
        manifest, failed = _launched(plan, {}) if plan.accepted else plan.manifest, {}
        with _deep_pickles():
            upkeep.restore(storage, manifest, request, all_code=bool(plan.accepted))
    if lease.lost:
        raise KeyboardInterrupt
    with phase("Writing the results"):
        write_results(storage, manifest)
    trained = set(missing) - failed.keys()
    insights.update(storage, manifest, request, health.whole | trained, trained)
    with phase("Writing the report"):
        from sassy_ray.analysis.outputs import write_outputs

        upkeep.redraw(storage, manifest, [trial for trial in health.without_curves if trial not in missing])
        written = write_outputs(request.out)
    if missing:
        done = f"{len(missing) - len(failed):,} of {count(len(missing), 'trial')} done"
        say(f"{done}{f', {len(failed):,} failed' * bool(failed)} in {duration(time.monotonic() - started)}.")
    return Outcome(request.out, written.table, failed, written.findings, written.main_table)


def _check_cluster(request: Request, storage: Storage, lease: Lease) -> None:
    """Refuse a dead address, a request that no node can meet, or storage that a node cannot see."""
    with _ray(request):
        from sassy_ray.cluster.nodes import probe_storage
        from sassy_ray.cluster.resources import trial_resources
        from sassy_ray.cluster.waiting import Watch

        trial_resources(request.axes.models, request.options, wait=False)
        probe_storage(storage, lease.file, Watch([]).until_ready)


def _train(request: Request, plan: Plan, storage: Storage, lease: Lease) -> tuple[Manifest, dict[Trial, str]]:
    """Also returns the cause of each failure. Nothing enters the run until every check has passed."""
    work, pictures = workload(plan), examples(storage, plan.manifest, request.axes.conditions)
    with _ray(request), _deep_pickles():
        from sassy_ray.cluster.nodes import Depot, probe_storage
        from sassy_ray.cluster.resources import describe_cluster, trial_resources
        from sassy_ray.cluster.waiting import Watch
        from sassy_ray.sweep.gpus import Cards, shares, tried
        from sassy_ray.sweep.tune_runner import Assignment, feed, run_trials

        asked = trial_resources({t.model: s.architecture for t, s in plan.specs.items()}, request.options)
        asked = tried(asked, cards := Cards(request.settings.precision), request)
        watch = Watch(asked.values())
        probe_storage(storage, lease.file, watch.until_ready)
        upkeep.restore(storage, plan.manifest, request, all_code=True, pictures=pictures)
        manifest = _launched(plan, describe_cluster())
        if listed_trials(storage):
            write_manifest(storage, manifest)
        else:
            write_results(storage, manifest, is_final=False)
        every = request.options.checkpoint_seconds
        assignment = Assignment(
            plan.specs, storage, asked, Depot(), lease.file, every, plan.late_imports, cards.smallest
        )
        fed, failed = feed({one.trial: one for one in plan.untuned.values()} | plan.specs, assignment, watch)
        asked = tried(asked, cards, request)  # again, as the chores may have made the cluster add nodes
        assignment = assignment._replace(resources=shares(asked, cards.smallest, request, plan))
        watch = Watch(assignment.resources.values())
        if plan.untuned:
            from sassy_ray.sweep.searching import search

            manifest = search(request, plan._replace(manifest=manifest), assignment, fed, failed, watch)
            work = workload(plan._replace(specs={trial: fed[trial] for trial in plan.specs}))
        specs, failed = {t: fed[t] for t in plan.specs}, {t: failed[t] for t in plan.specs if t in failed}
        return manifest, run_trials(assignment._replace(specs=specs), work, failed, lease, watch)


def _launched(plan: Plan, cluster: dict[str, int]) -> Manifest:
    launches = [*plan.manifest.launches, launch(cluster, plan.manifest.data, plan.accepted)]
    if len(launches) > 1:
        warn_of_changes(*launches[-2:])
    return replace(plan.manifest, launches=launches)


@contextmanager
def _ray(request: Request) -> Iterator[None]:
    with ExitStack() as stack:
        with phase(f"Joining Ray at {request.address}" if request.address else "Starting Ray"):
            from sassy_ray.cluster.connection import connected
            from sassy_ray.cluster.nodes import UnfitNode

            stack.enter_context(connected(request.address))
        try:
            yield
        except UnfitNode as error:
            raise InputError(f"{error}\nMend that, or remove the node, and run the command again.") from None


@contextmanager
def _deep_pickles() -> Iterator[None]:
    sys.setrecursionlimit(max(usual := sys.getrecursionlimit(), PICKLE_DEPTH))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)
