"""Measure the time and memory of a sweep on a table of many small, made-up images, at two sizes."""

import argparse
import os
import re
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from PIL import Image

# The program that is measured. Its backbone costs next to nothing, and is as wide as a ResNet50.
# Its diagnoses are kept in its own process, as a timm model's are, so that their memory counts.
STUDY = """
from torch import nn
from sassy_ray import Architecture, Grid, main
from sassy_ray.training import isolated
isolated.is_built_in = lambda architecture: True
wide = lambda: nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 2048))
model = Architecture("wide", perception=wide, frozen=True, image_size=16)
raise SystemExit(main(Grid([model], ["none"], [0])))
"""


class Measurement(NamedTuple):
    """A whole sweep, from an empty cache to its report."""

    seconds: float
    own_bytes: int  # the peak of the sweep's own process
    worker_bytes: int  # the peak of the largest process that it started


def write_table(folder: Path, images: int) -> None:
    """Write images of two classes, the second brighter, and a table that gives each a label and a place."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    lines = ["filename,label,place"]
    for number in range(images):
        label = number % 2
        place = number // 2 % 2
        pixels = rng.integers(0, 200, (16, 16, 3), np.uint8) + 50 * label
        Image.fromarray(pixels).save(folder / f"{number}.bmp")
        lines.append(f"{number}.bmp,{label},{place}")
    (folder / "table.csv").write_text("\n".join(lines))


def peak_bytes(process: psutil.Process) -> int:
    """Return the most resident memory that a process has had, which Linux records. It is 0 once it ends."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


def measure(images: int) -> Measurement:
    """Run a sweep on that many images."""
    with tempfile.TemporaryDirectory() as scratch:
        write_table(Path(scratch, "data"), images)
        options = [f"--data={scratch}/data", f"--out={scratch}/run", "--epochs=3"]
        environment = os.environ | {"SASSY_CACHE_DIR": f"{scratch}/cache"}
        started = time.perf_counter()
        sweep = psutil.Popen([sys.executable, "-c", STUDY, *options], env=environment, stdout=sys.stderr)
        own_bytes = worker_bytes = 0
        while sweep.poll() is None:
            own_bytes = max(own_bytes, peak_bytes(sweep))
            with suppress(psutil.NoSuchProcess):
                worker_bytes = max([worker_bytes, *map(peak_bytes, sweep.children(recursive=True))])
            time.sleep(0.25)
        if sweep.returncode:
            raise SystemExit(f"the sweep on {images:,} images failed")
        return Measurement(time.perf_counter() - started, own_bytes, worker_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[20_000, 200_000])
    for images in parser.parse_args().images:
        seconds, own_bytes, worker_bytes = measure(images)
        print(
            f"{images:,} images: {seconds:.0f} s; the sweep's own process {own_bytes / 1e9:.2f} GB, "
            f"the largest worker {worker_bytes / 1e9:.2f} GB"
        )


if __name__ == "__main__":
    main()
