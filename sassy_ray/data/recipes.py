"""Knows generated data by its recipe, since another processor rounds a few of its pixels differently.

The generator leaves a hidden file with the recipe and a checksum of all that it wrote. So a folder that has
been changed since has no recipe, and is known by its content alone.
"""

import json
from pathlib import Path

from sassy_ray.common.cache import digest, file_digest
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.sources import Source
from sassy_ray.data.stored_splits import stored_splits

FILE = ".recipe.json"


def write_recipe(folder: Path, recipe: str) -> None:
    """Note in a folder that has just been generated what it was made from."""
    (folder / FILE).write_text(json.dumps({"recipe": recipe, "checksum": _checksum(folder)}))


def recipe_of(dataset: Dataset, source: object) -> str:
    """Return what a dataset was generated from and how it was split, or "" if that is not known.

    `source` is what it was read from: a `Source`, or a path.
    """
    recipe = ""
    if isinstance(source, Source):
        recipe = source.recipe
    elif isinstance(source, str) and dataset.rendered:
        recipe = _read_recipe(Path(source).expanduser())
    if not recipe:
        return ""

    stored = stored_splits(dataset)
    if stored.splits == stored.source_splits and not stored.by_fold:
        return recipe
    return f"{recipe}, splits {digest(stored.names, stored.source_splits, stored.splits, stored.by_fold)}"


def _read_recipe(folder: Path) -> str:
    try:
        note = json.loads((folder / FILE).read_text())
        return str(note["recipe"]) if note["checksum"] == _checksum(folder) else ""
    except (OSError, ValueError, KeyError, TypeError):
        return ""


def _checksum(folder: Path) -> str:
    """Digest the name and the content of each file that is not hidden."""
    files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    return digest([(path.relative_to(folder).as_posix(), file_digest(path)) for path in files])
