"""Studies in memory, made from which images each trial gets right."""

import numpy as np
from error_rates import study_of
from worlds import Draw

from sassy_ray.analysis.sample import Sample
from sassy_ray.analysis.study import Study
from sassy_ray.metrics import Answers


def answers_with(is_right, labels=None, groups=None) -> Answers:
    """Return answers that are right on these images. By default the two classes alternate."""
    labels = np.arange(len(is_right)) % 2 if labels is None else np.asarray(labels)
    predictions = np.where(is_right, labels, (labels + 1) % max(2, labels.max() + 1))
    return Answers(labels, predictions, None, labels if groups is None else np.asarray(groups))


def study_with(is_right, labels=None, groups=None, units=None) -> Study:
    """Make a study under the paper's names from booleans, as (models, complications, seeds, images)."""
    is_right = np.asarray(is_right, bool)
    sample = Sample.of(np.arange(is_right.shape[3]) if units is None else np.asarray(units))
    answers = {
        trial: answers_with(is_right[trial], labels, groups) for trial in np.ndindex(is_right.shape[:3])
    }
    return study_of(Draw(sample, answers, truth={}))


def first_right(counts, images: int) -> np.ndarray:
    """Return, for each count, booleans of which that many at the start are true."""
    return np.arange(images) < np.asarray(counts)[..., None]
