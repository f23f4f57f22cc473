"""Scores how much each image looks like each class, by the labels of other images only.

The judge is a kernel ridge regression on the features. It is cross-validated over units, so an image's own
label, its copies and its subject have no say. It compares images within their group, so what merely comes
with a group counts for no class.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans, vq
from scipy.linalg import cho_factor, cho_solve, eigh
from scipy.sparse import csr_array, hstack

from sassy_ray.common.seeding import stream
from sassy_ray.data.arrays import in_batches
from sassy_ray.data.disk_array import LargeArray, joined

FOLDS = 10
LANDMARKS = 2000  # images that stand for all in the kernel, by Nyström's method
PENALTIES = (0.3, 1, 3, 10, 100)  # of the regression. The one whose scores follow the labels best wins.
GROUP_SCALE = 10  # of the columns that mark the groups. So large a column is hardly penalised.
BATCH = 2048  # images whose features are in memory at once
CLUSTER_COMPONENTS = 16  # the leading components of the kernel, which clusters are found in
SMALLEST_COMPONENT = 1e-6  # of the kernel, as a share of its largest. Smaller ones are rounding error.
MOST_IN_FLOAT32 = 20_000  # images. Sums over more would round by a part of the smallest penalty.


def kernel_features(features: LargeArray) -> LargeArray:
    """Map (images, features) to features whose dot products are a Gaussian kernel of their directions.

    The last of the new features are the kernel's leading components.
    """
    mean = _mean(features, lambda batch: batch)
    spread = np.sqrt(_mean(features, lambda batch: (batch - mean) ** 2)) + 1e-6

    def directions(some_features: np.ndarray) -> np.ndarray:
        # With few features, such as two logits, the constant keeps their size from being lost.
        padded = np.ones((len(some_features), len(mean) + 1), np.float32)
        padded[:, :-1] = (some_features - mean) / spread
        return padded / np.linalg.norm(padded, axis=1, keepdims=True)

    landmarks = directions(features[stream(0, "landmarks").permutation(len(features))[:LANDMARKS]])
    values, vectors = eigh(np.exp(landmarks @ landmarks.T - 1), driver="evd")
    is_kept = values > SMALLEST_COMPONENT * values[-1]
    whitening = vectors[:, is_kept] / np.sqrt(values[is_kept])
    batches = in_batches(features, BATCH)
    return joined((np.exp(directions(each) @ landmarks.T - 1) @ whitening for each in batches), len(features))


def _mean(features: LargeArray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Average a function of the features over all the images."""
    total = sum(function(batch).sum(0, dtype=float) for batch in in_batches(features, BATCH))
    return np.asarray(total / len(features), features.dtype)


def clusters_of(kernel: LargeArray, count: int) -> np.ndarray:
    """Divide the images into up to `count` clusters by their kernel features, whatever their labels."""
    points = np.vstack([batch[:, -CLUSTER_COMPONENTS:].astype(float) for batch in in_batches(kernel, BATCH)])
    centres, _ = kmeans(points, min(count, len(points)), iter=10, seed=stream(0, "clusters"))
    return vq(points, centres)[0]


def class_scores(
    kernel: LargeArray, labels: np.ndarray, classes: int, units: np.ndarray, groupings: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return (images, classes) scores with a variance of 1 for each class, under each of some groupings.

    Groups are numbered from 0. The groupings share nearly all the work, so ask for them together.
    """
    in_class = membership(labels, classes)
    in_groups = [membership(groups, groups.max() + 1) for groups in groupings]
    group_means = [_group_means(kernel, in_group) for in_group in in_groups]
    regressions = _regressions(kernel, in_class, in_groups, _folds(units))

    best = [np.zeros((len(labels), classes), np.float32) for _ in groupings]
    best_agreement = [-np.inf for _ in groupings]
    for penalty in PENALTIES:
        candidates = [np.empty_like(scores) for scores in best]
        for regression in regressions:
            all_weights = list(regression.weights(penalty))
            for images in in_batches(regression.held_out, BATCH):
                features = kernel[images]
                for number, weights in enumerate(all_weights):
                    of_groups = group_means[number] @ weights
                    candidates[number][images] = features @ weights - of_groups[groupings[number][images]]
        for number, scores in enumerate(candidates):
            agreement = scores[np.arange(len(labels)), labels].sum() / (np.linalg.norm(scores) + 1e-12)
            if agreement > best_agreement[number]:
                best[number] = scores
                best_agreement[number] = agreement
    return [scores / (scores.std(0, dtype=float) + 1e-9) for scores in best]


def _group_means(kernel: LargeArray, in_group: csr_array) -> np.ndarray:
    batches = in_batches(np.arange(len(kernel)), BATCH)
    return sum(in_group[images].T @ kernel[images] for images in batches) / in_group.sum(0)[:, None]


@dataclass(frozen=True)
class _Regression:
    """The ridge regression of the classes on the kernel features and the groups, without one fold."""

    held_out: np.ndarray  # the indices of the fold's images
    products: np.ndarray  # (features, features), summed over the other images
    sums: np.ndarray  # (features, classes and then each grouping's groups), likewise
    counts: list[np.ndarray]  # for each grouping, the (groups, classes) counts of the other images

    def weights(self, penalty: float) -> Iterator[np.ndarray]:
        """Yield the (features, classes) weights under each grouping.

        The features' matrix is factored once. Each grouping's columns then join it by their Schur complement.
        """
        matrix = self.products.T.copy(order="F")  # it is symmetric, and LAPACK takes this order as it is
        matrix[np.diag_indices_from(matrix)] += penalty
        factor = cho_factor(matrix, lower=True, overwrite_a=True, check_finite=False)
        solved = cho_solve(factor, self.sums, check_finite=False)

        end = classes = self.counts[0].shape[1]
        for_classes = solved[:, :classes]
        for counts in self.counts:
            groups = slice(end, end + len(counts))
            end = groups.stop
            group_sums = self.sums[:, groups].T.astype(float)
            complement = np.diag(counts.sum(1) + penalty / GROUP_SCALE**2) - group_sums @ solved[:, groups]
            group_weights = np.linalg.solve(complement, counts - group_sums @ for_classes)
            yield (for_classes - solved[:, groups] @ group_weights).astype(np.float32)


def _regressions(
    kernel: LargeArray, in_class: csr_array, in_groups: list[csr_array], folds: list[np.ndarray]
) -> list[_Regression]:
    """Return the regression that leaves out each fold, from one pass over the images."""
    precision = np.float32 if len(kernel) <= MOST_IN_FLOAT32 else np.float64
    targets = hstack([in_class, *in_groups], format="csr")
    width = kernel.shape[1]
    fold_products = np.zeros((len(folds), width, width), precision)
    fold_sums = np.zeros((len(folds), width, targets.shape[1]))
    for fold, products, sums in zip(folds, fold_products, fold_sums, strict=True):
        for images in in_batches(fold, BATCH):
            features: np.ndarray = kernel[images].astype(precision, copy=False)
            products += features.T @ features
            sums += (targets[images].T @ features).T
    all_products = fold_products.sum(0)
    all_sums = fold_sums.sum(0)

    regressions = []
    for fold, products, sums in zip(folds, fold_products, fold_sums, strict=True):
        others = np.setdiff1d(np.arange(len(kernel)), fold)
        regression = _Regression(
            held_out=fold,
            products=np.subtract(all_products, products, out=products),
            sums=(all_sums - sums).astype(precision),
            counts=[(in_group[others].T @ in_class[others]).toarray() for in_group in in_groups],
        )
        regressions.append(regression)
    return regressions


def membership(values: np.ndarray, count: int) -> csr_array:
    """Return a sparse (values, count) array with a 1 in each value's column."""
    return csr_array((np.ones(len(values)), (np.arange(len(values)), values)), shape=(len(values), count))


def _folds(units: np.ndarray) -> list[np.ndarray]:
    """Deal whole units out to folds, and return the indices of each fold's images."""
    distinct, unit_of_image = np.unique(units, return_inverse=True)
    fold_of_image = stream(0, "folds").permutation(len(distinct))[unit_of_image] % FOLDS
    return [np.flatnonzero(fold_of_image == fold) for fold in np.unique(fold_of_image)]
