"""Finds the name that a cell stands for, after it has been through a CSV file and a spreadsheet."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from sassy_ray.common.terminal import visible

NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?")


def as_written(name: str) -> str:
    """Return what is the same for a name and for its cell in one of our CSV files."""
    text = visible(unicodedata.normalize("NFC", name)).strip()
    return re.sub(r"^'\s*(?=[=+@-])", "", text)  # the quote that keeps a name from running as a formula


class Spellings:
    """Some names, such as a dataset's images or classes, to be found by the text of a cell."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = defaultdict[str, list[int]](list)
        self._loose = defaultdict[str | Decimal, list[int]](list)
        for index, name in enumerate(names):
            written = as_written(name)
            self._exact[written].append(index)
            self._loose[_as_saved(written)].append(index)

    def find(self, cell: str) -> list[int]:
        """Return the index of each name that the cell may stand for. An exact match rules out the others."""
        written = as_written(cell)
        return self._exact.get(written) or self._loose.get(_as_saved(written), [])


def _as_saved(text: str) -> str | Decimal:
    """Return what a spreadsheet leaves of some text: it saves 007 as 7, 1 as 1.0, and true as TRUE."""
    if NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return text.casefold()
