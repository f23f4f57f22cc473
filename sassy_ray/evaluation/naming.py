"""Names an outside set. A run holds one set of each name."""

import os
from itertools import count
from pathlib import Path
from typing import Any

from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import one_line, say
from sassy_ray.data.from_python import is_from_python
from sassy_ray.data.sources import named_source
from sassy_ray.data.tables.files import is_table_file
from sassy_ray.runs.evaluations import read_evaluations
from sassy_ray.runs.storage import Storage

LONGEST_NAME = 80  # characters


def check_name(name: str) -> None:
    """Refuse a name that a report cannot show."""
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
        raise InputError(f"--name must be printable text of 1 to {LONGEST_NAME} characters, not {name!r}.")


def source_name(data: Any, path: Path) -> str:
    """Return what the data at a path calls itself."""
    named = Path(os.path.normpath(path))
    if isinstance(data, str) and named_source(data):
        return data
    if is_from_python(path):
        return named.stem
    if is_table_file(path):  # a table's own name, such as labels.csv, says little
        return one_line(f"{named.parent.name}/{named.name}")
    return one_line(named.name)


def settled_name(storage: Storage, name: str | None, source: str, images_key: str) -> str:
    """Return the given name, or else one after the source that replaces no set of other images."""
    taken = {each.name: each.images_key for each, _ in read_evaluations(storage, quiet=True)}
    if name is None:
        stem = " ".join(source[-LONGEST_NAME:].split()) or "outside"
        candidates = (stem if number == 1 else f"{stem} ({number})" for number in count(1))
        name = next(each for each in candidates if taken.get(each, images_key) == images_key)
    name = " ".join(name.split())
    if name in taken:
        say(f"This replaces the earlier results for {name}.")
    return name
