"""Which columns of a user's table hold the image, the label, the groups and the split."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import pandas as pd

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.data.dataset import NO_GROUP, Columns
from sassy_ray.data.layout import IMAGE_SUFFIXES, SPLIT_WORDS
from sassy_ray.data.tables.read_table import plain

FILES = ("file_name", "filename", "img_filename", "image_path", "img_path", "file_path", "filepath", "path")
IMAGES = (
    *FILES,
    "file",
    "image",
    "img",
    "image_name",
    "image_id",
    "img_id",
    "id",
    "name",
)  # the likeliest first
LIKE_IMAGES = re.compile("(id|name|file|path|image|img|photo|picture)$")
LABELS = ("label", "labels", "y", "class", "target", "category", "class_name", "class_id", "label_name")
GROUPS = ("group", "place", "a")
LIKE_GROUPS = (*GROUPS, "groups", "attribute", "background", "domain", "env", "environment", "site")
SPLIT_COLUMNS = ("split", "partition", "set", "subset")
KNOWN = (*IMAGES, *LABELS, *SPLIT_COLUMNS)


def image_column(
    cells: pd.DataFrame, given: str | None, where: str, find: Callable[[str], object]
) -> str | None:
    """None if this is no table of images. `find` gives the files that a cell may stand for."""
    if given:
        return plain(given) if plain(given) in cells else None
    top = cells.head(100).loc[:, ~cells.columns.duplicated()]
    files = [name for name in top if top[name].str.lower().str.endswith(IMAGE_SUFFIXES).mean() > 0.5]
    files = [name for name in files if name in IMAGES] or files
    known = [name for name in IMAGES if name in top]
    ids = [name for name in top if name not in LABELS and LIKE_IMAGES.search(name)]
    if known and not files and len(ids) > 1:  # such as a row's id beside its photo_id
        files = [name for name in ids if sum(bool(find(cell)) for cell in set(top[name])) > len(top) / 2]
    if len(files) > 1:
        raise _ambiguous(where, "the image", files, "--image-column")
    return next(iter(files or known), None)


def split_column(cells: pd.DataFrame, where: str, taken: Iterable[str | None] = ()) -> str | None:
    free = cells.columns.difference([name for name in taken if name], sort=False)
    top = cells.head(1000).loc[:, ~cells.columns.duplicated()]
    found = [name for name in free if name in SPLIT_COLUMNS]
    found = found or [name for name in free if top[name].str.casefold().isin(SPLIT_WORDS).all()]
    if len(found) > 1 and "split" not in found:
        raise InputError(f"{where}: the split could be in {' or '.join(found)}. Rename the right one split.")
    column = "split" if "split" in found else next(iter(found), None)
    refuse_twins(cells, [column], where)
    return column


def group_columns(cells: pd.DataFrame, label: str | None) -> list[str]:
    """SubpopBench's a is too short a name to mean anything but beside its y."""
    return [name for name in GROUPS if name in cells and name != label and (name != "a" or label == "y")]


def refuse_twins(cells: pd.DataFrame, names: Iterable[str | None], where: str) -> None:
    for name in names:
        if list(cells.columns).count(name) > 1:
            raise InputError(f"{where} has two columns named {name}. Rename one.")


def choose(cells: pd.DataFrame, given: Columns, image: str, where: str) -> Columns:
    """Every role filled, by what was given or else by the columns' names."""
    names = list(dict.fromkeys(cells.columns))

    def find(option: str, name: str) -> str:
        if plain(name) not in names:
            raise InputError(f"{option}: {where} has an {unknown('column', name, names)}")
        return plain(name)

    groups = [find("--group", name) for name in given.groups if name != NO_GROUP or name in names]
    truth = given.true_label and find("--true-label", given.true_label)
    taken = [
        image,
        truth,
        *(name for name in groups if name not in LABELS),
        split_column(cells, where, [image, given.label and plain(given.label)]),
    ]
    label = (
        find("--label", given.label)
        if given.label
        else _label(cells, [n for n in names if n not in taken], where)
    )
    if not given.groups and len(groups := group_columns(cells, label)) > 1:
        raise _ambiguous(where, "the group", groups, "--group")
    if label in groups:
        raise InputError(f"--group: {label} is the label, and every group is within one class. Leave it out.")
    refuse_twins(cells, [image, label, truth, *groups], where)
    return replace(
        given, image=image, label=label, groups=list(dict.fromkeys(groups)) or [NO_GROUP], true_label=truth
    )


def _label(cells: pd.DataFrame, free: list[str], where: str) -> str:
    if "x" in free and "y" in free:  # a point
        free = [name for name in free if name not in ("x", "y")]
    found = [name for name in free if name in LABELS] or [name for name in free if name not in IMAGES]
    if not (likely := [name for name in found if name not in LIKE_GROUPS]):
        raise InputError(f"{where} has no column left for the label. Add one, or name it with --label.")
    values = cells.loc[:, ~cells.columns.duplicated()][found]
    # A class's number beside its name leaves no choice to make.
    if (values.nunique() == len(values.drop_duplicates())).all():
        return max(likely, key=lambda name: values[name].str.contains(r"[^\d.-]").any())
    raise _ambiguous(where, "the label", found, "--label")


def _ambiguous(where: str, role: str, names: Sequence[str], option: str) -> InputError:
    return InputError(f"{where}: {role} could be in any of {', '.join(names)}. Choose with {option}.")
