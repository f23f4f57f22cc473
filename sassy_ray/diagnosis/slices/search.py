"""Shortlists candidate slices without the test split, confirms them on it, and tells overlapping ones once.

With folds every image is a test image. Then no answer has a say in what is tested: there is no shortlist,
and the correction is for all the candidates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import numpy as np

from sassy_ray.analysis.statistics import ALPHA, holm
from sassy_ray.diagnosis.slices.candidates import Candidate, Source
from sassy_ray.diagnosis.slices.content import FEWEST_TO_CONFIRM
from sassy_ray.diagnosis.slices.weakness import accuracy_interval, p_values, tally

SHORTLIST = 8  # slices from each source
FEWEST_TO_SHORTLIST = 3  # units in a slice, and in the rest of its class
SMALLEST_GAP = 0.05  # in accuracy. A large test set can confirm gaps that are not worth telling.
SAME = 0.9  # of two slices' images together. If they share more, only one is shortlisted.
OVERLAPPING = 0.5  # of the smaller slice. If they share more, only one is told.


class Outcomes(NamedTuple):
    """How a model did, with an entry for each image."""

    labels: np.ndarray
    units: np.ndarray
    right: np.ndarray  # the share of its answers that are right
    is_test: np.ndarray


@dataclass(eq=False)
class Slice:
    """A candidate's part of one class, in the images that it is being judged on."""

    candidate: Candidate
    label: int
    members: np.ndarray  # indices of the images
    others: np.ndarray  # those of the rest of the class
    p: float = 1
    overlapping: list[Candidate] = field(default_factory=list)  # confirmed too, and told with this one


class Found(NamedTuple):
    slices: list[Slice]  # the confirmed ones, worst first
    tested: int  # the number that Holm's correction is for


def weak_slices(candidates: Sequence[Candidate], outcomes: Outcomes) -> Found:
    """Return the slices that the test images show to be weaker than the rest of their class."""
    if outcomes.is_test.all():
        proposed = _in_each_class(candidates, outcomes.labels)
    else:
        proposed = [(each.candidate, each.label) for each in shortlist(candidates, outcomes)]
    tested = _judged(proposed, outcomes, outcomes.is_test, FEWEST_TO_CONFIRM)

    confirmed = []
    for each, p in zip(tested, holm(np.array([each.p for each in tested])), strict=True):
        gap = outcomes.right[each.others].mean() - outcomes.right[each.members].mean()
        if p <= ALPHA and gap >= SMALLEST_GAP:
            confirmed.append(each)
    told = _told_once(confirmed, outcomes)
    told.sort(key=lambda each: (outcomes.right[each.members].mean(), -len(each.members)))
    return Found(told, len(tested))


def shortlist(candidates: Sequence[Candidate], outcomes: Outcomes) -> list[Slice]:
    """Return the slices of each source that look weakest outside the test split.

    Splits that leak put a unit on both sides. It has no say here, or its bad luck would confirm itself.
    """
    is_untested = ~np.isin(outcomes.units, outcomes.units[outcomes.is_test])
    proposed = _in_each_class(candidates, outcomes.labels[is_untested])
    judged = _judged(proposed, outcomes, is_untested, FEWEST_TO_SHORTLIST)
    promising = sorted((each for each in judged if each.p <= ALPHA), key=lambda each: each.p)
    chosen = []
    for source in get_args(Source):
        of_source: list[Slice] = []
        for each in promising:
            if each.candidate.source != source or len(of_source) == SHORTLIST:
                continue
            # Two columns may mark the same images, and only the user can tell which is the cause.
            if source == "column" or not any(_are_the_same(each, other) for other in of_source):
                of_source.append(each)
        chosen += of_source
    return chosen


def _in_each_class(candidates: Sequence[Candidate], labels: np.ndarray) -> list[tuple[Candidate, int]]:
    classes = np.unique(labels).tolist()
    return [(each, label) for label in classes for each in candidates if each.label in (None, label)]


def _judged(
    proposed: Sequence[tuple[Candidate, int]], outcomes: Outcomes, is_used: np.ndarray, fewest: int
) -> list[Slice]:
    """Test each slice on the images that are used, if it and the rest of its class have `fewest` units."""
    classes = {label for _, label in proposed}
    images_of = {label: np.flatnonzero(is_used & (outcomes.labels == label)) for label in classes}
    units_of = {each: np.unique(outcomes.units[images_of[each]], return_inverse=True)[1] for each in classes}
    slices = []
    tallies = []
    for candidate, label in proposed:
        images = images_of[label]
        is_inside = candidate.is_member[images]
        if not fewest <= np.count_nonzero(is_inside) <= len(images) - fewest:
            continue
        counted = tally(is_inside, outcomes.right[images], units_of[label])
        if min(counted.units, counted.other_units) >= fewest:
            slices.append(Slice(candidate, label, images[is_inside], images[~is_inside]))
            tallies.append(counted)
    for each, p in zip(slices, p_values(tallies), strict=True):
        each.p = float(p)
    return slices


def _told_once(confirmed: list[Slice], outcomes: Outcomes) -> list[Slice]:
    """Let one slice stand for those that overlap, starting from the surest.

    A column's evidence counts double, since users can act on it. Any other slice may be the surest only by
    being broad, so it gives way to one of at least half its size whose accuracy is more surely low.
    """

    def doubt(each: Slice) -> float:
        return each.p**2 if each.candidate.source == "column" else each.p

    def highest_accuracy(each: Slice) -> float:
        return accuracy_interval(outcomes.right[each.members], outcomes.units[each.members]).high

    told = []
    untold = sorted(confirmed, key=doubt)
    while untold:
        surest = untold[0]
        chosen = surest
        if surest.candidate.source != "column":
            most_of_it = [each for each in untold if _shared(each, surest) >= len(surest.members) / 2]
            chosen = min(most_of_it, key=highest_accuracy)
        alike = [each for each in untold if _overlap(each, surest) or _overlap(each, chosen)]
        chosen.overlapping = [
            each.candidate for each in alike if each is not chosen and _overlap(each, chosen)
        ]
        told.append(chosen)
        untold = [each for each in untold if each not in alike]
    return told


def _overlap(one: Slice, other: Slice) -> bool:
    return _shared(one, other) > OVERLAPPING * min(len(one.members), len(other.members))


def _are_the_same(one: Slice, other: Slice) -> bool:
    shared = _shared(one, other)
    return shared > SAME * (len(one.members) + len(other.members) - shared)


def _shared(one: Slice, other: Slice) -> int:
    if one.label != other.label:
        return 0
    return len(np.intersect1d(one.members, other.members, assume_unique=True))
