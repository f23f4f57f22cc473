"""Lists a dataset whose images are all to be tested. Its splits only help to find its files and labels."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sassy_ray.common.errors import InputError
from sassy_ray.data import doubts
from sassy_ray.data.account import OUTSIDE, account_lines, left_out
from sassy_ray.data.columns import FROM_FOLDERS, NO_GROUP, NO_SPLIT, NO_SUBJECT, Columns
from sassy_ray.data.files import open_tree
from sassy_ray.data.folder_levels import FolderLevels, names_levels
from sassy_ray.data.image_files import folders_with_images
from sassy_ray.data.layout import Layout, find_layout, find_layouts, refuse_a_run, split_folders
from sassy_ray.data.listing import ImageList, ListedImage, Listing
from sassy_ray.data.local_data import LocalData
from sassy_ray.data.lone_class import list_lone_class, lone_class
from sassy_ray.data.reader import list_folders
from sassy_ray.data.split_names import split_of_folder
from sassy_ray.data.splits import Splitting
from sassy_ray.data.tables.cells import plain, without_twins
from sassy_ray.data.tables.choice import choose_tables
from sassy_ray.data.tables.files import find_tables, is_table_file
from sassy_ray.data.tables.labels import label_columns
from sassy_ray.data.tables.table import Table

UNSPLIT = Splitting(is_unsplit=True)


@dataclass(frozen=True)
class UnsplitData:
    """All of a source's labelled images."""

    listing: Listing  # whose classes all have names, and whose images are in memory but for their files
    account: list[str]  # lines on what was read and what was left out


def read_unsplit(
    path: Path, given: Columns, defaults: Columns, is_class: Callable[[str], bool]
) -> UnsplitData:
    """List a folder, a zip file or a table. Each of the `defaults` counts where the data has that column.

    `is_class` tells the names of the classes that are expected, by which a single class folder is known.
    """
    if not is_table_file(path):
        refuse_a_run(path)
    tables = _tables_of_images(path, given)
    has_only_folders = tables == [] and not is_table_file(path)
    levels = _levels_of(path) if has_only_folders else None
    if levels and (name := lone_class(levels, given, is_class)):
        unused = left_out(levels.tree, {image.path for image in levels.images}, {}, OUTSIDE)
        return UnsplitData(list_lone_class(levels, name, given), account_lines([], unused, {}))

    if tables and not names_levels(given):
        columns = _with_default_columns(given, defaults, tables)
    else:
        columns = _with_default_levels(given, defaults, path)
    if has_only_folders and not columns.names_any:
        return _read_class_folders(path, columns)
    data = LocalData(path, columns, UNSPLIT)
    data.warn()
    with data.listing() as listing:
        return UnsplitData(_joined([_in_memory(listing)]), data.account)


def _tables_of_images(path: Path, given: Columns) -> list[Table] | None:
    """Return the tables that list images, and then those that may lend them columns. Empty if none does.

    None if they are at fault. `LocalData` then says how, unless the folders give the labels.
    """
    tree, paths = find_tables(path)
    if not paths and not given.table:
        return []
    try:
        choice = choose_tables(tree, paths, given, is_table_file(path), needs_train=False)
    except InputError:
        return None
    return choice.chosen + choice.spare if choice.chosen else []


def _with_default_columns(given: Columns, defaults: Columns, tables: list[Table]) -> Columns:
    """Fill in the label, the groups and the subjects from the defaults that fit these tables."""
    cells = [without_twins(table.cells) for table in tables]

    def is_there(name: str) -> bool:
        return any(plain(name) in each for each in cells)

    def is_filled(name: str) -> bool:
        return is_there(name) and all(each[plain(name)].ne("").all() for each in cells if plain(name) in each)

    columns = given
    if given.cells == "auto":
        columns = replace(columns, cells=defaults.cells)
    if not given.label and (defaults.label == FROM_FOLDERS or label_columns(cells[0], defaults.label)):
        columns = replace(columns, label=defaults.label)
    if not given.finding:
        columns = replace(columns, finding=defaults.finding if columns.label == defaults.label else None)
    if not given.subject and defaults.has_subjects:
        columns = replace(columns, subject=[name for name in defaults.subject if is_there(name)])
    if not given.group and defaults.has_groups and all(map(is_filled, defaults.group)):
        columns = replace(columns, group=defaults.group)
    elif not given.group and columns.label:
        columns = replace(columns, group=[NO_GROUP])
    return columns


def _with_default_levels(given: Columns, defaults: Columns, path: Path) -> Columns:
    """Take the defaults that name levels of folders, if the data has all of those levels."""
    if given.label or not names_levels(defaults):
        return given
    levels = _levels_of(path)
    present = {*(levels.levels if levels else ()), NO_GROUP, NO_SUBJECT}
    if not {defaults.label, *defaults.group, *defaults.subject} <= present:
        return given
    return replace(
        given,
        label=defaults.label,
        group=given.group or defaults.group,
        subject=given.subject or defaults.subject,
    )


def _levels_of(path: Path) -> FolderLevels | None:
    """Return the data's levels of folders, or None if its images lie in a single folder."""
    with suppress(InputError):
        return FolderLevels(find_layouts(path, may_lack_splits=True))
    return None


def _read_class_folders(path: Path, columns: Columns) -> UnsplitData:
    """Read each split on its own, so that none has to have another's classes."""
    layout = _layout_of(path)
    listings = []
    used: set[str] = set()
    for split in layout.labelled_splits:
        with list_folders(replace(layout, splits={split: layout.splits[split]})) as listing:
            listings.append(_in_memory(listing))
        used.update(file for _, file in layout.files(split))
    unused = left_out(layout.tree, used, {}, OUTSIDE)
    if not layout.is_clevr_hans:
        ignoring_splits = replace(columns, split_column=NO_SPLIT)
        doubts.refuse_doubtful_folders(layout, FolderLevels([layout]), unused, ignoring_splits, UNSPLIT)
    return UnsplitData(_joined(listings), account_lines([], unused, {}))


def _layout_of(path: Path) -> Layout:
    """Find the splits or the class folders. Images that lie in a single folder are taken as one split."""
    tree = open_tree(path)
    root = ""
    while len(inner := folders_with_images(tree, root)) == 1 and not split_folders(tree, root):
        (root,) = inner
    if inner:
        return find_layout(path, may_lack_splits=True)
    return Layout(tree, "", {split_of_folder(path.stem) or "train": ""})


def _in_memory(listing: Listing) -> Listing:
    return replace(listing, by_split={split: list(images) for split, images in listing.by_split.items()})


def _joined(listings: list[Listing]) -> Listing:
    """Make one listing of several that have different splits, and name the classes that are only numbered."""
    numbers: dict[str, int] = {}
    by_split: dict[str, ImageList] = {}
    for listing in listings:
        for name in listing.class_names:
            numbers.setdefault(name, len(numbers))
        for split, images in listing.by_split.items():
            by_split[split] = [
                replace(image, label=numbers.setdefault(_class_name(listing, image), len(numbers)))
                for image in images
            ]
    annotator = next((listing.annotator for listing in listings if listing.annotator), None)
    return replace(listings[0], by_split=by_split, class_names=list(numbers), annotator=annotator)


def _class_name(listing: Listing, image: ListedImage) -> str:
    assert image.label is not None
    return listing.class_names[image.label] if listing.class_names else str(image.label)
