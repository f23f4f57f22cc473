"""Reads the file that --fixes names: a reviewed copy of the audit's table, as a spreadsheet saved it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sassy_ray.common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FILE = "tables/audit.csv"  # in a run
COLUMNS = ("image", "label", "suggested", "decision", "complication", "fold", "source_split")
UNREAD_COLUMNS = ("score", "model", "seed", "caption")  # the others that the audit writes
# A reviewer who adds a column with such a name means it to count.
RIVAL_COLUMNS = ("drop", "keep", "delete", "remove", "fix", "action", "new_label", "correct_label")
AS_IT_IS = ("", "none", "confounder")  # as a complication, these stand for the data's own labels
KEEP = "keep"
DROP = "drop"


@dataclass(frozen=True, eq=False)
class FixesFile:
    """The rows of a table of fixes that are about the data's own labels."""

    path: Path
    rows: "pd.DataFrame"  # with all of COLUMNS as text, and indexed as a spreadsheet numbers them
    spoiled_rows: int  # left out, because a complication had spoiled their audit's labels
    added_columns: list[str]  # by the reviewer, and not read

    @property
    def where(self) -> str:
        """How a message about the file begins."""
        return f"--fixes: {self.path}"


def read_fixes_file(path: str) -> FixesFile:
    """Read a table of fixes, and refuse any mistake that shows without the data."""
    from sassy_ray.data.tables.cells import header_of, refuse_rows, refuse_twins, tidy  # these import pandas
    from sassy_ray.data.tables.read_table import read_cells

    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"--fixes: there is no file {file}. Pass a copy of an earlier run's {FILE}.")
    where = f"--fixes: {file}"
    cells = read_cells(file, COLUMNS)
    refuse_twins(cells, list(COLUMNS), where)
    _check_columns(cells, where)
    _refuse_outdated(cells, where)

    added = [header_of(cells, name) for name in cells if name not in (*COLUMNS, *UNREAD_COLUMNS)]
    rows = cells.loc[:, cells.columns.isin(COLUMNS)].reindex(columns=COLUMNS, fill_value="")
    rows = rows[rows.ne("").any(axis=1)]  # a row may hold only the caption, or a note
    rows["fold"] = tidy(rows.fold)
    rows["source_split"] = rows.source_split.str.casefold()
    refuse_rows(where, "no image", rows.image.eq(""), rows.label, "Name the image, or delete the row.")

    is_spoiled = ~rows.complication.str.casefold().isin(AS_IT_IS)
    refuse_rows(
        where,
        "a decision under a complication, which spoiled labels on purpose",
        is_spoiled & rows.decision.ne(""),
        rows.image,
        "Move each decision to the image's row for the data's own labels.",
    )
    if len(rows) and is_spoiled.all():
        raise InputError(
            f"{where} has only audits of labels that a complication spoiled on purpose. "
            "Take the table of a run with --complications none."
        )
    return FixesFile(file, rows[~is_spoiled], int(is_spoiled.sum()), added)


def _check_columns(cells: "pd.DataFrame", where: str) -> None:
    """Refuse a table that lacks a needed column, or has its decisions in a column that is not read."""
    if "image" not in cells or "label" not in cells or not ("suggested" in cells or "decision" in cells):
        raise InputError(
            f"{where} needs the columns image and label, and suggested or decision. "
            f"Pass a copy of an earlier run's {FILE}."
        )
    for name in RIVAL_COLUMNS:
        if name in cells:
            raise InputError(
                f"{where} has a column {name}, which would have no effect. "
                f"Delete it, and write {KEEP}, {DROP} or a class in the column decision."
            )


def _refuse_outdated(cells: "pd.DataFrame", where: str) -> None:
    """Refuse the table of an earlier release, which suggested a class even where it trusted the label."""
    if "decision" in cells or "score" not in cells or cells.suggested.eq("").any():
        return
    scores = cells.loc[:, ["score"]].iloc[:, 0]
    if scores.str.match(r"0[.,][0-4]").any():
        raise InputError(
            f"{where} suggests a class for every image, as the audit of an earlier release did. "
            "Make a new table with `sassy audit RUN --out FILE`."
        )
