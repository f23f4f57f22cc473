"""A CSV, TSV or Parquet file as people save it, read as text cells under plain column names."""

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
TOP = 100  # rows that show the delimiter, the header among them


def plain(name: str) -> str:
    """One spelling for a column's name."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_sheet(file: File, names: Collection[str]) -> pd.DataFrame:
    """Indexed by row as a spreadsheet counts them. `names` are some that the header may hold."""
    content = read_bytes(file)
    try:
        cells = _parquet(content) if str(file).lower().endswith(".parquet") else _text(content, names)
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text. Save it again as CSV UTF-8.") from error
    except (ValueError, OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{file} cannot be read as a table: {str(error).strip()}. Repair it.") from error
    cells = cells.apply(lambda column: column.str.strip())
    cells = cells[cells.ne("").any(axis=1) & cells.ne([name.strip() for name in cells.columns]).any(axis=1)]
    cells.columns = pd.Index(map(plain, cells.columns))
    return cells.loc[:, cells.columns != ""]


def tidy(cells: pd.Series) -> pd.Series:
    """A spreadsheet may write 1 as 1.0. Everything else is text, such as NA or 007."""
    return cells.str.normalize("NFC").str.replace(r"^(-?\d+)(\.0+|,0)$", r"\1", regex=True)


def refuse_rows(where: str, fault: str, rows: pd.Series, shown: pd.Series, advice: str) -> None:
    if rows.any():
        cases = first_few(
            [f"row {row} ({text[:80]})" if text else f"row {row}" for row, text in shown[rows].items()]
        )
        raise InputError(f"{where} has {count(int(rows.sum()), 'row')} with {fault}: {cases}. {advice}")


def _parquet(content: bytes) -> pd.DataFrame:
    table = pq.read_table(pa.BufferReader(content))
    simple = [f.name for f in table.schema if not (pa.types.is_nested(f.type) or "binary" in str(f.type))]
    cells = table.select(simple).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return cells.astype(object).where(cells.notna(), "").astype(str).set_axis(cells.index + 1)


def _text(content: bytes, names: Collection[str]) -> pd.DataFrame:
    text = content.decode("utf-8-sig")

    def top(delimiter: str) -> list[list[str]]:
        return list(
            islice(csv.reader(io.StringIO(text, ""), delimiter=delimiter, skipinitialspace=True), TOP)
        )

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in top(delimiter) if len(row) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    rows = top(delimiter := max(DELIMITERS, key=agreement))
    place = _header(rows, names)
    width = len(header := rows[place])
    cells = pd.read_csv(
        io.StringIO(text, None),
        sep=delimiter,
        names=range(max(map(len, rows)) + 8),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    cells.index += 1
    if '"' in text:
        _refuse_swallowed_rows(cells, delimiter, width)
    cells = cells.iloc[place + 1 :]
    if len(long := cells.index[cells.iloc[:, width:].ne("").any(axis=1)]):
        raise ValueError(f"row {long[0]} has more cells than the header, as if a {delimiter!r} lacked quotes")
    return cells.iloc[:, :width].set_axis(header, axis=1)


def _refuse_swallowed_rows(cells: pd.DataFrame, delimiter: str, width: int) -> None:
    """Two stray quotes make one cell of the rows between them, which shows by its images or its cells."""
    image = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)
    bare = re.compile(re.escape(delimiter) + "(?! )")  # prose has a space after its commas
    for row, *texts in cells.itertuples():
        for text in texts:
            if "\n" in text and (
                image.search(text) or len(bare.findall(text)) == (width - 1) * text.count("\n")
            ):
                raise ValueError(f"a cell in row {row} runs on into the next rows, as after a stray quote")


def _header(rows: list[list[str]], names: Collection[str]) -> int:
    """The last row of several cells before the first image's, or else the first that names a column."""
    filled = [place for place, row in enumerate(rows) if sum(bool(cell.strip()) for cell in row) > 1]
    named = [place for place in filled if any(plain(cell) in names for cell in rows[place])]
    for first, row in enumerate(rows):
        if any(cell.strip().lower().endswith(IMAGE_SUFFIXES) for cell in row):
            if above := [place for place in named if place < first] or [p for p in filled if p < first]:
                return above[-1]
            raise ValueError("it has no header, such as filename,label")
    if not filled:
        raise ValueError("it has no header with two columns, such as filename,label")
    return min(named or filled, key=lambda place: -sum(plain(cell) in names for cell in rows[place]))
