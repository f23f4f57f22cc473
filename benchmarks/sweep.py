"""Time a real sweep on a local Ray: what it adds to its trials, and the memory of all its processes.

Other options go to `sassy sweep`. To leave out the preparation and the bank, have them in the cache already.
"""

import argparse
import json
import os
import sys
import time
from contextlib import suppress

import psutil

from sassy_ray.runs.opening import find_run
from sassy_ray.runs.records import read_records
from sassy_ray.study.trial import Trial

MEMORY_INTERVAL = 3  # seconds between measurements, each of which takes about 0.1 s of a core


def epoch_seconds(out: str) -> dict[Trial, float]:
    """Return the time that each finished trial spent in its epochs."""
    run = find_run(out)
    if run is None:
        return {}
    seconds = {}
    for trial, record in read_records(run.storage, run.manifest.trials):
        seconds[trial] = sum(epoch["seconds"] for epoch in record.history)
    return seconds


def memory(sweep: psutil.Process) -> int:
    """Return the bytes that a sweep's processes hold, counting a shared page once. Linux only."""
    total = 0
    with suppress(psutil.Error):
        for process in [sweep, *sweep.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def peak_memory(sweep: psutil.Popen) -> int:
    """Wait for a sweep to end, and return the most bytes that it held."""
    peak = 0
    while sweep.poll() is None:
        peak = max(peak, memory(sweep))
        with suppress(psutil.TimeoutExpired):
            sweep.wait(MEMORY_INTERVAL)
    return peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workers", type=int, default=2, help="trials at once (default: 2)")
    parser.add_argument("--out", required=True, help="the run; only trials that this sweep finishes count")
    parser.add_argument("--memory", action="store_true", help="also find the peak memory, which slows trials")
    options, rest = parser.parse_known_args()

    before = epoch_seconds(options.out)
    started = time.monotonic()
    sweep = psutil.Popen(
        [sys.executable, "-m", "sassy_ray", "sweep", "--address", "local", "--out", options.out, *rest],
        env=os.environ | {"RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": options.workers})},
        stdout=sys.stderr,
    )
    peak = peak_memory(sweep) if options.memory else 0
    sweep.wait()
    wall = time.monotonic() - started

    new = [seconds for trial, seconds in epoch_seconds(options.out).items() if trial not in before]
    figures = {"trials": len(new), "wall_seconds": wall, "epoch_seconds": sum(new)}
    if options.memory:
        figures["peak_gb"] = peak / 1e9
    # Start-up, logs, checkpoints, the report, and any worker that idles at the end.
    figures["overhead"] = wall * options.workers / sum(new) - 1 if new else float("nan")
    print(json.dumps(figures, indent=2))
    return sweep.returncode


if __name__ == "__main__":
    raise SystemExit(main())
