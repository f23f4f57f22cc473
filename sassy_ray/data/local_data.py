"""A dataset at a path on this machine: whether tables or folders describe it, and what is left out."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sassy_ray.common import terminal
from sassy_ray.common.cache import digest
from sassy_ray.common.errors import InputError, first_few
from sassy_ray.data import doubts
from sassy_ray.data.account import OUTSIDE, account_lines, left_out, tree_paths
from sassy_ray.data.columns import Columns
from sassy_ray.data.file_state import FileState, file_state
from sassy_ray.data.files import name_of, open_tree, refuse_dangling_links
from sassy_ray.data.folder_levels import FolderLevels, as_class_folders, names_levels
from sassy_ray.data.from_python import is_from_python
from sassy_ray.data.layout import SPLITS, Layout, find_layout, find_layouts, refuse_a_run
from sassy_ray.data.listing import Listing
from sassy_ray.data.reader import list_folders
from sassy_ray.data.splits import Splitting
from sassy_ray.data.tables.files import find_tables, is_table_file

# Why something is left out.
UNLISTED = "images that no table lists"
UNLABELLED = "images with no labels"
LABELS_NONE = "it labels no image"
LABELS_FROM_FOLDERS = "the folders give the labels"


class LocalData:
    """A folder, a zip file or a table. Tables are read at once, and scene files only when it is listed."""

    def __init__(self, path: Path, columns: Columns, splitting: Splitting) -> None:
        self.path = path
        self.splitting = splitting
        self.account: list[str] = []  # lines on what is read and what is left out
        self._rows: Listing | None = None  # unless plain class folders or scenes give the labels
        self._overruled: list[str] = []  # tables of images that the folders are taken over
        is_a_table = is_table_file(path)
        if not is_a_table:
            refuse_a_run(path)

        if names_levels(columns) and not is_a_table:
            self._read_levels(columns)
            return
        self._tree, self._tables = find_tables(path)
        if is_a_table or columns.names_any:
            self._use_table(self._named_table(columns))
        elif table := self._table_unless_folders_win(columns):
            self._use_table(table)
        else:
            self._use_folders(columns)

    def warn(self) -> None:
        """Warn if a table that may give labels is passed over."""
        if self._overruled:
            terminal.warn(
                f"the labels of {self.path} come from its folders, and not from "
                f"{first_few(self._overruled)}. Pass --label if a table of images should give them."
            )

    def state(self) -> FileState:
        """Return a summary that changes with any of the files that it is read from, without opening them."""
        if self._rows is not None:
            return _state_of_rows(self._rows)
        if not self.path.is_dir():
            return file_state([self.path])
        layout = find_layout(self.path, may_lack_splits=True)
        paths = (path for split in layout.labelled_splits for _, path in layout.files(split))
        return file_state(map(layout.tree.file, paths))

    @contextmanager
    def listing(self) -> Iterator[Listing]:
        """Yield its images, which can be read until the block ends."""
        if self._rows is not None:
            yield self._rows
        else:
            with list_folders(find_layout(self.path, may_lack_splits=True)) as listing:
                yield listing

    def _read_tables(self, columns: Columns) -> Listing | None:
        if not self._tables and not columns.table:
            return None
        from sassy_ray.data.tables.rows import list_tables  # pandas takes a while to import

        return list_tables(self._tree, self._tables, columns, self.splitting, is_table_file(self.path))

    def _named_table(self, columns: Columns) -> Listing:
        """Read the table that --data is, or that an option names a column of."""
        table = self._read_tables(columns)
        if table is None:
            raise InputError(
                f"{self.path} has no table with a column of images, which --label, --group and --subject "
                "refer to. Give it one named filename, or name another with --image-column, "
                "or leave those options out."
            )
        return table

    def _table_unless_folders_win(self, columns: Columns) -> Listing | None:
        """Choose between tables and folders where no option does. Refuse if both fit."""
        layout = _labelled_layout(self.path) if self._tables else None
        if layout is None:
            return self._read_tables(columns)
        if len(layout.labelled_splits) == len(SPLITS):
            return self._table_that_adds_to(layout, columns)
        try:
            return self._table_beside(layout, columns)
        except InputError:
            if not self.splitting.keeps_folders:
                raise
            self._overruled = list(self._tables)
            return None

    def _table_that_adds_to(self, layout: Layout, columns: Columns) -> Listing | None:
        """Three labelled splits win over a table, unless it agrees with them and adds groups or subjects."""
        self._overruled = list(self._tables)
        if layout.is_clevr_hans or self.splitting.keeps_folders:
            return None
        try:
            table = self._read_tables(columns)
        except InputError:  # which --label shows, as the warning says
            return None
        if table is None:
            self._overruled = []
            return None
        overlap = doubts.overlap_of(table, FolderLevels([layout]))
        if overlap is None or not overlap.agrees or not _has_groups_or_subjects(table):
            return None
        self._overruled = []
        return table

    def _table_beside(self, layout: Layout, columns: Columns) -> Listing | None:
        """A table wins over class folders that lack a split, unless it seems to be a stray one."""
        levels = FolderLevels([layout])
        try:
            table = self._read_tables(columns)
        except InputError as error:
            if not levels.levels or layout.is_clevr_hans:
                raise
            raise InputError(
                f"{error} Or pass {doubts.BY_FOLDERS} to read no table, and take the classes from "
                f"{levels.describe('folder1')}."
            ) from error
        if table is None or (overlap := doubts.overlap_of(table, levels)) is None:
            return table
        if self.splitting.keeps_folders and overlap.agrees and not _has_groups_or_subjects(table):
            self._overruled = list(self._tables)
            return None
        doubts.refuse_stray_table(table, overlap, levels)
        return table

    def _use_table(self, table: Listing) -> None:
        if is_from_python(self.path):
            self._rows = as_class_folders(table)
            self.account = account_lines([], {}, table.unread_columns)
            return
        self._rows = table
        read = tree_paths(self._tree, table.read_files)
        used = {path for path in read if not path.endswith("/")}  # a folder may hold more than its images
        used.update(tree_paths(self._tree, (image.file for image in table)))
        if not self.path.is_dir():
            used.add(self.path.name)
        unread = tree_paths(self._tree, table.unread_files)
        reasons = dict(zip(unread, table.unread_files.values(), strict=True))
        self.account = account_lines(
            read, left_out(self._tree, used, reasons, UNLISTED), table.unread_columns
        )

    def _read_levels(self, columns: Columns) -> None:
        layouts = find_layouts(self.path, may_lack_splits=True)
        for layout in layouts:
            _refuse_dangling_classes(layout)
        levels = FolderLevels(layouts)
        self._rows = levels.listing(columns)
        used = {image.path for image in levels.images}
        reasons = {path: reason for layout in layouts for path, reason in _unlabelled(layout).items()}
        paths = left_out(open_tree(self.path), used, reasons, OUTSIDE)
        read = [words for layout in layouts for words in _renamed_splits(layout)]
        self.account = account_lines(read, paths, self._rows.unread_columns)

    def _use_folders(self, columns: Columns) -> None:
        layout = find_layout(self.path, may_lack_splits=True)
        layout.folder("train")  # refuses a dataset that has none
        _refuse_dangling_classes(layout)
        levels = None if layout.is_clevr_hans else FolderLevels([layout])
        if levels:
            used = {image.path for image in levels.images}
        else:
            used = {path for split in layout.splits for _, path in layout.files(split)}
        reasons = dict.fromkeys(self._tables, LABELS_FROM_FOLDERS if self._overruled else LABELS_NONE)
        paths = left_out(layout.tree, used, reasons | _unlabelled(layout), OUTSIDE)

        if levels and not self.splitting.keeps_folders:
            doubts.refuse_doubtful_folders(layout, levels, paths, columns, self.splitting)
        self.account = account_lines(
            _renamed_splits(layout), paths, levels.unused("folder1") if levels else {}
        )


def has_clevr_hans_layout(path: Path) -> bool:
    """Tell whether a path's data is read as CLEVR-Hans is, when no option names a column."""
    if is_table_file(path):
        return False
    refuse_a_run(path)
    _, tables = find_tables(path)
    if not tables:
        return find_layout(path, may_lack_splits=True).is_clevr_hans
    layout = _labelled_layout(path)
    return layout is not None and len(layout.splits) == len(SPLITS) and layout.is_clevr_hans


def _labelled_layout(path: Path) -> Layout | None:
    """Return the layout of the folders, if they alone would give labels."""
    with suppress(InputError):
        layout = find_layout(path, may_lack_splits=True)
        if "train" in layout.splits and (layout.is_clevr_hans or len(layout.class_folders("train")) > 1):
            return layout
    return None


def _has_groups_or_subjects(table: Listing) -> bool:
    return table.columns is not None and (table.columns.has_groups or table.columns.has_subjects)


def _refuse_dangling_classes(layout: Layout) -> None:
    for split in layout.labelled_splits:
        refuse_dangling_links(layout.tree, layout.images_folder(split))


def _unlabelled(layout: Layout) -> dict[str, str]:
    """Return the splits and the stray images that are left out for want of labels, with that reason."""
    paths = [folder for split, folder in layout.splits.items() if split not in layout.labelled_splits]
    for split in layout.labelled_splits:
        paths += layout.stray_images(split)
    return dict.fromkeys(paths, UNLABELLED)


def _renamed_splits(layout: Layout) -> list[str]:
    """Say which folder is which split, where their names differ."""
    folders = {split: layout.splits[split] for split in layout.labelled_splits}
    if folders.get("train") == layout.root:
        return []
    return [f"{folder} as {split}" for split, folder in folders.items() if name_of(folder).lower() != split]


def _state_of_rows(rows: Listing) -> FileState:
    """Summarise the images' files. A table has been read already, so its rows stand for it."""
    files = file_state(image.file for image in rows)
    cells = [
        (image.name, str(image.file), image.label, image.group, image.truth, image.subject) for image in rows
    ]
    counts = {split: len(images) for split, images in rows.by_split.items()}
    words = rows.class_names, rows.class_folders, rows.group_values, rows.notes
    return files._replace(value=digest(files.value, cells, counts, words, repr(rows.columns)))
