"""Tells the user what was understood of their dataset, before anything trains."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from sassy_ray.common.errors import first_few
from sassy_ray.common.terminal import count, say, visible, warn
from sassy_ray.data.columns import NO_SPLIT, Columns
from sassy_ray.data.dataset import CONFOUNDER_STATES, Dataset, Split
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.listing import ListedRows
from sassy_ray.data.partition import Partition
from sassy_ray.data.split_notes import PLAIN_NOTES, labels_source

FEWEST_SCORED = 20  # images of a group, with which its accuracy is good to about 0.2
SHOWN_GROUPS = 24  # the most that the table lists
ALL_FOLDS = "all tests"  # the heading of the column that counts what any fold tests


class Summary(NamedTuple):
    """A dataset, with the number of images in each of its groups for each column of the printed table."""

    dataset: Dataset
    sizes: dict[str, np.ndarray]

    @classmethod
    def of_prepared(cls, dataset: Dataset) -> Self:
        """Count the rows that the cache holds."""

        def groups_in(split: Split) -> np.ndarray:
            return split.labels * len(dataset.attributes) + split.attributes

        folds = [dataset.fold(number) for number in range(1, dataset.folds + 1)] or [dataset]
        groups = {name: groups_in(dataset.split(name)) for name in SPLITS}
        groups[ALL_FOLDS] = np.concatenate([groups_in(fold.split("test")) for fold in folds])
        groups["dropped"] = groups_in(dataset.dropped())
        return cls(dataset, _group_sizes(dataset, groups))

    @classmethod
    def of_listed(cls, dataset: Dataset, rows: ListedRows, partition: Partition) -> Self:
        """Count rows that have only been listed. Their scenes are not judged, so no confounder is known."""
        attributes = np.array(rows.groups) if dataset.group_values else CONFOUNDER_STATES.index("")
        group_of = np.array(rows.labels) * len(dataset.attributes) + attributes
        indices = partition.by_fold()[0] | {ALL_FOLDS: partition.tested, "dropped": partition.dropped}
        return cls(dataset, _group_sizes(dataset, {name: group_of[each] for name, each in indices.items()}))

    def say(self) -> None:
        """Print where the labels come from, each group's sizes, what is left out, and any cause for doubt."""
        dataset, sizes = self
        names = [visible(name) for name in dataset.group_names(dataset.attributes)]
        shown = np.flatnonzero(sum(sizes.values())).tolist()
        kind = "group" if dataset.group_values else "class"
        images = sum(dataset.source_counts.values()) or sum(dataset.counts.values())

        say(
            f"{visible(dataset.name)}: {count(images, 'image')}, "
            f"{dataset.classes:,} classes {visible(_origin(dataset.columns))}."
        )
        _print_table(f"{kind}, in fold 1" if dataset.folds else kind, names, shown, sizes)
        for line in filter(None, [_units_text(dataset), *dataset.account]):
            say(visible(line))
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


def summarise(dataset: Dataset) -> None:
    """Print what was understood of a prepared dataset."""
    Summary.of_prepared(dataset).say()


def _group_sizes(dataset: Dataset, groups: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Count the images of each group, given each image's group for each column that the table may have."""
    columns = list(SPLITS)
    if dataset.folds:
        columns.append(ALL_FOLDS)
    if len(groups["dropped"]):
        columns.append("dropped")
    group_count = dataset.classes * len(dataset.attributes)
    return {column: np.bincount(groups[column], minlength=group_count) for column in columns}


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
    """Say where the classes, images, groups and splits come from."""
    if columns is None:
        return "from folders"
    parts = [f"from {labels_source(columns)}"]
    if columns.finding:
        parts.append(f"with {columns.finding} or without")
    if columns.image_column:
        from sassy_ray.data.tables.columns import LISTED  # pandas takes a while to import

        parts.append(f"images from {'a list' if columns.image_column == LISTED else columns.image_column}")
    if columns.split_column not in (None, NO_SPLIT):
        parts.append(f"splits from column {columns.split_column}")
    if columns.has_groups:
        parts.append(f"groups by {' and '.join(columns.group)}")
    else:
        parts.append("no groups (--group names a column)")
    return ", ".join(parts)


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
