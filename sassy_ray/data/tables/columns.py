"""Decides which of a table's columns hold the image, the label, the groups and the subject."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import pandas as pd

from sassy_ray.common.errors import InputError, first_few, unknown
from sassy_ray.data.columns import NO_GROUP, NO_SUBJECT, Columns
from sassy_ray.data.layout import IMAGE_SUFFIXES
from sassy_ray.data.tables.cells import as_flags, plain, refuse_twins, without_twins
from sassy_ray.data.tables.images import ImageFinder
from sassy_ray.data.tables.labels import JOINER, is_one_hot, label_columns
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
LISTED = "listed_image"  # the first column of a list, which has no header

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
    *("hospital", "center", "centre", "scanner", "photographer", "license"),
)
IMAGE_SAMPLE = 100  # rows that show whether a column holds images
MOST_CHOICES = 50  # columns that a message offers


def find_image_column(cells: pd.DataFrame, given: str | None, where: str, finder: ImageFinder) -> str | None:
    """Return the column that names existing images, or failing that one that looks as if it should."""
    if given and plain(given) in cells:
        return plain(given)
    sample = without_twins(cells).iloc[:: max(1, len(cells) // IMAGE_SAMPLE)]
    texts = {name: sample[name].tolist() for name in sample}
    with_suffixes = [name for name, some in texts.items() if _mostly_have_suffixes(some)]
    well_named = [name for name in IMAGE_COLUMNS if name in texts]

    found = _finding_files(with_suffixes, texts, finder)
    if not found:
        others = [name for name in texts if name not in (*with_suffixes, *LABEL_COLUMNS)]
        found = _finding_files(others, texts, finder)
        found = [name for name in found if name in IMAGE_COLUMNS or MAY_NAME_IMAGES.search(name)] or found
    elif any(name in IMAGE_COLUMNS for name in found):
        found = [name for name in found if name in IMAGE_COLUMNS]
    if len(found) > 1:  # a patient's number may happen to be an image's too
        found = [name for name in found if not holds_subjects(sample, name)] or found
    if len(found) > 1 and len({str(finder.find_all(texts[name])) for name in found}) > 1:
        raise ambiguous(where, "the image", found, "--image-column")

    likely = [name for name in well_named if name in with_suffixes] or with_suffixes or well_named
    return next(iter(found or likely), None)


def _mostly_have_suffixes(cells: list[str]) -> bool:
    return sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) > len(cells) / 2


def _finding_files(names: list[str], texts: dict[str, list[str]], finder: ImageFinder) -> list[str]:
    """Return the columns whose cells differ from row to row, and find about as many files as any do."""
    counts = {}
    for name in names:
        distinct = set(texts[name])
        if len(distinct) > len(texts[name]) / 2:
            counts[name] = sum(map(bool, finder.find_all(distinct)))
    most = max(counts.values(), default=0)
    # A few numbers may be those of images by chance, where a few names with an extension cannot.
    needed = {name: 0 if _mostly_have_suffixes(texts[name]) else len(texts[name]) / 2 for name in counts}
    return [name for name, files in counts.items() if files > max(needed[name], most / 2)]


def find_packed_column(packed: list[str], given: str | None, where: str) -> str | None:
    """Choose among the columns that hold images themselves."""
    if given:
        return plain(given) if plain(given) in packed else None
    found = [name for name in packed if name in IMAGE_COLUMNS] or packed
    if len(found) > 1:
        raise ambiguous(where, "the image", found, "--image-column")
    return next(iter(found), None)


def has_label_column(cells: pd.DataFrame) -> bool:
    """Tell whether a table has a column that is named like a label, or a 0/1 column for each class."""
    single = without_twins(cells)
    return any(name in LABEL_COLUMNS for name in single) or is_one_hot(single, _flag_columns(single, single))


def find_group_columns(cells: pd.DataFrame, label: str | None) -> list[str]:
    """Return the columns whose names say that they hold groups."""
    found = [name for name in GROUP_COLUMNS if name in cells and name != label]
    if "a" in found and label != "y":  # SubpopBench's a is too short to mean anything but beside its y
        found.remove("a")
    return found


def find_subject_columns(cells: pd.DataFrame, columns: Columns) -> list[str]:
    """Return the columns that hold subjects, of those that are neither the image nor a label."""
    single = without_twins(cells)
    taken = {columns.image_column, *label_columns(cells, columns.label), columns.true_label}
    label = columns.label if columns.label in single else None
    return [name for name in single if name not in taken and holds_subjects(single, name, label)]


def doubtful_subject_columns(cells: pd.DataFrame, columns: Columns) -> list[str]:
    """Return the columns that have no role, and whose names leave open that they hold subjects."""
    single = without_twins(cells)
    taken = used_columns(cells, columns)
    return [name for name in single if name not in taken and may_hold_subjects(single, name)]


def used_columns(cells: pd.DataFrame, columns: Columns) -> set[str]:
    """Return the columns that have a role, but for the split's."""
    names = [columns.image_column, columns.true_label, *columns.group, *columns.subject]
    return {plain(name) for name in names if name} | set(label_columns(cells, columns.label))


def label_candidates(cells: pd.DataFrame, given: Columns, taken: Collection[str]) -> list[str]:
    """Return the columns that could be the label: those named like one, or else all that have no role."""
    single = without_twins(cells)
    roles = {plain(name) for name in (*given.group, *given.subject)} - set(LABEL_COLUMNS)
    free = [name for name in single if name not in {*taken, *roles, plain(given.true_label or "")}]
    flags = _flag_columns(single, free)
    if not is_one_hot(single, flags):
        flags = []
    if "x" in free and "y" in free and "y" not in flags:  # a point
        free = [name for name in free if name not in ("x", "y")]
    if named := [name for name in free if name in LABEL_COLUMNS and name not in flags]:
        return named
    # Among the 0/1 columns, person is a class like any other.
    return [
        name for name in free if name in flags or not (name in IMAGE_COLUMNS or holds_subjects(single, name))
    ]


def choose_subjects(cells: pd.DataFrame, columns: Columns, where: str, keeps_groups: bool) -> Columns:
    """Add the subject columns to the others that were chosen: those given, or else those whose names fit.

    Whoever passes a patient's column to --group wants each patient kept together, and not ranked. So it
    becomes a subject and makes no groups, unless `keeps_groups`.
    """
    if columns.subject == [NO_SUBJECT] and NO_SUBJECT not in cells:
        return columns
    subjects = [existing("--subject", name, cells, where) for name in columns.subject]
    refuse_twins(cells, [*subjects], where)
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


def choose_label(
    cells: pd.DataFrame, given: Columns, taken: Collection[str], where: str, needs_label: bool
) -> Columns:
    """Return the columns of the label and the true label: those given, or else the one that fits."""
    true_label = existing("--true-label", given.true_label, cells, where) if given.true_label else None
    label = given.label
    if needs_label and label:
        label = JOINER.join(label_columns(cells, label)) or existing("--label", label, cells, where)
    elif needs_label:
        label = _find_label(cells, given, taken, where)
    refuse_twins(cells, [*label_columns(cells, label), true_label], where)
    return replace(given, label=label, true_label=true_label)


def choose_groups(cells: pd.DataFrame, columns: Columns, where: str) -> Columns:
    """Add the group columns: those given, or else the one whose name fits."""
    groups = [
        existing("--group", name, cells, where) for name in columns.group if name != NO_GROUP or name in cells
    ]
    labels = label_columns(cells, columns.label)
    if not columns.group:
        groups = [name for name in find_group_columns(cells, columns.label) if name not in labels]
        if len(groups) > 1:
            raise ambiguous(where, "the group", groups, "--group")
    if both := [name for name in groups if name in labels]:
        raise InputError(
            f"--group: {both[0]} is the label, and every group is within one class. Leave it out."
        )
    refuse_twins(cells, [*groups], where)
    return replace(columns, group=list(dict.fromkeys(groups)) or [NO_GROUP])


def existing(option: str, name: str, cells: pd.DataFrame, where: str) -> str:
    """Return the plain name of the column that an option names, or refuse it."""
    if plain(name) not in cells:
        raise InputError(f"{option}: {where} has an {unknown('column', name, dict.fromkeys(cells.columns))}")
    return plain(name)


def _find_label(cells: pd.DataFrame, given: Columns, taken: Collection[str], where: str) -> str:
    """Choose the label among the columns that have no other role, or refuse if that takes a guess."""
    single = without_twins(cells)
    candidates = label_candidates(cells, given, taken)
    if not candidates:  # with nothing else to tell of an image, its person or subject is its class
        roles = {*taken, *map(plain, [*given.subject, *given.group])}
        candidates = [
            name for name in ("person", "subject", "identity") if name in single and name not in roles
        ]
    flags = _flag_columns(single, candidates)
    if is_one_hot(single, flags):
        others = [name for name in candidates if name not in (*flags, *NEVER_THE_LABEL)]
        if others:
            raise ambiguous(where, "the label", [JOINER.join(flags), *others], "--label")
        return JOINER.join(flags)
    likely = [name for name in candidates if name not in NEVER_THE_LABEL]
    if not likely:
        raise InputError(f"{where} has no column left for the label. Add one, or name it with --label.")

    # A class's number beside its name leaves no choice to make, and the name reads better.
    values = single[candidates]
    say_the_same = (values.nunique() == len(values.drop_duplicates())).all()
    if not say_the_same:
        raise ambiguous(where, "the label", candidates, "--label")
    in_words = [name for name in likely if values[name].str.contains(r"[^\d.-]").any()]
    return (in_words or likely)[0]


def _flag_columns(cells: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Return the 0/1 columns that may stand for classes."""
    flags = [name for name in names if as_flags(cells[name]) is not None]
    if {"w", "x", "y"} <= set(flags):  # the classes are letters
        return flags
    return [name for name in flags if name not in (*LABEL_COLUMNS, "group", "place")]


def ambiguous(where: str, role: str, names: Sequence[str], option: str) -> InputError:
    """Make the error for a role that several columns could have."""
    return InputError(
        f"{where}: {role} could be in any of {first_few(names, MOST_CHOICES)}. Choose with {option}."
    )
