"""Names an outside set's subjects as a run may have named them, and says where that cannot be done."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from sassy_ray.data.columns import Columns
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.listing import Listing
from sassy_ray.data.local_data import LocalData
from sassy_ray.data.tables.subjects import lies_within
from sassy_ray.data.unsplit import UNSPLIT


def subject_ids(path: Path, listing: Listing, run_data: Dataset) -> list[list[str]]:
    """List each way in which a run may name the subjects of a set's images.

    From several columns, a run names a subject by its id in the coarsest, such as the patient's. Failing
    that, it uses another column's name and id. It does not record which was the coarsest.
    """
    if listing.columns is None or len(listing.columns.subject) < 2:
        return [[image.subject for image in listing]]
    ours, theirs = _subject_columns(run_data.columns), listing.columns.subject
    comparable = ours if ours and set(ours) <= set(theirs) else theirs
    by_column = {name: _subjects(path, replace(listing.columns, subject=[name])) for name in comparable}
    ids = []
    for column, subjects in by_column.items():
        ids.append([subject and f"{column} {subject}" for subject in subjects])
        # Lesion 7 is not the run's patient 7.
        if comparable != ours or not any(_is_finer(subjects, others) for others in by_column.values()):
            ids.append(subjects)
    return ids


def subjects_warning(run_data: Dataset, listing: Listing) -> str:
    """Say why the set's subjects cannot all be compared with the run's, or give "" if they can."""
    ours, theirs = _subject_columns(run_data.columns), _subject_columns(listing.columns)
    if ours and not theirs:
        return (
            f"It names no subjects, where the run has {' and '.join(ours)}. So other pictures of a training "
            "subject cannot be left out, and the intervals take its pictures to be independent."
        )
    if theirs and not ours:
        return (
            f"The run names no subjects, where this set has {' and '.join(theirs)}. So other pictures of a "
            "training subject cannot be left out."
        )
    if not set(ours) <= set(theirs):
        return (
            f"Its subjects are by {' and '.join(theirs)}, and the run's by {' and '.join(ours)}. "
            "A subject with another id in each cannot be left out."
        )
    return ""


def _subject_columns(columns: Columns | None) -> list[str]:
    return list(columns.subject) if columns and columns.has_subjects else []


def _subjects(path: Path, columns: Columns) -> list[str]:
    with LocalData(path, columns, UNSPLIT).listing() as listing:
        return [image.subject for image in listing]


def _is_finer(ids: list[str], others: list[str]) -> bool:
    """Tell whether one column's ids divide another's, as lesions divide patients."""
    return lies_within(pd.Series(ids), others) and not lies_within(pd.Series(others), ids)
