"""What the report and the terminal say first, and what they leave out."""

import re
import shlex
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fake_runs import Page, plan, simulate, write_run
from hypothesis import given
from hypothesis import strategies as st

from sassy_ray import Complication
from sassy_ray.analysis import canvas, captions, figures, study_charts, tables
from sassy_ray.analysis.comparisons import rank
from sassy_ray.analysis.findings import findings
from sassy_ray.analysis.formats import as_csv, as_markdown, as_text
from sassy_ray.analysis.latex import as_latex
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.statistics import Interval, at_chance
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.summary import further_findings, summary
from sassy_ray.analysis.wording import with_interval
from sassy_ray.clevr import paper
from sassy_ray.cli import main
from sassy_ray.runs.manifest import FILE
from sassy_ray.runs.records import write_record
from sassy_ray.runs.storage import Storage
from sassy_ray.study.complications import as_condition
from sassy_ray.study.settings import Training


def load(folder):
    return studies_of([folder], "best-val-loss")[0]


def scored(folder, scores, complications=("confounder",), **changes):
    """A study from each model's accuracies by seed. Any complication costs 0.1."""
    seeds = range(max(map(len, scores.values())))
    manifest = plan(list(scores), complications, seeds, counts=(30, 6, 1000), **changes)

    def accuracy(trial):
        score = dict(enumerate(scores[trial.model])).get(trial.seed)
        return score and score - 0.1 * (trial.complication != "confounder")

    return load(write_run(folder, manifest, accuracy))


def test_the_page_and_the_terminal_open_and_end_with_the_same_findings(tmp_path, capsys):
    write_run(tmp_path, plan(seeds=[0, 5, 25]))
    assert main(["report", str(tmp_path)]) == 0
    table, _, said = " ".join(capsys.readouterr().out.split()).partition(" Findings ")
    study = load(tmp_path)
    first, further = ([str(finding) for finding in part(study)] for part in (summary, further_findings))
    page = " ".join(Page(tmp_path).text.split())
    assert table.startswith("Table 3") and 3 <= len(findings(study)) <= 5 and 3 <= len(first) <= 5
    assert {str(finding) for finding in findings(study)} <= {*first, *further}
    assert said == f"- {' - '.join(first)} In more detail - {' - '.join(further)}"
    assert 0 < page.index(" ".join(first)) < page.index(" ".join(further)) < page.index("The paper's claims")
    for text in ("Not the paper's protocol", "Protocol: 4 epochs", "seeds 0, 5, 25, not"):
        assert page.count(text) == table.count(text) == 1
    assert "paper 0.794 ± 0.013" in page and (tmp_path / "tables/table2.tex").exists()


def test_findings_match_values_worked_out_by_hand(tmp_path):
    study = scored(tmp_path, {"a": [0.7] * 3, "b": [0.79, 0.8, 0.81]}, ["confounder", "noise"])
    best, broken, cost = map(str, findings(study))
    interval = r"0\.\d\d to 0\.\d\d"
    assert re.fullmatch(
        rf"b holds up best, at 0.75 test accuracy across both complications \(95% interval {interval}, "
        r"over 3 seeds and 1,000 test images\), where guessing gives 0.33\. "
        rf"It is 0.10 \({interval}\) ahead of the next, a\.",
        best,
    )
    assert re.search(rf"costs b, .* Shown to cost: Noise \(1/3\), 0.10 \({interval}\)\.$", cost)
    rows = pd.read_parquet(tmp_path / "predictions.parquet").query(
        "complication == 'confounder' and split == 'test' and selection == 'best-val-loss'"
    )
    right = (
        (rows.label == rows.prediction)
        .groupby([rows.model, rows.label, rows.confounder_holds], observed=True)
        .mean()
    )
    fall = (right.xs(True, level=2) - right.xs(False, level=2)).groupby("model", observed=True).mean()
    assert re.search(rf"falls by {fall['a']:.2f} \(.*\) for a; {fall['b']:.2f} \(.*\) for b\.", broken)
    with canvas.style(study):
        scores, leads = figures.ranking(study).axes
    assert [line.get_xdata()[0] for line in scores.lines[2::3]] == pytest.approx([0.75, 0.65])
    low, high = leads.lines[0].get_xdata()
    assert f"It is 0.10 ({low:.2f} to {high:.2f})" in best
    assert high - 0.1 > 4.303 * 0.01 / 3**0.5  # which the seeds alone would give


def test_a_lead_over_the_runner_up_alone_does_not_make_a_model_best(tmp_path):
    study = scored(tmp_path, {"a": [0.9, 0.901, 0.9], "b": [0.8] * 3, "c": [0.5, 0.7, 0.95]})
    assert re.match(
        r"No model is shown to be best\. a scores highest, at 0.90 test accuracy \(.*\), "
        r"where guessing gives 0.33\. "
        r"Its lead over c, .* may be luck\. It is ahead of b\. "
        r"If the gap is as measured, about \d+ seeds would decide it \(\d+ more trials\)\. "
        r"Run the study's own command again with these seeds. --seeds 0 1 2 5 ",
        str(findings(study)[0]),
    )


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({"a": [0.9], "b": [0.5]}, "A test needs 3 seeds"),
        ({"a": [0.7, 0.8, 0.9], "b": [0.9, 0.801, 0.7]}, "no practical number of seeds or test images"),
        ({"a": [0.9], "b": [0.9]}, "b scores the same"),
        ({"a": [0.9, 0.8, 0.7], "b": [0.5]}, "Finish the run first"),
        (
            {"a": [0.9, 0.91, 0.92], "b": [0.5] * 3, "c": []},
            "Not ranked, with trials missing or at chance: c",
        ),
        ({"a": [0.9]}, "no other model"),
        ({"a": [0.34], "b": [0.3]}, "recommend no model"),
    ],
)
def test_what_cannot_be_said_is_explained(tmp_path, scores, expected):
    found = findings(scored(tmp_path, scores))
    assert expected in str(found[0]) and 3 <= len(found) <= 5


@pytest.mark.parametrize("out", ["a run; it's $mine", "-dash"])
def test_the_command_for_more_seeds_adds_just_those_to_the_run(planned, tmp_path, monkeypatch, capsys, out):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SASSY_PRESET", "paper")  # as on a cluster
    models = [paper.CONCEPT, f"{paper.CONCEPT}+gce"]
    manifest = planned(out, models=models, complications=["noise@0.5+small"], epochs=4, lr=0.5).manifest
    write_run(tmp_path / out, manifest, lambda trial: 1 if trial.model == paper.CONCEPT else 0.8)
    program, *words = shlex.split(findings(load(out))[0].command)
    assert program == "sassy" and main([*words, "--dry-run"]) == 0
    said = capsys.readouterr().out
    assert "(2 models x 1 complication x 3 seeds): 2 done, 4 to do" in said and "Adam at lr 0.5" in said


@given(st.lists(st.integers(-2250, 2250), min_size=3, max_size=3))
def test_a_printed_interval_is_clear_of_zero_exactly_if_the_real_one_is(counts):
    low, mean, high = sorted(count / 10_000 for count in counts)
    text = with_interval(mean, Interval(low, high)).replace("−", "-")
    _, *ends = map(float, re.findall(r"-?[\d.]+", text))
    assert np.sign(ends).tolist() == np.sign([low, high]).tolist()


def constant(folder, manifest, trial, label=0):
    """Store a trial that gives every image one class."""
    record = simulate(manifest, trial, 1 / 3)
    table = record.predictions
    place = table.schema.get_field_index("prediction")
    table = table.set_column(place, "prediction", pa.array(np.full(len(table), label, np.int32)))
    write_record(Storage(folder), trial, replace(record, predictions=table))


@pytest.mark.parametrize(
    ("other", "flags", "highest"),
    [(0.8, ["collapsed", ""], [False, True]), (0.3, ["collapsed", "no better than chance"], [False, False])],
)
def test_a_model_that_did_not_learn_is_flagged_everywhere_and_never_best(tmp_path, other, flags, highest):
    manifest = plan(["a", "b"], ["noise"], range(3))
    write_run(tmp_path, manifest, lambda trial: other if trial.model == "b" else None, gathered=False)
    for trial in manifest.trials[:3]:
        constant(tmp_path, manifest, trial, trial.seed)
    study = load(tmp_path)
    table = tables.table3(study)
    assert [[record[key] for record in table.records] for key in ("flag", "highest")] == [flags, highest]
    assert not any(record["best"] for record in table.records)
    for text in (as_text(table), as_markdown(table), as_latex(table, "t"), as_csv(table)):
        assert re.search(r"0\.333.*collapsed", text) and ("* 0.3" not in text)
    assert "no better than chance could on test. a: collapsed" in str(findings(study)[1])


def test_one_collapsed_seed_is_counted(tmp_path):
    manifest = plan(["a"], ["noise"], range(3))
    write_run(tmp_path, manifest, lambda trial: 0.9, gathered=False)
    constant(tmp_path, manifest, manifest.trials[1])
    assert load(tmp_path).flag(("a", "noise")) == "collapsed in 1 of 3 seeds"


@pytest.mark.parametrize(
    ("confusion", "expected"),
    [
        ([[950, 0], [50, 0]], True),
        ([[900, 50], [47, 3]], True),
        ([[700, 250], [10, 40]], False),
        ([[475, 25, 0], [25, 475, 0], [1, 0, 0]], False),
        ([[200, 0], [0, 1]], False),
        ([[1, 0], [0, 1]], False),
    ],
)
def test_chance_allows_for_unequal_classes(confusion, expected):
    labels, predictions = np.repeat(np.argwhere(np.ones_like(confusion)), np.ravel(confusion), axis=0).T
    assert at_chance(labels, predictions) == expected


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=2, max_size=6))
def test_chance_is_judged_against_every_shuffle_of_the_answers(answers):
    labels, predictions = np.array(answers).T
    shuffled = (np.array(list(permutations(predictions))) == labels).sum(axis=1)
    right = np.sum(labels == predictions)
    expected = np.ptp(labels) and right < len(labels) and right <= shuffled.mean() + 2 * shuffled.std() + 1e-9
    assert at_chance(labels, predictions) == expected


@pytest.mark.parametrize(
    ("collapsed", "expected"),
    [
        (["small"], "recommend no model. a scores highest, .* chance could do as well under Small"),
        (["noise", "small"], "b scores 0.80 .* Not ranked, .*: a"),
    ],
)
def test_naming_the_commonest_class_never_makes_a_model_best(tmp_path, collapsed, expected):
    study = scored(tmp_path, {"a": [0.99] * 3, "b": [0.9] * 3}, ["noise", "small"])
    for trial, result in study.results.items():
        if trial.model == "a" and trial.complication in collapsed:
            study.results[trial] = replace(result, is_at_chance=True)
    assert re.search(expected, str(findings(study)[0]))


def test_later_trials_in_a_few_cells_leave_the_ranking_whole(tmp_path):
    whole = plan(["a", "b", "c"], ["confounder", "noise"], range(9), counts=(30, 6, 100))
    trials = [trial for trial in whole.trials if trial.seed < 3 or trial.complication == "noise"]
    trials = [trial for trial in trials if trial.model != "c" or trial == ("c", "noise", 0)]
    ranking = rank(load(write_run(tmp_path, replace(whole, trials=trials))), ["confounder", "noise"])
    assert (set(ranking.scores), ranking.complications, ranking.seeds) == (
        {"a", "b"},
        ["confounder", "noise"],
        [0, 1, 2],
    )


def test_a_study_of_photographs_has_no_word_of_the_paper_or_of_a_shortcut(tmp_path, capsys):
    manifest = plan(complications=["confounder", "noise"], seeds=[0], classes=2, data_name="dogs-and-horses")
    assert main(["report", str(write_run(tmp_path, manifest, scene_graphs=False))]) == 0
    written = [file.read_text("utf-8") for file in (tmp_path / "tables").glob("*.[mt]*")]
    said = [captions.figure_caption(load(tmp_path), what) for what in figures.CAPTIONS.values()]
    for text in (Page(tmp_path).text, capsys.readouterr().out, *written, *said):
        assert not re.search(
            "paper|shortcut|(?<!--complications )confounder|table 2|worst group|CLEVR", text, re.IGNORECASE
        )
    assert len(written) == 14 and "Worst class" in Page(tmp_path).text


@pytest.mark.parametrize(
    ("changes", "rendered", "keeps_its_rules", "expected"),
    [
        ({}, False, False, True),
        ({"data_name": "mine"}, False, False, False),
        ({"data_name": "mine"}, False, True, True),
        ({"data_name": "mine"}, True, True, True),
        ({"data_name": "mine"}, True, False, False),
        ({}, True, False, False),
        ({"classes": 7}, False, False, False),
        ({"models": [paper.CONCEPT], "complications": ["noise"]}, False, False, True),
        ({"complications": ["noise@0.5"]}, False, False, False),
        ({"models": [paper.CONCEPT, "mine"]}, False, False, False),
        ({"models": [*paper.MODELS, "mine"]}, False, False, True),
    ],
)
def test_which_studies_are_the_papers(changes, rendered, keeps_its_rules, expected):
    manifest = plan(**changes)
    data = replace(manifest.data, rendered=rendered, benchmark="clevr-hans3" if keeps_its_rules else "")
    study = Study([], replace(manifest, data=data), "last", {})
    assert (study.published is paper.SASSY) == expected


OTHER_VALUES = dict.fromkeys(["epochs", "lr", "batch_size", "image_size", "patience", "weight_decay"], 7)
OTHER_VALUES |= {"optimizer": "sgd", "augment": "flip"}
ROW_CHANGES = [
    ({"training": replace(Training(epochs=4), **{name: value})}, str(value))
    for name, value in OTHER_VALUES.items()
]


@pytest.mark.parametrize(("change", "word"), [({"cosine": False}, "constant schedule"), *ROW_CHANGES])
def test_captions_name_whatever_differs_between_rows(change, word):
    manifest = plan(["a", "b", "c"])
    manifest = replace(manifest, models=manifest.models | {"b": replace(manifest.models["b"], **change)})
    study = Study([], manifest, "last", {})
    assert re.search(rf"{word}[\w ]* \(b\)", tables.table3(study).full_caption, re.I)
    for figure in figures.CAPTIONS:
        assert re.search(rf"{word}[\w ]* for b;", figures.caption(study, figure), re.IGNORECASE)


def test_a_title_shows_a_strength_only_if_one_was_given():
    balance, dark = Complication("balance", len), Complication("dark", len, strength=0.5)
    conditions = balance, balance @ 0.5, dark, balance + "noise"
    titles = ["balance", "balance (0.5)", "dark (0.5)", "balance + Noise (1/3)"]
    assert [as_condition(condition).title for condition in conditions] == titles


def test_a_copy_of_the_parquet_files_is_not_offered_as_a_run(tmp_path):
    scored(tmp_path, {paper.PURE: [0.9], paper.CONCEPT: [0.5]})
    assert findings(load(tmp_path))[0].command.startswith("sassy sweep --out ")
    (tmp_path / FILE).unlink()
    assert findings(load(tmp_path))[0].command == "--seeds 0 5 25"


def test_curves_of_unequal_length_are_averaged_as_far_as_all_go(tmp_path):
    study = scored(tmp_path, {"a": [0.7, 0.9]})
    first = next(iter(study.results.values()))
    first.history.update({name: values[:2] for name, values in first.history.items()})
    assert study_charts.learning_curves(study).charts[-1].series[0].y == pytest.approx([0.825, 0.8])
