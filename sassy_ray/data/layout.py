"""Find where a dataset keeps its splits, images and scene files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from sassy_ray.common.errors import InputError, first_few, unknown
from sassy_ray.data.files import Tree, name_of, open_tree, reading, refuse_dangling_links, subfolders, walk
from sassy_ray.data.image_files import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from sassy_ray.data.image_files import (
    folders_with_images,
    has_images,
    images_below,
    is_image,
    is_named_for_images,
)
from sassy_ray.data.own_output import is_run
from sassy_ray.data.sources import SOURCES
from sassy_ray.data.split_names import SPELLINGS, parse_split_name, split_of_folder, splits_among
from sassy_ray.data.split_names import SPLIT_WORDS as SPLIT_WORDS
from sassy_ray.data.split_names import SPLITS as SPLITS

CLASS_IN_NAME = re.compile(r"classid_(\d+)_", re.IGNORECASE)  # an image's class, within its file name
LEVELS_SEARCHED = 5  # how many levels of folders are searched for the splits
NAMES_SAMPLED = 10  # of images, to see whether they have their class in them
NO_CLASS = re.compile("unknown|unlabell?ed|all", re.IGNORECASE)  # names of a split's only subfolder
FEW_LOOSE = 10  # images beside class folders are left out if they are at most one in this many

# A "merged" file describes all the images of a split, and a "scene" file describes one.
FileKind = Literal["image", "merged", "scene"]


@dataclass(frozen=True)
class Layout:
    """The folders of a dataset's splits, within a tree of files."""

    tree: Tree
    root: str  # the dataset's own folder
    splits: dict[str, str]  # the folder of each split that is there

    def folder(self, split: str) -> str:
        """Return the folder of a split, or raise an InputError if the dataset lacks it."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        if split not in self.splits:
            raise InputError(
                f"{self.tree.file(self.root)} has no {split} split, only {' and '.join(self.splits)}. "
                f"Add a folder named {split} beside {self.tree.file(self.splits[self._first_split])}."
            )
        return self.splits[split]

    def images_folder(self, split: str) -> str:
        """Return the folder below which a split's images lie: its own, or one that it only encloses."""
        self.folder(split)
        return self._images_folders[split]

    @cached_property
    def labelled_splits(self) -> list[str]:
        """The splits, but for a val or test that has only loose images where train has class folders."""
        if self.is_clevr_hans or not self.class_folders(self._first_split):
            return list(self.splits)
        return [split for split in self.splits if self.class_folders(split) or not self._loose_images(split)]

    def class_folders(self, split: str) -> list[str]:
        """Return the paths of the outermost folders among a split's images."""
        return folders_with_images(self.tree, self.images_folder(split))

    def shows_labels(self) -> bool:
        """Return whether the first split has class folders, scene files, or classes in its images' names."""
        return self._has_labels_for(self._outer_images_folder(self._first_split))

    @cached_property
    def is_clevr_hans(self) -> bool:
        """Whether the first split has scene files, or a class in the name of one of its first images."""
        if any(self._scene_files(self._first_split)):
            return True
        images = filter(is_image, walk(self.tree, self._outer_images_folder(self._first_split)))
        return any(CLASS_IN_NAME.search(name_of(path)) for path in islice(images, NAMES_SAMPLED))

    def files(self, split: str) -> Iterator[tuple[FileKind, str]]:
        """Yield the kind and the path of every file that a split is read from."""
        for path in self.images(split):
            yield "image", path
        yield from self._scene_files(split)

    def images(self, split: str) -> Iterator[str]:
        """Yield the path of each of a split's images."""
        strays = self.stray_images(split)
        return (path for path in images_below(self.tree, self.images_folder(split)) if path not in strays)

    def stray_images(self, split: str) -> set[str]:
        """Return the images that lie beside a split's class folders, such as a preview, if they are few."""
        loose = [] if self.is_clevr_hans else self._loose_images(split)
        enough = FEW_LOOSE * len(loose)
        all_images = images_below(self.tree, self.images_folder(split))
        return set(loose) if len(list(islice(all_images, enough))) == enough else set()

    def _loose_images(self, split: str) -> list[str]:
        return list(filter(is_image, self.tree.children(self.images_folder(split))))

    def _outer_images_folder(self, split: str) -> str:
        folder = self.folder(split)
        if self._has_class_named_images:
            return folder
        return _subfolder_named(self.tree, folder, "images") or folder

    @cached_property
    def _images_folders(self) -> dict[str, str]:
        """Look through folders that only enclose a split's classes, as in `seg_train/seg_train/forest`."""
        folders = {split: self._outer_images_folder(split) for split in self.splits}
        if self.is_clevr_hans:
            return folders
        classes: set[str] = set()
        for split in self.splits:
            while (inner := _only_folder(self.tree, folders[split])) and name_of(inner) not in classes:
                if not folders_with_images(self.tree, inner) and not _names_no_class(inner, folders[split]):
                    break
                folders[split] = inner
            classes = classes or set(map(name_of, folders_with_images(self.tree, folders[split])))
        return folders

    @property
    def _first_split(self) -> str:
        return next(iter(self.splits))

    @cached_property
    def _has_class_named_images(self) -> bool:
        """Whether a subfolder `images` is a class: it lies beside other folders, and nothing labels it."""
        folder = self.splits[self._first_split]
        images = _subfolder_named(self.tree, folder, "images")
        if images is None:
            return False
        return len(subfolders(self.tree, folder)) > 1 and not self._has_labels_for(images)

    def _has_labels_for(self, images_folder: str) -> bool:
        for path in self.tree.children(images_folder):
            if path.endswith("/") or CLASS_IN_NAME.search(path):
                return True
        return any(self._scene_files(self._first_split))

    def _scene_files(self, split: str) -> Iterator[tuple[FileKind, str]]:
        """Yield a split's scene files: those in its folder, in its subfolder `scenes`, and at the root."""
        folder = self.folder(split)
        for path in self.tree.children(folder):
            if "scenes" in _json_words(path):
                self._refuse_if_named_for_another_split(path, split)
                yield "merged", path

        scenes_folder = _subfolder_named(self.tree, folder, "scenes")
        if scenes_folder:
            for path in walk(self.tree, scenes_folder):
                words = _json_words(path)
                if "scenes" in words:
                    yield "merged", path
                elif words:
                    yield "scene", path

        if folder == self.root:  # whose files have been yielded already
            return
        for path in self._shared_paths():
            words = _json_words(path)
            if "scenes" in words and words.intersection(SPELLINGS[split]):
                yield "merged", path

    def _shared_paths(self) -> list[str]:
        """Return what lies at the root and in the root's subfolder `scenes`, outside any split."""
        scenes_folder = _subfolder_named(self.tree, self.root, "scenes")
        paths = list(self.tree.children(self.root))
        if scenes_folder:
            paths += self.tree.children(scenes_folder)
        return paths

    def _refuse_if_named_for_another_split(self, path: str, split: str) -> None:
        """Refuse a misplaced merged file. Image names repeat across splits, so only its name can tell."""
        words = _json_words(path)
        named = [name for name, spellings in SPELLINGS.items() if words.intersection(spellings)]
        if named and split not in named:
            raise InputError(
                f"{self.tree.file(path)} is named for the {named[0]} split but lies in {split}. Move it, "
                f"or rename it if it does describe the {split} images."
            )


def local_path(source: str | Path) -> Path:
    """Return the absolute path of the folder or file that `source` names, which must exist."""
    path = Path(source).expanduser().absolute()
    with reading(path):
        if source == "" or not path.exists():
            raise InputError(
                f"there is no dataset at {str(source)!r}. Pass a folder, a zip file, a table, "
                f"or one of {', '.join(SOURCES)} to download it."
            )
    return path


def find_layout(path: Path, may_lack_splits: bool = False) -> Layout:
    """Find the splits in a folder or an archive, looking through any folders that enclose them.

    With `may_lack_splits`, class folders that lie in no split are taken as the training set.
    """
    layouts = find_layouts(path, may_lack_splits)
    if len(layouts) > 1:
        roots = first_few([layout.root for layout in layouts], 4)
        advice = "Pass one of them, unpacked."
        if may_lack_splits and layouts[0].shows_labels():
            advice += " If they are domains of one dataset, pass --label folder2 --group folder1."
        elif may_lack_splits:
            advice += " If they are the classes, pass --label folder1."
        raise InputError(f"{path} holds several datasets ({roots}). {advice}")
    return layouts[0]


def find_layouts(path: Path, may_lack_splits: bool) -> list[Layout]:
    """Return the one layout, or that of each folder if several that lie side by side have splits."""
    tree = open_tree(path)
    parent = ""
    candidates = [""]  # the folders in `parent` that may be the dataset's root
    for _ in range(LEVELS_SEARCHED):
        layouts = [layout for root in candidates if (layout := _layout_at(tree, root, may_lack_splits))]
        if layouts:
            return layouts
        if len(candidates) != 1:
            break
        parent = candidates[0]
        candidates = folders_with_images(tree, parent)

    if may_lack_splits and len(candidates) > 1:
        return [Layout(tree, parent, {"train": parent})]
    lacking = "no train, val or test folder"
    if may_lack_splits:
        lacking += ", no class folders and no table of images"
    raise InputError(f"{path} has {lacking}. Pass the folder or zip file that holds them.")


def refuse_a_run(path: Path) -> None:
    """Refuse a run's own folder, or an archive of one, as data."""
    if is_run(open_tree(path), ""):
        raise InputError(f"{path} is a run, and no dataset. Pass it to --out, and the images to --data.")


def split_folders(tree: Tree, root: str) -> dict[str, str]:
    """Return the folder of each split that lies in `root`, or failing that in its subfolder `images`."""
    return {split: folders[0] for split, folders in _fitting_folders(tree, root).items() if len(folders) == 1}


def _fitting_folders(tree: Tree, root: str) -> dict[str, list[str]]:
    images_folder = _subfolder_named(tree, root, "images")
    fitting = _fitting_directly_in(tree, root)
    if not fitting and images_folder is not None:
        return _fitting_directly_in(tree, images_folder)
    return fitting


def _fitting_directly_in(tree: Tree, parent: str) -> dict[str, list[str]]:
    """Return the folders that fit each split. One that is named just so counts even if it has no image."""
    named = [path for path in subfolders(tree, parent) if parse_split_name(name_of(path))]
    folders = {name_of(path): path for path in named if _is_named_exactly(path) or has_images(tree, path)}
    return {split: [folders[name] for name in names] for split, names in splits_among(folders).items()}


def _layout_at(tree: Tree, root: str, may_lack_splits: bool) -> Layout | None:
    """Return the layout of a folder, or None if it has no splits."""
    fitting = _fitting_folders(tree, root)
    if not fitting:
        return None
    layout = Layout(tree, root, {split: folders[0] for split, folders in fitting.items()})
    if may_lack_splits and _only_seem_splits(layout):
        return None
    for split, folders in fitting.items():
        if len(folders) > 1:
            raise InputError(
                f"{tree.file(folders[0])} and {tree.file(folders[1])} could both be the {split} folder. "
                f"Keep one, and name it {split}."
            )
    _refuse_dangling_splits(layout)
    return layout


def _only_seem_splits(layout: Layout) -> bool:
    """Tell whether the folders are rather classes, as in car, plane and train, or enclose the data."""
    first = next(iter(layout.splits.values()))
    is_alone = len(layout.splits) == 1
    if is_alone and "train" not in layout.splits and not _is_named_exactly(first):
        return True
    if layout.shows_labels():
        return False
    others = set(folders_with_images(layout.tree, layout.root)).difference(layout.splits.values())
    if is_alone and _is_named_exactly(first):
        return bool(others)
    return len(others) > len(layout.splits)


def _is_named_exactly(folder: str) -> bool:
    return any(name_of(folder).lower() in words for words in SPELLINGS.values())


def _only_folder(tree: Tree, folder: str) -> str | None:
    """Return the subfolder that holds all of a folder's images, if there is one."""
    if any(map(is_image, tree.children(folder))):
        return None
    inner = folders_with_images(tree, folder)
    return inner[0] if len(inner) == 1 else None


def _names_no_class(folder: str, parent: str) -> bool:
    name = name_of(folder)
    if name == name_of(parent) or split_of_folder(name):
        return True
    return is_named_for_images(folder) or bool(NO_CLASS.fullmatch(name))


def _refuse_dangling_splits(layout: Layout) -> None:
    """Refuse a broken link that has the name of a split."""
    names = set(SPLIT_WORDS)
    if "val" in layout.splits:
        names.remove("dev")
    refuse_dangling_links(layout.tree, layout.root, names)


def _subfolder_named(tree: Tree, folder: str, *names: str) -> str | None:
    """Return the subfolder that has one of these names in upper or lower case, or None."""
    found = [path for path in subfolders(tree, folder) if path[len(folder) : -1].lower() in names]
    if len(found) > 1:
        raise InputError(
            f"{tree.file(found[0])} and {tree.file(found[1])} could both be the {names[0]} folder. Keep one."
        )
    return found[0] if found else None


def _json_words(path: str) -> set[str]:
    """Return the words in the name of a JSON file, in lower case. Other files have none."""
    name = path.rpartition("/")[2].lower()
    if not name.endswith(".json"):
        return set()
    return set(re.findall("[a-z]+", name))
