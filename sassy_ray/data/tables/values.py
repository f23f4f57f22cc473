"""Numbers the values of a table's label and group columns, and finds names for classes that have none."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import pandas as pd

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import File
from sassy_ray.data.tables.files import folder_split
from sassy_ray.data.tables.images import below_shared_folder

NUMBER = re.compile(r"-?\d+(\.\d+)?")
TEXT_THEN_NUMBER = re.compile(r"(\D*?)((?<= )-\d+|\d+|\Z)")  # a minus as in `male -1`, but not `room-1`


def in_order(values: Iterable[str]) -> list[str]:
    """Sort the distinct values, with the numbers in them compared as numbers."""

    def key(value: str) -> tuple[list[tuple[str, float]], str]:
        if NUMBER.fullmatch(value):
            return [("", float(value))], value
        return [(text, float(digits or 0)) for text, digits in TEXT_THEN_NUMBER.findall(value)], value

    return sorted(set(values), key=key)


def distinct_values(cells: Iterable[str], option: str, limit: int, where: str) -> list[str]:
    """Return the values of the column that `option` names, in order, or refuse more than `limit`."""
    values = in_order(cells)
    if len(values) > limit:
        raise InputError(
            f"{where}: {option} has {len(values):,} values, and the limit is {limit:,}. "
            "Choose another column."
        )
    return values


def in_one_case(values: pd.Series, cells: str, where: str) -> pd.Series:
    """Refuse values that differ only in case or the like, unless --cells says whether they are the same."""
    if cells in ("text", "numbers"):
        return values
    commonest: dict[str, str] = {}
    uses = Counter(values)
    for value in sorted(uses, key=lambda value: (-uses[value], value)):
        first = commonest.setdefault(_loosely(value), value)
        if first != value and cells == "auto":
            raise InputError(
                f"{where}: {first} and {value} differ only in case, or as a slip in typing would. "
                "Pass --cells loose if they are the same, or --cells text to keep them apart."
            )
    return values.map({value: commonest[_loosely(value)] for value in uses})


def _loosely(value: str) -> str:
    """Return what is left of a value without its case, the width of its letters and a final full stop."""
    return unicodedata.normalize("NFKC", value).casefold().removesuffix(".")


def labels_from_folders(files: Iterable[File], columns: Sequence[Sequence[str]]) -> list[str] | None:
    """Return each file's class folder, or "" if it lies in none. Return None if there are no class folders.

    They are the outermost folders that differ, and that stand neither for splits nor for the values in one
    of the `columns`.
    """
    paths = below_shared_folder(files)
    folders = [path.split("/")[:-1] for path in paths]
    if any(folder_split(path) in ("val", "test") for path in paths):  # else train may be a class
        folders = [[name for name in names if not folder_split(f"{name}/")] for names in folders]
    for level in zip_longest(*folders, fillvalue=""):
        names = set(level)
        if len(names - {""}) < 2 or level.count("") > len(level) / 2:
            continue
        if not any(len(set(zip(level, column, strict=True))) == len(names) for column in columns):
            return list(level)
    return None


def class_folders(labels: pd.Series, files: pd.Series, classes: list[str]) -> list[str]:
    """Name classes that are only numbered after their folders, if each has its own, named in words."""
    if not all(name.lstrip("-").isdecimal() for name in classes):
        return []
    top_folders = (path.partition("/")[0] if "/" in path else "" for path in below_shared_folder(files))
    pairs = set(zip(labels, top_folders, strict=True))
    folder_of = {label: folder for label, folder in pairs if any(map(str.isalpha, folder))}
    is_one_to_one = len(pairs) == len(set(folder_of.values())) == len(classes)
    return [folder_of[name] for name in classes] if is_one_to_one else []
