"""Reads a .txt file: a list of images, a table as CelebA ships it, or a spreadsheet saved as text."""

import re
from collections.abc import Callable

from sassy_ray.data.files import File
from sassy_ray.data.tables import formats, limits
from sassy_ray.data.tables.cells import plain
from sassy_ray.data.tables.columns import IMAGE_COLUMNS, LISTED
from sassy_ray.data.tables.files import is_splits_file, table_name
from sassy_ray.data.tables.read_table import Sheet, sheet_of

# An image's name, which may hold spaces, and then any other fields.
NAME_THEN_FIELDS = re.compile(rf"(.*?{formats.IMAGE_SUFFIX.pattern})(?:[\s,;]+(.*))?", re.IGNORECASE)
SEPARATORS = re.compile(r"[\s,;]+")

NamesFile = Callable[[str], bool]


def read_txt(file: File, split: str | None, names_file: NamesFile) -> Sheet:
    """Read a .txt file that is named for this split, or for none. `names_file` tells an image's name."""
    text = formats.read_text(file)
    limits.refuse_large(file, cells=sum(map(text.count, ("\t", ",", ";", " "))) - text.count("  "))
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1)}
    lines = {number: line for number, line in lines.items() if line and not line.startswith("#")}
    top = iter(lines.values())
    first = next(top, "")
    if first.isdecimal() and len(next(top, "").split()) > 1:
        return _counted_table(file, lines)

    first_fields = _fields(first, names_file)
    has_header = not any(formats.IMAGE_SUFFIX.search(field) or names_file(field) for field in first_fields)
    if has_header and re.search("[\t,;]", first):
        return sheet_of(file, formats.delimited_rows(file, text))
    rows = [(number, _fields(line, names_file)) for number, line in lines.items()]
    if has_header and any(plain(field) in IMAGE_COLUMNS for field in first_fields):
        return sheet_of(file, rows)

    width = max((len(fields) for _, fields in rows), default=1)
    return sheet_of(file, [(0, _header(file, split, width)), *rows])


def _fields(line: str, names_file: NamesFile) -> list[str]:
    """Split a line of a list into an image's name and what follows it."""
    line = line.replace('"', "")
    if not SEPARATORS.search(line) or names_file(line):
        return [line]
    if match := NAME_THEN_FIELDS.fullmatch(line):
        return [match[1], *filter(None, SEPARATORS.split(match[3] or ""))]
    return SEPARATORS.split(line)


def _header(file: File, split: str | None, width: int) -> list[str]:
    if width == 2 and split is None and is_splits_file(str(file)):
        return [LISTED, "split"]
    if width == 2 and table_name(str(file)).lower() == "identity_celeba":
        return ["image_id", "person_id"]
    return [LISTED, *(f"column{place}" for place in range(2, width + 1))]


def _counted_table(file: File, lines: dict[int, str]) -> Sheet:
    """Read CelebA's form: the number of rows, a header that may not name the images, and the rows."""
    (header_row, header), *rows = [(number, line.split()) for number, line in list(lines.items())[1:]]
    if rows and len(rows[0][1]) == len(header) + 1:
        header.insert(0, "image_id")
    return sheet_of(file, [(header_row, header), *rows])


def read_numbered_list(file: File) -> Sheet:
    """Read one of the two files of CUB-200-2011's form, in which each line starts with an image's number."""
    column = "filename" if table_name(str(file)) == "images" else "is_training_image"
    lines = enumerate(formats.read_text(file).split("\n"), 1)
    return sheet_of(
        file, [(0, ["id", column]), *((number, line.split(maxsplit=1)) for number, line in lines)]
    )
