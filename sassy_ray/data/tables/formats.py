"""Reads delimited text, .xlsx and JSON Lines into rows of text, with one library for each format."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain
from typing import Any

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import MAX_FILE_BYTES, File, read_bytes
from sassy_ray.data.layout import IMAGE_SUFFIXES
from sassy_ray.data.tables import limits

DELIMITERS = [",", ";", "\t", "|"]
HEADER_LINE = re.compile(r"^.*[,;\t|].*", re.MULTILINE)
SNIFFED_CHARACTERS = 2000  # the time to sniff grows faster than their number
IMAGE_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)
FIXED_DIGITS = re.compile(r"0+(?:\.(0+))?")  # a spreadsheet's format for numbers, such as 000 or 0.00

Row = tuple[int, list[str]]  # its number, as an editor shows it, and its cells


def read_text(file: File) -> str:
    """Return a text file in UTF-8, UTF-16 or UTF-32, with any line ends made into line feeds."""
    content = read_bytes(file)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeError as error:
        raise InputError(f"{file} is not Unicode text. Save it again as CSV UTF-8, or as .xlsx.") from error
    limits.refuse_large(file, rows=text.count("\n") - 1)
    if max(map(len, text.split("\n"))) > limits.MAX_LINE:
        raise InputError(f"{file} has a line over the limit of {limits.MAX_LINE:,} characters. Shorten it.")
    return text.replace("\0", "")


def delimited_rows(file: File, text: str) -> Iterator[Row]:
    """Yield the rows of a CSV or TSV file."""
    from clevercsv import Sniffer

    # The header alone, since the cells below may be prose with any number of commas.
    header = HEADER_LINE.search(text)
    dialect = Sniffer().sniff(header[0][:SNIFFED_CHARACTERS] if header else "", DELIMITERS)
    if dialect is None:
        raise InputError(f"{file} has two kinds of delimiter in its header. Save it again as .xlsx.")
    delimiter = dialect.delimiter or ","  # a single column has none
    limits.refuse_large(file, cells=text.count(delimiter))

    csv.field_size_limit(MAX_FILE_BYTES)
    lines = (f"{line}\n" for line in chain(text.split("\n"), [""]))
    width = 0
    number, cells = 0, [""]
    for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        width = max(width, len(cells))
        if any(_holds_rows(cell, delimiter, width) for cell in cells if "\n" in cell):
            break
        if cells:
            yield number, cells
    if cells:  # the last line is empty, unless a quote is still open
        raise InputError(
            f"{file}: a cell in row {number} runs on into the next rows, as after a stray quote. Remove that."
        )


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    """Tell whether a cell of several lines names an image, or has as many delimiters as rows would."""
    bare_delimiters = cell.count(delimiter) - cell.count(f"{delimiter} ")  # prose has a space after commas
    return bare_delimiters == (width - 1) * cell.count("\n") or bool(IMAGE_SUFFIX.search(cell))


def json_rows(file: File) -> Iterator[Row]:
    """Yield a header of all the keys in a JSON Lines file, and then a row for each line."""
    records = {}
    keys: dict[str, Any] = {}
    text = read_text(file)
    limits.refuse_large(file, cells=text.count(","))
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{file}: line {number} is no JSON object. Write one whole object on each line.")
        records[number] = record
        keys.update(record)
        limits.refuse_large(file, rows=len(records), columns=len(keys))
    yield 0, list(keys)
    for number, record in records.items():
        yield number, [as_text(record.get(key)) for key in keys]


def as_text(value: Any) -> str:
    """Return a value as a CSV file would hold it. A list is joined as several findings are, by bars."""
    if value is None:
        return ""
    if isinstance(value, list):
        value = "|".join(map(str, value))
    return str(value).encode(errors="backslashreplace").decode()  # JSON may hold half a character


def workbook_rows(file: File) -> dict[str, Iterator[Row]]:
    """Return the rows of each sheet of an .xlsx file, by the sheet's name."""
    from openpyxl import load_workbook

    content = io.BytesIO(read_bytes(file))
    try:
        with zipfile.ZipFile(content) as archive, warnings.catch_warnings(action="ignore"):
            if sum(entry.file_size for entry in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
                raise InputError(
                    f"{file} unpacks to over the limit of {limits.MAX_WORKBOOK_BYTES // 10**6} MB. "
                    "Save its table as CSV UTF-8."
                )
            workbook = load_workbook(content, read_only=True, data_only=True)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl reports damage with many kinds of exception
        raise _damaged_workbook(file, error) from error
    return {sheet.title: _sheet_rows(file, sheet) for sheet in workbook.worksheets}


def _sheet_rows(file: File, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state too few rows
    try:
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield number, [_shown(cell) for cell in cells]
    except MemoryError:
        raise
    except Exception as error:
        raise _damaged_workbook(file, error) from error


def _shown(cell: Any) -> str:
    """Return a cell's text, with the zeros that its format shows: 7 may be 007, and 250 may be 250.00."""
    value = cell.value
    if type(value) in (int, float) and (digits := FIXED_DIGITS.fullmatch(cell.number_format)):
        shown = f"{value:0{len(digits[0])}.{len(digits[1] or '')}f}"
        if float(shown) == value:
            return shown
    return as_text(value)


def _damaged_workbook(file: File, error: Exception) -> InputError:
    return InputError(
        f"{file} is damaged, encrypted or no workbook ({error}). Save it again as CSV UTF-8, or as .xlsx."
    )
