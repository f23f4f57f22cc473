"""The numbers in a report's tables, and how the tables are written."""

import csv
import io
import shutil
import statistics
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fake_runs import SELECTIONS, Images, plan, plan_on, write_answers, write_run
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sassy_ray.analysis import caveats, groups, shortcut, tables
from sassy_ray.analysis.formats import Entry, Table, as_csv, as_markdown, as_text
from sassy_ray.analysis.latex import as_latex
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.wording import short_count
from sassy_ray.clevr import paper
from sassy_ray.clevr.departures import departures
from sassy_ray.clevr.paper_section import table2
from sassy_ray.clevr.weights import PAPERS_SLOTS
from sassy_ray.models.imagenet import PAPERS_RESNET
from sassy_ray.models.weights import Weights
from sassy_ray.study.settings import Training

NAMES = ["a_b & <c> 100%", "=1+1", "$x$", "a|b", r"[1] \input{x} ~^#", "*a* `b` --", "模型 é λ þ"]


def load(folder, selection="best-val-loss"):
    (study,) = studies_of([folder], selection)
    return study


def given_scores(folder, scores, seeds=3):
    """A study under noise from each model's accuracies, by seed from 0."""
    manifest = plan(list(scores), ["noise"], range(seeds), counts=(30, 6, 1000))
    return load(write_run(folder, manifest, lambda t: dict(enumerate(scores[t.model])).get(t.seed)))


def read_csv(table):
    return list(csv.DictReader(io.StringIO(as_csv(table))))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_run(
        tmp_path_factory.mktemp("run"), plan(complications=["confounder", "skew"], seeds=[0, 5, 25])
    )


def test_cells_match_values_worked_out_by_hand(tmp_path):
    study = given_scores(tmp_path, {"a": [0.778, 0.804, 0.830], "b": [0.5, 0.6, 0.9]})
    a, b = as_markdown(tables.table3(study)).splitlines()[4:6]
    assert a.split(" | ")[4::2] == ["0.804 ± 0.026", "3 |"]
    assert b.split(" | ")[4::2] == ["0.667 ± 0.208", "3 |"]


@pytest.mark.parametrize(("selection", "epoch"), list(zip(SELECTIONS, (2, 3, 4), strict=True)))
def test_each_rule_reports_its_own_epoch(run, selection, epoch):
    epochs = pd.read_parquet(run / "epochs.parquet").query(f"epoch == {epoch}")
    rows = read_csv(tables.table3(load(run, selection)))
    assert len(rows) == 8
    assert f"({selection})" in rows[0]["caption"]
    for row in rows:
        trials = epochs[(epochs["model"] == row["model"]) & (epochs["complication"] == row["complication"])]
        for metric in ("train_acc", "val_acc", "test_acc"):
            assert float(row[f"{metric}_mean"]) == pytest.approx(statistics.mean(trials[metric]))
            assert float(row[f"{metric}_std"]) == pytest.approx(statistics.stdev(trials[metric]))


def test_the_default_rule_agrees_with_results_parquet(run):
    results = pd.read_parquet(run / "results.parquet")
    expected = {(row.model, row.complication, row.seed, None): row.test_acc for row in results.itertuples()}
    assert {trial: result.score("test_acc") for trial, result in load(run).results.items()} == expected


def test_means_that_print_the_same_are_both_highest_and_neither_is_bold(tmp_path):
    study = given_scores(tmp_path, {"a": [0.8, 0.8, 0.801], "b": [0.8, 0.8, 0.8], "c": [0.799] * 3})
    table = tables.table3(study)
    assert [record["highest"] for record in table.records] == [True, True, False]
    assert not any(row[4].bold for row in table.rows)


def test_an_unfinished_table_says_what_is_missing(tmp_path):
    table = tables.table3(given_scores(tmp_path, {"a": [0.9], "b": [0.5, 0.6, 0.7], "c": []}))
    assert [[entry.text for entry in row[4::2]] for row in table.rows] == [
        ["0.900", "1 of 3"],
        ["0.600 ± 0.100", "3"],
        ["–", "0 of 3"],
    ]
    assert [row[5].text for row in table.rows[::2]] == ["too few seeds", "–"]
    assert not any(row[4].bold for row in table.rows)
    assert table.warnings[0] == (
        "Unfinished: missing 5 of 9 planned trials. "
        "a under Noise (1/3): seeds 1, 2; c under Noise (1/3): seeds 0, 1, 2."
    )
    assert [(row["test_acc_mean"], row["test_acc_std"]) for row in read_csv(table)[::2]] == [
        ("0.9", ""),
        ("", ""),
    ]


def test_a_long_list_of_missing_trials_is_cut_short_with_a_count(tmp_path):
    study = given_scores(tmp_path, {"a": [0.9], "b": [], "c": [0.5]})
    assert caveats.missing_note(study, most=1).endswith(
        "a under Noise (1/3): seeds 1, 2; and 5 other trials."
    )


def test_a_ragged_plan_is_not_an_unfinished_one(tmp_path):
    manifest = plan(["a", "b"], ["confounder", "noise"], [0])
    table = tables.table3(load(write_run(tmp_path, replace(manifest, trials=manifest.trials[:3]))))
    assert [record["highest"] for record in table.records] in ([True, False, False], [False, True, False])
    assert "Unfinished" not in as_text(table)


def test_table1_writes_counts_as_the_paper_does(run):
    assert [(row[3].text, row[4].text) for row in tables.table1(load(run)).rows] == list(
        paper.TABLE1.values()
    )
    counts = [0, 999, 1000, 39_053, 999_499, 999_500, 1_250_000_000]
    assert [short_count(count) for count in counts] == [
        "0",
        "999",
        "1.00K",
        "39.1K",
        "999K",
        "1.00M",
        "1.25B",
    ]


def test_table2_keeps_quoted_figures_apart_from_measured_ones(run):
    table = table2(load(run))
    results = pd.read_parquet(run / "results.parquet")
    ours = results.query("model == 'concept_learner' and complication == 'confounder'")["test_acc"]
    assert [(row[1].text, row[3].text) for row in table.rows[3:]] == [
        ("Stammer et al. 2021 (quoted)", "0.817 ± 0.031"),
        ("SaSSY paper (quoted)", "0.804 ± 0.026"),
        ("This run", f"{statistics.mean(ours):.3f} ± {statistics.stdev(ours):.3f}"),
    ]
    assert [row["quoted"] for row in read_csv(table)] == ["True", "True", "False"] * 2


def test_groups_match_the_predictions(run):
    study = load(run, "last")
    images = pd.read_parquet(run / "predictions.parquet").query(
        "model == 'pure_resnet18' & complication == 'confounder' & split == 'test' & selection == 'last'"
    )
    images = images.assign(right=images["label"] == images["prediction"])

    def cell(rows):
        by_seed = rows.groupby("seed")["right"].mean()
        return f"{by_seed.mean():.3f} ± {by_seed.std():.3f}"

    holds, broken = (images[images["confounder_holds"].isin([state])] for state in (True, False))
    scores = images.groupby(["seed", "label", "confounder_holds"], dropna=False)["right"].mean()
    worst = scores.groupby("seed").min()
    row = shortcut.by_confounder(study).rows[0]
    assert [entry.text for entry in row[2:4]] == [cell(holds), cell(broken)]
    row = groups.worst_group(study).rows[0]
    assert row[3].text == f"{worst.mean():.3f} ± {worst.std():.3f}"
    usual = scores[scores == scores.groupby("seed").transform("min")].groupby("label").size().idxmax()
    assert row[2].text.partition(" in ")[0] == f"Class {usual}, broken (75)"
    assert groups.by_group(study).rows[0][-1].text == cell(images[images["label"] == 2])
    expected = pd.crosstab(images["label"], images["prediction"], normalize="index").to_numpy()
    assert groups.confusion(study, (paper.PURE, "confounder")) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("right", "text", "aside"),
    [
        ([(2, 10), (10, 4), (3, 9)], "0.30 ± 0.10", "Class 0 (10) in 2 of 3 seeds"),  # the means: 0.5, 0.77
        ([(9, 2), (9, 4), (3, 3)], "0.30 ± 0.10", "Class 1 (10)"),
    ],
)
def test_the_worst_group_is_each_seeds_own(tmp_path, right, text, aside):
    images = Images(np.arange(20) // 10)

    def is_right(trial):
        return np.arange(20) % 10 < np.repeat(right[trial.seed], 10)

    (row,) = groups.worst_group(load(write_answers(tmp_path, plan_on(images, ["a"]), images, is_right))).rows
    assert (row[3].text, row[2].text) == (text, aside)


def test_without_scene_graphs_the_groups_are_the_classes(tmp_path):
    manifest = plan(["a"], ["noise"], [0], counts=(70, 7, 70), classes=7)
    study = load(write_run(tmp_path, manifest, scene_graphs=False))
    assert groups.by_group(study).header[2:] == [f"Class {label} (10)" for label in range(7)]
    assert "Worst class" in groups.worst_group(study).header


def departures_with(data=(), selection="best-val-loss", training=None, **changes):
    """List the departures of a study that is the paper's but for these changes."""
    manifest = plan(**{"epochs": 50, "counts": (9000, 2250, 2250)} | changes)
    manifest = replace(manifest, data=replace(manifest.data, **{"name": "CLEVR-Hans3.zip"} | dict(data)))
    for name, model in manifest.models.items():
        manifest.models[name] = replace(model, training=training or model.training)
    return departures(Study(["run"], manifest, selection, {}))


def test_the_papers_protocol_is_judged_by_facts_and_not_by_names():
    assert departures_with(preset="smoke", slot_weights=Weights("copy.pt", PAPERS_SLOTS)) == []
    assert departures_with(imagenet_weights=Weights("microsoft/resnet-18", PAPERS_RESNET)) == []
    assert departures_with(models=[paper.CONCEPT], imagenet_weights=Weights("none", "none")) == []


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"data": {"rendered": True, "benchmark": "clevr-hans3"}}, "rendered scenes"),
        ({"data": {"name": "mine", "benchmark": "clevr-hans3"}}, "not known to be CLEVR-Hans3"),
        ({"counts": (9000, 2250, 60)}, "9,000 / 2,250 / 60 images"),
        ({"epochs": 2}, "shortened to 2 epochs"),
        ({"slot_weights": Weights("published", "0" * 64)}, "not the published ones"),
        ({"imagenet_weights": Weights("none", "none")}, "random start"),
        ({"imagenet_weights": Weights("timm/resnet18.a1_in1k", "1" * 64)}, "timm/resnet18.a1_in1k"),
        ({"training": Training(lr=0.5)}, "learning rate 0.5, not 0.0001"),
        ({"training": Training(patience=3)}, "early stopping with patience 3"),
        ({"training": Training(weight_decay=0.1)}, "weight decay 0.1"),
        ({"search": 4}, "settings tuned by a search of 4"),
        ({"precision": "bfloat16"}, "bfloat16"),
        ({"seeds": [0, 5]}, "seeds 0, 5, not"),
        ({"selection": "last"}, "the last epoch"),
    ],
)
def test_each_departure_from_the_paper_is_named(changes, expected):
    (found,) = departures_with(**changes)
    assert expected in found


printable = st.text(st.characters(codec="ascii") | st.sampled_from("é模±"), min_size=1).filter(
    lambda text: text.isprintable() and text == text.strip()
)


@given(st.sampled_from(NAMES) | printable)
def test_any_name_stays_text_in_markdown_and_csv(name):
    table = Table("T", "c", ["Model", "n"], [[Entry(name), Entry("1")]], records=[{"model": name, "n": 1}])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(as_markdown(table))
    cell, count = [token.children for token in tokens if token.type == "inline"][-2:]
    assert [(child.type, child.content) for child in cell + count] == [("text", name), ("text", "1")]
    assert read_csv(table)[0]["model"] == ("'" + name if name[0] in "=+-@" else name)


def test_terminal_text_fits_100_columns_and_drops_nothing(tmp_path):
    text = as_text(
        tables.table3(given_scores(tmp_path, {"[red]x[/red] :smile:": [0.5] * 3, "Q" * 150: [0.75] * 3}))
    )
    assert max(map(len, text.splitlines())) <= 100
    assert "[red]x[/red]" in text and ":smile:" in text
    assert "* 0.750" in text
    assert text.count("Q") == 150


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext"
)
def test_latex_compiles_with_any_names_and_over_several_pages(tmp_path):
    manifest = plan(NAMES, paper.COMPLICATIONS, [0], counts=(9, 3, 3))
    study = load(write_run(tmp_path / "run", manifest, lambda t: None if t.model == NAMES[4] else 0.7))
    body = "".join(as_latex(build(study), build.__name__) for build in (tables.table1, table2, tables.table3))
    assert r"\begin{longtable}" in body
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx,longtable}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, encoding="utf-8")
    for shown in ("b & <c> 100%", "=1+1", "$x$", "a|b", r"[1] \input{x}", "(U+6A21)"):
        assert shown in text
