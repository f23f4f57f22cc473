"""Measure how the time and private memory of preparing a dataset grow with its number of images.

The sources are hard links to a few small PNGs, each with a scene in a merged file, so the figures show the
scaling and not the cost of decoding full-size images. Each dataset is prepared in a fresh process.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from workload import GIVEN_SPLITS

from sassy_ray.data.preparation import prepare

SIXTHS = {"train": 4, "val": 1, "test": 1}  # of the images in each split, as in CLEVR-Hans3
THING = {"shape": "cube", "size": "large", "material": "metal", "color": "gray", "3d_coords": [1, 2, 0.7]}
SCENE = {"directions": {"right": [0.66, 0.75, 0], "front": [0.75, -0.66, 0]}, "objects": [THING] * 6}


def write_source(folder: Path, images: int) -> None:
    """Write a dataset in the CLEVR-Hans layout, with a scene graph for each image."""
    folder.mkdir()
    originals = [folder / f"{number}.png" for number in range(100)]
    for number, original in enumerate(originals):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (32, 48, 4), np.uint8)).save(original)
    for split, sixths in SIXTHS.items():
        (folder / split / "images").mkdir(parents=True)
        scenes = []
        for index in range(images * sixths // 6):
            name = f"CLEVR_Hans_classid_{index % 3}_{index // 3:06d}.png"
            (folder / split / "images" / name).hardlink_to(originals[index % len(originals)])
            scenes.append(SCENE | {"image_filename": name, "class_id": index % 3})
        (folder / split / f"CLEVR_HANS_scenes_{split}.json").write_text(json.dumps({"scenes": scenes}))


def measure(source: Path, size: int) -> dict[str, float]:
    """Prepare the source twice, and return each call's seconds and the peak of private memory."""
    process = psutil.Process()
    done = threading.Event()
    peak = 0

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))

    threading.Thread(target=watch, daemon=True).start()
    figures: dict[str, float] = {}
    for call in ("first", "again"):
        wall_started = time.perf_counter()
        cpu_started = time.process_time()
        prepare(source, [size], splitting=GIVEN_SPLITS)
        figures[f"{call}_wall_s"] = time.perf_counter() - wall_started
        figures[f"{call}_cpu_s"] = time.process_time() - cpu_started
    done.set()
    return figures | {"peak_private_mb": peak / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[13_500, 135_000])
    parser.add_argument("--size", type=int, default=128, help="at 128, 135,000 images need 7 GB in TMPDIR")
    options = parser.parse_args()
    for images in options.images:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["SASSY_CACHE_DIR"] = f"{scratch}/cache"
            write_source(Path(scratch, "source"), images)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                figures = pool.apply(measure, (Path(scratch, "source"), options.size))
        rounded = {name: round(value, 2) for name, value in figures.items()}
        print(json.dumps({"images": images, **rounded}), flush=True)


if __name__ == "__main__":
    main()
