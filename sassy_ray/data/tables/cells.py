"""What all the readers of a table's cells share: plain names for columns, and refusals that name rows."""

import re
from typing import Any, Self

import pandas as pd

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import count

SHOWN_CHARACTERS = 80  # of a cell, in a message
ZERO_OR_ONE = re.compile(r"([01])([.,]0+)?(e[+-]?0+)?")
YES = ("1", "true", "yes", "y")
NO = ("0", "false", "no", "n", "")


class Headers(dict[str, str]):
    """How the header spells each plain name. It travels in a frame's `attrs`, which pandas keeps copying."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def plain(name: str) -> str:
    """Return one spelling of a column's name: `File Name` and `file-name` are `file_name`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def header_of(cells: pd.DataFrame, name: str) -> str:
    """Return a column's name as the table spells it."""
    return cells.attrs.get("headers", {}).get(name, name)


def words_of(cells: pd.DataFrame, name: str) -> list[str]:
    """Return the words in a column's name, as its header spells it: `anonCaseId` has three."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", header_of(cells, name))
    return re.findall("[a-z]+|[0-9]+", spaced.casefold())


def without_twins(cells: pd.DataFrame) -> pd.DataFrame:
    """Keep the first of any columns that share a name."""
    return cells if cells.columns.is_unique else cells.loc[:, ~cells.columns.duplicated()]


def tidy(cells: pd.Series) -> pd.Series:
    """Undo a spreadsheet's 1.0 for 1. Everything else stays text, such as NA or 007."""
    return cells.str.normalize("NFC").str.replace(r"^(-?\d+)(\.0+|,0)$", r"\1", regex=True)


def as_flags(column: pd.Series) -> pd.Series | None:
    """Return a column of 0 and 1, or of yes and no, as booleans. Return None for any other column."""
    flags = {}
    for value in column.unique():
        word = value.casefold()
        if number := ZERO_OR_ONE.fullmatch(word):
            word = number[1]
        if word not in (*YES, *NO):
            return None
        flags[value] = word in YES
    if set(flags) <= {""}:
        return None
    return column.map(flags).astype(bool)


def refuse_rows(where: str, fault: str, is_faulty: pd.Series, shown: pd.Series, advice: str) -> None:
    """Refuse a table if any row has a fault. The first few are named by number and by `shown` cell."""
    if not is_faulty.any():
        return
    cases = [
        f"row {row} ({text[:SHOWN_CHARACTERS]})" if text else f"row {row}"
        for row, text in shown[is_faulty].items()
    ]
    raise InputError(f"{where} has {count(len(cases), 'row')} with {fault}: {first_few(cases)}. {advice}")


def refuse_twins(cells: pd.DataFrame, names: list[str | None], where: str) -> None:
    """Refuse a table that has two columns with one of these names."""
    for name in cells.columns[cells.columns.duplicated()]:
        if name in names:
            raise InputError(f"{where} has two columns named {name}. Rename one.")
