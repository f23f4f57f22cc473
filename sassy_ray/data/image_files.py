"""Finds the images in a tree of files, without the masks that many datasets keep beside them."""

import re
from collections.abc import Iterator

from sassy_ray.data.files import Tree, name_of, refuse_depth, subfolders, walk

# The last six cannot be decoded. They count as images so that they are refused, not skipped in silence.
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
    *(".avif", ".heic", ".heif", ".jxl", ".jp2", ".exr"),
)
_MASK = r"masks?|seg|segmentations?|gt|ground[ _-]?truths?|annotations?|anno|labels?|trimaps?"
_MASK_FOLDER = re.compile(_MASK, re.IGNORECASE)
_MASK_ENDING = re.compile(rf"[ _.-](?:{_MASK})(?:[ _-]?\d+)?$", re.IGNORECASE)
_IMAGES_FOLDER = re.compile(r"images?|imgs?|jpegimages|photos", re.IGNORECASE)


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def stem_of(path: str) -> str:
    """Return a file's name without its extension."""
    return name_of(path).rsplit(".", 1)[0]


def images_below(tree: Tree, folder: str) -> Iterator[str]:
    """Yield the path of every image below a folder that is no mask, in no particular order."""
    refuse_depth(tree, folder)
    children = list(tree.children(folder))
    masks = masks_among(children)
    for path in children:
        if path in masks:
            continue
        if path.endswith("/"):
            yield from images_below(tree, path)
        elif is_image(path):
            yield path


def has_images(tree: Tree, folder: str) -> bool:
    """Tell whether there is an image somewhere below a folder. This stops at the first."""
    return any(map(is_image, walk(tree, folder)))


def folders_with_images(tree: Tree, folder: str) -> list[str]:
    """Return the sorted paths of the folders directly in `folder` that have an image somewhere below."""
    inner = subfolders(tree, folder)
    masks = _mask_folders(inner)
    return [path for path in inner if path not in masks and has_images(tree, path)]


def masks_among(siblings: list[str]) -> set[str]:
    """Return the masks among a folder's paths: `masks` beside `images`, and `1_mask.png` beside `1.png`.

    A name alone is not enough, since `mask` and `no_mask` may be classes.
    """
    masks = _mask_folders([path for path in siblings if path.endswith("/")])
    stems = {path: path.rpartition(".")[0] for path in siblings if is_image(path)}
    known = set(stems.values())
    for path, stem in stems.items():
        ending = _MASK_ENDING.search(stem)
        if ending and stem[: ending.start()] in known:
            masks.add(path)
    return masks


def is_named_for_images(folder: str) -> bool:
    """Tell whether a folder's name says only that it holds images."""
    return bool(_IMAGES_FOLDER.fullmatch(name_of(folder)))


def is_named_for_masks(folder: str) -> bool:
    """Tell whether a folder's name says that it holds masks."""
    return bool(_MASK_FOLDER.fullmatch(name_of(folder)))


def _mask_folders(siblings: list[str]) -> set[str]:
    if not any(map(is_named_for_images, siblings)):
        return set()
    return set(filter(is_named_for_masks, siblings))
