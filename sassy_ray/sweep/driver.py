"""A sweep from start to end: take the run, prepare, train what is missing, write the results."""

import gc
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sassy_ray.errors import InputError
from sassy_ray.grid import Grid
from sassy_ray.runs import manifest as manifest_file
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.records import read_records, tidy
from sassy_ray.runs.results import write_results
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.trial import Trial
from sassy_ray.sweep.agreement import existing_run, refuse_to_lose_results
from sassy_ray.sweep.inputs import are_the_runs
from sassy_ray.sweep.notices import announce
from sassy_ray.sweep.options import Options, Request, make_request
from sassy_ray.terminal import say

if TYPE_CHECKING:
    from sassy_ray.training.plan import Plan


@dataclass(frozen=True)
class Outcome:
    out: str  # the run's folder or URI, as it was given
    table: str  # Table 3, as text
    failed: dict[Trial, str]  # the cause, by (model, complication, seed)


def run(grid: Grid, **options: Any) -> Outcome:
    """Train the trials of a grid that its run is missing. The options are those of `sassy sweep`."""
    return sweep(make_request(grid, Options(**options)))


def sweep(request: Request) -> Outcome:
    storage = Storage(request.out)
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
    manifest = existing_run(storage, request.settings)
    records = read_records(storage, manifest.trials) if manifest else {}
    missing = [trial for trial in request.axes.trials if trial not in records]
    refuse_to_lose_results(storage, [*records, *missing])
    tidy(storage, records)
    failed: dict[Trial, str] = {}
    if manifest and not missing and are_the_runs(request, manifest):
        announce(request, manifest, 0)
    else:
        failed = _plan_and_train(request, storage, lease, manifest, missing)
        manifest = manifest_file.require_manifest(storage)
        records = read_records(storage, manifest.trials)
    if lease.lost:
        raise KeyboardInterrupt
    write_results(storage, manifest, records)
    causes = {trial: failed.get(trial, "it did not finish") for trial in missing if trial not in records}
    return Outcome(request.out, write_outputs(storage.location), causes)


def _plan_and_train(
    request: Request, storage: Storage, lease: Lease, existing: Manifest | None, missing: list[Trial]
) -> dict[Trial, str]:
    with _collector_paused():
        from sassy_ray.sweep.planning import make_plan

    demanding = request.address or request.options.gpus_per_trial or (request.options.cpus_per_trial or 1) > 1
    if demanding and not existing:  # a new run's data may take long to download
        _check_cluster(request, storage, lease)
    plan = make_plan(request, storage, existing)
    announce(request, plan.manifest, len(missing))
    if not missing:  # a title may have changed
        storage.write(manifest_file.FILE, plan.manifest.to_json())
        return {}
    try:
        return _train(request, plan, missing, lease)
    except KeyboardInterrupt:
        if not lease.lost and (manifest := manifest_file.read_manifest(storage)):
            write_results(storage, manifest, read_records(storage, manifest.trials))
        say("Run the same command again to continue.")
        raise


def _check_cluster(request: Request, storage: Storage, lease: Lease) -> None:
    """Refuse a dead address, a request that no node can meet, or storage that a node cannot see."""
    from sassy_ray.sweep.nodes import probe_storage
    from sassy_ray.sweep.resources import trial_resources

    with _ray(request):
        trial_resources(request.axes.models, request.options, wait=False)
        probe_storage(storage, lease.file)


def _train(request: Request, plan: "Plan", missing: list[Trial], lease: Lease) -> dict[Trial, str]:
    """Returns the cause of each failure. Nothing enters the run until every check has passed."""
    from sassy_ray.sweep import provenance
    from sassy_ray.sweep.nodes import probe_storage
    from sassy_ray.sweep.resources import describe_cluster, trial_resources
    from sassy_ray.sweep.tuning import run_trials
    from sassy_ray.sweep.workload import workload
    from sassy_ray.usercode import archive
    from sassy_ray.usercode.faults import users_code

    work = workload(plan, missing)
    examples = provenance.examples(plan, request.axes.seeds[0])
    with _ray(request):
        resources = trial_resources({name: plan.models[name] for name, _, _ in missing}, request.options)
        probe_storage(plan.storage, lease.file)
        for name, model in plan.models.items():
            if plan.manifest.models[name].code:
                with users_code(f"pickling the model {name} for the workers"):
                    archive.store(plan.storage, model)
        launches = [*plan.manifest.launches, provenance.launch(describe_cluster())]
        provenance.warn_of_changes(launches)
        plan.storage.write(manifest_file.FILE, replace(plan.manifest, launches=launches).to_json())
        plan.storage.write("examples.parquet", examples)
        return run_trials(plan, work, resources, lease, request.options.checkpoint_seconds)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Importing torch makes no garbage, and looking for it takes a fifth of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def _ray(request: Request) -> Iterator[None]:
    from sassy_ray.sweep.cluster import connected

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
