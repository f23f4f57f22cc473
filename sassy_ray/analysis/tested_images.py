"""Puts each trial's predictions in one order, so that trials pair image by image, and finds their units."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sassy_ray.analysis.sample import Sample
from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.data.units import linked


class ImageOrder:
    """Orders a run's test images by name. Most trials list them alike, so it remembers the last answer."""

    def __init__(self, has_folds: bool, splits: StoredSplits | None) -> None:
        self._has_folds = has_folds
        self._stored_links = _links_by_name(splits) if splits else {}
        self._last: tuple[dict[str, pa.ChunkedArray], np.ndarray, Sample] | None = None

    def arrange(self, rows: pa.Table) -> tuple[np.ndarray, Sample]:
        """Return the indices that sort one trial's rows, and the sample that they then make."""
        kinds = {"image": pa.string(), "subject": pa.string(), "unit": pa.int64()}
        columns = {name: rows[name].cast(kind) for name, kind in kinds.items()}
        if self._last is None or self._last[0] != columns:
            order = pc.sort_indices(columns["image"]).to_numpy().astype(np.int64)
            self._last = (columns, order, self._sample(columns, order))
        return self._last[1:]

    def _sample(self, columns: dict[str, pa.ChunkedArray], order: np.ndarray) -> Sample:
        """Link the images by the trial's rows, and by the run's splits, which may know more."""
        names, units, subjects = (
            columns[name].take(order).cast(pa.string()).fill_null("").to_pylist()
            for name in ("image", "unit", "subject")
        )
        stored_units, stored_subjects = zip(
            *(self._stored_links.get(name, ("", "")) for name in names), strict=True
        )
        links = [units, subjects, stored_units]
        has_subjects = any(subjects) or any(stored_subjects)
        sample = Sample.of(np.array(linked(len(order), links)), has_subjects, self._has_folds)
        if self._last and np.array_equal(self._last[2].units, sample.units):
            return self._last[2]  # with the strata that it has worked out
        return sample


def _links_by_name(splits: StoredSplits) -> dict[str, tuple[str, str]]:
    """Return the unit and the subject of each test image whose name no other test image has."""
    rows = [row for row, split in enumerate(splits.splits) if split == "test"]
    uses = Counter(splits.names[row] for row in rows)
    return {
        splits.names[row]: (str(splits.units[row]), splits.subjects[row])
        for row in rows
        if uses[splits.names[row]] == 1
    }
