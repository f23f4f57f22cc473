"""Stores the diagnoses of a run's trials in `insights.parquet`, so that a report needs no model or data."""

import json
from collections.abc import Iterable
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa

from sassy_ray.runs.parquet import write_parquet
from sassy_ray.runs.schemas import INSIGHTS
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import read_table
from sassy_ray.study.trial import Trial

Content = TypeVar("Content")


class StoredDiagnosis(NamedTuple, Generic[Content]):
    """What one kind of diagnosis found in one trial."""

    trial: Trial
    kind: str  # the diagnosis's name, such as "audit"
    content: Content  # plain values, which JSON can hold
    pictures: list[bytes]  # PNG files


def read_diagnoses(storage: Storage) -> list[StoredDiagnosis]:
    """Return the run's diagnoses, or an empty list if their file is missing or damaged."""
    diagnoses = []
    for row in read_table(storage, "insights").to_pylist():
        trial = Trial(row["model"], row["complication"], row["seed"], row["fold"])
        diagnoses.append(StoredDiagnosis(trial, row["kind"], json.loads(row["content"]), row["pictures"]))
    return diagnoses


def write_diagnoses(storage: Storage, diagnoses: Iterable[StoredDiagnosis]) -> None:
    """Replace the run's diagnoses with these."""
    rows = [
        {**trial._asdict(), "kind": kind, "content": json.dumps(content), "pictures": pictures}
        for trial, kind, content, pictures in diagnoses
    ]
    write_parquet(storage, "insights.parquet", pa.Table.from_pylist(rows, INSIGHTS))
