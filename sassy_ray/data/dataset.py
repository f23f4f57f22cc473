"""A dataset decoded once into the cache, under a digest of its content, for trials to share by memory map."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from sassy_ray import terminal
from sassy_ray.cache import atomic, cache_dir, digest
from sassy_ray.data.download import download, downloaded_sha256, is_downloaded, location
from sassy_ray.data.files import read_bytes
from sassy_ray.data.fingerprint import fingerprint
from sassy_ray.data.images import MAX_SIZE, in_threads, stream_images
from sassy_ray.data.layout import SPLITS, find_layout, local_path
from sassy_ray.data.reader import Catalogue, Entry, catalogue
from sassy_ray.data.storage import require_room, writing
from sassy_ray.errors import InputError
from sassy_ray.objects import FEATURES, SLOTS
from sassy_ray.scenes.rules import CLEVR_HANS3, confounder_flags
from sassy_ray.sources import DATASETS

__all__ = ["SPLITS", "Dataset", "Split", "peek", "prepare"]

FOLDER = "datasets-1"  # renumber when the same source would give other rows or pixels
PUBLISHED_COUNTS = {"clevr-hans3": (9000, 2250, 2250), "clevr-hans7": (21000, 5250, 5250)}
BOOKKEEPING = ("image_filename", "image_index", "class_id", "split", "info")  # not part of a scene graph
STALE_AFTER = 3600  # seconds without a write, after which a partial file has no writer


@dataclass(frozen=True, eq=False)
class Split:
    names: Sequence[str]
    labels: np.ndarray  # int64 (n,)
    tables: np.ndarray | None  # float32 (n, 10, 19); None if any image has no scene graph
    confounder_holds: np.ndarray  # int8 (n,): 1, 0, or -1 where unknown


@dataclass(frozen=True)
class Dataset:
    """A prepared dataset. It holds no path, so it works on any node whose cache has its files."""

    name: str
    digest: str
    classes: int
    counts: dict[str, int]
    rendered: bool  # made by `sassy render`
    archive_sha256: str | None = None  # of a download

    def __hash__(self) -> int:
        return hash(self.digest)

    def images(self, split: str, size: int) -> np.ndarray:
        """A read-only memory map, uint8 (n, size, size, 3)."""
        return _load(_cache_file(self, split, size))

    def split(self, split: str) -> Split:
        rows = _load(_cache_file(self, split, None))
        tables = np.array(rows["table"]) if "table" in (rows.dtype.names or ()) else None
        return Split(rows["name"].tolist(), np.array(rows["label"]), tables, np.array(rows["holds"]))

    def files(self, size: int | None) -> list[Path]:
        """The cache files that `split` reads and, given a size, those that `images` reads."""
        return [_cache_file(self, split, each) for each in dict.fromkeys([None, size]) for split in SPLITS]


def peek(source: str | Path) -> Dataset | None:
    """The dataset if it is prepared, at any size, and unchanged. Downloads, decodes and writes nothing."""
    remote = DATASETS[str(source)] if source in DATASETS else None
    if remote and not is_downloaded(remote):
        return None
    path = location(remote) if remote else local_path(source)
    dataset = _recall(path, fingerprint(path).value)
    return dataset and _named(dataset, source, path)


def prepare(source: str | Path, sizes: Iterable[int]) -> Dataset:
    """Check a folder, a zip file or a named download, and cache its rows and its images at each size."""
    sizes = sorted(set(sizes))
    if not all(1 <= size <= MAX_SIZE for size in sizes):
        raise InputError(f"images cannot be resized to {sizes}. Choose sizes from 1 to {MAX_SIZE}.")
    path = download(DATASETS[str(source)]) if source in DATASETS else local_path(source)
    state = fingerprint(path)
    dataset = _recall(path, state.value)
    if not dataset or _absent(dataset, sizes):
        state.settle()
        _remove_stale_partials()
        with catalogue(find_layout(path), SPLITS) as rows:
            dataset = _identify(rows, path)
            with writing(_folder(dataset)), ExitStack() as unfinished:
                _write(dataset, rows, _absent(dataset, sizes), unfinished)
                if fingerprint(path) != state:  # else new pixels could be filed under the old digest
                    raise InputError(f"{path} changed while it was being read. Run the command again.")
        _remember(path, state.value, dataset)
    return _named(dataset, source, path)


def _named(dataset: Dataset, source: str | Path, path: Path) -> Dataset:
    if source not in DATASETS:
        return replace(dataset, name=(path.resolve() if path.name == ".." else path).name)
    name, counts = str(source), tuple(dataset.counts[split] for split in SPLITS)
    if counts != PUBLISHED_COUNTS.get(name, counts):
        raise InputError(
            f"{path} holds {counts} train, val and test images, and {name} has {PUBLISHED_COUNTS[name]}. "
            "Delete it to download it again, or pass its path to --data to use it as it is."
        )
    return replace(dataset, name=name, archive_sha256=downloaded_sha256(DATASETS[name]))


# What a source holds


def _identify(rows: Catalogue, path: Path) -> Dataset:
    classes = _count_classes(rows, path)
    content, rendered = hashlib.sha256(), False
    with terminal.progress(f"Checking {path.name}", sum(rows.counts.values())) as advance:
        for split in SPLITS:
            for entry, image in in_threads(_image_digest, rows.entries(split)):
                graph = {key: value for key, value in (entry.scene or {}).items() if key not in BOOKKEEPING}
                content.update(digest(split, entry.name, entry.label, image, graph).encode())
                rendered |= "confounder_holds" in graph
                advance(1)
    return Dataset(path.name, content.hexdigest(), classes, dict(rows.counts), rendered)


def _image_digest(entry: Entry) -> str:
    return hashlib.sha256(read_bytes(entry.file)).hexdigest()


def _count_classes(rows: Catalogue, path: Path) -> int:
    labels = {split: rows.labels(split) for split in SPLITS}
    classes = max(map(max, labels.values())) + 1
    if classes == 1:
        raise InputError(f"every image in {path} is of class 0. A study needs two classes or more.")
    for split in SPLITS:
        if absent := set(range(classes)) - labels[split]:
            fault = f"{rows.layout.tree.file(rows.layout.folder(split))} has no image of class {min(absent)}"
            if split == "train":
                raise InputError(
                    f"{fault}, and the dataset's labels go up to {classes - 1}. "
                    "Add training images of that class, or number the classes from 0 without gaps."
                )
            terminal.warn(f"{fault}, so {split} accuracy says nothing about that class.")
    return classes


# The cache's files


def _folder(dataset: Dataset) -> Path:
    return cache_dir() / FOLDER / dataset.digest


def _cache_file(dataset: Dataset, split: str, size: int | None) -> Path:
    return _folder(dataset) / (f"{split}-rows.npy" if size is None else f"{split}-images-{size}.npy")


def _load(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is missing or damaged. Run the command again to prepare it.") from error


def _absent(dataset: Dataset, sizes: Sequence[int]) -> list[int | None]:
    """The sizes that are not all there; None stands for the rows."""
    absent: list[int | None] = []
    for size in (None, *sizes):
        try:
            for split in SPLITS:
                _load(_cache_file(dataset, split, size))
        except InputError:
            absent.append(size)
    return absent


def _write(dataset: Dataset, rows: Catalogue, absent: list[int | None], unfinished: ExitStack) -> None:
    """Write scratch files, which take their names when `unfinished` closes without an error."""

    def start(split: str, size: int | None, dtype: np.dtype, shape: tuple[int, ...]) -> IO[bytes]:
        path = _cache_file(dataset, split, size)
        return unfinished.enter_context(_array_file(path, dtype, (dataset.counts[split], *shape)))

    sizes, total = [size for size in absent if size], sum(dataset.counts.values())
    require_room(_folder(dataset), total * sum(3 * size**2 for size in sizes))
    if None in absent:
        for split in SPLITS:
            dtype, records = _records(rows, split)
            start(split, None, dtype, ()).writelines(records)
    if sizes:
        files = {s: [start(s, size, np.dtype("u1"), (size, size, 3)) for size in sizes] for s in SPLITS}
        targets = (files[split] for split in SPLITS for _ in range(dataset.counts[split]))
        images = stream_images((file for split in SPLITS for file in rows.files(split)), sizes)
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


def _records(rows: Catalogue, split: str) -> tuple[np.dtype, Iterator[bytes]]:
    """A split's names, labels, flags and tables, as the records of a structured array."""
    width, tables, scenes, strays = 1, True, 0, 0
    stray: list[dict[str, Any]] = []
    for entry in rows.entries(split):
        width, tables = max(width, len(entry.name)), tables and entry.table is not None
        scenes += bool(entry.scene)
        if entry.scene and _breaks_rules(_labelled_scene(entry)):
            strays, stray, name = strays + 1, [_labelled_scene(entry)], entry.name
    if 0 < strays <= scenes / 5:  # many more, and this is some other dataset
        terminal.warn(
            f"{split} follows CLEVR-Hans3's rules but for {terminal.count(strays, 'scene')}, such as {name}, "
            "so results will not say where its confounders hold."
        )
    fields = [("name", f"<U{width}"), ("label", "<i8"), ("holds", "i1"), ("table", "<f4", (SLOTS, FEATURES))]
    dtype = np.dtype(fields if tables else fields[:-1])

    def record(entry: Entry) -> bytes:
        # One stray scene voids the rules for its whole split, so it stands in for the rest of the split.
        flag = confounder_flags([_labelled_scene(entry), *stray])[0] if entry.scene else None
        values = (entry.name, entry.label, flag if flag in (True, False) else -1, entry.table)
        return np.array(values if tables else values[:-1], dtype).tobytes()

    return dtype, map(record, rows.entries(split))


def _labelled_scene(entry: Entry) -> dict[str, Any]:
    return (entry.scene or {}) | {"class_id": entry.label}


def _breaks_rules(scene: dict[str, Any]) -> bool:
    rule = dict(enumerate(CLEVR_HANS3.classes)).get(scene["class_id"])
    return "confounder_holds" not in scene and not (rule and rule.met_by(scene["objects"]))


def _remove_stale_partials() -> None:
    """Remove what kills left of datasets that were never prepared again."""
    with suppress(OSError):
        for leftover in (cache_dir() / FOLDER).glob("*/.*.partial*"):
            if time.time() - leftover.stat().st_mtime > STALE_AFTER:
                leftover.unlink()


# The memo, which says what a source held when it had a given fingerprint


def _memo(path: Path) -> Path:
    return cache_dir() / FOLDER / "sources" / f"{digest(str(path))}.json"


def _remember(path: Path, state: str, dataset: Dataset) -> None:
    with writing(_memo(path).parent), atomic(_memo(path)) as scratch:
        scratch.write_text(json.dumps({state: vars(dataset)}))


def _recall(path: Path, state: str) -> Dataset | None:
    try:
        dataset = Dataset(**json.loads(_memo(path).read_text())[state])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return None if _absent(dataset, []) else dataset
