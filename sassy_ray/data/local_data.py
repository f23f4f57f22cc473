"""A dataset at a path on this machine, which a table describes if there is one, and else its folders."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sassy_ray.common.cache import digest
from sassy_ray.common.errors import InputError
from sassy_ray.data.columns import Columns
from sassy_ray.data.file_state import FileState, file_state
from sassy_ray.data.files import refuse_dangling_links
from sassy_ray.data.layout import find_layout
from sassy_ray.data.listing import Listing
from sassy_ray.data.reader import list_folders
from sassy_ray.data.tables.files import SUFFIXES, find_tables, has_labelled_folders


class LocalData:
    """A folder, a zip file or a table. A table is read at once, and folders only when they are listed."""

    def __init__(self, path: Path, columns: Columns, keeps_groups: bool = False) -> None:
        self.path = path
        self.table: Listing | None = None
        names_columns = columns.names_any
        tree, tables = find_tables(path)
        if tables and (names_columns or not has_labelled_folders(path)):
            from sassy_ray.data.tables.rows import list_tables  # pandas takes a while to import

            self.table = list_tables(tree, tables, columns, keeps_groups)
        if self.table is None and (names_columns or path.suffix.lower() in SUFFIXES):
            raise InputError(
                f"{path} has no table with a column of images, which --label, --group and --subject "
                "refer to. Give it one named filename, or name another with --image-column, "
                "or leave those options out."
            )
        self.unread_tables = list(tables) if self.table is None else []

    def state(self) -> FileState:
        """Return a summary that changes with any of the files that it is read from, without opening them."""
        if self.table is not None:
            return self._table_state(self.table)
        if not self.path.is_dir():
            return file_state([self.path])
        layout = find_layout(self.path, may_lack_splits=True)
        for split in layout.splits:
            refuse_dangling_links(layout.tree, layout.images_folder(split))
        return file_state(self.path / name for split in layout.splits for _, name in layout.files(split))

    def _table_state(self, table: Listing) -> FileState:
        """Summarise the images' files. The table has been read already, so its rows stand for it."""
        if self.path.suffix.lower() == ".zip":
            files = file_state([self.path])
        else:
            files = file_state(image.file for image in table)
        rows = [
            (image.name, str(image.file), image.label, image.group, image.truth, image.subject)
            for image in table
        ]
        counts = {split: len(images) for split, images in table.by_split.items()}
        words = table.class_names, table.class_folders, table.group_values, table.notes
        return files._replace(value=digest(files.value, rows, counts, words, repr(table.columns)))

    @contextmanager
    def listing(self) -> Iterator[Listing]:
        """Yield its images, which can be read until the block ends."""
        if self.table is not None:
            yield self.table
        else:
            with list_folders(self.path) as listing:
                yield listing
