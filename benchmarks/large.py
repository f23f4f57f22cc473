"""Measure the time and memory of a sweep on a table of many small, made-up images, at two sizes."""

import argparse
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

# The program that is measured.
STUDY = """
from torch import nn
from sassy_ray import Architecture, Grid, main
wide = lambda: nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 2048))  # as a ResNet50 is
model = Architecture("wide", perception=wide, frozen=True, image_size=16)
raise SystemExit(main(Grid([model], ["none"], [0])))
"""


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


def peak_memory(sweep: psutil.Popen) -> dict[str, int]:
    """Wait for a sweep, and return the bytes of its largest trial and of its largest other process."""
    peaks = {"trial": 0, "other": 0}
    while sweep.poll() is None:
        with suppress(psutil.Error):  # a process may end at any moment
            for process in (sweep, *sweep.children(recursive=True)):
                title = " ".join([process.name(), *process.cmdline()[:1]])
                kind = "trial" if "Trainable" in title else "other"
                peaks[kind] = max(peaks[kind], process.memory_info().rss)
        time.sleep(0.5)
    return peaks


def measure(images: int, scratch: Path) -> str:
    """Run a sweep on that many images, and return a line with its time and memory."""
    write_table(scratch / "data", images)
    command = [sys.executable, "-c", STUDY, f"--data={scratch}/data", f"--out={scratch}/run", "--epochs=3"]
    environment = os.environ | {"SASSY_CACHE_DIR": f"{scratch}/cache"}
    started = time.perf_counter()
    sweep = psutil.Popen(command, env=environment, stdout=sys.stderr)
    peaks = peak_memory(sweep)
    seconds = time.perf_counter() - started
    sizes = ", ".join(f"{kind} {peak / 1e9:.1f} GB" for kind, peak in peaks.items())
    return f"{images:,} images: exit {sweep.returncode} in {seconds:.0f} s; largest process: {sizes}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[50_000, 200_000])
    for images in parser.parse_args().images:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(images, Path(scratch)))


if __name__ == "__main__":
    main()
