"""How large a table may be."""

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import File

MAX_ROWS = 2_000_000
MAX_COLUMNS = 16_384  # as in a spreadsheet
MAX_CELLS = 50_000_000  # rows times columns
MAX_CHARACTERS = 256_000_000  # in all cells together
MAX_LINE = 10_000_000  # characters
MAX_WORKBOOK_BYTES = 100 * 10**6  # an .xlsx file, unpacked
MAX_ROW_GROUP_BYTES = 10**9  # the part of a Parquet file that is read at a time, unpacked


def refuse_large(
    file: File | str, *, rows: int = 0, columns: int = 0, cells: int = 0, characters: int = 0
) -> None:
    """Refuse a table that is past a limit, as soon as any of its sizes is known to be."""
    if rows > MAX_ROWS:
        limit = f"{MAX_ROWS:,} rows"
    elif columns > MAX_COLUMNS:
        limit = f"{MAX_COLUMNS:,} columns"
    elif max(cells, rows * columns) > MAX_CELLS:
        limit = f"{MAX_CELLS:,} cells"
    elif characters > MAX_CHARACTERS:
        limit = f"{MAX_CHARACTERS:,} characters"
    else:
        return
    raise InputError(f"{file} is over the limit of {limit}. Keep only the rows and columns that you study.")
