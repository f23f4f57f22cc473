"""A sweep from start to end: take the run, prepare, train what is missing, write the results."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from sassy_ray.common.errors import InputError
from sassy_ray.common.imports import import_quickly
from sassy_ray.common.terminal import say
from sassy_ray.runs.agreement import continued, existing_run, refuse_to_lose_results
from sassy_ray.runs.launches import launch, warn_of_changes
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.manifest import FILE, read_manifest, require_manifest
from sassy_ray.runs.records import read_records, tidy
from sassy_ray.runs.results import write_results
from sassy_ray.runs.storage import Storage
from sassy_ray.study.grid import Grid
from sassy_ray.study.request import Options, Request, make_request
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.examples import examples
from sassy_ray.sweep.notices import announce
from sassy_ray.sweep.planning import Plan, make_plan, workload
from sassy_ray.usercode import archive


@dataclass(frozen=True)
class Outcome:
    out: str  # the run's folder or URI, as it was given
    table: str  # Table 3, as text
    failed: dict[Trial, str]  # the cause, by (model, complication, seed)
    findings: str = ""  # what the terminal shows under the table


def run(grid: Grid, **options: Any) -> Outcome:
    """Train the trials of a grid that its run is missing. The options are those of `sassy sweep`."""
    return sweep(make_request(grid, Options(**options)))


def sweep(request: Request) -> Outcome:
    request, storage = continued(request), Storage(request.out)
    existing_run(storage, request.settings)
    lease = Lease(storage)
    try:
        with _sigterm_as_interrupt(), lease:
            return _sweep(request, storage, lease)
    except KeyboardInterrupt:
        if lease.lost:
            raise InputError(f"another sweep has taken over {storage}, or the folder was moved.") from None
        raise


def _sweep(request: Request, storage: Storage, lease: Lease) -> Outcome:
    from sassy_ray.analysis.outputs import write_outputs

    # Read again: until the lease was ours, another sweep could add to the run.
    existing = existing_run(storage, request.settings)
    records = read_records(storage, existing.trials) if existing else {}
    missing = [trial for trial in request.axes.trials if trial not in records]
    refuse_to_lose_results(storage, [*records, *missing])
    tidy(storage, records)
    demanding = request.address or request.options.gpus_per_trial or (request.options.cpus_per_trial or 1) > 1
    if demanding and not existing:  # a new run's data may take long to download
        _check_cluster(request, storage, lease)
    if missing:
        import_quickly("sassy_ray.training.job")
    plan = make_plan(request, existing, missing)
    announce(request, plan.manifest, len(missing))
    failed = {}
    if missing:
        try:
            failed = _train(request, plan, storage, lease)
        except KeyboardInterrupt:
            if not lease.lost and (manifest := read_manifest(storage)):
                write_results(storage, manifest, read_records(storage, manifest.trials))
            say("Run the same command again to continue.")
            raise
        records = read_records(storage, plan.manifest.trials)
    elif plan.manifest != existing:  # a title has changed
        storage.write(FILE, plan.manifest.to_json())
    if lease.lost:
        raise KeyboardInterrupt
    write_results(storage, require_manifest(storage), records)
    causes = {trial: failed.get(trial, "it did not finish") for trial in missing if trial not in records}
    written = write_outputs(request.out)
    return Outcome(request.out, written.table, causes, written.findings)


def _check_cluster(request: Request, storage: Storage, lease: Lease) -> None:
    """Refuse a dead address, a request that no node can meet, or storage that a node cannot see."""
    from sassy_ray.cluster.nodes import probe_storage
    from sassy_ray.cluster.resources import trial_resources

    with _ray(request):
        trial_resources(request.axes.models, request.options, wait=False)
        probe_storage(storage, lease.file)


def _train(request: Request, plan: Plan, storage: Storage, lease: Lease) -> dict[Trial, str]:
    """Returns the cause of each failure. Nothing enters the run until every check has passed."""
    from sassy_ray.cluster.nodes import Depot, probe_storage
    from sassy_ray.cluster.resources import describe_cluster, trial_resources
    from sassy_ray.sweep.tuning import Assignment, run_trials

    work, pictures = workload(plan), examples(storage, plan.manifest.data, request.axes)
    with _ray(request):
        resources = trial_resources({t.model: s.architecture for t, s in plan.specs.items()}, request.options)
        probe_storage(storage, lease.file)
        for name, model in request.axes.models.items():
            if plan.manifest.models[name].code:
                archive.store(storage, name, model)
        launches = [*plan.manifest.launches, launch(describe_cluster(), plan.manifest.data)]
        if len(launches) > 1:
            warn_of_changes(*launches[-2:])
        storage.write(FILE, replace(plan.manifest, launches=launches).to_json())
        storage.write("examples.parquet", pictures)
        every = request.options.checkpoint_seconds
        return run_trials(Assignment(plan.specs, storage, resources, Depot(), lease.file, every), work, lease)


@contextmanager
def _ray(request: Request) -> Iterator[None]:
    from sassy_ray.cluster.connection import connected

    # Ray puts in a handler of its own, and leaves it there.
    with _sigterm_as_interrupt(), connected(request.address), _sigterm_as_interrupt():
        yield


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
