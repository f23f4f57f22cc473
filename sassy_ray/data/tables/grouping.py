"""Chooses the columns of groups and subjects, and gives each row of the chosen tables its group."""

import pandas as pd

from sassy_ray.data.columns import NO_GROUP, UNKNOWN_GROUP, Columns
from sassy_ray.data.tables.cells import plain, refuse_rows
from sassy_ray.data.tables.columns import choose_groups, choose_subjects, find_group_columns
from sassy_ray.data.tables.labels import read_values
from sassy_ray.data.tables.placing import Part
from sassy_ray.data.tables.subjects import subject_cells


def add_groups(parts: list[Part], given: Columns, keeps_groups: bool) -> Columns:
    """Add each row's group, and return the columns with the groups and subjects settled.

    Train may have no groups at all if val is given, since no image is then scored without its group.
    """
    first = parts[0]
    val = next((part for part in parts if part.rows.split.eq("val").any()), None)
    wanted = [plain(name) for name in given.group] or find_group_columns(first.table.cells, given.label)
    is_in_first = bool(wanted) and all(name in first.table.cells for name in wanted)
    source = first if is_in_first or val is None else val
    columns = choose_groups(source.table.cells, given, source.table.where)

    groups = columns.group
    columns = choose_subjects(first.table.cells, columns, first.table.where, keeps_groups)
    if moved := [name for name in groups if name not in (*columns.group, NO_GROUP)]:
        first.notes.append(
            f"--group {' '.join(moved)} names subjects, so each is kept in one split, "
            "and they make no groups."
        )
    for part in parts:
        part.rows["group"] = _groups(part, columns, train_may_lack_them=val is not None)
        unused = find_group_columns(part.table.cells, columns.label)
        if part is not first and unused and not given.group and not columns.has_groups:
            part.notes.append(
                f"{part.table.title} has a column {unused[0]} that {first.table.title} lacks, "
                "so there are no groups. Add it to every table to score them."
            )
    return columns


def _groups(part: Part, columns: Columns, train_may_lack_them: bool) -> pd.Series:
    """Return each row's group within its class, such as `place 0, sex f`. It is empty if there are none."""
    rows = part.rows
    groups = pd.Series("", rows.index)
    if not columns.has_groups:
        return groups
    where = part.table.where
    cells = pd.DataFrame({name: subject_cells(part.cells, name) for name in columns.group})
    is_unknown = pd.Series(False, rows.index)
    if train_may_lack_them and cells[rows.split == "train"].eq("").all(axis=None):
        is_unknown = rows.split == "train"
    advice = f"Fill them in, or pass --group {NO_GROUP}."
    for name in cells:
        refuse_rows(where, f"an empty {name}", cells[name].eq("") & ~is_unknown, rows.name, advice)
        groups = groups + f", {name} " + read_values(cells, name, columns, where)
    return groups.str.removeprefix(", ").mask(is_unknown, UNKNOWN_GROUP)
