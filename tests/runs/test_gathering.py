"""The run's tables follow from the trials' records, the metrics and the hyperparameters."""

import shutil
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fake_runs import plan, simulate
from hypothesis import given
from hypothesis import strategies as st

from sassy_ray import metrics
from sassy_ray.common.registry import Registry
from sassy_ray.metrics import ACCURACY, METRICS, WORST_GROUP, Metric
from sassy_ray.runs import gathering, results, schemas
from sassy_ray.runs.gathering import gather, write_results
from sassy_ray.runs.records import write_record
from sassy_ray.runs.results import answers_of, probabilities_column
from sassy_ray.runs.storage import Storage
from sassy_ray.runs.tables import read_table, trial_slices
from sassy_ray.study.trial import Trial

RUN = plan(["mine"], ["noise"], seeds=[0, 1, 2], counts=(9, 30, 60))
TABLES = ("results", "epochs", "predictions")


def truths_probability(answers):
    return answers.probabilities[np.arange(len(answers.labels)), answers.labels].mean()


def with_probabilities(record, column):
    index = record.predictions.schema.get_field_index("probabilities")
    return replace(record, predictions=record.predictions.set_column(index, "probabilities", column))


@pytest.fixture
def storage(tmp_path):
    """A finished run. Each prediction has probability 1, but the last trial stored no probabilities."""
    storage = Storage(tmp_path)
    for trial in RUN.trials:
        record = simulate(RUN, trial, accuracy=0.75)
        column = probabilities_column(np.eye(3)[record.predictions["prediction"].to_numpy()])
        if trial == RUN.trials[-1]:
            column = pa.nulls(len(column), column.type)
        write_record(storage, trial, with_probabilities(record, column))
    write_results(storage, RUN)
    return storage


@pytest.fixture
def new_metric(monkeypatch):
    """Add a metric, as a later release may."""
    registry = Registry("metric")
    added = Metric("truth", "the truth's probability", "truth", truths_probability, needs_probabilities=True)
    for metric in (*METRICS.values(), added):
        registry.register(metric.name, metric)
    for module in (metrics, results, schemas):
        monkeypatch.setattr(module, "METRICS", registry)


def rows(storage, name):
    return pq.read_table(f"{storage.location}/{name}.parquet").to_pylist()


def test_results_have_every_hyperparameter_and_every_metric(storage):
    row = rows(storage, "results")[0]
    assert row.items() >= asdict(RUN.models["mine"].training).items()
    assert row["test_acc"] == 0.75
    assert all(row[metric.column("test")] is not None for metric in METRICS.values())


def test_a_new_metric_is_computed_from_stored_answers_where_they_allow(storage, request):
    before = rows(storage, "results")
    request.getfixturevalue("new_metric")
    write_results(storage, RUN)

    after = rows(storage, "results")
    assert [row["test_truth"] for row in after] == [0.75, 0.75, None]
    for new, old in zip(after, before, strict=True):
        assert list(new.items())[: len(old)] == list(old.items())
    assert {row["test_truth"] for row in rows(storage, "epochs")} == {None}


def test_the_parquet_files_alone_outlast_a_new_metric(storage, tmp_path, new_metric):
    before = {name: read_table(storage, name) for name in TABLES}
    shutil.rmtree(tmp_path / "trials")
    write_results(storage, RUN)
    for name in TABLES:
        assert read_table(storage, name).to_pylist() == before[name].to_pylist() != []


@pytest.mark.parametrize("source", ["the records", "Parquet"])
def test_predictions_pass_through_in_pieces_of_bounded_size(storage, tmp_path, monkeypatch, source):
    monkeypatch.setattr(gathering, "BYTES_AT_ONCE", 1200)
    if source == "Parquet":
        shutil.rmtree(tmp_path / "trials")
    pieces = []
    gather(storage, RUN, pieces.append)
    whole = rows(storage, "predictions")
    assert max(map(len, pieces)) <= len(whole) / len(RUN.trials)
    assert pa.concat_tables(pieces).to_pylist() == whole


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.sampled_from("abc")), min_size=2), st.data()
)
def test_answers_are_those_of_the_rows_however_they_are_chunked(images, data):
    labels, predictions, groups = map(list, zip(*images, strict=True))
    probabilities = np.random.default_rng(0).random((len(images), 3), np.float32)
    table = pa.table(
        {
            "label": labels,
            "prediction": predictions,
            "group": pa.array(groups).dictionary_encode(),
            "probabilities": probabilities_column(probabilities),
        }
    )
    cut = data.draw(st.integers(1, len(images) - 1))
    answers = answers_of(pa.concat_tables([table.slice(0, cut), table.slice(cut)]))

    is_right = np.equal(labels, predictions)
    assert np.array_equal(answers.probabilities, probabilities)
    assert ACCURACY(answers) == is_right.mean()
    assert WORST_GROUP(replace(answers, smallest_group=1)) == min(
        is_right[np.array(groups) == group].mean() for group in groups
    )


TRIALS = st.builds(
    Trial, st.sampled_from("ab"), st.sampled_from("xy"), st.integers(0, 1), st.sampled_from([None, 1, 2])
)


@given(st.lists(TRIALS))
def test_slices_give_each_row_to_its_trial(trials):
    table = pa.Table.from_pylist([trial._asdict() for trial in trials], schemas.INSIGHTS)
    owners = []
    for trial, stretch in trial_slices(table):
        assert stretch.start == len(owners) and owners[-1:] != [trial]
        owners += [trial] * (stretch.stop - stretch.start)
    assert owners == trials
