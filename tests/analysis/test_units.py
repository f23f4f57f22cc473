"""What a stored run's intervals take as its units, and how its trials pair up."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from fake_runs import plan, simulate

from sassy_ray.analysis.estimation import change_between, confounder_change, difference, sample_of
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.data.stored_splits import StoredSplits
from sassy_ray.runs.gathering import write_results
from sassy_ray.runs.records import write_record
from sassy_ray.runs.splits import write_splits
from sassy_ray.runs.storage import Storage

A, B = ("a", "noise"), ("b", "noise")


def stored(folder, change=lambda rows, trial: rows, test_digest="same"):
    """Read a study from only the Parquet files of a run, in which each trial's predictions are changed."""
    manifest = plan(["a", "b"], ["noise"], seeds=range(3), counts=(90, 6, 120))
    manifest = replace(manifest, data=replace(manifest.data, test_digest=test_digest))
    storage = Storage(folder / "run")
    for trial in manifest.trials:
        record = simulate(manifest, trial, 0.8 if trial.model == "a" else 0.7)
        write_record(storage, trial, replace(record, predictions=change(record.predictions, trial)))
    write_results(storage, manifest)
    for file in (folder / "run").glob("*.parquet"):
        file.rename(folder / file.name)
    return studies_of([folder])[0]


def with_columns(**makers):
    """Set each named column to a function of the image's number."""

    def change(rows, trial):
        numbers = [int(name[6:12]) for name in rows["image"].to_pylist()]
        for name, make in makers.items():
            field = rows.schema.field(name)
            column = pa.array([make(number) for number in numbers], field.type)
            rows = rows.set_column(rows.column_names.index(name), field, column)
        return rows

    return change


@pytest.mark.parametrize(
    ("unit", "subject", "count", "noun"),
    [
        (lambda n: None, lambda n: None, 120, "image"),
        (lambda n: n // 2, lambda n: None, 60, "distinct picture"),
        (lambda n: None, lambda n: f"p{n // 10}" if n < 100 else None, 30, "subject"),
        (lambda n: n // 20, lambda n: f"p{n // 10}", 6, "subject"),
    ],
)
def test_the_unit_is_all_that_subjects_and_copies_link(tmp_path, unit, subject, count, noun):
    study = stored(tmp_path, with_columns(unit=unit, subject=subject))
    assert (sample_of(study).count, sample_of(study).noun) == (count, noun)
    assert difference(study, A, B).units == count


def test_the_runs_splits_give_the_units_that_its_trials_did_not_store(tmp_path):
    stored(tmp_path, with_columns(unit=lambda n: None))
    names = [f"image_{number:06}.png" for number in range(120)] * 2
    splits = ["test"] * 120 + ["train"] * 120
    units = [row // 4 for row in range(240)]
    write_splits(Storage(tmp_path), StoredSplits(names, splits, splits, [""] * 240, units, [""] * 240))
    sample = sample_of(studies_of([tmp_path])[0])
    assert (sample.count, sample.noun) == (30, "distinct picture")


def test_the_order_of_a_trials_rows_changes_no_bit(tmp_path):
    rng = np.random.default_rng(0)
    in_order = stored(tmp_path / "in order")
    shuffled = stored(tmp_path / "shuffled", lambda rows, trial: rows.take(rng.permutation(len(rows))))
    assert difference(shuffled, A, B).interval == difference(in_order, A, B).interval
    change = confounder_change(shuffled, A)
    assert change.interval == confounder_change(in_order, A).interval
    assert change.units == 80  # the last class has no confounder

    counts = [result.by_confounder for result in shuffled.finished(A).values()]
    holds, broken = np.mean([each.right[:, :2] / each.images[:, :2] for each in counts], axis=(0, 2))
    assert change.mean == pytest.approx(broken - holds)


def test_two_runs_on_one_test_set_pair_by_the_units_that_either_knows(tmp_path):
    plain = stored(tmp_path / "plain")
    knowing = stored(tmp_path / "knowing", with_columns(subject=lambda n: f"p{n // 10}"))
    change = change_between(plain, B, knowing, A)
    assert change.units == 12 and change.mean == pytest.approx(0.1)
    assert change.interval == pytest.approx(difference(knowing, A, B).interval)
    assert change_between(plain, B, stored(tmp_path / "other", test_digest="other"), A) is None
