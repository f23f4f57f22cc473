"""A dataset's rows: each image with its label and scene graph, checked and in a canonical order."""

import json
import os
import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sassy_ray.clevr.scenes.objects import FEATURES, SLOTS, scene_table
from sassy_ray.clevr.scenes.rules import MAX_CLASSES
from sassy_ray.common import terminal
from sassy_ray.common.errors import InputError
from sassy_ray.data.download import download
from sassy_ray.data.files import MAX_DEPTH, File, open_file, refuse_dangling_links
from sassy_ray.data.layout import CLASS_IN_NAME, Layout, find_layout, local_path
from sassy_ray.data.scene_files import read_merged, read_scene
from sassy_ray.data.sources import DATASETS

CLASS_FOLDER = re.compile(r"(?:class(?:_?id)?[ _-]?)?(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    name: str  # the file's name, with its folders if names repeat in the split; the extension in lower case
    label: int | None
    scene: dict[str, Any] | None
    file: File
    table: np.ndarray | None = field(default=None, compare=False, repr=False)  # the scene's, (10, 19)
    group: int = 0  # among the values of a table's group columns
    truth: int = -1


def read_split(source: str | Path, split: str, *, labelled: bool = True) -> list[Entry]:
    """A split of a folder, a zip file or a named download. Unless `labelled`, labels may be missing."""
    path = download(DATASETS[str(source)]) if source in DATASETS else local_path(source)
    with catalogue(find_layout(path), [split], labelled=labelled) as rows:
        return list(rows.entries(split))


@contextmanager
def catalogue(layout: Layout, splits: Iterable[str], *, labelled: bool = True) -> Iterator["Catalogue"]:
    """Join images to scenes in a nameless temporary database, so that memory does not grow with them."""
    try:
        with closing(sqlite3.connect("")) as database:
            rows = Catalogue(layout, database, labelled)
            for split in splits:
                rows.add(split)
            yield rows
    except sqlite3.OperationalError as error:
        raise InputError(
            f"cannot keep the index of {layout.tree.path} in the temporary folder: {error}. "
            "Make room there, or set TMPDIR to a folder with more space."
        ) from error


class Catalogue:
    def __init__(self, layout: Layout, database: sqlite3.Connection, labelled: bool) -> None:
        self.layout, self.labelled, self.sql = layout, labelled, database.execute
        self.counts: dict[str, int] = {}
        self.name_column: dict[str, str] = {}
        self.class_numbers: dict[str, int] = {}  # of named class folders
        # `within` is the path below the images folder; `origin` says where the label came from.
        database.executescript("""
            CREATE TABLE images (
                id INTEGER PRIMARY KEY, split, path, within, folder, name, stem, number, label, origin
            );
            CREATE INDEX by_path ON images (split, stem, within);
            CREATE INDEX by_name ON images (split, stem, name, number);
            CREATE INDEX by_number ON images (split, stem, number);
            CREATE TABLE scenes (id INTEGER PRIMARY KEY, file, objects, scene);
        """)

    def one(self, query: str, value: object) -> Any:
        return self.sql(query, [value]).fetchone()

    def entries(self, split: str) -> Iterator[Entry]:
        """The rows of a split, by label and then by name."""
        for row, name, label, path in self._ordered(split):
            found = self.one("SELECT objects, scene FROM scenes WHERE id = ? AND scene NOT NULL", row)
            table = np.frombuffer(found[0], np.float32).reshape(SLOTS, FEATURES) if found else None
            yield Entry(name, label, json.loads(found[1]) if found else None, self._file(path), table)

    def is_rendered(self, split: str) -> bool:
        """Whether `sassy render` has signed the split, as it does at the top of its scenes file."""
        for kind, path in self.layout.files(split):
            if kind == "merged":
                with open_file(self._file(path)) as stream:
                    return b'"renderer_version"' in stream.read(200)
        return False

    def add(self, split: str) -> None:
        self._add_images(split)
        self._add_scenes(split)
        self._label_by_folder(split)
        query = "SELECT min(path), count(*) FROM images WHERE split = ? AND label IS NULL"
        path, count = self.one(query, split)
        if count and self.labelled:
            raise InputError(
                f"{self._file(path)} has no label{_more(count, 'have none')}. Put it in a class folder, "
                "give its scene "
                "a class_id, or if it has no scene, name it like CLEVR_Hans_classid_0_000001.png."
            )

    def _ordered(self, split: str) -> sqlite3.Cursor:
        name = self.name_column[split]
        return self.sql(f"SELECT id, {name}, label, path FROM images WHERE split = ? ORDER BY 3, 2", [split])

    def _file(self, path: bytes | str) -> File:
        return self.layout.tree.file(os.fsdecode(path))

    def _add_images(self, split: str) -> None:
        top, count = self.layout.images_folder(split), 0
        refuse_dangling_links(self.layout.tree, top)
        for kind, path in self.layout.files(split):
            if kind == "image":
                count += 1
                within = _canonical(path[len(top) :])
                folder, name = within.partition("/")[0] if "/" in within else None, within.rpartition("/")[2]
                match = CLASS_IN_NAME.search(name)
                label = _class_number(match[1], self._file(path)) if match else None
                row = (
                    split,
                    os.fsencode(path),
                    within,
                    folder,
                    name,
                    _stem(name),
                    str(_folder_number(folder)),
                    label,
                )
                self.sql("INSERT INTO images VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 'its file name')", row)
        if not count:
            raise InputError(f"{self._file(top)} has no images. Put the {split} images there.")
        repeated = "SELECT min(path), max(path) FROM images WHERE split = ? GROUP BY {} HAVING count(*) > 1"
        if twins := self.one(repeated.format("within"), split):
            raise InputError(f"{self._file(twins[0])} and {self._file(twins[1])} share a name. Keep one.")
        self.name_column[split] = "within" if self.one(repeated.format("name"), split) else "name"
        self.counts[split] = count
        if filled := self._folders(split):
            for folder in self.layout.tree.every_subfolder(top):
                if (
                    name := _canonical(folder[len(top) :]).rstrip("/")
                ) not in filled and name.lower() != "scenes":
                    terminal.warn(
                        f"{self._file(folder)} holds no image, so {split} has no class of that name."
                    )

    def _add_scenes(self, split: str) -> None:
        merged = sorted(path for kind, path in self.layout.files(split) if kind == "merged")
        listed = ((path, scene) for path in merged for scene in read_merged(self._file(path)))
        single = (
            (path, read_scene(self._file(path))) for kind, path in self.layout.files(split) if kind == "scene"
        )
        self._attach(split, listed, merged=True, complete=True)
        self._attach(split, single, merged=False, complete=not merged)
        query = "SELECT min(path), count(*) FROM images WHERE split = ? AND id NOT IN (SELECT id FROM scenes)"
        path, count = self.one(query, split)
        if count and (merged or count < self.counts[split]):
            terminal.warn(
                f"no scene file lists {self._file(path)}{_more(count, 'are unlisted')}; it is kept."
            )

    def _attach(self, split: str, scenes: Iterable[tuple[str, Any]], *, merged: bool, complete: bool) -> None:
        """Give each scene to its image. If `complete`, these scenes say which images there must be."""
        missing, first_missing, conflict = 0, "", ""
        for path, scene in scenes:
            file, own_name = self._file(path), None if merged else path.rpartition("/")[2]
            name = scene.get("image_filename", own_name) if isinstance(scene, dict) else None
            if not isinstance(name, str):
                raise InputError(
                    f"{file} holds a scene with no image_filename: {str(scene)[:60]}. Repair it."
                )
            where = f"the scene of {name} in {file}"
            label = None if scene.get("class_id") is None else _class_number(scene["class_id"], where)
            row = self._find(split, _canonical(name), label, where)
            if row is None:
                missing, first_missing = missing + 1, first_missing or f"{name}, which {file} lists"
                continue
            if label is not None:
                self._label(row, label, _canonical(str(file)))
            objects = _table(scene, where).tobytes() if "objects" in scene else None
            before = self.one("SELECT file, objects FROM scenes WHERE id = ?", row)
            if before and before[0] == os.fsencode(path):
                raise InputError(f"{file} lists {name} twice. Remove one of the two scenes.")
            if not before or before[1] is None:
                values = (row, os.fsencode(path), objects, json.dumps(scene) if objects else None)
                self.sql("REPLACE INTO scenes VALUES (?, ?, ?, ?)", values)
            elif objects not in (None, before[1]):
                conflict = conflict or f"{where} differs from that in {self._file(before[0])}, which is used."
        if missing and complete:
            raise InputError(
                f"{self._file(self.layout.images_folder(split))} has no {first_missing}"
                f"{_more(missing, 'are missing')}. Fetch the dataset again, or remove the scene."
            )
        if conflict:
            terminal.warn(conflict)

    def _find(self, split: str, name: str, label: int | None, where: str) -> int | None:
        """The image that a scene names. The extension counts only in a tie, so converted images match."""
        query, values = "SELECT id, within FROM images WHERE split = ? AND stem = ?", [split, _stem(name)]
        ends = ["/".join(name.split("/")[-depth:]) for depth in range(1, min(name.count("/"), MAX_DEPTH) + 2)]
        found = self.sql(f"{query} LIMIT 2", values).fetchall()
        for column, choices in (
            ("within", ends),
            ("name", ends[:1]),
            ("number", [str(label)] * (label is not None)),
        ):
            narrower = f"{query} AND {column} IN ({', '.join('?' * len(choices))})"
            if len(found) > 1 and (fitting := self.sql(f"{narrower} LIMIT 2", values + choices).fetchall()):
                query, values, found = narrower, values + choices, fitting
        if len(found) > 1:
            raise InputError(
                f"{where} fits both {found[0][1]} and {found[1][1]}. Give the images distinct names."
            )
        return found[0][0] if found else None

    def _label(self, row: int, label: int, origin: str) -> None:
        path, before, other = self.one("SELECT path, label, origin FROM images WHERE id = ?", row)
        if before is None:
            self.sql("UPDATE images SET label = ?, origin = ? WHERE id = ?", [label, origin, row])
        elif before != label:
            raise InputError(
                f"the labels of {self._file(path)} disagree: {other} says class {before} and "
                f"{origin} says class {label}. Correct the one that is wrong."
            )

    def _label_by_folder(self, split: str) -> None:
        folders = self._folders(split)
        if not folders or not self.labelled:
            return
        lead = "train" if "train" in self.layout.splits else split  # its folders number the classes
        if lead not in self.counts:
            self.add(lead)
        names = self.class_numbers = self.class_numbers or self._class_names(lead)
        for folder in folders:
            if names and folder not in names:
                raise InputError(
                    f"{self._file(self.layout.images_folder(split))} has a class folder {folder}, and "
                    f"{lead} has none of that name. Add the class to {lead}, or rename or remove the folder."
                )
        for row, folder in self.sql(
            "SELECT id, folder FROM images WHERE split = ? AND folder NOT NULL", [split]
        ):
            label = names[folder] if names else _folder_number(folder)
            if label is not None:
                self._label(row, _class_number(label, f"the folder {folder}"), f"its folder, {folder},")

    def _folders(self, split: str) -> dict[str, int | None]:
        """Each folder of images, with the label that most of them have so far."""
        query = """SELECT folder, label FROM images WHERE split = ? AND folder NOT NULL
                   GROUP BY folder, label ORDER BY label NOT NULL, count(*), label"""
        return dict(self.sql(query, [split]))

    def _class_names(self, split: str) -> dict[str, int]:
        """The number of each named class folder: what its images' labels say, or else its place by name."""
        folders = self._folders(split)
        known = {folder: label for folder, label in folders.items() if label is not None}
        numbers = {folder: number for folder in folders if (number := _folder_number(folder)) is not None}
        if len(numbers) == len(folders):
            if known or sorted(set(numbers.values())) == list(range(len(set(numbers.values())))):
                return {}
            # Such as 1 2 3, or 0 90 180: these are names.
            return {folder: place for place, folder in enumerate(sorted(numbers, key=numbers.__getitem__))}
        if not known:
            return {folder: number for number, folder in enumerate(sorted(folders))}
        if len(folders) == 1:  # just an extra level
            return {}
        if len(set(known.values())) < len(folders):
            raise InputError(
                f"the folders in {self._file(self.layout.images_folder(split))} disagree with the labels in "
                "the images' names or scenes. Keep one folder for each class, or none."
            )
        return known


def _canonical(path: str) -> str:
    """One spelling for a path, whichever system wrote it."""
    path = unicodedata.normalize("NFC", path.encode(errors="backslashreplace").decode()).replace("\\", "/")
    stem, dot, suffix = path.rpartition(".")
    return f"{stem}.{suffix.lower()}" if dot else path


def _stem(path: str) -> str:
    name = path.rpartition("/")[2]
    return (name.rpartition(".")[0] or name).casefold()


def _folder_number(folder: str | None) -> int | None:
    match = CLASS_FOLDER.fullmatch(folder or "")
    return int(match[1]) if match else None


def _class_number(value: object, where: object) -> int:
    match = re.fullmatch(r"0*(\d{1,9})(\.0)?", str(value))
    if not match or int(match[1]) >= MAX_CLASSES:
        raise InputError(
            f"{where} gives the class {value!r}. Use a whole number from 0 to {MAX_CLASSES - 1}."
        )
    return int(match[1])


def _table(scene: dict[str, Any], where: str) -> np.ndarray:
    try:
        if not isinstance(scene["objects"], list):
            raise ValueError("its objects are not a list")
        vectors = [thing["3d_coords"] for thing in scene["objects"]]
        for vector in (*vectors, scene["directions"]["right"], scene["directions"]["front"]):
            if not (isinstance(vector, list) and len(vector) == 3 and {*map(type, vector)} <= {int, float}):
                raise ValueError(f"{vector!r} is not a list of three numbers")
        with np.errstate(all="ignore"):
            table = scene_table(scene)
        if not np.isfinite(table).all():
            raise ValueError("a coordinate is not a finite number")
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{where} is not a CLEVR scene graph: {cause}. Repair it, or remove its objects."
        ) from error
    return table


def _more(count: int, verb: str) -> str:
    return f" ({count:,} images {verb})" if count > 1 else ""
