"""How often a model is right, against how sure it is."""

from typing import NamedTuple

import numpy as np

from sassy_ray.analysis.estimates import Estimate, estimate
from sassy_ray.analysis.estimation import joined_sample
from sassy_ray.analysis.readings import weighted_accuracy
from sassy_ray.analysis.sample import Strata
from sassy_ray.analysis.study import Cell, Study
from sassy_ray.common.seeding import stream

MOST_BINS = 10
SMALLEST_BIN = 30  # images, unless the test set has fewer


class ConfidenceBin(NamedTuple):
    """An equal share of each seed's test images, which are neighbours in its order of confidence."""

    confidence: float  # the mean probability of their answers
    accuracy: Estimate


def confidence_bins(study: Study, cell: Cell) -> list[ConfidenceBin]:
    """Return the bins of a cell that has a finished trial, from the least sure to the surest.

    It needs only the top probability, which every release has stored.
    """
    results = study.finished(cell).values()
    sample = joined_sample(results)
    count = int(np.clip(sample.images // SMALLEST_BIN, 1, MOST_BINS))
    # Images are in the order of their names, so ties in that order would fall into bins by class.
    tie_breaker = stream(0, "calibration").permutation(sample.images)

    confidences = []
    seeds = []
    for result in results:
        answers = result.answers.unpacked()
        assert answers.confidences is not None
        numbers = np.zeros(sample.images, int)
        in_order = np.lexsort([tie_breaker, answers.confidences])
        numbers[in_order] = np.arange(sample.images) * count // sample.images
        bins = Strata(sample.units, numbers)
        confidences.append(bins.sums(answers.confidences) / bins.sizes)
        seeds.append((answers.is_right, bins))

    found = []
    for confidence, only_this_bin in zip(np.mean(confidences, axis=0), np.eye(count), strict=True):
        readings = [[weighted_accuracy(is_right, bins, only_this_bin)] for is_right, bins in seeds]
        found.append(ConfidenceBin(float(confidence), estimate(sample, readings)))
    return found
