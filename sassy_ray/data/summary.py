"""Tells the user what was understood of their dataset, before anything trains."""

from collections.abc import Iterable

import numpy as np

from sassy_ray.common.errors import first_few
from sassy_ray.common.terminal import count, say, visible, warn
from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.splits import MADE_SPLITS

FEWEST_SCORED = 20  # images of a group, with which its accuracy is good to about 0.2
SHOWN_GROUPS = 24  # the most that the table lists


def summarise(dataset: Dataset) -> None:
    """Print where the labels come from, the size of each group in each split, and any cause for doubt."""
    sizes = _group_sizes(dataset)
    names = dataset.group_names(dataset.attributes)
    groups = {visible(name): row for name, row in zip(names, sizes, strict=True) if row.any()}
    kind = "group" if dataset.group_values else "class"

    say(
        f"{visible(dataset.name)}: {count(int(sizes.sum()), 'image')}, "
        f"{dataset.classes:,} classes {visible(_origin(dataset.columns))}."
    )
    _print_table(kind, groups, totals=sizes.sum(0))
    for note in dataset.notes:
        if note.startswith(MADE_SPLITS):
            say(note)
        else:
            warn(note)
    for split in ("val", "test"):
        column = SPLITS.index(split)
        small = [f"{name} ({row[column]})" for name, row in groups.items() if row[column] < FEWEST_SCORED]
        if small:
            warn(
                f"too few {split} images to score a {kind} well, under {FEWEST_SCORED}: "
                f"{first_few(small, 3, '; ')}."
            )


def _group_sizes(dataset: Dataset) -> np.ndarray:
    """Count the images of each group in each split, as an array of shape (groups, splits)."""
    attributes = len(dataset.attributes)
    columns = []
    for name in SPLITS:
        split = dataset.split(name)
        groups = split.labels * attributes + split.attributes
        columns.append(np.bincount(groups, minlength=dataset.classes * attributes))
    return np.stack(columns, axis=1)


def _origin(columns: Columns | None) -> str:
    if columns is None:
        return "from folders"
    if columns.has_groups:
        groups = f"groups by {' and '.join(columns.group)}"
    else:
        groups = "no groups (--group names a column)"
    return f"from column {columns.label}, images from {columns.image_column}, {groups}"


def _print_table(heading: str, groups: dict[str, np.ndarray], totals: np.ndarray) -> None:
    lines: list[tuple[str, Iterable]] = [(heading, SPLITS), *list(groups.items())[:SHOWN_GROUPS]]
    if len(groups) > SHOWN_GROUPS:
        lines.append((f"and {len(groups) - SHOWN_GROUPS:,} more", []))
    lines.append(("all", totals))
    width = max(len(name) for name, _ in lines)
    for name, cells in lines:
        say(f"  {name:{width}}" + "".join(f"{cell:>9}" for cell in cells))
