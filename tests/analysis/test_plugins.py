"""A registered metric or section enters the report with no other change."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fake_runs import Page, plan, simulate, write_run

from sassy_ray.analysis import tables
from sassy_ray.analysis.formats import Table, entries
from sassy_ray.analysis.outputs import write_outputs
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.sections import SECTIONS, Finding, Section
from sassy_ray.metrics import METRICS, Metric, register
from sassy_ray.runs.records import write_record
from sassy_ray.runs.results import probabilities_column
from sassy_ray.runs.storage import Storage

RUN = plan(["a", "b"], ["noise"], [0], counts=(30, 6, 100))


@pytest.fixture
def add_metric():
    """Register metrics for the length of a test."""
    added = []
    yield lambda metric: added.append(register(metric))
    for metric in added:
        METRICS.unregister(metric.name)


def test_a_new_metric_scores_trials_that_finished_before_it(tmp_path, add_metric):
    write_run(tmp_path, RUN, lambda trial: {"a": 0.8, "b": 0.7}[trial.model])
    add_metric(Metric("misses", "share missed", "misses", lambda answers: np.mean(~answers.is_right), False))
    write_outputs(tmp_path)
    assert pd.read_csv(tmp_path / "tables" / "metrics.csv")["test_misses_mean"].tolist() == [0.2, 0.3]
    assert "Share missed" in Page(tmp_path).text
    assert "Lower share missed is better." in Page(tmp_path).text


def test_a_metric_of_probabilities_is_left_out_where_none_were_stored(tmp_path, add_metric):
    write_run(tmp_path, RUN, gathered=False)
    record = simulate(RUN, RUN.trials[0], 0.8)
    rows = record.predictions.drop_columns("probabilities")
    probabilities = probabilities_column(np.tile([0.25, 0.25, 0.5], (len(rows), 1)))
    record = replace(record, predictions=rows.append_column("probabilities", probabilities))
    write_record(Storage(tmp_path), RUN.trials[0], record)

    def highest(answers):
        return answers.probabilities.max()

    add_metric(Metric("highest", "highest probability", "highest", highest, needs_probabilities=True))
    table = tables.all_metrics(studies_of([tmp_path])[0])
    assert [record["test_highest_mean"] for record in table.records] == [0.5, None]
    assert "did not store them" in table.notes[-1]


class Census(Section):
    heading = "The census"
    has_a_table = True

    def findings(self, study):
        return [Finding("The census counts", f"{len(study.results)} trials.")]

    def html(self, study):
        return "<p>Counted <em>twice</em>.</p>"

    def tables(self, study):
        if not self.has_a_table:
            return {}
        return {"census": Table("Census", "", ["Trials"], [entries("2")], records=[{"trials": 2}])}


def test_a_section_adds_findings_html_and_tables_and_its_stale_files_go(tmp_path, request):
    write_run(tmp_path, RUN)
    census = SECTIONS.register("census", Census())
    request.addfinalizer(lambda: SECTIONS.unregister("census"))
    assert "The census counts 2 trials." in write_outputs(tmp_path).findings
    page = Page(tmp_path)
    assert "The census\nCounted twice." in page.text
    assert pd.read_csv(tmp_path / "tables" / "census.csv")["trials"].tolist() == [2]

    census.has_a_table = False
    write_run(tmp_path, RUN, lambda trial: 0.9)
    write_outputs(tmp_path)
    assert not list(tmp_path.glob("tables/census.*"))
