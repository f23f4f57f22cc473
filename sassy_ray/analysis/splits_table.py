"""Writes tables/splits.csv, which accounts for every image and which --splits reads back."""

from typing import Any

from sassy_ray.analysis.formats import records_as_csv
from sassy_ray.analysis.study import Study
from sassy_ray.data.splits_file import FILE
from sassy_ray.data.stored_splits import StoredSplits

__all__ = ["FILE", "files", "splits_csv"]


def files(folder: str, study: Study) -> dict[str, bytes]:
    """Return the file by its name in a report's folder, or nothing if the study's run stores no splits."""
    if study.splits is None:
        return {}
    return {folder + FILE: splits_csv(study.splits).encode()}


def splits_csv(splits: StoredSplits) -> str:
    """Write a row for each image. Its fold and its source's split are there only where they are needed."""
    columns: dict[str, list[Any]] = {
        "image": splits.names,
        "split": splits.splits,
        "subject": splits.subjects,
        "reason": splits.reasons,
    }
    if splits.by_fold:
        columns["fold"] = splits.test_folds
    if len(set(splits.names)) < len(splits.names):
        columns["source_split"] = splits.source_splits
    rows = zip(*columns.values(), strict=True)
    return records_as_csv([dict(zip(columns, row, strict=True)) for row in rows])
