"""Writes a dataset's rows and decoded images into the cache, in constant memory."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from sassy_ray.clevr.scenes.objects import FEATURES, SLOTS
from sassy_ray.clevr.scenes.rules import CLEVR_HANS7, Rules, confounder_flag, is_stray, published_rules
from sassy_ray.common import terminal
from sassy_ray.common.cache import atomic, require_room
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.images import stream_images
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import Listing
from sassy_ray.data.reader import Entry


def write_arrays(dataset: Dataset, rows: Listing, absent: list[int | None], unfinished: ExitStack) -> None:
    """Write scratch files, which take their names when `unfinished` closes without an error."""

    def start(split: str, size: int | None, dtype: np.dtype, shape: tuple[int, ...]) -> IO[bytes]:
        path = dataset.file(split, size)
        return unfinished.enter_context(_array_file(path, dtype, (dataset.counts[split], *shape)))

    sizes, total = [size for size in absent if size], sum(dataset.counts.values())

    def smaller(free: int) -> str:
        size = math.isqrt(int(0.9 * free) // (3 * total)) // 16 * 16
        return f" Or pass --image-size {size}, which would fit." * bool(size)

    require_room(dataset.folder.parent, total * sum(3 * size**2 for size in sizes), smaller)
    if None in absent:
        for split in SPLITS:
            dtype, records = _records(rows, split, published_rules(dataset.classes))
            start(split, None, dtype, ()).writelines(records)
    if sizes:
        files = {s: [start(s, size, np.dtype("u1"), (size, size, 3)) for size in sizes] for s in SPLITS}
        targets = (files[split] for split in SPLITS for _ in range(dataset.counts[split]))
        images = stream_images((entry.file for split in SPLITS for entry in rows.entries(split)), sizes)
        with terminal.progress(f"Preparing {total:,} images", total) as advance:
            for target, resized in zip(targets, images, strict=True):
                for file, pixels in zip(target, resized, strict=True):
                    file.write(pixels.data)
                advance(1)


@contextmanager
def _array_file(path: Path, dtype: np.dtype, shape: tuple[int, ...]) -> Iterator[IO[bytes]]:
    """An .npy file to append rows to. Writing through a memory map would meet a full disk as SIGBUS."""
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        yield file


def _records(rows: Listing, split: str, rules: Rules) -> tuple[np.dtype, Iterator[bytes]]:
    """A split's names, labels, flags and tables, as the records of a structured array."""
    width, tables, scenes, strays = 1, True, 0, 0
    for entry in rows.entries(split):
        width, tables = max(width, len(entry.name)), tables and entry.table is not None
        scenes += bool(entry.scene)
        if entry.scene and is_stray(_labelled_scene(entry), rules):
            strays, name = strays + 1, entry.name
    if 0 < strays <= scenes / 5:  # many more, and this is some other dataset
        terminal.warn(
            f"{split} follows CLEVR-Hans{7 if rules is CLEVR_HANS7 else 3}'s rules but for "
            f"{terminal.count(strays, 'scene')}, such as {name}, "
            "so results will not say where its confounders hold."
        )
    fields = [("name", f"<U{width}"), ("label", "<i8"), ("holds", "i1")]
    more: list[tuple] = [("table", "<f4", (SLOTS, FEATURES))] * tables + [("group", "<i8")] * bool(
        rows.group_values
    )
    more += [("truth", "<i8")] * bool(rows.columns and rows.columns.true_label)
    dtype = np.dtype(fields + more)

    def record(entry: Entry) -> bytes:
        flag = confounder_flag(_labelled_scene(entry), strays > 0, rules) if entry.scene else None
        values = (entry.name, entry.label, flag if flag in (True, False) else -1)
        return np.array((*values, *(getattr(entry, name) for name, *_ in more)), dtype).tobytes()

    return dtype, map(record, rows.entries(split))


def _labelled_scene(entry: Entry) -> dict[str, Any]:
    return (entry.scene or {}) | {"class_id": entry.label}
