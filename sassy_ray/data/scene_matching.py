"""Gives each image in a catalogue the scene that names it."""

import json
import os
from collections.abc import Iterable
from typing import Any

from sassy_ray.common import terminal
from sassy_ray.common.errors import InputError
from sassy_ray.data.annotations import SceneGraph, annotator_of
from sassy_ray.data.catalogue import Catalogue, canonical, class_number, how_many, stem
from sassy_ray.data.files import MAX_DEPTH, File
from sassy_ray.data.scene_files import read_merged, read_scene


def add_scenes(catalogue: Catalogue, split: str) -> None:
    """Read a split's scene files. A merged file, which holds many scenes, wins over a file for one image."""
    layout = catalogue.layout
    merged = sorted(path for kind, path in layout.files(split) if kind == "merged")
    merged_scenes = ((path, scene) for path in merged for scene in read_merged(catalogue.file(path)))
    single = (path for kind, path in layout.files(split) if kind == "scene")
    single_scenes = ((path, read_scene(catalogue.file(path))) for path in single)
    _attach(catalogue, split, merged_scenes, is_merged=True, needs_images=True)
    _attach(catalogue, split, single_scenes, is_merged=False, needs_images=not merged)

    unlisted = "SELECT min(path), count(*) FROM images WHERE split = ? AND id NOT IN (SELECT id FROM scenes)"
    path, count = catalogue.first(unlisted, split)
    has_scenes = bool(merged) or count < catalogue.counts[split]
    if count and has_scenes:
        others = how_many(count, "are unlisted")
        terminal.warn(f"no scene file lists {catalogue.file(path)}{others}; it is kept.")


def _attach(
    catalogue: Catalogue,
    split: str,
    scenes: Iterable[tuple[str, Any]],
    *,
    is_merged: bool,
    needs_images: bool,
) -> None:
    """Give each scene to its image. `scenes` pairs each with the path of its file.

    With `needs_images`, a scene whose image is missing is an error.
    """
    missing = []
    conflicts = []
    for path, scene in scenes:
        file = catalogue.file(path)
        name = _image_name(scene, file, default=None if is_merged else path.rpartition("/")[2])
        where = f"the scene of {name} in {file}"
        label = None if scene.get("class_id") is None else class_number(scene["class_id"], where)
        image_id = _find_image(catalogue, split, canonical(name), label, where)
        if image_id is None:
            missing.append(f"{name}, which {file} lists")
            continue
        if label is not None:
            catalogue.set_label(image_id, label, canonical(str(file)))

        objects = _object_table(catalogue, scene, where)
        earlier = catalogue.first("SELECT file, objects FROM scenes WHERE id = ?", image_id)
        earlier_path, earlier_objects = earlier or (None, None)
        if earlier_path == os.fsencode(path):
            raise InputError(f"{file} lists {name} twice. Remove one of the two scenes.")
        if earlier_objects is None:
            row = (image_id, os.fsencode(path), objects, json.dumps(scene) if objects else None)
            catalogue.query("REPLACE INTO scenes VALUES (?, ?, ?, ?)", *row)
        elif objects not in (None, earlier_objects):
            conflicts.append(f"{where} differs from that in {catalogue.file(earlier[0])}, which is used.")

    if missing and needs_images:
        raise InputError(
            f"{catalogue.file(catalogue.layout.images_folder(split))} has no {missing[0]}"
            f"{how_many(len(missing), 'are missing')}. Fetch the dataset again, or remove the scene."
        )
    if conflicts:
        terminal.warn(conflicts[0])


def _image_name(scene: Any, file: File, default: str | None) -> str:
    name = scene.get("image_filename", default) if isinstance(scene, dict) else None
    if not isinstance(name, str):
        raise InputError(f"{file} holds a scene with no image_filename: {str(scene)[:60]}. Repair it.")
    return name


def _object_table(catalogue: Catalogue, scene: SceneGraph, where: str) -> bytes | None:
    """Return the bytes of a scene's object table. The first annotator that a dataset needs reads it all."""
    catalogue.annotator = catalogue.annotator or annotator_of(scene)
    if catalogue.annotator and catalogue.annotator.understands(scene):
        return catalogue.annotator.table(scene, where).tobytes()
    return None


def _find_image(catalogue: Catalogue, split: str, name: str, label: int | None, where: str) -> int | None:
    """Return the id of the image that a scene names, or None.

    The name without its extension decides, so that converted images match. Where that fits several, the path,
    the whole name and the class's folder each narrow them in turn.
    """
    parts = name.split("/")
    path_endings = ["/".join(parts[-depth:]) for depth in range(1, min(len(parts), MAX_DEPTH + 1) + 1)]
    tie_breakers = {"within": path_endings, "name": [parts[-1]]}
    if label is not None:
        tie_breakers["number"] = [str(label)]

    query = "SELECT id, within FROM images WHERE split = ? AND stem = ?"
    values = [split, stem(name)]
    found = catalogue.query(f"{query} LIMIT 2", *values).fetchall()
    for column, choices in tie_breakers.items():
        if len(found) <= 1:
            break
        narrower = f"{query} AND {column} IN ({', '.join('?' for _ in choices)})"
        fitting = catalogue.query(f"{narrower} LIMIT 2", *values, *choices).fetchall()
        if fitting:
            query = narrower
            values += choices
            found = fitting
    if len(found) > 1:
        raise InputError(
            f"{where} fits both {found[0][1]} and {found[1][1]}. Give the images distinct names."
        )
    return found[0][0] if found else None
