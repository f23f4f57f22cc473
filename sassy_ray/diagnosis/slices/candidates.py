"""Proposes slices from what the images are like. Nothing here sees whether an answer was right."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.cluster.vq import vq

from sassy_ray.common.seeding import stream
from sassy_ray.data.arrays import in_batches
from sassy_ray.data.disk_array import LargeArray
from sassy_ray.diagnosis.slices.clustering import cluster_centres
from sassy_ray.diagnosis.slices.traits import Trait

Source = Literal["column", "property", "cluster"]

QUANTILES = (0.1, 0.25, 0.5)  # where a number is cut, from either end
COMPONENTS = 128  # of the features that are kept
CLUSTER_COMPONENTS = 16  # the first of those, in which clusters are found
MOST_FITTED = 10_000  # images that the components are found from. More are sampled.
SPARE_AXES = 10  # that are searched for besides the components, to make those more exact
POWER_ITERATIONS = 5
AT_ONCE = 2048  # images whose features are projected at once
CLUSTER_COUNTS = (2, 4, 8, 16)
USUAL = 0.8  # if one cluster holds this share of a class, the rest of the class is a candidate


class Candidate(NamedTuple):
    """A set of images. Its part of each class is a slice to test."""

    source: Source
    is_member: np.ndarray
    description: str  # as in "images where site is B"
    column: str = ""  # that it comes from
    makes_groups: bool = False  # whether --group could take that column
    label: int | None = None  # the only class that it is meant for


def trait_candidates(trait: Trait, is_fitted: np.ndarray) -> Iterator[Candidate]:
    """Yield each value of a category, or both ends of a number. Only the `is_fitted` images set the cuts."""
    if not trait.is_number:
        is_complete = bool((trait.values != "").all())
        for value in np.unique(trait.values[is_fitted]):
            description = f"images where {trait.name} is {value or 'empty'}"
            yield Candidate("column", trait.values == value, description, trait.name, is_complete)
        return

    is_unknown = np.isnan(trait.values)
    if is_unknown.any():
        yield Candidate("column", is_unknown, f"images where {trait.name} is unknown", trait.name)
    known = trait.values[is_fitted & ~is_unknown]
    for cut in _cuts(known, QUANTILES):
        yield _end(trait, trait.values <= cut, f"{cut:g} or less", is_low=True)
    for cut in _cuts(known, [1 - share for share in QUANTILES]):
        yield _end(trait, trait.values >= cut, f"{cut:g} or more", is_low=False)


def _cuts(values: np.ndarray, quantiles: Sequence[float]) -> list[float]:
    """Return the quantiles, with as few digits as the values' spread allows, so that words can be exact."""
    if len(values) == 0 or np.ptp(values) == 0:
        return []
    spread = np.ptp(np.quantile(values, [0.1, 0.9])) or np.ptp(values)
    decimals = 1 - int(np.floor(np.log10(spread)))
    cuts = np.quantile(values, quantiles, method="nearest").round(decimals)
    return sorted({float(f"{cut + 0:g}") for cut in cuts})


def _end(trait: Trait, is_member: np.ndarray, bound: str, is_low: bool) -> Candidate:
    if trait.wording is None:
        return Candidate("column", is_member, f"images where {trait.name} is {bound}", trait.name)
    adjective = trait.wording.low if is_low else trait.wording.high
    return Candidate("property", is_member, f"{adjective} images ({trait.name} {bound})")


def principal_components(features: LargeArray, is_fitted: np.ndarray) -> np.ndarray:
    """Reduce (images, features) to the main ways in which the `is_fitted` images' directions differ."""
    rng = stream(0, "components")
    sample = features[np.sort(rng.permutation(np.flatnonzero(is_fitted))[:MOST_FITTED])]
    if not np.ptp(sample, axis=0).any():
        return np.zeros((len(features), 1))
    mean = sample.mean(0)

    def directions(some_features: np.ndarray) -> np.ndarray:
        centred = some_features - mean
        return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)

    sample = directions(sample)
    centre = sample.mean(0)
    sample -= centre
    axes = _principal_axes(sample, rng)
    batches = in_batches(features, AT_ONCE)
    return np.concatenate([(directions(batch) - centre) @ axes for batch in batches], dtype=float)


def _principal_axes(centred: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the leading axes as columns, by a randomised SVD (Halko et al. 2011)."""
    basis = rng.standard_normal((centred.shape[1], min(COMPONENTS + SPARE_AXES, *centred.shape)), np.float32)
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    projected = (centred @ basis).astype(float)
    weakest_first = np.linalg.eigh(projected.T @ projected).eigenvectors
    return (basis @ weakest_first[:, ::-1][:, :COMPONENTS]).astype(centred.dtype)


def cluster_candidates(
    components: np.ndarray, labels: np.ndarray, is_fitted: np.ndarray
) -> Iterator[Candidate]:
    """Yield clusters of all the classes together, from coarse to fine.

    A class's minority is too small to form a cluster, but joins the images of other classes that it is like.
    """
    points = components[:, :CLUSTER_COMPONENTS]
    distinct = len(np.unique(points[is_fitted].round(4), axis=0))
    for count in CLUSTER_COUNTS:
        if count > distinct:
            return
        clusters = vq(points, cluster_centres(points[is_fitted], count))[0]
        for cluster in range(count):
            yield Candidate("cluster", clusters == cluster, "images in a cluster of look-alikes")
        if count == 2:  # the rest of one cluster is the other
            continue
        for label in np.unique(labels[is_fitted]):
            sizes = np.bincount(clusters[is_fitted & (labels == label)])
            if sizes.max() >= USUAL * sizes.sum():
                description = "images that look unlike most of the class"
                yield Candidate("cluster", clusters != sizes.argmax(), description, label=int(label))
