"""What a sweep does about a run's missing or damaged files: train again, store again, or say how to."""

import pyarrow as pa

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import count, phase, warn
from sassy_ray.config.request import Request
from sassy_ray.data.stored_splits import stored_splits
from sassy_ray.runs import backbones, stored_code
from sassy_ray.runs.health import NO_FOLDER, REPAIR, Health, examine
from sassy_ray.runs.ledger import keep_copies
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.opening import Run
from sassy_ray.runs.parquet import is_foreign, write_parquet
from sassy_ray.runs.splits import read_splits, write_splits
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import read_table
from sassy_ray.study.trial import Trial

MOST_NAMED = 5  # damaged trials, in warnings
REWRITTEN = ("results.parquet", "epochs.parquet", "predictions.parquet", "insights.parquet", "search.parquet")


def health_of(run: Run | None, request: Request) -> Health:
    """Find out which of a run's trials are whole. With --repair, weights at a URI are checked too."""
    if run is None:
        return Health({}, {}, [])
    return examine(run.storage, run.manifest, thorough=request.execution.repair)


def check_health(run: Run | None, request: Request) -> Health:
    """Examine a run and warn of damaged trials. Refuse one whose results have lost their trials' folders."""
    if run is None:
        return health_of(run, request)
    with phase("Checking the run"):
        health = health_of(run, request)

    gone = [trial for trial, fault in health.damaged.items() if fault == NO_FOLDER]
    if gone and not request.execution.repair:  # perhaps a copy of the tables, which is not worth days of work
        raise InputError(
            f"{run.storage}/results.parquet holds {count(len(gone), 'trial')} whose record is gone, such as "
            f"trials/{gone[0].path}. Restore the trials folder, or pass --repair to train them again."
        )
    _warn_of_damage(health, request)
    return health


def _warn_of_damage(health: Health, request: Request) -> None:
    requested = set(request.trials)
    retrained = set(trials_to_train(health, request))
    for trial, fault in list(health.damaged.items())[:MOST_NAMED]:
        if trial in retrained:
            advice = "It is trained again."
        elif trial in requested:
            advice = REPAIR
        else:
            advice = "A sweep that includes it, with --repair, trains it again."
        warn(f"{trial} is damaged: {fault}. {advice}")
    if len(health.damaged) > MOST_NAMED:
        warn(f"{len(health.damaged):,} trials are damaged in all. `sassy status` lists them.")


def trials_to_train(health: Health, request: Request) -> list[Trial]:
    """Return the request's trials that have no sound record, and with --repair those with any damage.

    A sound record is replaced only on request, since another machine would give other numbers.
    """
    kept = health.whole if request.execution.repair else health.epochs.keys()
    return [trial for trial in request.trials if trial not in kept]


def keep_edited_tables(storage: Storage) -> None:
    """Keep a copy of each Parquet file that another program has saved, before the sweep writes it anew."""
    keep_copies(storage, "", [name for name in REWRITTEN if is_foreign(storage, name)])


def store_shared_files(
    storage: Storage, manifest: Manifest, request: Request, examples: pa.Table, all_code: bool
) -> None:
    """Store the splits, code, frozen backbones and example images that the run lacks.

    With `all_code`, the code of the user's models is stored even where the run has some already.
    """
    splits = stored_splits(manifest.data)
    if read_splits(storage) != splits:
        write_splits(storage, splits)

    for row in request.rows.values():
        info = manifest.models[row.name]
        if info.code and (all_code or not stored_code.read(storage, row.name)):
            stored_code.store(storage, row.name, row.architecture)
        if row.architecture.frozen and info.backbone:
            backbones.keep(storage, info.backbone)

    if not examples.equals(read_table(storage, "examples")):
        write_parquet(storage, "examples.parquet", examples)


def redraw_curves(storage: Storage, manifest: Manifest, trials: list[Trial]) -> None:
    """Write these finished trials' TensorBoard files again."""
    if trials:
        from sassy_ray.training import curves  # TensorBoard's import is not worth it for none

        curves.redraw(storage, manifest, trials)
