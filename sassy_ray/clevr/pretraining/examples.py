"""A split's images with their true object tables, and their masks where a recipe needs them."""

import hashlib
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sassy_ray.clevr.scenes.masks import decode_mask
from sassy_ray.clevr.scenes.objects import IMAGE_SIZE, PRESENCE, SLOTS
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import warn
from sassy_ray.data.images import load_images
from sassy_ray.data.reader import read_split
from sassy_ray.data.listing import ListedImage

BACKGROUND = SLOTS  # the owner of pixels that show no object


@dataclass(frozen=True)
class Examples:
    names: list[str]
    images: np.ndarray  # uint8 (n, 128, 128, 3)
    tables: np.ndarray  # float32 (n, 10, 19), present rows first
    owners: np.ndarray | None = None  # uint8 (n, 128, 128): the table row seen at each pixel, or BACKGROUND

    def __len__(self) -> int:
        return len(self.names)

    def digest(self) -> str:
        hasher = hashlib.sha256()
        for array in (self.images, self.tables, self.owners):
            if array is not None:
                hasher.update(array.data)
        return hasher.hexdigest()


def load_examples(source: str, split: str, *, masks: bool = False, limit: int | None = None) -> Examples:
    """The images that have a scene graph; with `limit`, that many, spread evenly over the classes."""
    everything = read_split(source, split, labelled=False)
    entries = [entry for entry in everything if entry.table is not None]
    if not entries:
        raise InputError(
            f"the {split} split of {source} has no scene graphs, which say what each image holds. Use a "
            "split that has them, or make one with `sassy render`."
        )
    if len(entries) < len(everything):
        warn(f"{len(everything) - len(entries)} {split} images have no scene graph and are left out.")
    if limit and limit < len(entries):
        entries = [entries[i * len(entries) // limit] for i in range(limit)]
    owners = np.stack([_owners(entry) for entry in entries]) if masks else None
    tables = np.stack([entry.table for entry in entries if entry.table is not None])
    if not tables[..., PRESENCE].any():
        raise InputError(f"the scenes in the {split} split of {source} list no objects.")
    images = load_images([entry.file for entry in entries], IMAGE_SIZE)
    return Examples([entry.name for entry in entries], images, tables, owners)


def _owners(entry: ListedImage) -> np.ndarray:
    owners = np.full((IMAGE_SIZE, IMAGE_SIZE), BACKGROUND, np.uint8)
    for row, thing in enumerate(entry.scene["objects"] if entry.scene else ()):
        if "mask" not in thing:
            raise InputError(
                f"the scene of {entry.file} has no masks, which --recipe masks needs. Use --recipe paper, or "
                "scenes from CLEVR-Hans or `sassy render`."
            )
        try:
            mask = Image.fromarray(decode_mask(thing["mask"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"the scene of {entry.file} has a mask that is not in COCO's compressed code: {error}."
            ) from error
        owners[np.asarray(mask.resize(owners.shape, Image.Resampling.NEAREST))] = row
    return owners
