"""The published figures must come out of the stored Parquet files."""

from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from sassy_ray.analysis.captions import weights_used
from sassy_ray.analysis.comparisons import rank
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.wording import estimate_text, mean_and_spread
from sassy_ray.clevr import paper
from sassy_ray.clevr.claims import claims
from sassy_ray.clevr.weights import PAPERS_SLOTS
from sassy_ray.cli import main
from sassy_ray.config.presets import PRESETS
from sassy_ray.models.imagenet import PAPERS_RESNET

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "reproduction.md"
RUNS = sorted((ROOT / "docs" / "reproduction").iterdir())
ACCURACIES = ["train_acc", "val_acc", "test_acc"]
CELLS = [(model, complication) for complication in paper.COMPLICATIONS for model in paper.MODELS]


@cache
def study():
    (pooled,) = studies_of(RUNS)
    return pooled


def accuracies(cell):
    return tuple(mean_and_spread(study().scores(cell, metric)) for metric in ACCURACIES)


def table3():
    yield "Complication", "Model", "Seeds", "Train", "Val", "Test", "Paper's train / val / test"
    for cell in CELLS:
        model, complication = cell
        quoted = " / ".join(f"{paper.TABLE3[cell][metric].mean:.3f}" for metric in ACCURACIES)
        yield (
            f"`{complication}`",
            study().models[model],
            len(study().finished(cell)),
            *accuracies(cell),
            quoted,
        )


def verdicts():
    yield "The paper's claim", "Verdict", "Its comparisons"
    yield from ((claim.text, f"**{claim.verdict}**", claim.tally) for claim in claims(study()))


def table1():
    yield "Model", "Parameters", "Trainable", "Paper's parameters", "Paper's trainable"
    for name in paper.MODELS:
        model = study().manifest.models[name]
        yield model.title, f"{model.parameters:,}", f"{model.trainable_parameters:,}", *paper.TABLE1[name]


def markdown(table):
    header, *rows = (f"| {' | '.join(map(str, row))} |\n" for row in table())
    return header + "|---" * (header.count("|") - 1) + "|\n" + "".join(rows)


@pytest.mark.parametrize("table", [verdicts, table3, table1])
def test_the_page_shows_what_the_stored_runs_give(table):
    assert f"\n{markdown(table)}\n" in PAGE.read_text(encoding="utf-8")


def test_the_stored_runs_are_one_study_at_the_papers_size_from_the_papers_weights():
    run = study().manifest
    assert all(study().finished(cell) for cell in CELLS)
    assert run.data.counts == paper.COUNTS
    assert run.training.items() <= PRESETS["paper-cpu"].training.items()
    assert {weights.digest for weights in weights_used(study()).values()} == {PAPERS_SLOTS, PAPERS_RESNET}


def test_the_page_gives_the_lead_in_the_base_condition():
    lead = rank(study(), ["confounder"]).leads[paper.REASONING, paper.CONCEPT]
    page = " ".join(PAGE.read_text(encoding="utf-8").split())
    assert f"leads the Concept Learner by {estimate_text(lead.difference)}" in page


@pytest.mark.slow
def test_the_report_command_gives_the_pages_table3(tmp_path):
    assert main(["report", *map(str, RUNS), "--out", str(tmp_path)]) == 0
    printed = pd.read_csv(tmp_path / "tables" / "table3.csv", dtype=str)[ACCURACIES]
    assert sorted(printed.itertuples(index=False, name=None)) == sorted(map(accuracies, CELLS))
