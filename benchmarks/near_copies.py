"""Measure both errors of the search for near copies, on a folder or a zip of images.

It plants altered copies of some of the images, and counts those that are missed. It also counts the clusters
among the images as they are, and can draw them, so that you can see whether any joins distinct images.
"""

import argparse
import io
import time
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from sassy_ray.data.copies import SIDE, find_copies
from sassy_ray.data.layout import IMAGE_SUFFIXES

PLANTED = 50  # copies of each kind
DRAWN = 96  # pairs


def saved(image: Image.Image, kind: str, **settings: int) -> Image.Image:
    content = io.BytesIO()
    image.save(content, kind, **settings)
    return Image.open(content).convert("RGB")


def shifted(image: Image.Image, share: float) -> Image.Image:
    """Move the picture right and half as far down, and leave black where it was."""
    moved = Image.new("RGB", image.size)
    moved.paste(image, (max(1, round(share * image.width)), round(share * image.height / 2)))
    return moved


def cropped(image: Image.Image, share: float) -> Image.Image:
    return image.crop((round(share * image.width), round(share * image.height), image.width, image.height))


ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG, quality 75": partial(saved, kind="JPEG", quality=75),
    "JPEG, quality 30": partial(saved, kind="JPEG", quality=30),
    "WebP": partial(saved, kind="WEBP"),
    "GIF": partial(saved, kind="GIF"),
    "half the size": lambda image: image.reduce(2),
    "shifted by 2%": partial(shifted, share=0.02),
    "shifted by 5%": partial(shifted, share=0.05),
    "cropped by 4%": partial(cropped, share=0.04),
}


def read_images(source: Path) -> Iterator[Image.Image]:
    if source.is_dir():
        for file in sorted(source.rglob("*")):
            if file.name.lower().endswith(IMAGE_SUFFIXES):
                yield Image.open(file)
        return
    with zipfile.ZipFile(source) as archive:
        for name in sorted(archive.namelist()):
            if name.lower().endswith(IMAGE_SUFFIXES):
                yield Image.open(io.BytesIO(archive.read(name)))


def thumbnail(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def draw(thumbnails: np.ndarray, clusters: np.ndarray, file: Path) -> None:
    """Draw each joined image beside the first of its cluster."""
    joined = np.flatnonzero(clusters != np.arange(len(clusters)))[:DRAWN]
    columns = 8
    width = 2 * SIDE + 8
    sheet = Image.new("RGB", (columns * width, (len(joined) // columns + 1) * (SIDE + 4)), "white")
    for number, index in enumerate(joined):
        row, column = divmod(number, columns)
        pair = np.hstack([thumbnails[clusters[index]], thumbnails[index]])
        sheet.paste(Image.fromarray(pair), (column * width, row * (SIDE + 4)))
    sheet.save(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--draw", type=Path, metavar="FILE", help="draw what is joined")
    arguments = parser.parse_args()

    count = sum(1 for _ in read_images(arguments.source))
    rng = np.random.default_rng(0)
    chosen = {kind: set(rng.choice(count, min(PLANTED, count), replace=False)) for kind in ALTERATIONS}
    originals = []
    planted = []
    for index, opened in enumerate(read_images(arguments.source)):
        image = opened.convert("RGB")
        originals.append(thumbnail(image))
        for kind, alter in ALTERATIONS.items():
            if index in chosen[kind]:
                planted.append((kind, index, thumbnail(alter(image))))

    started = time.perf_counter()
    clusters = find_copies(np.stack(originals))
    seconds = time.perf_counter() - started
    joined = count - len(np.unique(clusters))
    print(f"{count:,} images in {seconds:.1f} s: {joined:,} are joined to an earlier one.")
    if arguments.draw:
        draw(np.stack(originals), clusters, arguments.draw)

    clusters = find_copies(np.stack(originals + [pixels for _, _, pixels in planted]))
    missed = dict.fromkeys(ALTERATIONS, 0)
    for number, (kind, index, _) in enumerate(planted):
        if clusters[count + number] != clusters[index]:
            missed[kind] += 1
    for kind in ALTERATIONS:
        print(f"{kind}: {missed[kind]} of {len(chosen[kind])} planted copies are missed.")


if __name__ == "__main__":
    main()
