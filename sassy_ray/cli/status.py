"""`sassy status`: where each trial of a run stands."""

from __future__ import annotations

import argparse
import json
from collections import Counter
from typing import TYPE_CHECKING

from sassy_ray.common.terminal import count, show

if TYPE_CHECKING:
    from sassy_ray.runs.manifest import Manifest
    from sassy_ray.runs.status import Status
    from sassy_ray.runs.storage import Storage
    from sassy_ray.study.trial import Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("folder", metavar="RUN", help="the run's folder or URI")
    parser.add_argument("--json", action="store_true", help="print a JSON list with an object per trial")


def run(options: argparse.Namespace) -> int:
    """Print each trial's status, and then a summary with what to do next."""
    from sassy_ray.runs.opening import open_run
    from sassy_ray.runs.status import STATES, trial_statuses

    storage, manifest = open_run(options.folder)
    statuses = trial_statuses(storage, manifest)
    if options.json:
        print(
            json.dumps([trial.as_dict() | status._asdict() for trial, status in statuses.items()], indent=1)
        )
        return 0

    _print_trials(manifest, statuses)
    counts = Counter(status.state for status in statuses.values())
    summary = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
    print(f"\n{summary}.")
    if manifest.settings.search:
        _print_searches(storage, manifest)
    _print_next_step(storage, counts)
    return 0


def _print_trials(manifest: Manifest, statuses: dict[Trial, Status]) -> None:
    width = max(len(str(trial)) for trial in statuses)
    for trial, status in statuses.items():
        model = manifest.models[trial.model]
        progress = f"epoch {status.epoch}"
        if not model.method:  # a method may train in several stages, and so for more epochs
            progress += f"/{model.training.epochs}"
        show(f"{trial!s:{width}}  {status.state:7}  {progress}  {status.cause}".rstrip())


def _print_searches(storage: Storage, manifest: Manifest) -> None:
    from sassy_ray.runs.searches import FOLDER, SCORE

    progress = f"{len(manifest.searches)} finished"
    scored = sum(name.endswith(SCORE) for name in storage.files(FOLDER))
    if scored:
        progress += f", and {count(scored, 'trial')} of the others"
    size = f"{manifest.settings.search} samples"
    if manifest.settings.folds:
        size += f" in each of {manifest.settings.folds} folds"
    print(f"Searches of {size}: {progress}.")


def _print_next_step(storage: Storage, counts: Counter[str]) -> None:
    from sassy_ray.runs.lease import live_holders

    sweeps = live_holders(storage)
    if sweeps:
        show(f"A sweep is at work on {sweeps[0].host} (process {sweeps[0].pid}).")
    elif counts["done"] < counts.total():
        advice = "No sweep is at work. Run the sweep's command again to continue."
        if counts["damaged"]:
            advice += " With --repair, it also trains the damaged trials again."
        print(advice)
