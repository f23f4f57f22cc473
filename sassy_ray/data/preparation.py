"""From a folder, an archive or a download to a checked dataset in the cache, decoded only once."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from sassy_ray.common import terminal
from sassy_ray.common.cache import atomic, cache_dir, digest, writing
from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data.arrays import write_arrays
from sassy_ray.data.dataset import FOLDER, Columns, Dataset
from sassy_ray.data.download import download, downloaded_sha256, is_downloaded, location
from sassy_ray.data.file_state import Fingerprint, fingerprint
from sassy_ray.data.files import refuse_dangling_links
from sassy_ray.data.images import MAX_SIZE
from sassy_ray.data.layout import SPLITS, find_layout, local_path
from sassy_ray.data.listing import Listing
from sassy_ray.data.reader import catalogue
from sassy_ray.data.sources import DATASETS, PUBLISHED_COUNTS
from sassy_ray.data.tables.files import SUFFIXES, find_tables, has_labelled_folders

BOOKKEEPING = ("image_filename", "image_index", "class_id", "split", "info")  # not part of a scene graph
STALE_AFTER = 3600  # seconds without a write, after which a partial file has no writer
UNSAID = Columns()


class _Source:
    """A table if the path has one, or else folders."""

    def __init__(self, path: Path, columns: Columns) -> None:
        self.path, self.table = path, None
        tree, tables = find_tables(path)
        if tables and (columns != UNSAID or not has_labelled_folders(path)):
            from sassy_ray.data.tables.rows import read_tables  # pandas takes a while to import

            self.table = read_tables(tree, tables, columns)
        self.unread = [] if self.table else list(tables)
        if not self.table and (columns != UNSAID or path.suffix.lower() in SUFFIXES):
            raise InputError(
                f"{path} has no table with a column of images, which --label and --group refer to. "
                "Give it one "
                "named filename, or name another with --image-column, or leave those options out."
            )

    def state(self) -> Fingerprint:
        """Of all that it is read from. A table has been read already, so its rows stand for it."""
        if table := self.table:
            entries = [entry for pool in table.pools.values() for entry in pool()]
            files = fingerprint(
                [entry.file for entry in entries] if self.path.suffix.lower() != ".zip" else [self.path]
            )
            rows = [(entry.name, str(entry.file), entry.label, entry.group, entry.truth) for entry in entries]
            sizes = {split: sum(1 for _ in pool()) for split, pool in table.pools.items()}
            words = table.class_names, table.class_folders, table.group_values, table.notes
            return files._replace(value=digest(files.value, rows, sizes, words, repr(table.columns)))
        if not self.path.is_dir():
            return fingerprint([self.path])
        layout = find_layout(self.path, may_lack_splits=True)
        for split in layout.splits:
            refuse_dangling_links(layout.tree, layout.images_folder(split))
        return fingerprint(self.path / name for split in layout.splits for _, name in layout.files(split))

    @contextmanager
    def listed(self) -> Iterator[Listing]:
        if self.table:
            yield replace(self.table, pools=dict(self.table.pools), notes=list(self.table.notes))
            return
        layout = find_layout(self.path, may_lack_splits=True)
        layout.folder("train")
        with catalogue(layout, layout.splits) as rows:
            names = {number: name for name, number in rows.class_numbers.items()}
            yield Listing(
                {split: partial(rows.entries, split) for split in layout.splits},
                [names.get(label, str(label)) for label in range(max(names, default=-1) + 1)],
                is_rendered=all(map(rows.is_rendered, layout.splits)),
            )


def peek(source: str | Path, columns: Columns = UNSAID) -> Dataset | None:
    """The dataset if it is prepared, at any size, and unchanged. Downloads, decodes and writes nothing."""
    remote = DATASETS[str(source)] if source in DATASETS else None
    if remote and not is_downloaded(remote):
        return None
    path = location(remote) if remote else local_path(source)
    dataset = _recall(path, _Source(path, columns).state().value)
    return dataset and _named(dataset, source, path)


def identify(source: str | Path, columns: Columns = UNSAID) -> Dataset:
    """What `prepare` would give, from reading a local source. Decodes and writes nothing."""
    with _Source(path := local_path(source), columns).listed() as rows:
        return _named(_identify(rows, path), source, path)


def prepare(source: str | Path, sizes: Iterable[int], columns: Columns = UNSAID) -> Dataset:
    """Check a folder, a zip file, a table or a named download, and cache its rows and images at each size."""
    sizes = sorted(set(sizes))
    if not all(1 <= size <= MAX_SIZE for size in sizes):
        raise InputError(f"images cannot be resized to {sizes}. Choose sizes from 1 to {MAX_SIZE}.")
    path = download(DATASETS[str(source)]) if source in DATASETS else local_path(source)
    state = (found := _Source(path, columns)).state()
    if found.unread:
        terminal.warn(
            f"the labels of {path} come from its folders, and not from {first_few(found.unread)}. "
            "Pass --label if a table of images should give them."
        )
    dataset = _recall(path, state.value)
    if not dataset or dataset.absent(sizes):
        state.settle()
        _remove_stale_partials()
        with found.listed() as rows:
            dataset = _identify(rows, path)
            with writing(dataset.file("train", 1).parent), ExitStack() as unfinished:
                write_arrays(dataset, rows, dataset.absent(sizes), unfinished)
                if found.state() != state:  # else new pixels could be filed under the old digest
                    raise InputError(f"{path} changed while it was being read. Run the command again.")
        _remember(path, state.value, dataset)
    return _named(dataset, source, path)


def _named(dataset: Dataset, source: str | Path, path: Path) -> Dataset:
    if source not in DATASETS:
        path = path.resolve() if ".." in path.parts[-2:] else path
        return replace(dataset, name=f"{path.parent.name}/" * (path.suffix.lower() in SUFFIXES) + path.name)
    name, counts = str(source), tuple(dataset.counts[split] for split in SPLITS)
    if counts != PUBLISHED_COUNTS.get(name, counts):
        raise InputError(
            f"{path} holds {counts} train, val and test images, and {name} has {PUBLISHED_COUNTS[name]}. "
            "Delete it to download it again, or pass its path to --data to use it as it is."
        )
    return replace(dataset, name=name, archive_sha256=downloaded_sha256(DATASETS[name]))


def _identify(rows: Listing, path: Path) -> Dataset:
    was_split = len(rows.pools) == len(SPLITS)
    rows.complete(f"Checking {path.name}")
    content, pixels, test, labels = hashlib.sha256(), hashlib.sha256(), hashlib.sha256(), dict[str, set]()
    for split in SPLITS:
        labels[split] = present = set()
        for entry, image in zip(rows.entries(split), rows.contents[split], strict=True):
            graph = {key: value for key, value in (entry.scene or {}).items() if key not in BOOKKEEPING}
            content.update(digest(split, entry.name, entry.label, image.hex(), graph).encode())
            present.add(entry.label)
            if rows.columns:
                named = rows.class_names[entry.label or 0], rows.group_values[entry.group : entry.group + 1]
                content.update(digest(named, entry.truth, bool(rows.columns.true_label)).encode())
                pixels.update(split.encode() + image)
                test.update(digest(image.hex(), named).encode() * (split == "test"))
    counts = {split: len(rows.contents[split]) for split in SPLITS}
    classes = max(max(each, default=0) for each in labels.values()) + 1
    names = rows.class_folders or rows.class_names
    dataset = Dataset(path.name, content.hexdigest(), classes, counts, rows.is_rendered, None, names)
    _check_classes(dataset, labels, path)
    if rows.columns:
        dataset = replace(dataset, group_values=rows.group_values, columns=rows.columns, notes=rows.notes)
        return replace(dataset, pixels=pixels.hexdigest(), test_digest=test.hexdigest())
    for note in rows.notes if was_split else ():  # such a run stays in format 1, which has no room for notes
        terminal.warn(note)
    return dataset if was_split else replace(dataset, notes=rows.notes)


def _check_classes(dataset: Dataset, labels: dict[str, set], path: Path) -> None:
    if dataset.classes == 1:
        raise InputError(
            f"every image in {path} is of class {dataset.class_name(0)}. A study needs two classes or more."
        )
    for split in SPLITS:
        if not dataset.counts[split]:
            raise InputError(f"{path} has too few images of each class to make a {split} split. Add more.")
        if absent := sorted(set(range(dataset.classes)) - labels[split]):
            fault = (
                f"{path}: {split} has no image of class {first_few(list(map(dataset.class_name, absent)))}"
            )
            if split != "train":
                terminal.warn(f"{fault}, so {split} accuracy says nothing about that class.")
            elif dataset.class_names:
                raise InputError(f"{fault}. Add training images of that class, or correct its name.")
            else:
                raise InputError(
                    f"{fault}, and the dataset's labels go up to {dataset.classes - 1}. "
                    "Add training images of that class, or number the classes from 0 without gaps."
                )


def _remove_stale_partials() -> None:
    """Remove what kills left of datasets that were never prepared again."""
    with suppress(OSError):
        for leftover in (cache_dir() / FOLDER).glob("*/.*.partial*"):
            if time.time() - leftover.stat().st_mtime > STALE_AFTER:
                leftover.unlink()


def _memo(path: Path, state: str) -> Path:
    """The file that says what a source held when it had a given fingerprint."""
    return cache_dir() / FOLDER / "sources-3" / f"{digest(str(path), state)}.json"


def _remember(path: Path, state: str, dataset: Dataset) -> None:
    with writing(_memo(path, state).parent), atomic(_memo(path, state)) as scratch:
        scratch.write_text(json.dumps(asdict(dataset)))


def _recall(path: Path, state: str) -> Dataset | None:
    try:
        stored = json.loads(_memo(path, state).read_text())
        dataset = Dataset(**stored | {"columns": stored["columns"] and Columns(**stored["columns"])})
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return None if dataset.absent([]) else dataset
