"""Loads a split's images with their true object tables, and with their masks where a recipe needs them."""

import hashlib
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sassy_ray.clevr.scenes.masks import decode_mask
from sassy_ray.clevr.scenes.objects import IMAGE_SIZE, PRESENCE, SLOTS
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import warn
from sassy_ray.data.images import load_images
from sassy_ray.data.listing import ListedImage
from sassy_ray.data.reader import read_split

BACKGROUND = SLOTS  # the owner of pixels that show no object


@dataclass(frozen=True)
class SceneImages:
    """Images in memory, with the objects that each one truly shows."""

    names: list[str]
    images: np.ndarray  # uint8 (n, 128, 128, 3)
    tables: np.ndarray  # float32 (n, 10, 19), present rows first
    owners: np.ndarray | None = None  # uint8 (n, 128, 128): the table row seen at each pixel, or BACKGROUND

    def __len__(self) -> int:
        return len(self.names)

    def digest(self) -> str:
        """Return the SHA-256 of the arrays, by which a checkpoint knows its data."""
        hasher = hashlib.sha256()
        for array in (self.images, self.tables, self.owners):
            if array is not None:
                hasher.update(array.data)
        return hasher.hexdigest()


def load_examples(source: str, split: str, *, masks: bool = False, limit: int | None = None) -> SceneImages:
    """Load a split's images that have a scene graph. With `limit`, load that many, evenly spread."""
    everything = read_split(source, split, labelled=False)
    chosen = [image for image in everything if image.table is not None]
    if not chosen:
        raise InputError(
            f"the {split} split of {source} has no scene graphs, which say what each image holds. Use a "
            "split that has them, or make one with `sassy render`."
        )
    if len(chosen) < len(everything):
        warn(f"{len(everything) - len(chosen)} {split} images have no scene graph and are left out.")
    if limit and limit < len(chosen):
        chosen = [chosen[i * len(chosen) // limit] for i in range(limit)]

    owners = None
    if masks:
        owners = np.stack([_pixel_owners(image) for image in chosen])
    tables = np.stack([image.table for image in chosen if image.table is not None])
    if not tables[..., PRESENCE].any():
        raise InputError(f"the scenes in the {split} split of {source} list no objects.")
    images = load_images([image.file for image in chosen], IMAGE_SIZE)
    return SceneImages([image.name for image in chosen], images, tables, owners)


def _pixel_owners(image: ListedImage) -> np.ndarray:
    """Return the table row that each pixel shows, from the masks in the image's scene graph."""
    assert image.scene is not None, "an image with a table has a scene graph"
    owners = np.full((IMAGE_SIZE, IMAGE_SIZE), BACKGROUND, np.uint8)
    for row, thing in enumerate(image.scene["objects"]):
        if "mask" not in thing:
            raise InputError(
                f"the scene of {image.file} has no masks, which --recipe masks needs. Use --recipe paper, or "
                "scenes from CLEVR-Hans or `sassy render`."
            )
        try:
            mask = Image.fromarray(decode_mask(thing["mask"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"the scene of {image.file} has a mask that is not in COCO's compressed code: {error}."
            ) from error
        resized = mask.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.NEAREST)
        owners[np.asarray(resized)] = row
    return owners
