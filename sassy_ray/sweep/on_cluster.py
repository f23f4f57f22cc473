"""The part of a sweep that needs Ray: check the cluster, precompute the inputs, and train."""

from dataclasses import replace

import pyarrow as pa

from sassy_ray.cluster.nodes import Depot, probe_storage
from sassy_ray.cluster.resources import describe_cluster, trial_resources
from sassy_ray.cluster.waiting import Watch
from sassy_ray.config.request import Request
from sassy_ray.runs.gathering import write_manifest, write_results
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import listed_trials
from sassy_ray.study.trial import Trial
from sassy_ray.sweep import repair, tune_runner
from sassy_ray.sweep.executor import Executor
from sassy_ray.sweep.gpus import ClusterGpus
from sassy_ray.sweep.planning import SweepPlan
from sassy_ray.sweep.precompute import Precomputer
from sassy_ray.sweep.recording import with_launch
from sassy_ray.sweep.schedule import SweepSchedule
from sassy_ray.sweep.tasks import Assignment
from sassy_ray.usercode.definitions import send_by_value


def train_on_cluster(
    request: Request, plan: SweepPlan, storage: Storage, lease: Lease, examples: pa.Table
) -> tuple[Manifest, dict[Trial, str]]:
    """Train the plan's trials. Return the run's manifest, and the cause of each trial that failed.

    Nothing of this sweep enters the run until the cluster has passed every check.
    """
    rows = {trial.model: request.rows[trial.model] for trial in plan.specs}
    gpus = ClusterGpus(request)
    resources = gpus.checked(trial_resources(rows, request.execution))
    watch = Watch(resources.values())
    probe_storage(storage, lease.file, watch.until_ready)

    repair.store_shared_files(storage, plan.manifest, request, examples, all_code=True)
    plan = replace(plan, manifest=with_launch(plan.manifest, describe_cluster(), plan.accepted_changes))
    _store_manifest(storage, plan.manifest)

    assignment = _assignment(request, plan, storage, lease)
    precomputed = Precomputer(assignment, watch, gpus.smallest).run(resources)
    resources = gpus.checked(resources)  # again, as precomputing may have made the cluster add nodes
    resources = gpus.fitted(resources, plan.memory)

    executor = Executor(replace(assignment, specs=precomputed.specs), resources, lease)
    schedule = SweepSchedule(request, plan, executor, precomputed.failures)
    executor.run(schedule.steps(), tune_runner.run_with_tune)
    return schedule.manifest, schedule.failed


def _store_manifest(storage: Storage, manifest: Manifest) -> None:
    """Store the manifest before any trial. A run with no results yet also gets its Parquet files."""
    if listed_trials(storage):
        write_manifest(storage, manifest)
    else:
        write_results(storage, manifest, is_final=False)


def _assignment(request: Request, plan: SweepPlan, storage: Storage, lease: Lease) -> Assignment:
    """Gather what the workers need, and have the user's code go with it, as other nodes lack their files."""
    methods = [row.method for row in request.rows.values() if row.method]
    architectures = [row.architecture for row in request.rows.values()]
    send_by_value(*architectures, *methods, *request.conditions.values())
    return Assignment(
        specs=plan.searches | plan.specs,
        storage=storage,
        depot=Depot(),
        lease_file=lease.file,
        checkpoint_seconds=request.execution.checkpoint_seconds,
        late_imports=plan.late_imports,
    )
