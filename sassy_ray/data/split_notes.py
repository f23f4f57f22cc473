"""Puts in words how a dataset was split, and what was dropped from it."""

from collections.abc import Sequence

from sassy_ray.common.errors import first_few
from sassy_ray.common.terminal import count
from sassy_ray.data import leaks
from sassy_ray.data.columns import FROM_FOLDERS, Columns
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.partition import TEST, TRAIN, VAL, Partition
from sassy_ray.data.splits import HELD_OUT
from sassy_ray.data.splits_file import SplitsFile

# How the notes open that are no cause for a warning.
MADE_SPLITS = "The data has no"
FOLDS = "Every image is tested once"
FROM_A_FILE = "The splits are those of"
PLAIN_NOTES = (MADE_SPLITS, FOLDS, FROM_A_FILE)


def labels_source(columns: Columns | None, of_folders: str = "folders") -> str:
    """Name the column or the level of folders that holds the labels. Plain class folders are `of_folders`."""
    if columns is None or columns.label is None or columns.label == FROM_FOLDERS:
        return of_folders
    return f"column {columns.label}" if columns.image_column else columns.label


def on_file(file: SplitsFile | None, given: Partition) -> str | None:
    """Name the file that gave the splits, if one did."""
    if file is None:
        return None
    if len(given.dropped):
        return f"{FROM_A_FILE} {file.path}, which drops {count(len(given.dropped), 'image')}."
    return f"{FROM_A_FILE} {file.path}."


def on_folds(rows: ListedRows, partition: Partition) -> str:
    """Say how folds work, and that they override any splits of the source's."""
    note = f"{FOLDS}, in one of {partition.folds} folds."
    note += f" Each fold cuts its val from {HELD_OUT:.0%} of its train."
    own = [split for split in SPLITS if split in set(rows.source_splits)]
    if len(own) > 1:
        note += f" The data's own splits ({', '.join(own)}) are pooled for that."
    return note


def on_made_splits(given: Partition, partition: Partition, columns: Columns | None) -> str | None:
    """Say how the splits that were not given were made, if any were."""
    before, after = given.codes[0], partition.codes[0]
    made = [SPLITS[code] for code in (VAL, TEST) if ((after == code) & (before != code)).any()]
    if not made:
        return None
    if made == ["test"]:
        how = "it was made from 50% of val"
    elif made == ["val"]:
        how = f"it was made from {HELD_OUT:.0%} of train"
    else:
        how = f"each was made from {HELD_OUT:.0%} of the images"
    left = " left" if made == ["val"] and (before == VAL).any() else ""
    how += " in every group"
    if columns and columns.has_subjects:
        how += " as nearly as whole subjects allow"
    labels = labels_source(columns, "the labels")
    return (
        f"{MADE_SPLITS} {' or '.join(made)} split{left}, so {how}, the same for all seeds. "
        f"The choice depends on {labels}, whose errors are carried into {' and '.join(made)}."
    )


def on_drops(given: Partition, partition: Partition, columns: Columns | None) -> str | None:
    """Say how many images were dropped because they leak, and why."""
    dropped = partition.dropped_from(given)
    if not len(dropped):
        return None
    if partition.folds:
        what = f"{count(len(dropped), 'image')} from the train of other folds"
    else:
        sizes = {SPLITS[code]: int((given.codes[0, dropped] == code).sum()) for code in (TRAIN, VAL)}
        what = " and ".join(count(size, f"{split} image") for split, size in sizes.items() if size)

    causes = {leaks.COPY: "a picture", leaks.LINKED: "a chain of subjects and copies"}
    if columns:
        causes = {leaks.SAME_SUBJECT: leaks.a_subject(columns)} | causes
    why = []
    for opening, cause in causes.items():
        if number := sum(partition.reasons[row].startswith(opening) for row in dropped.tolist()):
            why.append(f"{number:,} by {cause}")
    return (
        f"Dropped {what} that would leak into val or test: {', '.join(why)}. Test is unchanged, and "
        "tables/splits.csv names each. Pass --keep-leaks to keep the given splits exactly."
    )


def on_two_classes(rows: ListedRows, pictures: list[list[int]], class_names: Sequence[str]) -> str | None:
    """Name the pictures that lie under two classes. `pictures` has the rows of each."""
    if not pictures:
        return None
    cases = []
    for its_rows in pictures:
        by_class = {rows.labels[row]: rows.names[row] for row in reversed(its_rows)}
        cases.append(" and ".join(f"{by_class[label]} ({class_names[label]})" for label in sorted(by_class)))
    lie = "picture lies" if len(cases) == 1 else "pictures lie"
    return (
        f"{len(cases):,} {lie} under two classes: {first_few(cases, 3, '; ')}. tables/splits.csv names each. "
        "Correct the labels that are wrong."
    )


def two_class_reasons(
    rows: ListedRows, pictures: list[list[int]], class_names: Sequence[str]
) -> dict[int, str]:
    """Name, for each row of those pictures, a copy that has another class."""
    reasons = {}
    for its_rows in pictures:
        by_class = {rows.labels[row]: rows.names[row] for row in reversed(its_rows)}
        for row in its_rows:
            other = next(label for label in by_class if label != rows.labels[row])
            reasons[row] = f"also under class {class_names[other]}, as {by_class[other]}"
    return reasons
