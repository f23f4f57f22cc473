"""The files that a report writes, and which runs it pools."""

import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fake_runs import Page, plan, simulate, write_run
from PIL import Image

from sassy_ray.analysis import canvas, captions, evidence, figures, study_charts, tables
from sassy_ray.analysis.findings import findings
from sassy_ray.analysis.outputs import write_outputs
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.cli import main
from sassy_ray.models.weights import Weights
from sassy_ray.runs import gathering
from sassy_ray.runs.records import write_record
from sassy_ray.runs.storage import Storage

FIXTURES = Path(__file__).parents[1] / "fixtures"
SCRIPT = Path(__file__).parents[2] / "analysis" / "paper_tables.py"
NAMES = ["a_b & <c> 100%", "=1+1", r"$\nonsense$ 模型", "<script>alert(1)</script>"]
TABLES = ("table1", "table3", "ranking", "metrics", "recall", "worst_group")
OUTPUTS = {f"tables/{name}.{suffix}" for name in TABLES for suffix in ("md", "tex", "csv")}
OUTPUTS |= {"figure5.png", "figure5.pdf", "ranking.png", "ranking.pdf", "report.html"}


def small(seeds=(0,), **changes):
    return plan(["a", "b"], ["noise"], seeds, counts=(30, 6, 100), **changes)


def pooled(*folders):
    return studies_of(folders, "best-val-loss")


def files_in(folder):
    """The names of a folder's files, but for hidden ones."""
    return {name for name in Storage(folder).files() if not name.startswith(".")}


def table3(folder):
    return pd.read_csv(folder / "tables" / "table3.csv")


@pytest.mark.slow
def test_the_script_writes_everything_from_parquet_alone_without_torch_or_ray(tmp_path):
    write_run(tmp_path / "whole", plan([*NAMES, "concept_learner"], ["noise", "noise@1"], [0, 1, 2]))
    copy = shutil.copytree(
        tmp_path / "whole", tmp_path / "copy", ignore=shutil.ignore_patterns("trials", "*.json")
    )
    done = subprocess.run(
        [sys.executable, "-X", "importtime", SCRIPT, copy], capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Table 3.")
    assert "Warning" not in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in imported
    assert not imported & {"torch", "ray"}

    assert {name for name in files_in(copy) if not name.endswith(".parquet")} == OUTPUTS
    assert Image.open(io.BytesIO((copy / "figure5.png").read_bytes())).width >= 1200
    assert (copy / "figure5.pdf").read_bytes().startswith(b"%PDF")
    page = Page(copy)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not page.tags & {"script", "c"}
    for expected in (
        *NAMES,
        "over 3 seeds and 300 test images",
        "Severity",
        "torch 2.11.0",
    ):
        assert expected in page.text


def test_outputs_follow_the_trials_and_are_kept_while_current(tmp_path):
    manifest = small()
    write_run(tmp_path, manifest, lambda trial: None, gathered=False)
    assert "missing 2 of 2 planned trials" in write_outputs(tmp_path).table
    assert "No trial has finished" in Page(tmp_path).text

    written = (tmp_path / "report.html").stat().st_mtime_ns
    assert "missing 2 of 2" in write_outputs(tmp_path).table
    assert (tmp_path / "report.html").stat().st_mtime_ns == written

    (tmp_path / "figure5.pdf").unlink()
    write_outputs(tmp_path)
    assert (tmp_path / "figure5.pdf").exists()

    write_record(Storage(tmp_path), manifest.trials[0], simulate(manifest, manifest.trials[0], 0.37))
    assert "0.370" in write_outputs(tmp_path).table
    for expected in ("0.370", "missing 1 of 2", "no better than chance"):
        assert expected in Page(tmp_path).text


def test_trials_come_from_their_records_or_else_from_the_parquet_files(tmp_path):
    manifest = small()
    write_run(tmp_path, manifest, lambda trial: 0.5 if trial.model == "a" else None)
    shutil.rmtree(tmp_path / "trials" / "a")
    write_record(Storage(tmp_path), manifest.trials[1], simulate(manifest, manifest.trials[1], 0.25))
    (study,) = pooled(tmp_path)
    scores = {trial.model: result.score("test_acc") for trial, result in study.results.items()}
    assert scores == {"a": 0.5, "b": 0.25}


def test_a_trial_is_scored_whole_though_its_rows_span_pieces(tmp_path, monkeypatch):
    write_run(tmp_path, small([0, 1]))
    (whole,) = pooled(tmp_path)
    monkeypatch.setattr(gathering, "ROWS_AT_ONCE", 37)
    (in_pieces,) = pooled(tmp_path)
    assert list(in_pieces.results) == whole.manifest.trials
    for trial, result in in_pieces.results.items():
        assert result.test_scores == whole.results[trial].test_scores
        assert result.groups == whole.results[trial].groups


@pytest.mark.parametrize("fixture", ["format1/run", "format2/search/run", "format2/rules/run"])
def test_an_older_run_gives_its_releases_table_and_is_left_as_it_is(tmp_path, fixture):
    run = shutil.copytree(FIXTURES / fixture, tmp_path / "run")

    def files():
        return {path: path.stat().st_mtime_ns for path in [run, *run.rglob("*")]}

    before = files()
    assert main(["report", str(run), "--out", str(tmp_path / "out")]) == 0
    assert files() == before
    released = table3(run).drop(columns=["caption", "best"])  # which marked the highest mean
    pd.testing.assert_frame_equal(table3(tmp_path / "out")[released.columns], released, check_exact=True)


def test_another_rule_leaves_the_runs_own_tables_alone(tmp_path, capsys):
    write_run(tmp_path, small(), lambda trial: 0.8)
    assert main(["report", str(tmp_path), "--select", "last"]) == 0
    assert not (tmp_path / "tables").exists()
    assert files_in(tmp_path / "reports" / "last") == OUTPUTS
    rows = table3(tmp_path / "reports" / "last")
    assert (set(rows["selection"]), set(rows["test_acc_mean"])) == ({"last"}, {0.75})
    assert f"{tmp_path}/reports/last/report.html" in capsys.readouterr().err


def test_replacing_a_runs_own_report_is_announced_and_undone_by_the_next_sweep(tmp_path, capsys):
    write_run(tmp_path, small(), lambda trial: None)
    assert main(["report", str(tmp_path), "--select", "last", "--out", str(tmp_path)]) == 0
    assert "replaces its own" in capsys.readouterr().err
    write_outputs(tmp_path)
    assert set(table3(tmp_path)["selection"]) == {"best-val-loss"}
    assert "the last epoch" not in Page(tmp_path).text


def test_like_runs_are_pooled_and_a_shared_trial_counts_once(tmp_path):
    first = write_run(tmp_path / "first", small([0, 1]), lambda trial: [0.5, 0.6][trial.seed])
    second = write_run(tmp_path / "second", small([1, 2]), lambda trial: {1: 0.99, 2: 0.7}[trial.seed])
    (study,) = pooled(first, second)
    table = tables.table3(study)
    assert [entry.text for entry in table.rows[0][4::2]] == ["0.600 ± 0.100", "3"]
    assert "counts once, from the first (2 left out)" in table.protocol


def test_runs_that_differ_from_each_other_are_not_pooled_through_a_third(tmp_path):
    weights = [None, Weights("x", "1" * 64), Weights("y", "2" * 64)]
    runs = [write_run(tmp_path / str(n), small([n], imagenet_weights=w)) for n, w in enumerate(weights)]
    assert [study.seeds for study in pooled(*runs)] == [[0, 1], [2]]


def test_unlike_runs_are_side_by_side_and_never_averaged(tmp_path):
    first = write_run(tmp_path / "first", small(), lambda trial: 0.5)
    second = write_run(tmp_path / "second", small([1], precision="bfloat16"), lambda trial: 0.9)
    assert main(["report", str(first), str(second), f"{first}/../first"]) == 0
    out = first / "reports" / "with-second"
    assert [set(table3(out / f"study-{n}")["test_acc_mean"]) for n in (1, 2)] == [{0.5}, {0.9}]
    assert "| a | 0.500 (n = 1) | 0.900 (n = 1) |" in (out / "tables" / "side_by_side.md").read_text("utf-8")
    assert "--precision: float32 -> bfloat16" in Page(out).text
    assert "Pooled" not in Page(out).text
    assert not (first / "report.html").exists()


def test_rows_of_a_replaced_algorithm_are_never_pooled_and_the_way_forward_is_given(tmp_path, capsys):
    newer = small([1])
    newer.models["b"] = replace(newer.models["b"], algorithm_version=2)
    old = write_run(tmp_path / "old", small([0]), lambda trial: None)
    new = write_run(tmp_path / "new", newer, lambda trial: None)
    assert [study.seeds for study in pooled(old, new)] == [[0], [1]]

    assert main(["report", str(old), str(new), "--out", str(tmp_path / "out")]) == 0
    refusal = r"never pooled.*the algorithm of b: version 1 -> version 2.*sweep again with another --out"
    assert re.search(refusal, " ".join(capsys.readouterr().err.split()))
    assert re.search(refusal, Page(tmp_path / "out").text)


@pytest.mark.slow
def test_no_table_or_figure_of_an_earlier_report_stays(tmp_path):
    plans = {digit: small([0], imagenet_weights=Weights(digit, digit * 64)) for digit in "123"}
    runs = [str(write_run(tmp_path / name, manifest, lambda trial: None)) for name, manifest in plans.items()]
    (tmp_path / "out" / "tables").mkdir(parents=True)
    (tmp_path / "out" / "tables" / "mine.md").touch()
    of_one = {name for name in OUTPUTS if "recall" not in name}  # which needs a finished trial
    for count in (3, 2, 1, 2):
        assert main(["report", *runs[:count], "--out", str(tmp_path / "out")]) == 0
        several = {f"study-{n + 1}/{name}" for n in range(count) for name in of_one - {"report.html"}}
        several |= {"report.html", *(f"tables/side_by_side.{kind}" for kind in ("md", "tex", "csv"))}
        expected = several if count > 1 else of_one
        assert files_in(tmp_path / "out") == {"tables/mine.md", *expected}


@pytest.mark.parametrize(
    ("images", "noted"), [(900, True), (897, False), (896, False), (904, False), (5, False)]
)
def test_tables_note_a_stunted_last_batch_of_a_resnet(tmp_path, images, noted):
    run = plan(["pure_resnet18", "concept_learner"], ["confounder"], [0])
    run = replace(run, data=replace(run.data, counts=run.data.counts | {"train": images}))
    notes = tables.table3(pooled(write_run(tmp_path, run))[0]).warnings
    note = (
        "A last batch of a few images may have upset batch norm and lowered accuracy: "
        "Pure ResNet18 under Confounder (base)."
    )
    assert [each for each in notes if "last batch" in each] == ([note] if noted else [])


def test_figures_plot_means_and_the_intervals_of_table_3(tmp_path):
    scores = {"noise@1": [0.2, 0.3, 0.4], "noise@0.5": [0.5, 0.7, 0.9], "small": [0.6] * 3}
    manifest = plan(["a"], list(scores), range(3), counts=(30, 6, 100))
    (study,) = pooled(write_run(tmp_path, manifest, lambda t: scores[t.complication][t.seed]))
    with canvas.style(study):
        means, bars = figures.figure5(study).axes[0].lines[:2]
    (severity,) = study_charts.severity(study).charts[0].series
    (size,) = study_charts.against_parameters(study).charts[1].series
    assert means.get_ydata() == pytest.approx([0.3, 0.7, 0.6])
    intervals = [[record["low"], record["high"]] for record in tables.table3(study).records]
    assert bars.get_ydata().reshape(3, 3)[:, :2] == pytest.approx(np.array(intervals))
    assert (severity.x, severity.y) == ([0.5, 1], pytest.approx([0.7, 0.3]))
    assert np.array(severity.intervals) == pytest.approx(np.array(intervals)[[1, 0]])
    assert (size.x, size.y) == ([420_000], pytest.approx([0.7]))


def test_models_with_one_title_stay_apart(tmp_path):
    manifest = small()
    models = {name: replace(model, title="Deep\nSets") for name, model in manifest.models.items()}
    (study,) = pooled(write_run(tmp_path, replace(manifest, models=models)))
    assert list(study.models.values()) == ["Deep Sets [a]", "Deep Sets [b]"]


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (shutil.rmtree, "is not a run"),
        (lambda run: (run / "epochs.parquet").unlink(), "lists 2 trials"),
        (lambda run: (run / "predictions.parquet").write_bytes(b"PAR1"), "lists 2 trials"),
        (
            lambda run: shutil.copy(run / "results.parquet", run / "epochs.parquet"),
            "lists 2 trials",
        ),
        (
            lambda run: shutil.copy(write_run(run / "x", small([7])) / "epochs.parquet", run),
            "such as a/noise/0",
        ),
        (lambda run: (run / "tables").write_text(""), "cannot write the report"),
    ],
)
def test_bad_input_gets_a_clear_error(tmp_path, capsys, spoil, expected):
    shutil.rmtree(write_run(tmp_path / "run", small()) / "trials")  # or the records would mend it
    spoil(tmp_path / "run")
    assert main(["report", str(tmp_path / "run")]) == 2
    printed = capsys.readouterr()
    assert expected in printed.err
    assert not printed.out


def test_a_ragged_plan_says_so_and_claims_no_win_over_models_that_were_not_run(tmp_path):
    def planned(trial):
        return trial.complication == "confounder" or (trial.model != "c" and trial.seed != 88)

    whole = plan(["a", "b", "c"], ["confounder", "noise"])
    ragged = replace(whole, trials=list(filter(planned, whole.trials)))
    means = {"a": 0.9, "b": 0.6, "c": 0.3}
    write_run(tmp_path, ragged, lambda t: means[t.model] + t.seed / 5000 * (t.model == "a"))
    (study,) = pooled(tmp_path)
    assert str(findings(study)[0]).startswith("a holds up best, at 0.90 test accuracy ")
    assert "across both complications" in str(findings(study)[0])
    assert [(row[1].text, row[3].text, row[6].text) for row in evidence.standings(study).rows] == [
        ("a", "b", "5"),
        ("a", "b", "4"),
    ]
    assert "seeds 0, 5, 25, 42, 88 (fewer in 2 of 5 cells)" in captions.provenance(study)
    assert "any that the study's own models load" in captions.provenance(study)


def test_many_classes_get_their_groups_but_no_confusion_matrices(tmp_path):
    write_outputs(write_run(tmp_path, plan(["a"], ["noise"], [0], counts=(300, 300, 300), classes=150)))
    assert "too many classes" in Page(tmp_path).text and "Class 149" in Page(tmp_path).text
