"""Finds the weak slices that a model card lists."""

from contextlib import suppress

from sassy_ray.analysis.study import Study
from sassy_ray.common.errors import InputError
from sassy_ray.diagnosis.audit import ROUTINE_PIXELS
from sassy_ray.diagnosis.finished import FinishedTrial
from sassy_ray.diagnosis.slices.content import FEWEST_TO_CONFIRM, WeakSlices
from sassy_ray.diagnosis.slices.diagnosis import SLICES, has_own_files


def weak_slices(study: Study, finished: FinishedTrial) -> WeakSlices | None:
    """Return the slices of a trial's row: those that the sweep stored, or else those of a new search.

    None if a search would be slow or pointless, or lacks the run's images.
    """
    for result in SLICES.results_in(study):
        if result.trial[:2] == finished.trial[:2]:
            return result.content

    data = finished.manifest.data
    pixels = sum(data.counts.values()) * finished.model.image_size**2
    is_quick = finished.architecture.frozen or pixels <= ROUTINE_PIXELS
    if is_quick and has_own_files(finished.manifest) and data.tested >= 2 * FEWEST_TO_CONFIRM:
        with suppress(InputError):
            return SLICES.compute(finished).content
    return None
