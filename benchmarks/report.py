"""Time `sassy report` on a simulated run of the paper's size: 50 epochs, 2,250 val and 2,250 test images."""

import argparse
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path


def simulate(folder: Path, seeds: int) -> int:
    """Write a run of made-up results, and return its number of trials."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    fake_runs = import_module("fake_runs")
    strengths = ("@0.1", "@0.2", "", "@0.5", "@0.7", "@0.9")
    complications = ["confounder"]
    for name in ("noise", "skew", "small", "mislabel"):
        complications += [name + strength for strength in strengths]
    plan = fake_runs.plan(
        complications=complications, seeds=range(seeds), epochs=50, counts=(9000, 2250, 2250)
    )
    print(f"Simulating {len(plan.trials):,} trials", file=sys.stderr)
    fake_runs.write_run(folder, plan)
    return len(plan.trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="100 trials each (default: %(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trials = simulate(Path(folder), options.seeds)
        started = time.perf_counter()
        command = [sys.executable, "-m", "sassy_ray", "report", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        wall = time.perf_counter() - started
        size = Path(folder, "report.html").stat().st_size
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{trials:,} trials: {wall:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU, "
        f"{used.ru_maxrss / 1e6:.2f} GB, report.html {size / 1e6:.1f} MB "
        f"({platform.machine()}, {os.cpu_count()} cores)"
    )


if __name__ == "__main__":
    main()
