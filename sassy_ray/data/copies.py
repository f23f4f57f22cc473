"""Finds near copies: one picture in another format, size or compression, or slightly shifted or cropped.

Comparing every pair would take too long. So a rough descriptor first finds the few images that are most like
each one, and `same_picture.py` then looks closely at those.

Raise `cached_copies.VERSION` whenever other images would be joined.
"""

import hashlib

import numpy as np
from scipy import fft, ndimage
from scipy.cluster.hierarchy import DisjointSet

from sassy_ray.common import terminal
from sassy_ray.data import same_picture
from sassy_ray.data.arrays import in_batches
from sassy_ray.data.disk_array import LargeArray, joined
from sassy_ray.data.neighbours import nearest_neighbours
from sassy_ray.data.same_picture import SIDE as SIDE
from sassy_ray.data.same_picture import blur, gray

NEIGHBOURS = 3  # of each image, by each descriptor
UNLIKE = 0.5  # the cosine between two images' descriptors, below which they are not compared
AT_ONCE = 256  # images or pairs
FREQUENCIES = 12  # the most waves across an image that its spectrum tells of

Pair = tuple[int, int]  # of images' indices, the lower first


def find_copies(thumbnails: LargeArray, settled: int = 0) -> np.ndarray:
    """Return for each image the lowest index in its cluster of near copies.

    `thumbnails` is uint8, of shape (images, SIDE, SIDE, 3). The first `settled` of them are compared with
    the later ones, but not with each other.
    """
    clusters = DisjointSet(range(len(thumbnails)))
    searched = _join_identical(thumbnails, clusters)
    descriptors = [
        joined((_unit_vectors(describe(batch)) for batch in in_batches(thumbnails, AT_ONCE)), len(thumbnails))
        for describe in (_layout, _spectrum)
    ]
    compared: set[Pair] = set()
    # Close copies take up each other's neighbours, and hide a further one. So search again without them.
    while len(searched) > 1:
        pairs = {pair for pair in _candidate_pairs(descriptors, searched) if pair[1] >= settled} - compared
        compared |= pairs
        _join_matching(thumbnails, sorted(pairs), clusters)
        one_of_each = np.array(sorted(min(members) for members in clusters.subsets()))
        if len(one_of_each) == len(searched):
            break
        searched = one_of_each

    lowest = np.empty(len(thumbnails), np.int64)
    for members in clusters.subsets():
        lowest[list(members)] = min(members)
    return lowest


def _join_identical(thumbnails: LargeArray, clusters: DisjointSet) -> np.ndarray:
    """Join the thumbnails that are equal, and return the index of one of each kind."""
    first_with: dict[bytes, int] = {}
    for index in range(len(thumbnails)):
        first = first_with.setdefault(hashlib.sha256(thumbnails[index].tobytes()).digest(), index)
        clusters.merge(first, index)
    return np.array(list(first_with.values()), np.int64)


def _candidate_pairs(descriptors: list[LargeArray], indices: np.ndarray) -> set[Pair]:
    """Pair each of these images with those among them that are most like it, by each kind of descriptor."""
    pairs: set[Pair] = set()
    for vectors in descriptors:
        neighbours, cosines = nearest_neighbours(vectors[indices], NEIGHBOURS)
        rows, ranks = np.nonzero(cosines >= UNLIKE)
        found = np.stack([indices[rows], indices[neighbours[rows, ranks]]], axis=1)
        pairs.update(map(tuple, np.sort(found, axis=1).tolist()))
    return pairs


def _unit_vectors(descriptions: np.ndarray) -> np.ndarray:
    vectors = descriptions - descriptions.mean(axis=1, keepdims=True)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6)


def _layout(thumbnails: np.ndarray) -> np.ndarray:
    """Describe where an image is light and dark. This outlasts a crop, and fades with a shift."""
    levels = gray(thumbnails)
    patches = blur(levels, 3) - blur(levels, 10)
    return patches[:, 2::5, 2::5].reshape(len(thumbnails), -1)


def _spectrum(thumbnails: np.ndarray) -> np.ndarray:
    """Describe how strong each wave is in an image. This outlasts a shift, and fades with a crop."""
    levels = gray(thumbnails)
    window = np.hanning(SIDE).astype(np.float32) ** 0.5
    waves = fft.rfft2((levels - blur(levels, 4)) * np.outer(window, window))
    down = np.arange(-FREQUENCIES, FREQUENCIES + 1)
    strengths = np.sqrt(np.abs(waves[:, down, : FREQUENCIES + 1]))
    # All images have much the same slope of strengths, and differ in the peaks upon it.
    slope = ndimage.uniform_filter(strengths, (1, 5, 5), mode="nearest")
    return (strengths / (slope + 1e-3)).reshape(len(thumbnails), -1)


def _join_matching(thumbnails: LargeArray, pairs: list[Pair], clusters: DisjointSet) -> None:
    """Join each of these pairs that shows one picture."""
    if not pairs:
        return
    with terminal.progress("Looking for near copies", len(pairs)) as advance:
        for batch in in_batches(np.array(pairs), AT_ONCE):
            _join_batch(thumbnails, batch, clusters)
            advance(len(batch))


def _join_batch(thumbnails: LargeArray, pairs: np.ndarray, clusters: DisjointSet) -> None:
    firsts = thumbnails[pairs[:, 0]]
    seconds = thumbnails[pairs[:, 1]]
    shifts, correlations = same_picture.best_shifts(same_picture.detail(firsts), same_picture.detail(seconds))
    for row in np.flatnonzero(correlations >= same_picture.WORTH_ALIGNING):
        first, second = pairs[row].tolist()
        if clusters.connected(first, second):
            continue
        if same_picture.compare(firsts[row], seconds[row], shifts[row]).is_same_picture:
            clusters.merge(first, second)
