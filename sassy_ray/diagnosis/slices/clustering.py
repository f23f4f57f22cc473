"""k-means, which gives the clusters of scikit-learn's `KMeans(count, n_init=3, random_state=0)`.

Importing scikit-learn would take twice as long as the whole search for slices.
"""

import numpy as np
from scipy.cluster.vq import vq
from scipy.spatial.distance import cdist

STARTS = 3
MOST_STEPS = 300
TOLERANCE = 1e-4  # of the points' variance. Centres that move less have settled.


def cluster_centres(points: np.ndarray, count: int) -> np.ndarray:
    """Return the (count, dimensions) centres that fit the points best, over a few starts."""
    rng = np.random.RandomState(0)
    found = [_settled(points, _first_centres(points, count, rng)) for _ in range(STARTS)]
    return min(found, key=lambda centres: (vq(points, centres)[1] ** 2).sum())


def _first_centres(points: np.ndarray, count: int, rng: np.random.RandomState) -> np.ndarray:
    """Spread centres by greedy k-means++: each is the best of a few points that lie far from the others."""
    chosen = [rng.choice(len(points), p=np.full(len(points), 1 / len(points)))]
    (nearest,) = cdist(points[chosen], points, "sqeuclidean")
    while len(chosen) < count:
        tried = rng.choice(len(points), 2 + int(np.log(count)), p=nearest / nearest.sum())
        nearest_with = np.minimum(nearest, cdist(points[tried], points, "sqeuclidean"))
        best = nearest_with.sum(1).argmin()
        chosen.append(tried[best])
        nearest = nearest_with[best]
    return points[chosen]


def _settled(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Move each centre to the mean of its points, again and again. One that has none stays."""
    tolerance = TOLERANCE * points.var(0).mean()
    for _ in range(MOST_STEPS):
        clusters = vq(points, centres, check_finite=False)[0]
        sizes = np.bincount(clusters, minlength=len(centres))[:, None]
        sums = np.column_stack([np.bincount(clusters, axis, len(centres)) for axis in points.T])
        earlier, centres = centres, np.where(sizes > 0, sums / sizes.clip(1), centres)
        if ((centres - earlier) ** 2).sum() <= tolerance:
            break
    return centres
