"""What a sweep does about damage to its run: train it again, rebuild it, or say how to."""

import pyarrow as pa

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import count, phase, warn
from sassy_ray.config.request import Request
from sassy_ray.runs import backbones
from sassy_ray.runs import stored_code as archive
from sassy_ray.runs.health import NO_FOLDER, REPAIR, Health, examine
from sassy_ray.runs.manifest import Manifest
from sassy_ray.runs.parquet import write_parquet
from sassy_ray.runs.records import tidy
from sassy_ray.runs.results import read_table
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial
from sassy_ray.sweep.examples import examples

NAMED = 5  # damaged trials


def check(storage: Storage, run: Manifest | None, request: Request) -> Health:
    if run is None:
        return Health({}, {}, [])
    with phase("Checking the run"):
        health = examine(storage, run, thorough=request.options.repair)
    gone = [trial for trial, fault in health.damaged.items() if fault == NO_FOLDER]
    if gone and not request.options.repair:  # perhaps a copy of the tables, which is not worth days of work
        raise InputError(
            f"{storage}/results.parquet holds {count(len(gone), 'trial')} whose record is gone, such as "
            f"trials/{gone[0].path}. Restore the trials folder, or pass --repair to train them again."
        )
    asked, chosen = set(request.axes.trials), set(to_train(health, request))
    for trial, fault in list(health.damaged.items())[:NAMED]:
        advice = REPAIR if trial in asked else "A sweep that includes it, with --repair, trains it again."
        warn(f"{trial} is damaged: {fault}. {'It is trained again.' if trial in chosen else advice}")
    if len(health.damaged) > NAMED:
        warn(f"{len(health.damaged):,} trials are damaged in all. `sassy status` lists them.")
    tidy(storage, health.whole)
    return health


def to_train(health: Health, request: Request) -> list[Trial]:
    """Sound results are replaced only on request: another machine would give other numbers."""
    kept = health.whole if request.options.repair else health.epochs.keys()
    return [trial for trial in request.axes.trials if trial not in kept]


def restore(
    storage: Storage, run: Manifest, request: Request, all_code: bool, pictures: pa.Table | None = None
) -> None:
    """Store the code, backbones and examples that the run lacks."""
    for name, model in request.axes.models.items():
        if run.models[name].code and (all_code or not archive.read(storage, name)):
            archive.store(storage, name, model)
        if model.frozen and (backbone := run.models[name].backbone):
            backbones.keep(storage, backbone)
    pictures = pictures or examples(storage, run, request.axes.conditions)
    if not pictures.equals(read_table(storage, "examples")):
        write_parquet(storage, "examples.parquet", pictures)


def redraw(storage: Storage, run: Manifest, trials: list[Trial]) -> None:
    if trials:
        from sassy_ray.training import curves  # TensorBoard's import is not worth it for none

        curves.redraw(storage, run, trials)
