"""Data that is given as Python objects. It is written into the cache as a table, and read like any other."""

from pathlib import Path

from sassy_ray.common.cache import cache_dir

FOLDER = "from-python"  # of the cache


def is_from_python(path: Path) -> bool:
    """Tell whether a table is one that was written for a DataFrame, arrays or a Dataset."""
    return path.parent.parent == cache_dir() / FOLDER
