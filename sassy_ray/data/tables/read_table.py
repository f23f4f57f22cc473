"""Reads a table of any format into text cells under plain column names."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import pandas as pd

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import File
from sassy_ray.data.tables import formats, limits
from sassy_ray.data.tables.cells import Headers, plain
from sassy_ray.data.tables.files import JSON_LINES, OTHER_SPREADSHEETS, WORKBOOKS
from sassy_ray.data.tables.parquet import read_parquet


@dataclass(frozen=True, eq=False)
class Sheet:
    """One table of a file. Only a workbook may have several."""

    cells: pd.DataFrame  # as text, indexed by their rows as a spreadsheet numbers them
    name: str = ""  # in a workbook
    packed: list[str] = field(default_factory=list)  # the columns that hold the images themselves
    unread: dict[str, str] = field(default_factory=dict)  # the columns that are no cells, with the reason


def read_sheets(file: File) -> list[Sheet]:
    """Read a file by the format that its extension names."""
    name = str(file).lower()
    if name.endswith(".parquet"):
        cells, packed, unread = read_parquet(file)
        reasons = dict.fromkeys(unread, "it holds neither text nor numbers")
        return [Sheet(_with_plain_names(cells), packed=list(map(plain, packed)), unread=reasons)]
    if name.endswith(WORKBOOKS):
        sheets = [sheet_of(file, rows, title) for title, rows in formats.workbook_rows(file).items()]
        return [sheet for sheet in sheets if len(sheet.cells.columns)] or sheets[:1]
    if name.endswith(JSON_LINES):
        return [sheet_of(file, formats.json_rows(file))]
    if name.endswith(OTHER_SPREADSHEETS):
        raise InputError(f"{file} is in a format that is not read. Save it again as CSV UTF-8, or as .xlsx.")
    return [sheet_of(file, formats.delimited_rows(file, formats.read_text(file)))]


def read_cells(file: File, wanted: Collection[str]) -> pd.DataFrame:
    """Return a table's cells. Of a workbook, those of the sheet that has most of the `wanted` columns."""
    return max(
        (sheet.cells for sheet in read_sheets(file)), key=lambda cells: sum(cells.columns.isin(wanted))
    )


def sheet_of(file: File, rows: Iterable[formats.Row], name: str = "") -> Sheet:
    """Make a table of rows. The first is the header, but for titles, which fill only one cell.

    Empty rows and repeats of the header are left out. `name` is that of a workbook's sheet.
    """
    filled = _filled_rows(file, rows)
    if not filled:
        return Sheet(pd.DataFrame(), name)
    header_row = next((row for row, cells in filled.items() if sum(map(bool, cells)) > 1), min(filled))
    header = filled[header_row]
    body = {row: cells for row, cells in filled.items() if row > header_row and cells != header}

    width = len(header)
    if name:  # a sheet has no delimiters that could go astray
        width = max(map(len, filled.values()))
        header = header + [""] * (width - len(header))
    for row, cells in body.items():
        if any(cells[width:]):
            raise InputError(
                f"{file}: row {row} has more cells than the header in row {header_row}. "
                "Put quotes around any cell that holds the delimiter, and delete any rows above the header."
            )
        cells[width:] = []
        cells += [""] * (width - len(cells))

    table = pd.DataFrame(list(body.values()), list(body), header, dtype=str)
    unnamed = [place for place, title in enumerate(header) if not title and table.iloc[:, place].ne("").any()]
    unread = {f"number {place + 1}": "it has no name" for place in unnamed}
    return Sheet(_with_plain_names(table), name, unread=unread)


def _filled_rows(file: File, rows: Iterable[formats.Row]) -> dict[int, list[str]]:
    """Return the rows that are not empty, by their numbers, without the spaces around their cells."""
    filled = {}
    width = 0
    characters = 0
    for number, cells in rows:
        width = max(width, len(cells))
        characters += sum(map(len, cells))
        limits.refuse_large(file, rows=number - 1, columns=width, characters=characters)
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            filled[number] = stripped
    return filled


def _with_plain_names(cells: pd.DataFrame) -> pd.DataFrame:
    headers = Headers({plain(name): name for name in cells.columns})
    cells = cells.set_axis([plain(name) for name in cells.columns], axis=1)
    cells = cells.loc[:, cells.columns != ""]
    cells.attrs["headers"] = headers
    return cells
