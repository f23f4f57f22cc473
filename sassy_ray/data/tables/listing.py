"""Makes one listing of the rows of a dataset's tables, and says what was used and left out."""

from dataclasses import replace

import pandas as pd

from sassy_ray.common.errors import InputError
from sassy_ray.data.columns import NO_SPLIT, UNKNOWN_GROUP, Columns
from sassy_ray.data.dataset import MAX_CLASSES, UNKNOWN
from sassy_ray.data.files import Tree
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedImage, Listing
from sassy_ray.data.tables.cells import header_of, refuse_rows, without_twins
from sassy_ray.data.tables.choice import Choice
from sassy_ray.data.tables.columns import used_columns
from sassy_ray.data.tables.lending import Lenders
from sassy_ray.data.tables.placing import Part
from sassy_ray.data.tables.table import Table
from sassy_ray.data.tables.values import class_folders, distinct_values, in_one_case

MAX_GROUP_VALUES = 1000
NO_ROLE = "no option names it"


def make_listing(
    parts: list[Part], subjects: list[str] | str, columns: Columns, needs_train: bool
) -> Listing:
    """Number the classes and groups, and list each split's images by name."""
    _check_together(parts, needs_train)
    where = parts[0].table.where
    rows = pd.concat([part.rows for part in parts]).assign(subject=subjects)
    rows["label"] = in_one_case(rows.label, columns.cells, where)
    if columns.cells == "loose":
        spelling = {label.casefold(): label for label in rows.label.unique()}
        rows["truth"] = rows.truth.map(lambda truth: spelling.get(truth.casefold(), truth))
    rows["group"] = in_one_case(rows.group, columns.cells, where)
    classes = distinct_values(rows.label, "--label", MAX_CLASSES, where)
    groups = distinct_values(rows.group, "--group", MAX_GROUP_VALUES, where)
    groups.sort(key=lambda group: group == UNKNOWN_GROUP)
    class_number = {name: number for number, name in enumerate(classes)}
    group_number = {name: number for number, name in enumerate(groups)}

    is_packed = parts[0].table.packed is not None
    rows["number"] = rows.label.map(class_number)
    order = ["number", "name"] if is_packed else "name"  # packed images are in the order of class folders
    by_split: dict[str, list[ListedImage]] = {split: [] for split in SPLITS}
    for row in rows.sort_values(order).itertuples():
        image = ListedImage(
            name=row.name,
            label=row.number,
            scene=None,
            file=row.file,
            group=group_number[row.group],
            truth=class_number.get(row.truth, UNKNOWN),
            subject=row.subject,
        )
        by_split[row.split].append(image)
    return Listing(
        by_split={split: images for split, images in by_split.items() if images},
        class_names=classes,
        group_values=groups if columns.has_groups else [],
        columns=columns,
        class_folders=[] if is_packed else class_folders(rows.label, rows.file, classes),
    )


def _check_together(parts: list[Part], needs_train: bool) -> None:
    """Refuse an image that is listed twice, a true label that is no class, and a lack of train rows."""
    classes = {label for part in parts for label in part.rows.label.unique()}
    listed_in: dict[str, str] = {}  # the table that lists each file
    for part in parts:
        rows = part.rows
        where = part.table.where
        files = rows.file.map(str)
        advice = "Keep one row for each image."
        refuse_rows(where, "an image that an earlier row lists", files.duplicated(), rows.name, advice)
        other_table = next((listed_in[file] for file in files if file in listed_in), None)
        if other_table:
            is_in_both = files.map(listed_in) == other_table
            advice = "Keep one row for each image, or choose with --table."
            refuse_rows(where, f"an image that {other_table} lists too", is_in_both, rows.name, advice)
        listed_in.update(dict.fromkeys(files, part.table.title))

        is_no_class = ~rows.truth.isin([*classes, ""])
        advice = "Use the labels' own spelling, or leave them empty."
        refuse_rows(where, "a true label that is no class", is_no_class, rows.truth, advice)

    if needs_train and not any(part.rows.split.eq("train").any() for part in parts):
        raise InputError(
            f"{parts[-1].table.where} has no train rows. "
            f"Add some, or pass --split-column {NO_SPLIT} to have splits made."
        )


def with_account(
    listing: Listing, tree: Tree, choice: Choice, all_parts: list[Part], lenders: Lenders
) -> Listing:
    """Add which files were read, and why each other table and column was not."""
    parts = [part for part in all_parts if not part.left_out]
    assert listing.columns is not None
    read = [part.table for part in parts] + list(lenders.used)
    read_paths = list(dict.fromkeys(path for table in read for path in table.paths))

    reasons = {table: _why_spare(table, parts) for table in choice.spare if table not in lenders.used}
    unread_files = {tree.file(path): reason for path, reason in choice.unopened.items()}
    reasons |= {part.table: part.left_out for part in all_parts if part.left_out}
    notes = list(listing.notes)
    for table, reason in reasons.items():
        if table.path in read_paths:
            notes.append(f"Sheet {table.title} of {table.path} is left out: {reason}.")
        else:
            unread_files |= dict.fromkeys(map(tree.file, table.paths), reason)

    used = {
        name for part in parts for name in (*part.taken, *used_columns(part.table.cells, listing.columns))
    }
    unread_columns: dict[str, str] = {}
    for table in read:
        lent = {table.image_column, *lenders.used.get(table, ())}
        unused = [name for name in table.cells if name not in used and name not in lent]
        unread_columns |= table.unread | {header_of(table.cells, name): NO_ROLE for name in unused}
    return replace(
        listing,
        notes=notes,
        read_files=[tree.file(path) for path in read_paths],
        unread_files=unread_files,
        unread_columns=unread_columns,
        unused_cells=[_unused_cells(part, used) for part in parts],
    )


def _unused_cells(part: Part, used: set[str]) -> pd.DataFrame:
    """Return the columns that have no role, with the split and the name of each row as its index."""
    cells = without_twins(part.cells)
    unused = [name for name in cells if name not in used]
    return cells[unused].set_axis(pd.MultiIndex.from_frame(part.rows[["split", "name"]]))


def _why_spare(table: Table, parts: list[Part]) -> str:
    if not table.image_column:
        return "it has no column of images"
    if table.is_list:
        return "it lists images without labels, or gives no row its split"
    rival = next((part for part in parts if part.table.split == table.split), parts[0])
    return f"{rival.table.title} is read instead; --table chooses"
