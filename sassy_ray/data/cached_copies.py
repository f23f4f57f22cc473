"""Keeps each image store's clusters of near copies beside its images, so that they are found once.

The search itself is imported only when it is needed, as scipy takes a while to load.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from sassy_ray.common.cache import atomic, writing
from sassy_ray.data.arrays import is_whole, map_array
from sassy_ray.data.caching import cache_images
from sassy_ray.data.disk_array import DiskArray
from sassy_ray.data.image_store import ImageStore
from sassy_ray.data.listing import ListedRows, Listing

VERSION = 2  # of the search. Raise it whenever `copies.py` would join other images.


def known_copies(store: ImageStore) -> np.ndarray | None:
    """Return each image's cluster if the cache has them, and else None."""
    file = _file(store)
    return np.array(map_array(file)) if is_whole(file) else None


def search_for_copies(
    listing: Listing, rows: ListedRows, sizes: Sequence[int], check_unchanged: Callable[[], None]
) -> np.ndarray:
    """Find and cache each image's cluster. The one pass that decodes thumbnails also caches these `sizes`."""
    from sassy_ray.data import copies

    store = rows.store
    cache_images(listing, rows, sizes, check_unchanged, thumbnails=copies.SIDE)
    with writing(store.folder):
        clusters = known_copies(store)  # another process may have found them meanwhile
        if clusters is None:
            clusters = copies.find_copies(DiskArray.open(store.file(copies.SIDE)))
            with atomic(_file(store)) as scratch:
                np.save(scratch, clusters)
    return clusters


def _file(store: ImageStore) -> Path:
    return store.folder / f"copies-{VERSION}.npy"
