"""The published figures must come out of the stored Parquet files."""

from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from sassy_ray.analysis import evidence, paper, tables
from sassy_ray.analysis.comparisons import compare
from sassy_ray.analysis.study import studies_of
from sassy_ray.cli import main
from sassy_ray.runs.results import read_results

ROOT = Path(__file__).parents[2]
STORED = ROOT / "docs" / "reproduction"


@cache
def study(name):
    return studies_of([read_results(STORED / name)], "best-val-loss")[0]


def measured(name, cell, metrics=tables.ACCURACIES):
    return [tables.mean_and_spread(study(name).scores(cell, metric)) for metric in metrics]


def quoted(cell, metrics=tables.ACCURACIES):
    return [paper.TABLE3[cell][metric] for metric in metrics]


def start(name):
    return study(name).manifest.imagenet_weights.name


def table3():
    yield "Complication", "Model", "Train", "Val", "Test", "Paper's train", "Paper's val", "Paper's test"
    for complication in paper.COMPLICATIONS:
        for model in (paper.REASONING, paper.CONCEPT):
            cell = model, complication
            yield f"`{complication}`", study("slots").models[model], *measured("slots", cell), *quoted(cell)


def five_epochs():
    yield "Model", "Train", "Val", "Test", "Paper's train", "Paper's val", "Paper's test"
    for model, title in study("pixels").models.items():
        yield title, *measured("pixels", (model, "confounder")), *quoted((model, "confounder"))


def table1():
    yield "Model", "Parameters", "Trainable", "Paper's parameters", "Paper's trainable"
    built = study("pixels").manifest.models | study("slots").manifest.models
    for name in paper.MODELS:
        model = built[name]
        yield model.title, f"{model.parameters:,}", f"{model.trainable_parameters:,}", *paper.TABLE1[name]


def table2():
    metrics = "val_acc", "test_acc"
    yield "Model", "Source", "Val", "Test"
    for model, run, ours in (
        (paper.PURE, "pixels", "one seed, five epochs"),
        (paper.CONCEPT, "slots", "five seeds"),
    ):
        title, cell = study(run).models[model], (model, "confounder")
        yield (
            title,
            "Stammer et al. 2021" + ", ResNet34" * (model == paper.PURE),
            *paper.STAMMER[model].values(),
        )
        yield title, "The paper", *quoted(cell, metrics)
        yield title, f"Ours, {ours}", *measured(run, cell, metrics)


def starts():
    cell = paper.REASONING, "confounder"
    yield "Start", "Seeds", "Train", "Val", "Test"
    for run in "slots", "microsoft", "random-start":
        yield f"`{start(run)}`", len(study(run).finished(cell)), *measured(run, cell)
    yield "The paper's", 5, *quoted(cell)


def comparisons(run="slots"):
    table = evidence.all_tests(study(run), compare([study(run)])[0])
    yield table.header
    yield from ([entry.text for entry in row] for row in table.rows)


def comparison_from_microsofts_start():
    return comparisons("microsoft")


def verdicts():
    yield "The paper's claim", "Verdict", "Its comparisons"
    for claim in evidence.claims(study("slots"), compare([study("slots")])[0]):
        yield claim.text, claim.verdict, claim.tally


def headline():
    metrics = "val_acc", "test_acc"
    yield "Base condition", "Val", "Test", "Paper's val", "Paper's test"
    for model, run in (paper.CONCEPT, "slots"), (paper.REASONING, "microsoft"), (paper.REASONING, "slots"):
        cell = model, "confounder"
        title = study(run).models[model] + f" from `{start(run)}`" * (model == paper.REASONING)
        yield title, *measured(run, cell, metrics), *quoted(cell, metrics)


def markdown(table):
    header, *rows = (f"| {' | '.join(map(str, row))} |\n" for row in table())
    return header + "|---" * (header.count("|") - 1) + "|\n" + "".join(rows)


@pytest.mark.parametrize(
    "table",
    [table1, table2, table3, five_epochs, starts, comparisons, comparison_from_microsofts_start, verdicts],
)
def test_the_page_shows_what_the_stored_runs_give(table):
    assert f"\n{markdown(table)}\n" in (ROOT / "docs" / "reproduction.md").read_text(encoding="utf-8")


def test_the_stored_runs_are_as_large_as_the_page_says():
    sizes = {"slots": (50, 50), "pixels": (2, 5), "microsoft": (10, 50), "random-start": (1, 50)}
    for run, (trials, epochs) in sizes.items():
        assert study(run).manifest.data.digest == study("slots").manifest.data.digest
        assert study(run).manifest.data.counts == paper.COUNTS
        assert [len(outcome.history["val_acc"]) for outcome in study(run).outcomes.values()] == [
            epochs
        ] * trials


def test_the_report_command_gives_the_pages_table3(tmp_path):
    assert main(["report", str(STORED / "slots"), "--out", str(tmp_path)]) == 0
    printed = pd.read_csv(tmp_path / "tables" / "table3.csv")[list(tables.ACCURACIES)]
    assert sorted(printed.itertuples(index=False, name=None)) == sorted(
        row[2:5] for row in list(table3())[1:]
    )


def test_the_readme_repeats_the_base_condition():
    assert f"\n{markdown(headline)}\n" in (ROOT / "README.md").read_text(encoding="utf-8")
