"""Says what an interval covers, as in `over 3 seeds and 1,100 lesions`."""

import re
from collections.abc import Sequence

from sassy_ray.analysis.estimates import Estimate
from sassy_ray.analysis.estimation import sample_of
from sassy_ray.analysis.statistics import FEWEST_SEEDS
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import spaced
from sassy_ray.common.terminal import count

# What a column of subjects may be named for. Any other column's values are called subjects.
SUBJECT_NOUNS = (
    *("patient", "participant", "individual", "donor", "volunteer", "user", "speaker", "writer", "driver"),
    *("lesion", "case", "exam", "scan", "slide", "specimen", "animal", "video", "clip", "recording"),
)


def unit_noun(study: Study) -> str:
    """Name one of the test set's independent units: a `lesion` if they come from a column `lesion_id`."""
    noun = sample_of(study).noun
    if noun == "image":
        return "test image"
    columns = study.manifest.data.columns
    if noun == "subject" and columns and len(columns.subject) == 1:
        words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", columns.subject[0])
        for word in reversed(words):
            named = word.lower().removesuffix("id")
            if named in SUBJECT_NOUNS:
                return named
    return noun


def covered(study: Study, estimate: Estimate) -> str:
    """Say what one estimate's interval covers."""
    return f"over {count(estimate.seeds, 'seed')} and {count(estimate.units, unit_noun(study))}"


def covered_by_each(study: Study, estimates: Sequence[Estimate]) -> str:
    """Say what several estimates on the same units cover, which may differ in their seeds."""
    seeds = [estimate.seeds for estimate in estimates]
    if min(seeds) == max(seeds):
        return covered(study, estimates[0])
    return f"over {min(seeds)} to {max(seeds)} seeds and {count(estimates[0].units, unit_noun(study))}"


def has_intervals(study: Study) -> bool:
    """Tell whether some cell has finished enough seeds for an interval."""
    return any(len(study.finished(cell)) >= FEWEST_SEEDS for cell in study.finished_cells())


def intervals_sentence(study: Study) -> str:
    """Say what a chart's bars are and what they cover, or why it has none."""
    bars = "Bars are 95% intervals." if has_intervals(study) else ""
    return spaced(bars, coverage_sentence(study))


def coverage_sentence(study: Study) -> str:
    """Say what all the intervals in a table or a figure cover. Empty until a trial has finished."""
    if not study.results:
        return ""
    if not has_intervals(study):
        return f"Intervals and tests need {FEWEST_SEEDS} seeds."
    seeds = {len(study.finished(cell)) for cell in study.finished_cells()}
    over = count(max(seeds), "seed") if len(seeds) == 1 else "the n seeds"
    return f"Intervals are over {over} and {count(sample_of(study).count, unit_noun(study))}."
