"""`sassy status`"""

import argparse
import json
from collections import Counter

from sassy_ray.common.terminal import count, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the run's folder or URI")
    parser.add_argument("--json", action="store_true", help="print a JSON list with an object per trial")


def run(options: argparse.Namespace) -> int:
    from sassy_ray.runs.lease import holders
    from sassy_ray.runs.opening import require_manifest
    from sassy_ray.runs.searches import FOLDER, SCORE
    from sassy_ray.runs.status import STATES, trial_statuses
    from sassy_ray.runs.storage import Storage

    storage = Storage(options.folder)
    manifest = require_manifest(storage)
    statuses = trial_statuses(storage, manifest)
    if options.json:
        print(json.dumps([trial._asdict() | each._asdict() for trial, each in statuses.items()], indent=1))
        return 0
    width = max(len(str(trial)) for trial in statuses)
    for trial, (state, epoch, cause) in statuses.items():
        epochs = f"epoch {epoch}/{manifest.models[trial.model].training.epochs}"
        epochs = (
            epochs.partition("/")[0] if manifest.models[trial.model].method else epochs
        )  # it may have stages
        show(f"{trial!s:{width}}  {state:7}  {epochs}  {cause}".rstrip())
    counts = Counter(status.state for status in statuses.values())
    print("\n" + ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state]) + ".")
    if manifest.search:
        scored = sum(name.endswith(SCORE) for name in storage.files(FOLDER))
        more = f", and {count(scored, 'trial')} of the others" * bool(scored)
        print(f"Searches of {manifest.search} draws: {len(manifest.tunings)} finished{more}.")
    if live := [holder for holder in holders(storage).values() if holder.seems_alive()]:
        show(f"A sweep is at work on {live[0].host} (process {live[0].pid}).")
    elif counts["done"] < len(statuses):
        repair = " With --repair, it also trains the damaged trials again." * bool(counts["damaged"])
        print(f"No sweep is at work. Run the sweep's command again to continue.{repair}")
    return 0
