"""Puts each trial's predictions in one order, so that trials pair image by image, and finds their units."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sassy_ray.analysis.sample import Sample
from sassy_ray.data.units import linked


class ImageOrder:
    """Orders a run's test images by name. Most trials list them alike, so it remembers the last answer."""

    def __init__(self, has_folds: bool) -> None:
        self._has_folds = has_folds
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
        """Link the images by what the trial stored. With neither units nor subjects, each stands alone."""
        links = [
            columns[name].take(order).cast(pa.string()).fill_null("").to_pylist()
            for name in ("unit", "subject")
        ]
        has_subjects = columns["subject"].null_count < len(order)
        sample = Sample.of(np.array(linked(len(order), links)), has_subjects, self._has_folds)
        if self._last and np.array_equal(self._last[2].units, sample.units):
            return self._last[2]  # with the strata that it has worked out
        return sample
