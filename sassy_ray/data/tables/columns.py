"""Decides which of a table's columns hold the image, the label, the groups, the subject and the split."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import pandas as pd

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.data.columns import NO_GROUP, NO_SUBJECT, Columns
from sassy_ray.data.layout import IMAGE_SUFFIXES, SPLIT_WORDS
from sassy_ray.data.tables.read_table import plain
from sassy_ray.data.tables.subjects import holds_subjects, may_hold_subjects

# The names that columns are known by. Those of the image are in order, the likeliest first.
IMAGE_COLUMNS = (
    *("file_name", "filename", "img_filename", "image_path", "img_path", "file_path", "filepath", "path"),
    *("file", "image", "img", "image_name", "image_id", "img_id", "id", "name"),
)
LABEL_COLUMNS = (
    *("label", "labels", "y", "class", "target", "category"),
    *("class_name", "class_id", "label_name"),
)
GROUP_COLUMNS = ("group", "place", "a")
SPLIT_COLUMNS = ("split", "partition", "set", "subset")
KNOWN_COLUMNS = (*IMAGE_COLUMNS, *LABEL_COLUMNS, *SPLIT_COLUMNS)

MAY_NAME_IMAGES = re.compile("(id|name|file|path|image|img|photo|picture)$")
NEVER_THE_LABEL = (
    *GROUP_COLUMNS,
    "groups",
    "attribute",
    "background",
    "domain",
    "env",
    "environment",
    "site",
)
IMAGE_SAMPLE = 100  # rows that show whether a column holds images
SPLIT_SAMPLE = 1000  # rows that show whether a column holds splits


def find_image_column(
    cells: pd.DataFrame, given: str | None, where: str, find_files: Callable[[str], object]
) -> str | None:
    """Return the column that names the images, or None if this is no table of images.

    `find_files` returns the files that a cell may stand for.
    """
    if given:
        return plain(given) if plain(given) in cells else None
    sample = _without_twins(cells.head(IMAGE_SAMPLE))
    with_suffixes = [
        name for name in sample if sample[name].str.lower().str.endswith(IMAGE_SUFFIXES).mean() > 0.5
    ]
    with_files = [name for name in with_suffixes if name in IMAGE_COLUMNS] or with_suffixes
    well_named = [name for name in IMAGE_COLUMNS if name in sample]
    ids = [name for name in sample if name not in LABEL_COLUMNS and MAY_NAME_IMAGES.search(name)]
    if well_named and not with_files and len(ids) > 1:  # such as a row's id beside its photo_id
        with_files = [name for name in ids if _mostly_finds_files(sample[name], find_files)]
    if len(with_files) > 1:  # a patient's number may happen to be an image's too
        with_files = [name for name in with_files if not holds_subjects(sample, name)] or with_files
    if len(with_files) > 1:
        raise _ambiguous(where, "the image", with_files, "--image-column")
    return next(iter(with_files or well_named), None)


def find_split_column(cells: pd.DataFrame, where: str, taken: Iterable[str | None] = ()) -> str | None:
    """Return the column that holds the splits, by its name or else by its cells. It is none of `taken`."""
    free = cells.columns.difference([name for name in taken if name], sort=False)
    found = [name for name in free if name in SPLIT_COLUMNS]
    if not found:
        sample = _without_twins(cells.head(SPLIT_SAMPLE))
        found = [name for name in free if sample[name].str.casefold().isin(SPLIT_WORDS).all()]
    if not found:
        return None
    if len(found) > 1 and "split" not in found:
        raise InputError(f"{where}: the split could be in {' or '.join(found)}. Rename the right one split.")
    column = "split" if "split" in found else found[0]
    refuse_twins(cells, [column], where)
    return column


def find_group_columns(cells: pd.DataFrame, label: str | None) -> list[str]:
    """Return the columns whose names say that they hold groups."""
    found = [name for name in GROUP_COLUMNS if name in cells and name != label]
    if "a" in found and label != "y":  # SubpopBench's a is too short to mean anything but beside its y
        found.remove("a")
    return found


def refuse_twins(cells: pd.DataFrame, names: Iterable[str | None], where: str) -> None:
    """Refuse a table that has two columns with one of these names."""
    for name in names:
        if list(cells.columns).count(name) > 1:
            raise InputError(f"{where} has two columns named {name}. Rename one.")


def find_subject_columns(cells: pd.DataFrame, columns: Columns) -> list[str]:
    """Return the columns that hold subjects, of those that are neither the image nor a label."""
    single = _without_twins(cells)
    taken = (columns.image_column, columns.label, columns.true_label)
    return [name for name in single if name not in taken and holds_subjects(single, name, columns.label)]


def doubtful_subject_columns(cells: pd.DataFrame, columns: Columns) -> list[str]:
    """Return the columns that have no role, and whose names leave open that they hold subjects."""
    single = _without_twins(cells)
    taken = (columns.image_column, columns.label, columns.true_label, *columns.group, *columns.subject)
    return [name for name in single if name not in taken and may_hold_subjects(single, name)]


def has_only_subjects(cells: pd.DataFrame, given: Columns, image: str, where: str) -> bool:
    """Tell whether a table has subjects, and no other column that could be the label."""
    if given.label or any(name in LABEL_COLUMNS for name in cells):
        return False
    subjects = [name for name in map(plain, given.subject) if name in cells]
    subjects += find_subject_columns(cells, replace(given, image_column=image))
    taken = [image, find_split_column(cells, where, [image]), plain(given.true_label or ""), *subjects]
    taken += [*map(plain, given.group), *IMAGE_COLUMNS, *NEVER_THE_LABEL]
    return bool(subjects) and all(name in taken for name in cells)


def choose_subjects(cells: pd.DataFrame, columns: Columns, where: str, keeps_groups: bool) -> Columns:
    """Add the subject columns to the others that were chosen: those given, or else those whose names fit.

    Whoever passes a patient's column to --group wants each patient kept together, and not ranked. So it
    becomes a subject and makes no groups, unless `keeps_groups`.
    """
    if columns.subject == [NO_SUBJECT] and NO_SUBJECT not in cells:
        return columns
    subjects = [_existing("--subject", name, cells, where) for name in columns.subject]
    refuse_twins(cells, subjects, where)
    if columns.label in subjects:
        raise InputError(
            f"--subject: {columns.label} is the label, so each class would lie in one split. "
            "Name another column."
        )
    found = find_subject_columns(cells, columns)
    from_groups = [name for name in columns.group if name in found]
    subjects = list(dict.fromkeys([*(subjects or found), *from_groups]))
    groups = [name for name in columns.group if keeps_groups or name not in from_groups]
    return replace(columns, subject=subjects or [NO_SUBJECT], group=groups or [NO_GROUP])


def choose_columns(
    cells: pd.DataFrame, given: Columns, image: str, where: str, needs_label: bool = True
) -> Columns:
    """Return the column for every role but the subject's: the one given, or else the one whose name fits."""
    names = list(dict.fromkeys(cells.columns))

    def existing(option: str, name: str) -> str:
        return _existing(option, name, cells, where)

    groups = [existing("--group", name) for name in given.group if name != NO_GROUP or name in names]
    true_label = existing("--true-label", given.true_label) if given.true_label else None
    split = find_split_column(cells, where, taken=[image, plain(given.label or "")])
    label = existing("--label", given.label) if given.label else None
    if needs_label and not label:
        taken = [image, true_label, split, *(name for name in groups if name not in LABEL_COLUMNS)]
        taken += [name for name in map(plain, given.subject) if name not in LABEL_COLUMNS]
        label = _find_label_column(cells, [name for name in names if name not in taken], where)

    if not given.group:
        groups = find_group_columns(cells, label)
        if len(groups) > 1:
            raise _ambiguous(where, "the group", groups, "--group")
    if label in groups:
        raise InputError(f"--group: {label} is the label, and every group is within one class. Leave it out.")
    refuse_twins(cells, [image, label, true_label, *groups], where)
    group = list(dict.fromkeys(groups)) or [NO_GROUP]
    return replace(given, image_column=image, label=label, group=group, true_label=true_label)


def _existing(option: str, name: str, cells: pd.DataFrame, where: str) -> str:
    """Return the plain name of the column that an option names, or refuse it."""
    if plain(name) not in cells:
        raise InputError(f"{option}: {where} has an {unknown('column', name, dict.fromkeys(cells.columns))}")
    return plain(name)


def _find_label_column(cells: pd.DataFrame, free: list[str], where: str) -> str:
    """Choose the label among the columns that have no other role, or refuse if that takes a guess."""
    if "x" in free and "y" in free:  # a point
        free = [name for name in free if name not in ("x", "y")]
    candidates = [name for name in free if name in LABEL_COLUMNS]
    if not candidates:
        candidates = [name for name in free if name not in IMAGE_COLUMNS]
        others = [name for name in candidates if not holds_subjects(_without_twins(cells), name)]
        # With nothing else to tell of an image, its `person` or `subject` is its class.
        candidates = others or [name for name in candidates if name in ("person", "subject", "identity")]
    likely = [name for name in candidates if name not in NEVER_THE_LABEL]
    if not likely:
        raise InputError(f"{where} has no column left for the label. Add one, or name it with --label.")

    # A class's number beside its name leaves no choice to make, and the name reads better.
    values = _without_twins(cells)[candidates]
    say_the_same = (values.nunique() == len(values.drop_duplicates())).all()
    if not say_the_same:
        raise _ambiguous(where, "the label", candidates, "--label")
    in_words = [name for name in likely if values[name].str.contains(r"[^\d.-]").any()]
    return (in_words or likely)[0]


def _mostly_finds_files(column: pd.Series, find_files: Callable[[str], object]) -> bool:
    found = sum(1 for cell in set(column) if find_files(cell))
    return found > len(column) / 2


def _without_twins(cells: pd.DataFrame) -> pd.DataFrame:
    """Keep the first of any columns that share a name."""
    return cells.loc[:, ~cells.columns.duplicated()]


def _ambiguous(where: str, role: str, names: Sequence[str], option: str) -> InputError:
    return InputError(f"{where}: {role} could be in any of {', '.join(names)}. Choose with {option}.")
