"""A temporary database of a dataset's images and scenes, so that memory does not grow with their number."""

import json
import os
import re
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from sassy_ray.common import terminal
from sassy_ray.common.errors import InputError
from sassy_ray.data.annotations import Annotator
from sassy_ray.data.dataset import MAX_CLASSES
from sassy_ray.data.files import File, refuse_dangling_links
from sassy_ray.data.layout import CLASS_IN_NAME, Layout
from sassy_ray.data.listing import ListedImage

NUMBERED_FOLDER = re.compile(r"(?:class(?:_?id)?[ _-]?)?(\d+)", re.IGNORECASE)  # such as 3 or class_3

SCHEMA = """
    CREATE TABLE images (
        id INTEGER PRIMARY KEY,
        split,
        path,    -- in the dataset's tree, as bytes
        within,  -- the path below the split's images folder
        folder,  -- the first folder of `within`, if it has one
        name,
        stem,    -- the name in lower case, without its extension
        number,  -- that the folder's name gives, as text
        label,
        origin   -- where the label came from, in words
    );
    CREATE INDEX by_path ON images (split, stem, within);
    CREATE INDEX by_name ON images (split, stem, name, number);
    CREATE INDEX by_number ON images (split, stem, number);
    CREATE TABLE scenes (
        id INTEGER PRIMARY KEY,  -- the image's
        file,
        objects,  -- the object table's bytes; null if the scene describes no objects
        scene     -- as JSON; null likewise
    );
"""


class Catalogue:
    """The images of the splits that have been added, each with its label and scene once those are known."""

    def __init__(self, layout: Layout, database: sqlite3.Connection) -> None:
        self.layout = layout
        self.counts: dict[str, int] = {}  # of the images in each split
        self.annotator: Annotator | None = None  # that made the scenes' object tables
        self._database = database
        self._name_column: dict[str, str] = {}  # that tells the images of each split apart
        database.executescript(SCHEMA)

    def query(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._database.execute(sql, values)

    def first(self, sql: str, *values: object) -> Any:
        """Return the first row that a query gives, or None."""
        return self.query(sql, *values).fetchone()

    def file(self, path: bytes | str) -> File:
        return self.layout.tree.file(os.fsdecode(path))

    def images(self, split: str) -> Iterator[ListedImage]:
        """Yield the images of a split, by label and then by name."""
        column = self._name_column[split]
        ordered = f"SELECT id, {column}, label, path FROM images WHERE split = ? ORDER BY label, {column}"
        for image_id, name, label, path in self.query(ordered, split):
            found = self.first("SELECT objects, scene FROM scenes WHERE id = ? AND scene NOT NULL", image_id)
            if found and self.annotator:
                objects, scene = found
                table = np.frombuffer(objects, np.float32).reshape(self.annotator.table_shape)
                yield ListedImage(name, label, json.loads(scene), self.file(path), table)
            else:
                yield ListedImage(name, label, None, self.file(path))

    def add_images(self, split: str) -> None:
        """Add the image files of a split, with the labels that their names give."""
        top = self.layout.images_folder(split)
        refuse_dangling_links(self.layout.tree, top)
        self.counts[split] = 0
        for path in self.layout.images(split):
            self._add_image(split, path, canonical(path.removeprefix(top)))
            self.counts[split] += 1
        if not self.counts[split]:
            raise InputError(f"{self.file(top)} has no images. Put the {split} images there.")

        repeated = "SELECT min(path), max(path) FROM images WHERE split = ? GROUP BY {} HAVING count(*) > 1"
        if twins := self.first(repeated.format("within"), split):
            raise InputError(f"{self.file(twins[0])} and {self.file(twins[1])} share a name. Keep one.")
        names_repeat = self.first(repeated.format("name"), split)
        self._name_column[split] = "within" if names_repeat else "name"
        self._warn_of_empty_folders(split)

    def _add_image(self, split: str, path: str, within: str) -> None:
        folder = within.partition("/")[0] if "/" in within else None
        name = within.rpartition("/")[2]
        match = CLASS_IN_NAME.search(name)
        label = class_number(match[1], self.file(path)) if match else None
        row = (split, os.fsencode(path), within, folder, name, stem(name), str(folder_number(folder)), label)
        self.query("INSERT INTO images VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 'its file name')", *row)

    def _warn_of_empty_folders(self, split: str) -> None:
        filled = self.folders(split)
        if not filled:
            return
        top = self.layout.images_folder(split)
        for folder in self.layout.tree.every_subfolder(top):
            name = canonical(folder.removeprefix(top)).rstrip("/")
            if name not in filled and name.lower() != "scenes":
                terminal.warn(f"{self.file(folder)} holds no image, so {split} has no class of that name.")

    def folders(self, split: str) -> dict[str, int | None]:
        """Return each folder of a split's images, with the label that most of them have so far."""
        commonest_last = """SELECT folder, label FROM images WHERE split = ? AND folder NOT NULL
                            GROUP BY folder, label ORDER BY label NOT NULL, count(*), label"""
        return dict(self.query(commonest_last, split))

    def set_label(self, image_id: int, label: int, origin: str) -> None:
        """Label an image, or refuse if it has another label. `origin` says where this one comes from."""
        path, known, known_origin = self.first(
            "SELECT path, label, origin FROM images WHERE id = ?", image_id
        )
        if known is None:
            self.query("UPDATE images SET label = ?, origin = ? WHERE id = ?", label, origin, image_id)
        elif known != label:
            raise InputError(
                f"the labels of {self.file(path)} disagree: {known_origin} says class {known} and "
                f"{origin} says class {label}. Correct the one that is wrong."
            )

    def require_labels(self, split: str) -> None:
        """Refuse a split that has an image with no label."""
        unlabelled = "SELECT min(path), count(*) FROM images WHERE split = ? AND label IS NULL"
        path, count = self.first(unlabelled, split)
        if not count:
            return
        advice = "Put each image in a folder named for its class, or add a table of file names and labels."
        if self.layout.is_clevr_hans:
            advice = (
                "Put it in a class folder, give its scene a class_id, or if it has no scene, "
                "name it like CLEVR_Hans_classid_0_000001.png."
            )
        raise InputError(f"{self.file(path)} has no label{how_many(count, 'have none')}. {advice}")


class CataloguedSplit:
    """The images of one split, which are read from the catalogue anew for each pass."""

    def __init__(self, catalogue: Catalogue, split: str) -> None:
        self.catalogue = catalogue
        self.split = split

    def __len__(self) -> int:
        return self.catalogue.counts[self.split]

    def __iter__(self) -> Iterator[ListedImage]:
        return self.catalogue.images(self.split)


@contextmanager
def open_catalogue(layout: Layout) -> Iterator[Catalogue]:
    """Yield an empty catalogue, in a temporary file that has no name and so cannot be left behind."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield Catalogue(layout, database)
    except sqlite3.OperationalError as error:
        raise InputError(
            f"cannot keep the index of {layout.tree.path} in the temporary folder: {error}. "
            "Make room there, or set TMPDIR to a folder with more space."
        ) from error


def canonical(path: str) -> str:
    """Return one spelling of a path, whichever system wrote it. The extension is put in lower case."""
    printable = path.encode(errors="backslashreplace").decode()
    path = unicodedata.normalize("NFC", printable).replace("\\", "/")
    start, dot, extension = path.rpartition(".")
    return f"{start}.{extension.lower()}" if dot else path


def stem(path: str) -> str:
    """Return a file's name in lower case, without its folders and extension."""
    name = path.rpartition("/")[2]
    return (name.rpartition(".")[0] or name).casefold()


def folder_number(folder: str | None) -> int | None:
    """Return the number that a folder is named for, if it is."""
    match = NUMBERED_FOLDER.fullmatch(folder or "")
    return int(match[1]) if match else None


def class_number(value: object, where: object) -> int:
    """Return a class as a whole number, or refuse it."""
    match = re.fullmatch(r"0*(\d{1,9})(\.0)?", str(value))
    if not match or int(match[1]) >= MAX_CLASSES:
        raise InputError(
            f"{where} gives the class {value!r}. Use a whole number from 0 to {MAX_CLASSES - 1}."
        )
    return int(match[1])


def how_many(count: int, verb: str) -> str:
    """Return an aside such as ` (3 images are missing)`, for a message that names only the first."""
    return f" ({count:,} images {verb})" if count > 1 else ""
