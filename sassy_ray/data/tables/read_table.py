"""Reads a CSV, TSV or Parquet file, as people save them, into text cells under plain column names."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import count
from sassy_ray.data.files import File, read_bytes
from sassy_ray.data.layout import IMAGE_SUFFIXES

DELIMITERS = ",;\t|"
SAMPLED_ROWS = 100  # at the top of a file, from which its delimiter and its header are found
SPARE_COLUMNS = 8  # read beyond the widest of those rows, so that a longer row can be named
SHOWN_CHARACTERS = 80  # of a cell, in a message


def plain(name: str) -> str:
    """Return one spelling of a column's name: `File Name` and `file-name` are `file_name`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def words_of(cells: pd.DataFrame, name: str) -> list[str]:
    """Return the words in a column's name, as its header spells it: `anonCaseId` has three."""
    header = cells.attrs.get("headers", {}).get(name, name)
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", header)
    return re.findall("[a-z]+|[0-9]+", spaced.casefold())


def read_cells(file: File, likely_columns: Collection[str]) -> pd.DataFrame:
    """Return a table's cells as text, indexed by their rows as a spreadsheet numbers them.

    `likely_columns` help to tell the header from any lines above it. Empty rows, repeats of the header and
    columns with no name are left out.
    """
    content = read_bytes(file)
    try:
        if str(file).lower().endswith(".parquet"):
            cells = _read_parquet(content)
        else:
            cells = _read_text(content.decode("utf-8-sig"), likely_columns)
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it again as CSV UTF-8.") from error
    except (ValueError, OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{file} cannot be read as a table: {str(error).strip()}. Repair it.") from error

    cells = cells.apply(lambda column: column.str.strip())
    is_empty = cells.eq("").all(axis=1)
    is_header = cells.eq([name.strip() for name in cells.columns]).all(axis=1)
    cells = cells[~is_empty & ~is_header]
    headers = {plain(name): name for name in cells.columns}
    cells.columns = pd.Index([plain(name) for name in cells.columns])
    cells = cells.loc[:, cells.columns != ""]
    cells.attrs["headers"] = headers
    return cells


def tidy(cells: pd.Series) -> pd.Series:
    """Undo a spreadsheet's 1.0 for 1. Everything else stays text, such as NA or 007."""
    return cells.str.normalize("NFC").str.replace(r"^(-?\d+)(\.0+|,0)$", r"\1", regex=True)


def refuse_rows(where: str, fault: str, is_faulty: pd.Series, shown: pd.Series, advice: str) -> None:
    """Refuse a table if any row has a fault. The first few are named by number and by `shown` cell."""
    if not is_faulty.any():
        return
    cases = [
        f"row {row} ({text[:SHOWN_CHARACTERS]})" if text else f"row {row}"
        for row, text in shown[is_faulty].items()
    ]
    raise InputError(f"{where} has {count(len(cases), 'row')} with {fault}: {first_few(cases)}. {advice}")


def _read_parquet(content: bytes) -> pd.DataFrame:
    """Read the columns that hold numbers or text."""
    table = pq.read_table(pa.BufferReader(content))
    simple = [
        column.name
        for column in table.schema
        if not pa.types.is_nested(column.type) and "binary" not in str(column.type)
    ]
    cells = table.select(simple).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    text = cells.astype(object).where(cells.notna(), "").astype(str)
    return text.set_axis(cells.index + 1)


def _read_text(text: str, likely_columns: Collection[str]) -> pd.DataFrame:
    """Read delimited text, and raise a ValueError for rows that were not saved as they were meant."""
    delimiter = max(DELIMITERS, key=lambda delimiter: _regularity(_top_rows(text, delimiter)))
    top_rows = _top_rows(text, delimiter)
    header_row = _find_header(top_rows, likely_columns)
    header = top_rows[header_row]
    width = len(header)
    cells = pd.read_csv(
        io.StringIO(text, newline=None),
        sep=delimiter,
        names=range(max(map(len, top_rows)) + SPARE_COLUMNS),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells.index += 1
    if '"' in text:
        _refuse_swallowed_rows(cells, delimiter, width)

    cells = cells.iloc[header_row + 1 :]
    long_rows = cells.index[cells.iloc[:, width:].ne("").any(axis=1)]
    if len(long_rows):
        raise ValueError(
            f"row {long_rows[0]} has more cells than the header, as if a {delimiter!r} lacked quotes"
        )
    return cells.iloc[:, :width].set_axis(header, axis=1)


def _top_rows(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return list(islice(reader, SAMPLED_ROWS))


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """Return how many rows have the commonest width above one cell, and that width."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((how_many, width) for width, how_many in widths.items()), default=(0, 0))


def _refuse_swallowed_rows(cells: pd.DataFrame, delimiter: str, width: int) -> None:
    """Refuse a cell that two stray quotes have made of the rows between them.

    It has several lines, and either names an image or has as many delimiters as those rows would.
    """
    image_suffix = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)
    bare_delimiter = re.compile(re.escape(delimiter) + "(?! )")  # prose has a space after its commas
    for row, *texts in cells.itertuples():
        for text in texts:
            if "\n" not in text:
                continue
            has_whole_rows = len(bare_delimiter.findall(text)) == (width - 1) * text.count("\n")
            if has_whole_rows or image_suffix.search(text):
                raise ValueError(f"a cell in row {row} runs on into the next rows, as after a stray quote")


def _find_header(rows: list[list[str]], likely_columns: Collection[str]) -> int:
    """Return the index of the header, which has at least two cells.

    It is the last such row above the first image's, and one with a likely column if there is one. Where no
    cell looks like an image's file, it is the first of the rows with the most likely columns.
    """
    wide = [index for index, row in enumerate(rows) if sum(bool(cell.strip()) for cell in row) > 1]
    matches = {index: sum(plain(cell) in likely_columns for cell in rows[index]) for index in wide}
    first_image = next((index for index, row in enumerate(rows) if _names_an_image(row)), None)
    if first_image is None:
        if not wide:
            raise ValueError("it has no header with two columns, such as filename,label")
        return max(wide, key=matches.__getitem__)

    above = [index for index in wide if index < first_image]
    if not above:
        raise ValueError("it has no header, such as filename,label")
    return max((index for index in above if matches[index]), default=above[-1])


def _names_an_image(row: list[str]) -> bool:
    return any(cell.strip().lower().endswith(IMAGE_SUFFIXES) for cell in row)
