"""A dataset that is described by a table of images, labels and groups."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

import pandas as pd

from sassy_ray.clevr.scenes.rules import MAX_CLASSES
from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import warn
from sassy_ray.data.dataset import NO_GROUP, Columns
from sassy_ray.data.files import Tree
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import Listing, in_order
from sassy_ray.data.reader import Entry
from sassy_ray.data.tables import splits as table_splits
from sassy_ray.data.tables.choice import Table, choose_tables
from sassy_ray.data.tables.columns import choose, group_columns
from sassy_ray.data.tables.images import below_shared_folder, spelled
from sassy_ray.data.tables.read_table import refuse_rows, tidy

MAX_GROUP_VALUES = 1000
FILL = "Fill them in, or delete the rows."


def read_tables(tree: Tree, tables: Mapping[str, str | None], given: Columns) -> Listing | None:
    """None if no table there lists images."""
    if not (chosen := choose_tables(tree, tables, given)):
        return None
    first, parts, columns, notes = chosen[0], dict[Table, pd.DataFrame](), given, list[str]()
    is_read = dict.fromkeys(tables, False)
    for table in chosen:
        if parts and not first.split and parts[first].split.eq(table.split).any():
            continue  # the table of the whole dataset has that split
        is_read[table.path] = True
        if parts and columns.label not in table.cells:  # such as a competition's test images
            notes.append(f"{table.path} has no column {columns.label}, and is left out.")
            continue
        columns = choose(table.cells, columns, table.image, table.where)
        unused = group_columns(table.cells, columns.label)
        if unused and not given.groups and columns.groups == [NO_GROUP]:
            notes.append(
                f"{table.path} has a column {unused[0]} that {first.path} lacks, so there are no groups. "
                "Add it to every table to score them."
            )
        parts[table] = _rows(table, columns).join(_placed(table, columns, len(chosen) == 1, is_read))
    if unread := [path for path, read in is_read.items() if not read]:
        notes.append(f"Read from {', '.join(table.path for table in parts)}. Left out: {', '.join(unread)}.")
    _check_together(parts)
    return _listing(pd.concat(parts.values()), columns, notes, first.where)


def _rows(table: Table, columns: Columns) -> pd.DataFrame:
    cells, where = table.cells, table.where
    rows = pd.DataFrame({"name": cells[table.image], "label": tidy(cells[columns.label])})
    rows["group"] = _groups(cells, columns, where)
    rows["truth"] = tidy(cells[columns.true_label]) if columns.true_label else ""
    refuse_rows(where, "no image's name", rows.name == "", rows.label, FILL)
    refuse_rows(where, f"an empty {columns.label}", rows.label == "", rows.name, FILL)
    return rows.assign(name=rows.name.map(spelled))


def _groups(cells: pd.DataFrame, columns: Columns, where: str) -> pd.Series:
    names = pd.Series("", cells.index)
    for column in columns.groups if columns.groups != [NO_GROUP] else ():
        advice = f"Fill them in, or pass --group {NO_GROUP}."
        refuse_rows(where, f"an empty {column}", cells[column] == "", cells[columns.image], advice)
        names = names + f", {column} " + tidy(cells[column])
    return names.str.removeprefix(", ")


def _placed(table: Table, columns: Columns, is_alone: bool, is_read: dict[str, bool]) -> pd.DataFrame:
    """Each row's file and split, which is train if nothing says. Files of splits are noted in `is_read`."""
    taken = [table.image, columns.label, columns.true_label, *columns.groups]
    splits = table_splits.from_column(table.cells, table.where, taken)
    may_hold_all = is_alone or not table.split
    for path in table_splits.splits_files(table) if splits is None and may_hold_all else ():
        is_read.setdefault(path, False)
        if splits is None and (splits := table_splits.from_file(table, path)) is not None:
            is_read[path] = True
    named = table.split or (None if is_alone else "train")
    files = _files(table, [named] * len(table.cells) if splits is None else splits)
    if splits is None and may_hold_all:
        splits = table_splits.from_folders(files, table.where)
    return pd.DataFrame({"file": files, "split": (named or "train") if splits is None else splits})


def _files(table: Table, splits: Iterable[str | None]) -> pd.Series:
    names, where = table.cells[table.image].map(spelled), table.where
    found = pd.Series(map(table.images.find, names, splits), names.index, object)
    advice = "Paths are relative to the table. Correct them."
    refuse_rows(where, "no such file", found.map(len) == 0, names, advice)
    refuse_rows(where, "several files of that name", found.map(len) > 1, names, "Give their folders too.")
    return found.str[0]


def _check_together(parts: Mapping[Table, pd.DataFrame]) -> None:
    classes, listed = {label for rows in parts.values() for label in rows.label}, dict[str, str]()
    for table, rows in parts.items():
        files, advice = rows.file.map(str), "Keep one row for each image."
        refuse_rows(table.where, "an image that an earlier row lists", files.duplicated(), rows.name, advice)
        if others := [listed[file] for file in files if file in listed]:
            twice = files.map(listed) == others[0]
            refuse_rows(table.where, f"an image that {others[0]} lists too", twice, rows.name, advice)
        listed |= dict.fromkeys(files, table.path)
        strange = ~rows.truth.isin([*classes, ""])
        advice = "Use the labels' own spelling, or leave them empty."
        refuse_rows(table.where, "a true label that is no class", strange, rows.truth, advice)
    if not any(rows.split.eq("train").any() for rows in parts.values()):
        raise InputError(
            f"{table.where} has no train rows. Add some, or remove the split column to have splits made."
        )


def _listing(rows: pd.DataFrame, columns: Columns, notes: list[str], where: str) -> Listing:
    classes, groups = in_order(rows.label), in_order(rows.group)
    for option, values, most in ("--label", classes, MAX_CLASSES), ("--group", groups, MAX_GROUP_VALUES):
        if len(values) > most:
            raise InputError(
                f"{where}: {option} has {len(values):,} values, and the limit is {most:,}. "
                "Choose another column."
            )
        _warn_of_case(values)
    label, group = ({name: number for number, name in enumerate(each)} for each in (classes, groups))
    pools: dict[str, list[Entry]] = {}
    # By name and not by label, so that another column of labels shares the decoded images and their features.
    for row in rows.sort_values("name").itertuples():
        entry = Entry(
            row.name, label[row.label], None, row.file, None, group[row.group], label.get(row.truth, -1)
        )
        pools.setdefault(row.split, []).append(entry)
    listed: dict[str, Callable[[], Iterator[Entry]]] = {
        split: pools[split].__iter__ for split in SPLITS if split in pools
    }
    values = groups if groups != [""] else []
    return Listing(listed, classes, values, columns, notes, class_folders=_class_folders(rows, classes))


def _class_folders(rows: pd.DataFrame, classes: list[str]) -> list[str]:
    """Names for classes that are only numbered, if each has a top folder of its own, named in words."""
    if not all(name.lstrip("-").isdecimal() for name in classes):
        return []
    tops = (path[: path.find("/") + 1] for path in below_shared_folder(rows.file))
    pairs = set(zip(rows.label, tops, strict=True))
    folders = {label: top[:-1] for label, top in pairs if any(map(str.isalpha, top))}
    is_one_to_one = len(pairs) == len(set(folders.values())) == len(classes)
    return [folders[name] for name in classes] if is_one_to_one else []


def _warn_of_case(values: Iterable[str]) -> None:
    alike = Counter(value.casefold() for value in values)
    if twins := [value for value in values if alike[value.casefold()] > 1]:
        warn(
            f"these differ only in case, and are kept apart: {first_few(twins)}. If that is a slip, "
            "correct it."
        )
