"""Tells the user what was understood of their dataset, before anything trains."""

from collections.abc import Iterable

import numpy as np

from sassy_ray.common.errors import first_few
from sassy_ray.common.terminal import count, say, visible, warn
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset, Split
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.split_notes import PLAIN_NOTES

FEWEST_SCORED = 20  # images of a group, with which its accuracy is good to about 0.2
SHOWN_GROUPS = 24  # the most that the table lists
ALL_FOLDS = "all tests"  # the heading of the column that counts what any fold tests


def summarise(dataset: Dataset) -> None:
    """Print where the labels come from, the size of each group in each split, and any cause for doubt."""
    sizes = _group_sizes(dataset)
    names = [visible(name) for name in dataset.group_names(dataset.attributes)]
    shown = np.flatnonzero(sum(sizes.values())).tolist()
    kind = "group" if dataset.group_values else "class"

    say(
        f"{visible(dataset.name)}: {count(dataset.index().store.count, 'image')}, "
        f"{dataset.classes:,} classes {visible(_origin(dataset.columns))}."
    )
    _print_table(f"{kind}, in fold 1" if dataset.folds else kind, names, shown, sizes)
    if units := _units_text(dataset):
        say(visible(units))
    for note in dataset.notes:
        if note.startswith(PLAIN_NOTES):
            say(visible(note))
        else:
            warn(note)
    if dataset.leaks:
        warn(f"{dataset.leaks} Scores may be flattered.")
    for split, column in ("val", "val"), ("test", ALL_FOLDS if dataset.folds else "test"):
        scored = sizes[column]
        small = [f"{names[group]} ({scored[group]})" for group in shown if scored[group] < FEWEST_SCORED]
        if small:
            warn(
                f"too few {split} images to score a {kind} well, under {FEWEST_SCORED}: "
                f"{first_few(small, 3, '; ')}."
            )


def _group_sizes(dataset: Dataset) -> dict[str, np.ndarray]:
    """Count the images of each group, for each column of the table."""
    attributes = len(dataset.attributes)

    def sizes_in(split: Split) -> np.ndarray:
        groups = split.labels * attributes + split.attributes
        return np.bincount(groups, minlength=dataset.classes * attributes)

    columns = {name: sizes_in(dataset.split(name)) for name in SPLITS}
    if dataset.folds:
        folds = [dataset.fold(number) for number in range(1, dataset.folds + 1)]
        columns[ALL_FOLDS] = np.sum([sizes_in(fold.split("test")) for fold in folds], axis=0)
    if len(dataset.dropped().indices):
        columns["dropped"] = sizes_in(dataset.dropped())
    return columns


def _units_text(dataset: Dataset) -> str:
    """Say which subjects and copies were found, and whether each lies in one split."""
    found = []
    if dataset.columns and dataset.subject_count:
        found.append(
            f"{count(dataset.subject_count, 'subject')} by column {' and '.join(dataset.columns.subject)}"
        )
    if dataset.copy_count:
        found.append(f"{count(dataset.copy_count, 'image')} with a near copy")
    if not found:
        return ""
    text = f"Found {', and '.join(found)}."
    if dataset.leaks == "":
        text += " No subject or picture lies in two splits."
    return text


def _origin(columns: Columns | None) -> str:
    if columns is None:
        return "from folders"
    if columns.has_groups:
        groups = f"groups by {' and '.join(columns.group)}"
    else:
        groups = "no groups (--group names a column)"
    labels = f"column {columns.label}" if columns.label else "folders"
    return f"from {labels}, images from {columns.image_column}, {groups}"


def _print_table(heading: str, names: list[str], shown: list[int], sizes: dict[str, np.ndarray]) -> None:
    lines: list[tuple[str, Iterable]] = [(heading, sizes)]
    for group in shown[:SHOWN_GROUPS]:
        lines.append((names[group], [column[group] for column in sizes.values()]))
    if len(shown) > SHOWN_GROUPS:
        lines.append((f"and {len(shown) - SHOWN_GROUPS:,} more", []))
    lines.append(("all", [column.sum() for column in sizes.values()]))
    width = max(len(name) for name, _ in lines)
    for name, cells in lines:
        say(f"  {name:{width}}" + "".join(f"{cell:>10}" for cell in cells))
