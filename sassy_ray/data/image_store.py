"""Decoded images in the cache, shared by all datasets that hold the same image files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sassy_ray.common.cache import cache_dir
from sassy_ray.data.arrays import is_whole
from sassy_ray.data.disk_array import DiskArray

FOLDER = "datasets-2"  # of the cache; renumber it when the same source would give other rows or pixels


@dataclass(frozen=True)
class ImageStore:
    """One array of images for each size.

    The images are in the order of their files' checksums, and `key` is a digest of those. So neither depends
    on a name, a label or a split.
    """

    key: str
    count: int  # of images

    @property
    def folder(self) -> Path:
        return cache_dir() / FOLDER / f"images-{self.key}"

    def file(self, size: int) -> Path:
        return self.folder / f"{size}.npy"

    def has(self, size: int) -> bool:
        """Tell whether the cache holds the images at this size."""
        return is_whole(self.file(size))

    def images(self, indices: np.ndarray, size: int) -> "ImageView":
        """Return the images at these indices, without reading them yet."""
        return ImageView(DiskArray.open(self.file(size)), indices)


class ImageView:
    """Some of a store's images, indexed like a uint8 array of shape (images, size, size, 3).

    It takes a number, a slice, an array of indices or a mask, and reads only the images that are asked for.
    """

    def __init__(self, stored: DiskArray, indices: np.ndarray) -> None:
        self._stored = stored
        self._indices = indices
        self.shape = (len(indices), *stored.shape[1:])
        self.dtype = stored.dtype

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, which: Any) -> np.ndarray:
        return self._stored[self._indices[which]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self._stored[index] for index in self._indices)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
