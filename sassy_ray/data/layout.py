"""Find where a dataset keeps its splits, images and scene files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.data.files import Tree, open_tree, reading, refuse_dangling_links, subfolders, walk
from sassy_ray.data.sources import SOURCES

SPLITS = ("train", "val", "test")
# The names that a split's folder may have.
SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
# The split that each word stands for. A folder named "dev" is the validation set only if there is no other.
SPLIT_WORDS = {word: split for split, words in SPELLINGS.items() for word in words} | {"dev": "val"}
# The last six cannot be decoded. They count as images so that they are refused, not skipped in silence.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
    *(".avif", ".heic", ".heif", ".jxl", ".jp2", ".exr"),
)
CLASS_IN_NAME = re.compile(r"classid_(\d+)_", re.IGNORECASE)  # an image's class, within its file name
LEVELS_SEARCHED = 5  # how many levels of folders are searched for the splits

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
        """Return the folder below which a split's images lie: its subfolder `images`, or its own."""
        folder = self.folder(split)
        if self._has_class_named_images:
            return folder
        return _subfolder_named(self.tree, folder, "images") or folder

    def shows_labels(self) -> bool:
        """Return whether the first split has class folders, scene files, or classes in its images' names."""
        return self._has_labels_for(self.images_folder(self._first_split))

    def is_clevr_hans(self) -> bool:
        """Return whether the first split has scene files, or a class in its first image's name."""
        if any(self._scene_files(self._first_split)):
            return True
        _, first_image = next(self.files(self._first_split), ("image", ""))
        return bool(CLASS_IN_NAME.search(first_image.rpartition("/")[2]))

    def files(self, split: str) -> Iterator[tuple[FileKind, str]]:
        """Yield the kind and the path of every file that a split is read from."""
        for path in walk(self.tree, self.images_folder(split)):
            if path.lower().endswith(IMAGE_SUFFIXES):
                yield "image", path
        yield from self._scene_files(split)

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
    tree = open_tree(path)
    parent = ""
    candidates = [""]  # the folders in `parent` that may be the dataset's root
    for _ in range(LEVELS_SEARCHED):
        layout = _only_layout(path, tree, candidates)
        if layout is not None:
            if may_lack_splits and len(layout.splits) == 1 and not layout.shows_labels():
                # The lone "split" may be a class, as in the folders car, plane and train.
                parent = layout.root
                candidates = subfolders(tree, parent)
                if len(candidates) > 1:
                    break
            _refuse_dangling_splits(layout)
            return layout
        if len(candidates) != 1:
            break
        parent = candidates[0]
        candidates = subfolders(tree, parent)

    if may_lack_splits and len(candidates) > 1:
        return Layout(tree, parent, {"train": parent})
    lacking = "no train, val or test folder"
    if may_lack_splits:
        lacking += ", no class folders and no table of images"
    raise InputError(f"{path} has {lacking}. Pass the folder or zip file that holds them.")


def has_clevr_hans_layout(path: Path) -> bool:
    """Tell whether a folder or zip file is laid out as CLEVR-Hans is, and not as plain class folders."""
    return find_layout(path, may_lack_splits=True).is_clevr_hans()


def split_folders(tree: Tree, root: str) -> dict[str, str]:
    """Return the folder of each split that lies in `root`, or failing that in its subfolder `images`."""
    images_folder = _subfolder_named(tree, root, "images")
    splits = _splits_directly_in(tree, root)
    if not splits and images_folder is not None:
        return _splits_directly_in(tree, images_folder)
    return splits


def _splits_directly_in(tree: Tree, parent: str) -> dict[str, str]:
    folders = {split: _subfolder_named(tree, parent, *SPELLINGS[split]) for split in SPLITS}
    if folders["val"] is None and any(folders.values()):
        folders["val"] = _subfolder_named(tree, parent, "dev")
    return {split: folder for split, folder in folders.items() if folder is not None}


def _only_layout(path: Path, tree: Tree, candidates: list[str]) -> Layout | None:
    """Return the layout of the one candidate folder that has splits, or None if none has."""
    layouts = []
    for root in candidates:
        splits = split_folders(tree, root)
        if splits:
            layouts.append(Layout(tree, root, splits))
    if len(layouts) > 1:
        roots = ", ".join(layout.root for layout in layouts[:4])
        raise InputError(f"{path} holds several datasets ({roots}). Pass one of them, unpacked.")
    return layouts[0] if layouts else None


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
