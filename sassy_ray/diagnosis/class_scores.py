"""Scores how much each image looks like each class, by the labels of other images only.

The judge is a kernel ridge regression on the features. It is cross-validated over units, so an image's own
label, its copies and its subject have no say. It compares images within their group, so what merely comes
with a group counts for no class.
"""

import numpy as np
from scipy.cluster.vq import kmeans, vq
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from sassy_ray.common.seeding import stream
from sassy_ray.data.arrays import in_batches

FOLDS = 10
LANDMARKS = 2000  # images that stand for all in the kernel, by Nyström's method
PENALTIES = (0.3, 1, 3, 10, 100)  # of the regression. The one whose scores follow the labels best wins.
GROUP_SCALE = 10  # of the columns that mark the groups. So large a column is hardly penalised.
BATCH = 4096  # images that are compared with the landmarks at once
CLUSTER_COMPONENTS = 16  # the leading components of the kernel, which clusters are found in


def kernel_features(features: np.ndarray) -> np.ndarray:
    """Map (images, features) to features whose dot products are a Gaussian kernel of their directions.

    The last of the new features are the kernel's leading components.
    """
    standardised = (features - features.mean(0)) / (features.std(0) + 1e-6)

    def directions(images: np.ndarray) -> np.ndarray:
        # With few features, such as two logits, the constant keeps their size from being lost.
        padded = np.column_stack([standardised[images], np.ones(len(images))])
        return padded / np.linalg.norm(padded, axis=1, keepdims=True)

    landmarks = directions(stream(0, "landmarks").permutation(len(features))[:LANDMARKS])
    values, vectors = np.linalg.eigh(np.exp(landmarks @ landmarks.T - 1))
    is_kept = values > 1e-6
    whitening = vectors[:, is_kept] / np.sqrt(values[is_kept])

    mapped = np.empty((len(features), is_kept.sum()), np.float32)
    for batch in in_batches(np.arange(len(features)), BATCH):
        mapped[batch] = np.exp(directions(batch) @ landmarks.T - 1) @ whitening
    return mapped


def clusters_of(kernel: np.ndarray, count: int) -> np.ndarray:
    """Divide the images into up to `count` clusters by their kernel features, whatever their labels."""
    points = kernel[:, -CLUSTER_COMPONENTS:].astype(float)
    centres, _ = kmeans(points, min(count, len(points)), iter=10, seed=stream(0, "clusters"))
    return vq(points, centres)[0]


def class_scores(
    kernel: np.ndarray, labels: np.ndarray, classes: int, units: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Return (images, classes) scores with a variance of 1 for each class. Groups are numbered from 0."""
    in_group = membership(groups, groups.max() + 1)
    in_class = membership(labels, classes)
    group_means = in_group.T @ kernel / np.bincount(groups)[:, None]

    folds = _folds(units)
    fold_products = []
    fold_sums = []
    for fold in folds:
        design = np.hstack([kernel[fold], GROUP_SCALE * in_group[fold].toarray()])
        fold_products.append(design.T @ design)
        fold_sums.append((in_class[fold].T @ design).T)
    all_products = sum(fold_products)
    all_sums = sum(fold_sums)

    candidates = np.empty((len(PENALTIES), len(labels), classes), np.float32)
    for fold, products, sums in zip(folds, fold_products, fold_sums, strict=True):
        looks = kernel[fold] - group_means[groups[fold]]
        for scores, penalty in zip(candidates, PENALTIES, strict=True):
            weights = _ridge(all_products - products, all_sums - sums, penalty)
            scores[fold] = looks @ weights[: kernel.shape[1]]

    def agreement(scores: np.ndarray) -> float:
        return scores[np.arange(len(labels)), labels].sum() / (np.linalg.norm(scores) + 1e-12)

    best = max(candidates, key=agreement).astype(float)
    return best / (best.std(0) + 1e-9)


def membership(values: np.ndarray, count: int) -> csr_array:
    """Return a sparse (values, count) array with a 1 in each value's column."""
    return csr_array((np.ones(len(values)), (np.arange(len(values)), values)), shape=(len(values), count))


def _ridge(products: np.ndarray, sums: np.ndarray, penalty: float) -> np.ndarray:
    return cho_solve(cho_factor(products + penalty * np.eye(len(products))), sums)


def _folds(units: np.ndarray) -> list[np.ndarray]:
    """Deal whole units out to folds, and return the indices of each fold's images."""
    distinct, unit_of_image = np.unique(units, return_inverse=True)
    fold_of_image = stream(0, "folds").permutation(len(distinct))[unit_of_image] % FOLDS
    return [np.flatnonzero(fold_of_image == fold) for fold in np.unique(fold_of_image)]
