"""Finds each vector's nearest neighbours, in a time that grows in step with the number of vectors.

Each tree of a forest halves the vectors again and again along random directions, and only those that end in
one leaf are compared. Two that are close share a leaf in some tree, almost always.
"""

from collections.abc import Iterator

import numpy as np

from sassy_ray.data.arrays import in_batches

LEAF = 2048  # the most vectors that are all compared with each other
TREES = 12
AT_ONCE = 256  # vectors, which stay in the processor's cache


def nearest_neighbours(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each unit vector's `count` nearest others, and its cosines with them.

    Both have the shape (vectors, count). Where there are too few others, the cosine is minus infinity.
    """
    neighbours = np.zeros((len(vectors), count), np.int64)
    cosines = np.full((len(vectors), count), -np.inf, np.float32)
    rng = np.random.default_rng(0)
    trees = 1 if len(vectors) <= LEAF else TREES
    for _ in range(trees):
        for leaf in _leaves(vectors, np.arange(len(vectors)), rng):
            found, found_cosines = _nearest_in_leaf(vectors[leaf], count)
            found = leaf[found]
            is_known = (found[:, :, None] == neighbours[leaf, None]) & np.isfinite(cosines[leaf, None])
            found_cosines[is_known.any(axis=2)] = -np.inf

            all_neighbours = np.hstack([neighbours[leaf], found])
            all_cosines = np.hstack([cosines[leaf], found_cosines])
            best = np.argsort(-all_cosines, axis=1, kind="stable")[:, :count]
            neighbours[leaf] = np.take_along_axis(all_neighbours, best, axis=1)
            cosines[leaf] = np.take_along_axis(all_cosines, best, axis=1)
    return neighbours, cosines


def _leaves(vectors: np.ndarray, indices: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    if len(indices) <= LEAF:
        yield indices
        return
    first, second = vectors[rng.choice(indices, 2, replace=False)]
    direction = first - second
    positions = np.concatenate([vectors[batch] @ direction for batch in in_batches(indices, AT_ONCE)])
    order = np.argsort(positions, kind="stable")
    for half in np.array_split(indices[order], 2):
        yield from _leaves(vectors, half, rng)


def _nearest_in_leaf(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    all_cosines = vectors @ vectors.T
    np.fill_diagonal(all_cosines, -np.inf)
    rows = np.arange(len(vectors))
    nearest = np.empty((len(vectors), count), np.int64)
    cosines = np.empty((len(vectors), count), np.float32)
    for rank in range(count):
        nearest[:, rank] = all_cosines.argmax(axis=1)
        cosines[:, rank] = all_cosines[rows, nearest[:, rank]]
        all_cosines[rows, nearest[:, rank]] = -np.inf
    return nearest, cosines
