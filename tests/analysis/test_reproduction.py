"""The published figures must come out of the stored Parquet files."""

from functools import cache
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

from sassy_ray.analysis.captions import weights_used
from sassy_ray.analysis.comparisons import rank
from sassy_ray.analysis.estimation import score
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.wording import estimate_text, interval_text, mean_and_spread
from sassy_ray.clevr import paper
from sassy_ray.clevr.claims import claims
from sassy_ray.clevr.weights import PAPERS_SLOTS
from sassy_ray.cli import main
from sassy_ray.config.presets import PRESETS
from sassy_ray.models.imagenet import PAPERS_RESNET

ROOT = Path(__file__).parents[2]
STORED = ROOT / "docs" / "reproduction"
ACCURACIES = ["train_acc", "val_acc", "test_acc"]
SLOT_MODELS = paper.REASONING, paper.CONCEPT


@cache
def study(name):
    return studies_of([STORED / name], "best-val-loss")[0]


def full(cell):
    if cell[0] == paper.CONCEPT:
        return study("concept-learner")
    return study("base" if cell[1] == "confounder" else "reasoning")


def row(run, cell):
    measured = [mean_and_spread(run.scores(cell, metric)) for metric in ACCURACIES]
    quoted = " / ".join(f"{paper.TABLE3[cell][metric].mean:.3f}" for metric in ACCURACIES)
    return f"`{cell[1]}`", run.models[cell[0]], *measured, interval_text(score(run, cell), decimals=3), quoted


HEADER = "Complication", "Model", "Train", "Val", "Test", "95% interval", "Paper's train / val / test"


def full_table():
    yield HEADER
    yield from (row(full((model, c)), (model, c)) for c in paper.COMPLICATIONS for model in SLOT_MODELS)


def reduced_table():
    yield HEADER
    yield from (row(study("reduced"), (model, c)) for c in paper.COMPLICATIONS for model in paper.MODELS)


def reduced_ranking():
    yield "Model", "Test accuracy", "Lead over the next"
    ranking = rank(study("reduced"), paper.COMPLICATIONS)
    for model, below in pairwise([*ranking.scores, None]):
        lead = estimate_text(ranking.leads[model, below].difference) if below else "–"
        if below and ranking.is_established(model, below):
            lead += ", established"
        yield study("reduced").models[model], estimate_text(ranking.scores[model]), lead


def verdicts():
    yield "The paper's claim", "Verdict", "Its comparisons"
    yield from ((claim.text, f"**{claim.verdict}**", claim.tally) for claim in claims(study("reduced")))


def table1():
    yield "Model", "Parameters", "Trainable", "Paper's parameters", "Paper's trainable"
    for name in paper.MODELS:
        model = study("reduced").manifest.models[name]
        yield model.title, f"{model.parameters:,}", f"{model.trainable_parameters:,}", *paper.TABLE1[name]


def markdown(table):
    header, *rows = (f"| {' | '.join(map(str, row))} |\n" for row in table())
    return header + "|---" * (header.count("|") - 1) + "|\n" + "".join(rows)


@pytest.mark.parametrize("table", [verdicts, full_table, reduced_ranking, reduced_table, table1])
def test_the_page_shows_what_the_stored_runs_give(table):
    assert f"\n{markdown(table)}\n" in (ROOT / "docs" / "reproduction.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "trials"), [("base", 10), ("reasoning", 20), ("concept-learner", 25), ("reduced", 60)]
)
def test_the_stored_runs_are_as_large_as_stated_and_start_from_the_papers_weights(name, trials):
    run = study(name).manifest
    preset = PRESETS["reduced" if name == "reduced" else "paper"]
    assert len(study(name).results) == trials and run.training.items() <= preset.training.items()
    assert {weights.digest for weights in weights_used(study(name)).values()} <= {PAPERS_SLOTS, PAPERS_RESNET}
    if name == "reduced":
        assert run.data.counts == {
            "train": preset.data.train,
            "val": preset.data.val,
            "test": preset.data.test,
        }
    else:
        assert run.data.counts == paper.COUNTS


def test_the_page_gives_the_lead_at_full_size():
    (lead,) = rank(study("base"), ["confounder"]).leads.values()
    page = " ".join((ROOT / "docs" / "reproduction.md").read_text(encoding="utf-8").split())
    assert lead.sign > 0 and f"Reasoning ResNet18 leads by {estimate_text(lead.difference)}" in page


def test_the_full_size_runs_have_the_same_labels_and_confounders():
    def images(name):
        columns = ["split", "image", "label", "confounder_holds"]
        return set(
            pd.read_parquet(STORED / name / "predictions.parquet")[columns]
            .drop_duplicates()
            .to_csv(index=False)
            .split()
        )

    assert images("base") == images("reasoning") == images("concept-learner")


@pytest.mark.slow
def test_the_report_command_gives_the_pages_table3(tmp_path):
    assert main(["report", str(STORED / "reduced"), "--out", str(tmp_path)]) == 0
    printed = pd.read_csv(tmp_path / "tables" / "table3.csv")[ACCURACIES]
    shown = [row[2:5] for row in list(reduced_table())[1:]]
    assert sorted(printed.itertuples(index=False, name=None)) == sorted(shown)
