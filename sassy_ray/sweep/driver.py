"""A sweep from start to end: take the run, plan, train what is missing, and write the results."""

import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sassy_ray.common.errors import InputError
from sassy_ray.common.imports import import_quickly, importing_meanwhile
from sassy_ray.common.signals import sigterm_as_interrupt
from sassy_ray.common.terminal import count, duration, phase, say
from sassy_ray.config.grid import Grid
from sassy_ray.config.options import Options
from sassy_ray.config.request import Request
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.health import Health
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.migrations import migrate
from sassy_ray.runs.opening import find_run
from sassy_ray.runs.records import tidy
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial
from sassy_ray.sweep import repair
from sassy_ray.sweep.examples import example_images
from sassy_ray.sweep.notices import announce
from sassy_ray.sweep.opening import open_request
from sassy_ray.sweep.planning import SweepPlan, gather_materials, make_plan
from sassy_ray.sweep.recording import with_launch
from sassy_ray.sweep.result import SweepResult, as_key
from sassy_ray.sweep.session import RaySession
from sassy_ray.sweep.workload import workload

PICKLE_DEPTH = 10_000  # Python's limit of 1,000 stops at a chain of 200 objects in a user's model
NEEDS_TORCH = "sassy_ray.training.job"  # importing this module loads all that training needs
FOR_FIGURES = ("matplotlib.figure", "matplotlib.backends.backend_pdf")  # which load while the trials run


def run(grid: Grid, **options: Any) -> SweepResult:
    """Train the trials of a grid that its run lacks, then write the run's results and report.

    Parameters
    ----------
    grid
        The models, methods, complications and seeds to train.
    **options
        The options of `sassy sweep`, with underscores for hyphens, such as `out`, `data`, `preset` and
        `batch_size`. One that is None counts as not given. `data` may also be a DataFrame, a pair of
        images and labels, a torch or Hugging Face Dataset, or a dict of those by split.

    Returns
    -------
    SweepResult
        The main table, the findings, any failed trials, and the run's Parquet files as data frames.

    Example
    -------
    >>> result = run(Grid(["concept_learner"], ["noise"]), preset="smoke", out="runs/first")  # doctest: +SKIP
    >>> print(result.table)  # doctest: +SKIP
    """
    return sweep(grid, Options(**options))


def sweep(grid: Grid, options: Options, waited: float = 0) -> SweepResult:
    """Train the trials that the run lacks, then write its results and report.

    `waited` is the seconds that the user has waited already, which count in the time that is reported.
    """
    started = time.monotonic() - waited
    request, _ = open_request(grid, options)
    lease = Lease(Storage(request.out))
    try:
        with sigterm_as_interrupt(), lease:
            return _sweep_with_lease(request, lease, started)
    except KeyboardInterrupt:
        if lease.lost:
            raise InputError(
                f"another sweep has taken over {Storage(request.out)}, or the folder was moved."
            ) from None
        raise


def _sweep_with_lease(request: Request, lease: Lease, started: float) -> SweepResult:
    # The run is read again, since until the lease was ours another sweep could add to it.
    earlier = find_run(request.out, quiet=True)
    health = repair.check_health(earlier, request)
    missing = repair.trials_to_train(health, request)
    if earlier is None:
        _check_cluster(request, lease)
    materials = gather_materials(request, earlier, missing)

    with RaySession(request.execution.address) as session:
        if missing and NEEDS_TORCH not in sys.modules:
            if _can_warm_workers(request):  # which then load PyTorch as this process does
                session.connect(warm_workers=len(missing))
            with phase("Loading PyTorch"):
                import_quickly(NEEDS_TORCH)
        plan = make_plan(request, earlier, missing, materials)
        announce(request, plan.manifest, len(missing))

        # Up to here the run has only been read, so a refusal leaves it as it was.
        storage = migrate(Storage(request.out))
        if earlier:
            tidy(storage, health.whole)
            repair.keep_edited_tables(storage)
        if missing:
            # The session ends first, so that no trial runs while the results are gathered.
            with _results_kept_if_interrupted(storage, lease), session:
                manifest, failed = _train(request, plan, storage, lease, session)
        else:
            manifest = _mend_finished_run(request, plan, storage)
            failed = {}
    if lease.lost:
        raise KeyboardInterrupt

    trained = set(missing) - failed.keys()
    result = _write_outputs(request, storage, manifest, health, trained, failed)
    if missing:
        _say_totals(len(missing), len(failed), time.monotonic() - started)
    return result


def _can_warm_workers(request: Request) -> bool:
    """Tell whether workers may start before their trials are known, which leaves their NumPy one thread."""
    execution = request.execution
    cores = {execution.cpus_per_trial or row.architecture.cpus for row in request.rows.values()}
    return not execution.address and cores == {1}


def _check_cluster(request: Request, lease: Lease) -> None:
    """Refuse a dead address, a request that no node can meet, or storage that a node cannot see.

    This comes before a new run's data is fetched, which may take long. A sweep that asks only for one core
    of this machine cannot fail so, and is spared the wait for Ray.
    """
    execution = request.execution
    if not (execution.address or execution.gpus_per_trial or (execution.cpus_per_trial or 1) > 1):
        return
    with RaySession(execution.address) as session:
        session.connect()
        from sassy_ray.cluster.nodes import probe_storage
        from sassy_ray.cluster.resources import trial_resources
        from sassy_ray.cluster.waiting import Watch

        trial_resources(request.rows, execution, wait=False)
        probe_storage(Storage(request.out), lease.file, Watch([]).until_ready)


def _train(
    request: Request, plan: SweepPlan, storage: Storage, lease: Lease, session: RaySession
) -> tuple[Manifest, dict[Trial, str]]:
    """Train the plan's trials. Return the run's manifest, and the cause of each trial that failed."""
    # Both of these run the complications, so that a fault in one is refused before any trial.
    workload(plan.manifest, plan.specs)
    examples = example_images(storage, plan.manifest, request.conditions)
    session.connect()
    from sassy_ray.sweep.on_cluster import train_on_cluster

    with _deep_pickles(), importing_meanwhile(*FOR_FIGURES):
        return train_on_cluster(request, plan, storage, lease, examples)


def _mend_finished_run(request: Request, plan: SweepPlan, storage: Storage) -> Manifest:
    """Store whatever a run with nothing to train has lost, and record any accepted change of code."""
    manifest = plan.manifest
    if plan.accepted_changes:
        manifest = with_launch(manifest, {}, plan.accepted_changes)
    examples = example_images(storage, manifest, request.conditions)
    with _deep_pickles():
        repair.store_shared_files(storage, manifest, request, examples, all_code=bool(plan.accepted_changes))
    return manifest


def _write_outputs(
    request: Request,
    storage: Storage,
    manifest: Manifest,
    health: Health,
    trained: Collection[Trial],
    failed: dict[Trial, str],
) -> SweepResult:
    """Write the Parquet files, the diagnoses and the report. `health` is from before the training."""
    with phase("Writing the results"):
        write_results(storage, manifest)

    # These import pandas and matplotlib, which a refusal should not wait for.
    from sassy_ray.sweep import diagnose

    diagnose.update(storage, manifest, request, health.whole.union(trained), trained)
    with phase("Writing the report"):
        from sassy_ray.analysis.outputs import write_outputs

        attempted = {*trained, *failed}
        repair.redraw_curves(storage, manifest, [t for t in health.without_curves if t not in attempted])
        written = write_outputs(request.out)
    causes = {as_key(trial): cause for trial, cause in failed.items()}
    return SweepResult(request.out, written.table, causes, written.findings, written.main_table)


def _say_totals(attempted: int, failed: int, seconds: float) -> None:
    totals = f"{attempted - failed:,} of {count(attempted, 'trial')} done"
    if failed:
        totals += f", {failed:,} failed"
    say(f"{totals} in {duration(seconds)}.")


@contextmanager
def _results_kept_if_interrupted(storage: Storage, lease: Lease) -> Iterator[None]:
    """On Ctrl-C or SIGTERM, gather the trials that have finished and say how to continue."""
    try:
        yield
    except KeyboardInterrupt:
        if not lease.lost:
            with suppress(InputError):
                if stored := find_run(storage, quiet=True):
                    write_results(stored.storage, stored.manifest, is_final=False)
        say("Run the same command again to continue.")
        raise


@contextmanager
def _deep_pickles() -> Iterator[None]:
    """Raise Python's recursion limit, so that a user's deeply nested model can be pickled."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, PICKLE_DEPTH))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)
