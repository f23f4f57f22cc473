"""Lists the class folders of train, where only val or test has a table, as Tiny ImageNet is shipped."""

import pandas as pd

from sassy_ray.common.errors import InputError
from sassy_ray.data.files import Tree, name_of
from sassy_ray.data.layout import find_layout
from sassy_ray.data.split_names import SPLIT_WORDS
from sassy_ray.data.tables.cells import without_twins
from sassy_ray.data.tables.columns import LABEL_COLUMNS
from sassy_ray.data.tables.files import name_words, table_name
from sassy_ray.data.tables.images import ImageFinder
from sassy_ray.data.tables.table import Table

# The words that may stand in such a table's name. With any other, it may hold predictions.
NAMES_OF_LABELS = {*SPLIT_WORDS, "annotations", "annotation", "metadata", "gt"}


def table_of_train_folders(tree: Tree, held_out: Table) -> Table | None:
    """Return a table of train with the columns of `held_out`, if that names train's folders as its labels."""
    if not NAMES_OF_LABELS.issuperset(name_words(table_name(held_out.path))):
        return None
    try:
        layout = find_layout(tree.path)
    except InputError:
        return None
    if layout.labelled_splits != ["train"]:
        return None
    label = _column_of_classes(held_out, set(map(name_of, layout.class_folders("train"))))
    if label is None:
        return None

    top = layout.images_folder("train")
    paths = [path.removeprefix(top) for path in layout.images("train")]
    classes = [path.partition("/")[0] if "/" in path else "" for path in paths]
    cells = pd.DataFrame({held_out.image_column: paths, label: classes}, range(1, len(paths) + 1), dtype=str)
    finder = ImageFinder(tree, top, top)
    return Table([top], top, str(tree.file(top)), "train", cells, held_out.image_column, finder)


def _column_of_classes(table: Table, classes: set[str]) -> str | None:
    """Return the only column that holds several of the classes and nothing else."""
    cells = without_twins(table.cells)
    found = []
    for name in cells:
        values = set(cells[name].unique())
        if (table.is_list or name in LABEL_COLUMNS) and len(values) > 1 and values <= classes:
            found.append(name)
    return found[0] if len(found) == 1 else None
