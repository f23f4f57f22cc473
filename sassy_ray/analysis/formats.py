"""A report's table, and how it is written as Markdown, CSV and terminal text. Users' names stay text."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import rich.box
import rich.console
import rich.table

from sassy_ray.common.terminal import visible

TERMINAL_WIDTH = 100  # characters
FLAG_HEADING = "Flag"  # of the column that says which cells did not learn
FLAG_WIDTH = 21  # characters of that column in a terminal, enough for "no better than chance"


class Entry(NamedTuple):
    """What a table shows in one row and column."""

    text: str
    bold: bool = False
    aside: str = ""  # small print under the text, in report.html only


@dataclass(frozen=True)
class Table:
    """A table with its caption, in no format yet."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[Entry]]
    labels: int = 1  # how many leading columns hold words; the others hold numbers
    grouped: bool = False  # whether the first column is a heading that neighbouring rows share
    notes: list[str] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)  # the rows, unrounded, for CSV
    # A table in a file or a terminal stands alone, so it has these two. report.html says them only once.
    protocol: str = ""
    warnings: list[str] = field(default_factory=list)
    width: int = TERMINAL_WIDTH  # characters in a terminal, past which its entries fold

    @property
    def full_caption(self) -> str:
        return f"{self.caption} {self.protocol}".strip()

    @property
    def all_notes(self) -> list[str]:
        return self.notes + self.warnings

    @property
    def columns(self) -> list[tuple[str, bool]]:
        """Each column's heading and whether it holds numbers, less a grouped table's first column."""
        columns = [(heading, index >= self.labels) for index, heading in enumerate(self.header)]
        return columns[1:] if self.grouped else columns

    @property
    def row_groups(self) -> list[tuple[str, list[list[Entry]]]]:
        """The rows under each heading of a grouped table. Any other table has one group, with no heading."""
        if not self.grouped:
            return [("", self.rows)]
        groups = []
        for heading, rows in groupby(self.rows, key=lambda row: row[0]):
            groups.append((heading.text, [row[1:] for row in rows]))
        return groups


def entries(*texts: str) -> list[Entry]:
    """Make a plain entry of each text."""
    return [Entry(text) for text in texts]


def as_markdown(table: Table) -> str:
    """Write a table as Markdown, with its caption above and its notes below."""
    alignments = [":--" if index < table.labels else "--:" for index in range(len(table.header))]
    lines = [_markdown_line(entries(*table.header)), f"| {' | '.join(alignments)} |"]
    lines += [_markdown_line(row) for row in table.rows]
    caption = escape_markdown(f"{table.title}. {table.full_caption}")
    notes = [escape_markdown(note) for note in table.all_notes]
    return "\n\n".join([caption, "\n".join(lines), *notes]) + "\n"


def _markdown_line(row: Iterable[Entry]) -> str:
    texts = []
    for entry in row:
        text = escape_markdown(entry.text)
        texts.append(f"**{text}**" if entry.bold else text)
    return f"| {' | '.join(texts)} |"


def escape_markdown(text: str) -> str:
    """Keep text from being read as Markdown or HTML, anywhere but at the start of a line."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|$~]", r"\\\g<0>", text)


def as_csv(table: Table) -> str:
    """Write a table's records as CSV. The first row has the caption and notes, in a last column."""
    records = [record | {"caption": ""} for record in table.records]
    records[0]["caption"] = " ".join([f"{table.title}. {table.full_caption}", *table.all_notes])
    return records_as_csv(records)


def records_as_csv(records: list[dict[str, Any]]) -> str:
    """Write records as CSV, with the first one's keys as the header."""
    output = io.StringIO()
    writer = csv.DictWriter(output, list(records[0]), lineterminator="\n")
    writer.writeheader()
    for record in records:
        writer.writerow({key: _safe_in_a_spreadsheet(value) for key, value in record.items()})
    return output.getvalue()


def _safe_in_a_spreadsheet(value: object) -> object:
    """Put a quote before text that starts like a formula, which a spreadsheet would run."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + visible(value)
    return visible(value)


def as_text(table: Table) -> str:
    """Write a table for a terminal, where a star stands for bold."""
    caption = f"{table.title}. {table.caption}".replace("Bold marks", "* marks", 1)
    notes = [_paragraph(note) for note in (*table.notes, table.protocol, *table.warnings) if note]
    return "\n\n".join([_paragraph(caption), _text_grid(table), *notes])


def _paragraph(text: str) -> str:
    return textwrap.fill(text, TERMINAL_WIDTH, break_on_hyphens=False)


def _text_grid(table: Table) -> str:
    """Lay a table's header and rows out in columns."""
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, is_numeric in table.columns:
        grid.add_column(
            heading,
            justify="right" if is_numeric else "left",
            overflow="fold",
            max_width=FLAG_WIDTH if heading == FLAG_HEADING else None,
        )
    for heading, rows in table.row_groups:
        indent = ""
        if heading:
            grid.add_row(heading)
            indent = "  "
        for first, *others in rows:
            texts = [f"* {entry.text}" if entry.bold else entry.text for entry in others]
            grid.add_row(indent + first.text, *texts)
    output = io.StringIO()
    console = rich.console.Console(
        file=output, width=table.width, color_system=None, markup=False, emoji=False, force_jupyter=False
    )
    console.print(grid)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
