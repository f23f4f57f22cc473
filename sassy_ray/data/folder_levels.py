"""Reads nested folders as a table whose columns are their levels: `--label folder2 --group folder1`.

Levels are counted from the outside. Splits do not count, nor does a level that has only one name.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sassy_ray.common.errors import InputError, first_few, unknown
from sassy_ray.data.catalogue import canonical, folder_number
from sassy_ray.data.columns import NO_GROUP, NO_SUBJECT, Columns
from sassy_ray.data.dataset import MAX_CLASSES, UNKNOWN
from sassy_ray.data.files import name_of
from sassy_ray.data.layout import SPLITS, Layout
from sassy_ray.data.listing import ListedImage, Listing

LEVEL = re.compile(r"folder\d+")
FEWEST_SUBJECTS = 6  # folders at one level, before they are suspected of being subjects


class FiledImage(NamedTuple):
    """An image, and the folders that it lies in."""

    path: str  # in the dataset's tree
    split: str
    folders: tuple[str, ...]  # from the outermost level, as far as it goes


def names_levels(columns: Columns) -> bool:
    """Tell whether the options name levels of folders, and no column of a table."""
    if replace(columns, label=None, group=[], subject=[]).names_any:
        return False
    named = {columns.label, *columns.group, *columns.subject} - {None, NO_GROUP, NO_SUBJECT}
    return bool(named) and all(LEVEL.fullmatch(str(name)) for name in named)


def as_class_folders(table: Listing) -> Listing:
    """Number a table's classes and order its images as class folders would, so that both train alike."""
    shown = table.class_folders or table.class_names
    position = {name: number for number, name in enumerate(_in_order(set(shown)))}
    numbers = {UNKNOWN: UNKNOWN} | {label: position[name] for label, name in enumerate(shown)}
    order = sorted(range(len(shown)), key=numbers.__getitem__)

    def renumbered(image: ListedImage) -> ListedImage:
        assert image.label is not None
        return replace(image, label=numbers[image.label], truth=numbers[image.truth])

    return replace(
        table,
        by_split={
            split: _in_class_order(list(map(renumbered, each))) for split, each in table.by_split.items()
        },
        class_names=[table.class_names[label] for label in order],
        class_folders=[shown[label] for label in order] if table.class_folders else [],
    )


def _in_class_order(images: Sequence[ListedImage]) -> list[ListedImage]:
    """Order one split's images as those in class folders are: by class, and then by name."""
    file_names = {name_of(image.name) for image in images}
    if len(file_names) < len(images):
        return sorted(images, key=lambda image: (image.label, image.name))
    return sorted(images, key=lambda image: (image.label, name_of(image.name)))


class FolderLevels:
    """The labelled images of one layout, or of several that lie side by side, with their folders."""

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.tree = layouts[0].tree
        located = []
        for layout in layouts:
            for split in layout.labelled_splits:
                top = layout.images_folder(split)
                for path in layout.images(split):
                    located.append((path, split, posixpath.dirname(layout.root + path.removeprefix(top))))
        varying = _varying_folders({folder for _, _, folder in located})
        self.images = [FiledImage(path, split, varying[folder]) for path, split, folder in located]
        depth = max(map(len, varying.values()), default=0)
        self.levels = [f"folder{number}" for number in range(1, depth + 1)]

    def names_at(self, level: str) -> list[str]:
        """Return each image's folder at a level. It is empty for an image that lies less deep."""
        depth = self.levels.index(level)
        return [image.folders[depth] if depth < len(image.folders) else "" for image in self.images]

    def describe(self, level: str) -> str:
        """Name a level with its first few folders, such as `folder2 (cat, dog)`."""
        return f"{level} ({first_few(sorted(set(self.names_at(level)) - {''}), 3)})"

    def repeats_across_classes(self, level: str) -> bool:
        """Tell whether most images lie in folders of this level whose names recur in another outer folder."""
        names = [re.sub(r"[\W_]", "", name.casefold()) for name in self.names_at(level)]
        outer_folders = defaultdict(set)
        for name, outer in zip(names, self.names_at(self.levels[0]), strict=True):
            outer_folders[name].add(outer)
        recurring = {name for name, outer in outer_folders.items() if name and len(outer) > 1}
        return len(recurring) > 1 and sum(name in recurring for name in names) > len(names) / 2

    def looks_like_subjects(self, level: str) -> bool:
        """Tell whether most images lie in many numbered folders of this level, several to a folder."""
        sizes = Counter(name for name in self.names_at(level) if re.search(r"\d", name))
        in_company = sum(size for size in sizes.values() if size > 1)
        return len(sizes) >= FEWEST_SUBJECTS and in_company > len(self.images) / 2

    def listing(self, given: Columns) -> Listing:
        """List the images with the classes, groups and subjects that the named levels give."""
        groups = [level for level in dict.fromkeys(given.group) if level != NO_GROUP]
        subjects = [level for level in dict.fromkeys(given.subject) if level != NO_SUBJECT]
        label = self._label_level(given.label, [*groups, *subjects])
        labels = self._whole_level(label)
        classes = _in_order(set(labels))
        if len(classes) > MAX_CLASSES:
            raise InputError(f"{label} has {len(classes):,} names, and the limit is {MAX_CLASSES:,} classes.")
        group_of = self._joined(groups)
        group_values = sorted(set(group_of))
        class_number = {name: number for number, name in enumerate(classes)}
        group_number = {name: number for number, name in enumerate(group_values)}

        shared = posixpath.commonpath(posixpath.dirname(image.path) for image in self.images)
        by_split = defaultdict(list)
        rows = zip(self.images, labels, group_of, self._subjects(subjects), strict=True)
        for image, class_name, group, subject in rows:
            listed = ListedImage(
                name=canonical(image.path.removeprefix(shared).lstrip("/")),
                label=class_number[class_name],
                scene=None,
                file=self.tree.file(image.path),
                group=group_number[group],
                subject=subject,
            )
            by_split[image.split].append(listed)
        return Listing(
            by_split={split: _in_class_order(by_split[split]) for split in SPLITS if split in by_split},
            class_names=classes,
            group_values=group_values if groups else [],
            columns=Columns(label=label, group=groups or [NO_GROUP], subject=subjects or [NO_SUBJECT]),
            unread_columns=self.unused(label, *groups, *subjects),
        )

    def unused(self, *used: str) -> dict[str, str]:
        """Return each other level, with the reason why it is left out."""
        reason = "inner folders, which --label, --group or --subject can name"
        return {self.describe(level): reason for level in self.levels if level not in used}

    def _label_level(self, given: str | None, taken: list[str]) -> str:
        """Return the level that was given for the classes, or else the outermost that has no other role."""
        label = given or next((level for level in self.levels if level not in taken), "folder1")
        for level in (label, *taken):
            if level not in self.levels:
                raise InputError(f"{self.tree.path} has an {unknown('level', level, self.levels)}")
        if label in taken:
            raise InputError(f"{label} holds the classes, so it can be no group or subject. Leave it out.")
        return label

    def _whole_level(self, level: str) -> list[str]:
        """Return each image's folder at a level, or refuse an image that has none."""
        names = self.names_at(level)
        if "" in names:
            file = self.tree.file(self.images[names.index("")].path)
            raise InputError(
                f"{file} lies outside {self.describe(level)}. Move it into one of those folders."
            )
        return names

    def _joined(self, levels: list[str]) -> list[str]:
        """Return each image's folders at these levels as one name."""
        if not levels:
            return [""] * len(self.images)
        return [", ".join(names) for names in zip(*map(self._whole_level, levels), strict=True)]

    def _subjects(self, levels: list[str]) -> list[str]:
        if len(levels) > 1:
            raise InputError("--subject takes one level of folders. Name the outermost that holds subjects.")
        return self.names_at(levels[0]) if levels else [""] * len(self.images)


def _varying_folders(folders: set[str]) -> dict[str, tuple[str, ...]]:
    """Split each path into its names, and drop the levels at which no two paths have different names."""
    parts = {folder: canonical(f"{folder}/.").split("/")[:-1] for folder in folders}
    names_by_depth = defaultdict(set)
    for names in parts.values():
        for depth, name in enumerate(names):
            names_by_depth[depth].add(name)
    return {
        folder: tuple(name for depth, name in enumerate(names) if len(names_by_depth[depth]) > 1)
        for folder, names in parts.items()
    }


def _in_order(names: set[str]) -> list[str]:
    """Sort classes as class folders are: by their numbers if all have one, and else as text."""
    if any(folder_number(name) is None for name in names):
        return sorted(names)
    return sorted(names, key=lambda name: (folder_number(name), name))
