"""Where a dataset keeps its splits, images and scene files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sassy_ray.common.errors import InputError, unknown
from sassy_ray.data.files import Tree, open_tree, reading, subfolders, walk
from sassy_ray.data.sources import DATASETS

SPLITS = ("train", "val", "test")
SPELLINGS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
# Some of these cannot be decoded. They count as images so that they are refused, not left out unseen.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
    *(".avif", ".heic", ".heif", ".jxl", ".jp2", ".exr"),
)

Kind = Literal["image", "merged", "scene"]


@dataclass(frozen=True)
class Layout:
    tree: Tree
    root: str
    splits: dict[str, str]  # the folder of each split that is there

    def folder(self, split: str) -> str:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        if split not in self.splits:
            raise InputError(
                f"{self.tree.file(self.root)} has no {split} split, only {' and '.join(self.splits)}. "
                f"Add a folder named {split} beside {self.tree.file(next(iter(self.splits.values())))}."
            )
        return self.splits[split]

    def images_folder(self, split: str) -> str:
        return _child(self.tree, self.folder(split), "images") or self.folder(split)

    def files(self, split: str) -> Iterator[tuple[Kind, str]]:
        """Every file that a split is read from: images, merged scenes files and per-image scene files."""
        tree, folder = self.tree, self.folder(split)
        for path in walk(tree, self.images_folder(split)):
            if path.lower().endswith(IMAGE_SUFFIXES):
                yield "image", path
        for path in tree.children(folder):
            if "scenes" in (words := _json_words(path)):
                named = [name for name, spellings in SPELLINGS.items() if words.intersection(spellings)]
                # Image names repeat across splits, so nothing else would tell.
                if named and split not in named:
                    raise InputError(
                        f"{tree.file(path)} is named for the {named[0]} split but lies in {split}. Move it, "
                        f"or rename it if it does describe the {split} images."
                    )
                yield "merged", path
        if scenes := _child(tree, folder, "scenes"):
            for path in walk(tree, scenes):
                if words := _json_words(path):
                    yield "merged" if "scenes" in words else "scene", path
        shared = _child(tree, self.root, "scenes")
        for path in (*tree.children(self.root), *(tree.children(shared) if shared else ())):
            words = _json_words(path)
            if "scenes" in words and words.intersection(SPELLINGS[split]):
                yield "merged", path


def local_path(source: str | Path) -> Path:
    """The folder or zip file that `source` names."""
    path = Path(source).expanduser().absolute()
    with reading(path):
        if source == "" or not path.exists():
            raise InputError(
                f"there is no dataset at {str(source)!r}. Pass a folder, a zip file, "
                f"or one of {', '.join(DATASETS)} to download it."
            )
    return path


def find_layout(path: Path) -> Layout:
    """Find the splits in a folder or archive, below any enclosing folders."""
    tree, candidates = open_tree(path), [""]
    for _ in range(5):
        found = [Layout(tree, root, splits) for root in candidates if (splits := _splits(tree, root))]
        if len(found) > 1:
            names = ", ".join(layout.root for layout in found[:4])
            raise InputError(f"{path} holds several datasets ({names}). Pass one of them.")
        if found:
            return found[0]
        if len(candidates) != 1:
            break
        candidates = subfolders(tree, candidates[0])
    raise InputError(f"{path} has no train, val or test folder. Pass the folder or zip file that holds them.")


def _splits(tree: Tree, root: str) -> dict[str, str]:
    for parent in (root, _child(tree, root, "images")):  # the second is the original CLEVR's layout
        if parent is not None:
            splits = {split: path for split in SPLITS if (path := _child(tree, parent, *SPELLINGS[split]))}
            if splits:
                return splits
    return {}


def _child(tree: Tree, folder: str, *names: str) -> str | None:
    """The subfolder that has one of these names, in any case."""
    found = [path for path in subfolders(tree, folder) if path[len(folder) : -1].lower() in names]
    if len(found) > 1:
        raise InputError(
            f"{tree.file(found[0])} and {tree.file(found[1])} could both be the {names[0]} folder. Keep one."
        )
    return found[0] if found else None


def _json_words(path: str) -> set[str]:
    """The words in the name of a JSON file; none for other files."""
    name = path.rpartition("/")[2].lower()
    return set(re.findall("[a-z]+", name)) if name.endswith(".json") else set()
