"""Refuses data that could be read in two ways, or whose unread parts could change the reading."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.terminal import count, shell_word
from sassy_ray.data.account import NO_IMAGE, OUTSIDE, some_files, tree_paths
from sassy_ray.data.catalogue import folder_number
from sassy_ray.data.columns import FROM_FOLDERS, NO_SPLIT, NO_SUBJECT, Columns
from sassy_ray.data.files import HIDDEN, OWN_OUTPUT, Tree, name_of
from sassy_ray.data.folder_levels import FEWEST_SUBJECTS, FolderLevels
from sassy_ray.data.image_files import is_image, is_named_for_images, is_named_for_masks, stem_of
from sassy_ray.data.layout import SPLITS, Layout
from sassy_ray.data.listing import Listing
from sassy_ray.data.splits import Splitting
from sassy_ray.data.tables.files import SUFFIXES, WORKBOOKS, is_text_file
from sassy_ray.data.unread_files import may_list_splits, names_an_image

BY_FOLDERS = "--label folder1"  # the option that makes the outermost folders the classes
NEARLY_ALL = 0.9  # the share of the class folders' images that a table must list, to be taken unasked
MOST = 0.5  # likewise, for a table with a usual name
USUAL_TABLES = ("metadata", "labels")


class Overlap(NamedTuple):
    """How a table's rows compare with the class folders beside it."""

    listed: int  # of the images in class folders
    total: int
    follows_folders: bool  # whether each folder is a class, or else a subject with one label
    has_same_classes: bool
    has_same_splits: bool

    @property
    def share(self) -> float:
        return self.listed / self.total

    @property
    def agrees(self) -> bool:
        """Whether the table says of nearly all images what their folders say."""
        return self.share >= NEARLY_ALL and self.has_same_classes and self.has_same_splits


def overlap_of(table: Listing, levels: FolderLevels) -> Overlap | None:
    """Compare a table with the folders. Return None if they are not classes, but only hold its images."""
    filed = {image.path: image for image in levels.images if image.folders}
    pairs = set()
    listed = 0
    has_same_splits = True
    for split, images in table.by_split.items():
        for image, path in zip(
            images, tree_paths(levels.tree, (image.file for image in images)), strict=True
        ):
            if path in filed:
                listed += 1
                pairs.add((filed[path].folders[0], image.label))
                has_same_splits &= filed[path].split == split
    folders = {folder for folder, _ in pairs}
    if all(map(is_named_for_images, folders)):
        return None
    has_one_label_each = len(pairs) == len(folders)
    has_same_classes = has_one_label_each and len(pairs) == len(table.class_names)
    follows_folders = has_same_classes or (has_one_label_each and len(folders) >= FEWEST_SUBJECTS)
    return Overlap(listed, len(filed), follows_folders, has_same_classes, has_same_splits)


def refuse_stray_table(table: Listing, overlap: Overlap, levels: FolderLevels) -> None:
    """Refuse a table that lists few of the images in class folders, or may not be meant to label them."""
    assert table.columns is not None
    label = table.columns.label
    names = tree_paths(levels.tree, table.read_files)
    stems = {stem_of(name).lower() for name in names}
    own_splits = {image.split for image in levels.images}
    gives_splits = len(table.by_split) > len(own_splits)
    loses_a_split = len(table.by_split) < len(own_splits)
    by_table = f"--label {shell_word(label)}" if label else "the table itself to --data"
    choices = f"{BY_FOLDERS} for the classes in {levels.describe('folder1')}, or {by_table} for the table's."

    lists_few = overlap.share < (MOST if stems.intersection(USUAL_TABLES) else NEARLY_ALL)
    if (lists_few and not gives_splits) or (loses_a_split and overlap.share < 1):
        raise InputError(
            f"{levels.tree.path}: {first_few(names)} lists {overlap.listed:,} of the "
            f"{count(overlap.total, 'image')} in class folders. Pass {choices}"
        )
    if not overlap.follows_folders and not _is_meant_to_label(table, stems, levels):
        raise InputError(
            f"{levels.tree.path}: {first_few(names)} has other classes in its column {label} than the "
            f"folders have. Pass {choices} --label {FROM_FOLDERS} takes the folders' classes, and all else "
            "from the table."
        )


def _is_meant_to_label(table: Listing, stems: set[str], levels: FolderLevels) -> bool:
    """Tell whether a table's name and its column's say that it holds the labels, and not predictions, say."""
    from sassy_ray.data.tables.columns import LABEL_COLUMNS  # pandas takes a while to import

    assert table.columns is not None
    if "labels" in stems:
        return True
    if table.columns.label not in LABEL_COLUMNS:
        return False
    return "metadata" in stems or set(table.class_names).isdisjoint(levels.names_at("folder1"))


def refuse_doubtful_folders(
    layout: Layout, levels: FolderLevels, left_out: Mapping[str, str], given: Columns, splitting: Splitting
) -> None:
    """Refuse the outermost folders as the classes, if inner ones or what is left out speak against it."""
    lacks_a_split = len(layout.labelled_splits) < len(SPLITS)
    if lacks_a_split and given.split_column != NO_SPLIT:
        stems = {stem_of(image.path) for image in levels.images}
        _refuse_unread_folders(layout, left_out)
        if "test" not in layout.labelled_splits and not splitting.replaces_given:
            _refuse_unread_lists(layout.tree, left_out, stems)
        _refuse_unread_tables(levels, left_out, stems)
    subjects_may_leak = (lacks_a_split or splitting.folds > 0) and given.subject != [NO_SUBJECT]
    _refuse_doubtful_levels(levels, subjects_may_leak)
    _refuse_classes_within_a_class(levels)


def _refuse_doubtful_levels(levels: FolderLevels, subjects_may_leak: bool) -> None:
    """Refuse folders within the class folders that could be the classes, or subjects that would leak."""
    for level in levels.levels[1:]:
        if levels.repeats_across_classes(level):
            raise InputError(
                f"{levels.tree.path}: the classes could be {levels.describe('folder1')} or "
                f"{levels.describe(level)}. Pass --label {level} --group folder1, or {BY_FOLDERS} --group "
                f"{level}. Write --subject for --group if those are patients or the like, or leave it out. "
                "If the outer folders are splits, rename them train, val and test."
            )
        if subjects_may_leak and levels.looks_like_subjects(level):
            raise InputError(
                f"{levels.tree.path}: {levels.describe(level)} may be subjects, such as patients or videos, "
                f"which must stay in one split. If so, pass {BY_FOLDERS} --subject {level}. If their images "
                f"are independent, pass {BY_FOLDERS} alone."
            )


def _refuse_classes_within_a_class(levels: FolderLevels) -> None:
    """Refuse a folder that repeats the classes beside it, as a split or a copy of the dataset does."""
    classes = {image.folders[0] for image in levels.images if image.folders}
    repeated = defaultdict(set)
    for image in levels.images:
        for inner in image.folders[1:]:
            if inner in classes and inner != image.folders[0]:
                repeated[image.folders[0]].add(inner)
    for outer, names in repeated.items():
        if len(names) > 1:
            raise InputError(
                f"{levels.tree.path}: the folder {outer} holds {first_few(sorted(names), 3)}, like the class "
                "folders beside it. Move it out, or if it is a split, arrange the data as train, val and "
                f"test side by side. If it is a class too, pass {BY_FOLDERS}."
            )


def _refuse_unread_folders(layout: Layout, left_out: Mapping[str, str]) -> None:
    """Refuse to make a split where a folder that is left out could be that split."""
    missing = " or ".join(split for split in SPLITS if split not in layout.labelled_splits)
    tree = layout.tree
    classes = set(map(name_of, layout.class_folders("train")))
    for path, reason in left_out.items():
        if reason in (HIDDEN, OWN_OUTPUT, NO_IMAGE):
            continue
        if _has_class_folders(path, some_files(tree, path), classes):
            raise InputError(
                f"{tree.file(path)} has folders of images, but is not named for a split. If it is the "
                f"{missing} split, put it beside {tree.file(layout.splits['train'])} under that name. "
                f"To leave it out and have {missing} made, pass {BY_FOLDERS}."
            )


def _refuse_unread_lists(tree: Tree, left_out: Mapping[str, str], stems: set[str]) -> None:
    """Refuse to make a test split where a file that is left out could list it."""
    for path, reason in left_out.items():
        if reason in (HIDDEN, OWN_OUTPUT):
            continue
        for file in some_files(tree, path):
            if may_list_splits(tree, file, stems):
                raise InputError(
                    f"{tree.file(file)} may give the splits, but is in no form that is read. Save it as "
                    f"metadata.csv, with the columns filename and split. "
                    f"To have splits made, pass {BY_FOLDERS}."
                )


def _refuse_unread_tables(levels: FolderLevels, left_out: Mapping[str, str], stems: set[str]) -> None:
    """Refuse folders as classes if a table among them names their images, as when each is a dataset."""
    if not levels.levels or all(folder_number(name) is not None for name in set(levels.names_at("folder1"))):
        return  # numbered folders are classes, even if each has a table of boxes
    tree = levels.tree
    for path in (path for path, reason in left_out.items() if reason in (NO_IMAGE, OUTSIDE)):
        for file in some_files(tree, path):
            if _may_be_a_table_of_images(tree, file, stems):
                raise InputError(
                    f"{tree.file(file)} may give the images' labels. Pass it to --data, or pass "
                    f"{BY_FOLDERS} for the classes in {levels.describe('folder1')}."
                )


def _has_class_folders(folder: str, files: list[str], classes: set[str]) -> bool:
    """Tell whether a folder's images lie in several subfolders, or in one that is named for a class."""
    if not folder.endswith("/") or is_named_for_masks(folder):
        return False
    inner = {path.removeprefix(folder).rpartition("/")[0] for path in files if is_image(path)} - {""}
    return len(inner) > 1 or any(name_of(path) in classes for path in inner)


def _may_be_a_table_of_images(tree: Tree, path: str, image_stems: set[str]) -> bool:
    if not path.lower().endswith(SUFFIXES) or is_text_file(path):  # a .txt among images holds boxes
        return False
    is_binary = path.lower().endswith((".parquet", *WORKBOOKS))
    return is_binary or names_an_image(tree, path, image_stems)
