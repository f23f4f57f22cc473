"""Which row is recommended, and what the first screen says of it."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fake_runs import Images, Page, plan, plan_on, write_answers, write_run
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from small_study import with_quick_reports

from sassy_ray.analysis import figures, first_screen
from sassy_ray.analysis.first_screen import export_command
from sassy_ray.analysis.judging_notes import metric_meaning
from sassy_ray.analysis.main_mistake import main_mistake
from sassy_ray.analysis.outputs import write_outputs
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.recommendation import recommended, recommended_in
from sassy_ray.analysis.sections import SECTIONS, Finding, Picture, Section
from sassy_ray.analysis.summary import summary
from sassy_ray.metrics import METRICS, ranking_metrics
from sassy_ray.study.trial import Trial

FIXTURES = Path(__file__).parents[1] / "fixtures"
CLASSES = ["melanoma", "nevus", "wart"]
IMAGES = Images(np.repeat([0, 1, 2], 200))  # a wrong answer is the next class


def write_study(folder, wrong, complications=("none",), images=IMAGES, **changes):
    """Write a run in which each row is wrong on a stretch of the images, which each seed lengthens by one."""
    manifest = plan_on(images, list(wrong), complications, data={"class_names": CLASSES}, **changes)

    def is_right(trial):
        start, stop = wrong[trial.model]
        return ~np.isin(np.arange(len(images.labels)), np.arange(start, stop + trial.seed))

    return write_answers(folder, manifest, images, is_right)


def validated(study, score, column="val_acc"):
    """Return a study in which each trial has this validation score. One whose score is None is unfinished."""
    results = {
        trial: replace(result, val_scores={column: score(trial)})
        for trial, result in study.results.items()
        if score(trial) is not None
    }
    return replace(study, results=results)


def preferring(study, model):
    return validated(study, lambda trial: 0.9 if trial.model == model else 0.8)


def said(study):
    return " ".join(map(str, summary(study)))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """On test, a is a little ahead of b, and both are far ahead of c."""
    wrong = {"a": (0, 80), "b": (200, 284), "c": (0, 190)}
    return studies_of([write_study(tmp_path_factory.mktemp("run"), wrong, ["noise", "none"])])[0]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("a", "on validation, and on test too. But chance alone could explain its lead over b."),
        ("b", "on validation, but test ranks a higher, at 0.86. Chance alone could explain that gap."),
        ("c", "on validation, but test ranks a higher, at 0.86. That gap is more than chance"),
    ],
)
def test_validation_chooses_and_test_only_comments(study, model, expected):
    study = preferring(study, model)
    assert recommended(study).trial == Trial(model, "none", 0)
    assert expected in said(study)


@pytest.mark.parametrize(
    ("model", "opening"),
    [
        ("a", "Use a. It scores 0."),
        ("b", "Use b. It scores 0."),
        ("c", "Validation picks c, but a beats it on test. Validation's pick scores 0."),
    ],
)
def test_no_row_is_advised_that_test_shows_to_be_beaten(study, model, opening):
    assert said(preferring(study, model)).startswith(opening)


def test_the_doubt_about_the_choice_stands_out_only_if_test_prefers_another(study):
    for model, is_bold in (("a", False), ("c", True)):
        preferred = preferring(study, model)
        in_bold = first_screen.values(preferred, recommended(preferred))["in_bold"]
        assert any(line.point.startswith("Another model") for line in in_bold) == is_bold


def test_only_the_data_as_it_is_counts_unless_it_has_no_finished_trial(study):
    def score(trial):
        return {("b", "none"): 0.6, ("c", "noise"): 0.99}.get(trial[:2], 0.5)

    assert recommended(validated(study, score)).cell == ("b", "none")
    noisy = validated(study, lambda trial: score(trial) if trial.complication == "noise" else None)
    assert recommended(noisy).cell == ("c", "noise")
    assert "picks c, but a beats it on test. Under Noise (1/3)" in said(noisy)
    assert shlex.split(export_command(noisy, recommended(noisy)))[3:7] == [
        "--model",
        "c",
        "--complication",
        "noise",
    ]
    assert recommended(validated(study, lambda trial: None)) is None


def test_a_row_goes_by_the_mean_of_its_finished_seeds_and_gives_the_first_of_them(study):
    scores = {"a": [0.99, 0.5, 0.5], "b": [None, 0.7, 0.7], "c": [0.6] * 3}
    best = recommended(validated(study, lambda trial: scores[trial.model][trial.seed]))
    assert best.trial == Trial("b", "none", 1) and list(best.val_scores) == ["b", "a", "c"]


def test_a_tie_goes_to_the_lower_validation_loss_and_then_to_the_first_planned(study):
    tied = validated(study, lambda trial: 0.1 + 0.2 if trial.model == "a" else 0.3)
    for lowest in (["b", "c"], ["c"], ["a", "b", "c"]):
        results = {
            trial: replace(result, val_scores=result.val_scores | {"val_loss": trial.model not in lowest})
            for trial, result in tied.results.items()
        }
        assert recommended(replace(tied, results=results)).model == lowest[0]


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"told": "the groups of train"}, "Validation picks c, .* It was given the groups of train."),
        ({"told": "the rules: a red cube"}, "Use a. .* of the models that are not given the truth."),
        ({"perception": "True scene graphs"}, "Use a. .* of the models that are not given the truth."),
    ],
)
def test_a_row_that_is_given_the_truth_is_passed_over_but_not_one_given_groups(study, facts, expected):
    models = study.manifest.models | {"c": replace(study.manifest.models["c"], **facts)}
    study = replace(study, manifest=replace(study.manifest, models=models))
    assert re.match(expected, said(preferring(study, "c")))
    assert recommended(validated(study, lambda trial: 1 if trial.model == "c" else None)).model == "c"


@pytest.mark.parametrize(
    ("fixture", "metric"),
    [
        ("format1/run", "accuracy"),
        ("format2/rules/run", "accuracy"),
        ("format2/search/run", "balanced-accuracy"),
    ],
)
def test_an_older_run_is_judged_by_its_stored_answers_on_validation(tmp_path, fixture, metric):
    run = shutil.copytree(FIXTURES / fixture, tmp_path / "run")
    best = recommended_in(run)
    assert best.metric.name == metric
    rows = pd.read_parquet(run / "predictions.parquet")
    selection = pd.read_parquet(run / "results.parquet").selection[0]
    is_wanted = (rows.split == "val") & (rows.selection == selection)
    rows = rows[is_wanted & (rows.model == best.model) & (rows.complication == best.trial.complication)]
    function = accuracy_score if metric == "accuracy" else balanced_accuracy_score
    expected = np.mean([function(each.label, each.prediction) for _, each in rows.groupby("seed")])
    assert best.val_scores[best.model] == max(best.val_scores.values()) == pytest.approx(expected)


def test_with_folds_it_is_the_mean_over_them_and_the_first_fold(tmp_path):
    manifest = plan(["a", "b"], ["none"], [5, 0], counts=(30, 60, 12), folds=2, metric="balanced-accuracy")
    (study,) = studies_of([write_run(tmp_path, manifest, lambda trial: 0.9, scene_graphs=False)])
    means = pd.read_parquet(tmp_path / "results.parquet").groupby("model").val_balanced_acc.mean()
    best = recommended(study)
    assert best.val_scores == pytest.approx(means.to_dict()) and best.trial[2:] == (5, 1)
    assert "on images that other folds test" in said(study)


def test_the_weak_spot_is_named_with_its_commonest_mistake(study):
    study = preferring(study, "a")
    assert main_mistake(study, ("a", "none"))[:4] == ("melanoma", 0, 1, pytest.approx(81 / 200))
    assert (
        str(summary(study)[1]).strip() == "Its weak spot is melanoma. It mistakes 4 in 10 of them for nevus."
    )


@pytest.mark.parametrize(
    ("sizes", "wrong", "expected"),
    [
        (
            [20, 20, 20],
            (0, 2),
            "may be melanoma. It mistakes 2 in 10 of them for nevus. With 20 test images, it is",
        ),
        (
            [4, 4, 4],
            (4, 5),
            "may be nevus. It mistakes 5 in 10 of them for wart. With 4 test images, it is not",
        ),
        (
            [200, 4, 400],
            (100, 202),
            "is melanoma. It mistakes 5 in 10 of them for nevus. It may be as weak on nevus.",
        ),
    ],
)
def test_a_weak_spot_is_no_surer_than_its_test(tmp_path, sizes, wrong, expected):
    (study,) = studies_of([write_study(tmp_path, {"a": wrong}, images=Images(np.repeat([0, 1, 2], sizes)))])
    assert f"Its weak spot {expected}" in said(study)


def test_smaller_classes_that_score_lower_are_named_and_an_empty_interval_is_put_in_words(tmp_path):
    images = Images(np.repeat([0, 1, 2], [20, 3, 20]))
    (study,) = studies_of([write_study(tmp_path, {"a": (18, 21)}, images=images)])
    assert re.search(r"may be melanoma\..* It scores lower still, on fewer images, in nevus\.", said(study))
    bars = first_screen.recall_bars(study, ("a", "none")).bars
    assert {bar.title: bar.no_interval for bar in bars} == {
        "nevus": "only 3 test images",
        "melanoma": "",
        "wart": "",
    }


@pytest.mark.parametrize("most", [1, 9])
def test_the_first_chart_has_the_headlines_score_and_not_the_mean_over_complications(
    study, monkeypatch, most
):
    monkeypatch.setattr(first_screen, "MOST_BARS", most)
    noisy = {
        trial: study.results[trial._replace(model="a")]
        for trial in study.results
        if trial.complication == "noise"
    }
    study = preferring(replace(study, results=study.results | noisy), "c")
    bars = first_screen.score_bars(study, recommended(study)).bars
    assert [bar.title for bar in bars] == (["a", "c"] if most == 1 else ["a", "b", "c"])
    (marked,) = [bar for bar in bars if bar.is_marked]
    assert f"Validation's pick scores {marked.estimate.mean:.2f}" in said(study)
    assert marked.estimate.mean == pytest.approx(1 - 191 / 600)


@pytest.mark.parametrize("seeds", [1, 2, 3])
def test_captions_speak_of_bars_only_with_enough_seeds_for_some(study, seeds):
    study = validated(study, lambda trial: 0.9 if trial.seed < seeds else None)
    best = recommended(study)
    captions = [figures.caption(study, figure) for figure in figures.CAPTIONS]
    captions += [
        first_screen.score_bars(study, best).caption,
        first_screen.recall_bars(study, best.cell).caption,
    ]
    assert [bool(re.search("[Bb]ars|95%|filled", caption)) for caption in captions] == [seeds == 3] * 4


@pytest.mark.parametrize("name", sorted(set(ranking_metrics()) - {"accuracy"}))
def test_every_metric_but_plain_accuracy_is_explained(study, name):
    assert metric_meaning(replace(study, metric=METRICS[name])).startswith("The score is ")


def test_what_helped_agrees_with_the_lead_before_it(tmp_path):
    (study,) = studies_of([write_study(tmp_path / "far", {"a": (0, 120), "a+gce": (0, 20)})])
    assert "shown to beat a. Training with gce helped a, by 0.17 (0.1" in said(preferring(study, "a+gce"))
    (study,) = studies_of([write_study(tmp_path / "near", {"a": (0, 22), "a+gce": (30, 50)})])
    assert "its lead over a. No method is shown to help." in said(preferring(study, "a+gce"))


def test_a_model_at_chance_is_not_recommended_and_a_leak_comes_second(tmp_path):
    (study,) = studies_of([write_study(tmp_path, {"a": (200, 600)})])
    study = replace(
        study, manifest=replace(study.manifest, data=replace(study.manifest.data, leaks="It leaks."))
    )
    assert [line.point for line in summary(study)[:2]] == [
        "No model is recommended.",
        "These scores may be too high.",
    ]
    assert "weak spot" not in said(study) and not export_command(study, recommended(study))


class Clinic(Section):
    def summary(self, study):
        return [Finding("Elsewhere it falls.")]

    def pictures_of(self, study, cell, mistake):
        return [Picture(f"<{mistake.group}>.png", b"png")]


def test_the_page_opens_with_the_summary_and_the_pictures_of_its_mistake(tmp_path, monkeypatch, request):
    with_quick_reports(monkeypatch)
    SECTIONS.register("clinic", Clinic())
    request.addfinalizer(lambda: SECTIONS.unregister("clinic"))
    findings = write_outputs(write_study(tmp_path, {"a": (0, 80)})).findings
    html = (tmp_path / "report.html").read_text("utf-8")
    places = [html.index(text) for text in ("Use a.", "weak spot is", "&lt;melanoma&gt;.png", "Elsewhere it")]
    assert places == sorted(places) and places[-1] < html.index("In more detail")
    assert findings.index("Use a.") < findings.index("Elsewhere it") < findings.index("In more detail")
    assert "Test images of melanoma that it mistook for nevus." in html
    bold = re.findall("<b>(.*?)</b>", html[: html.index("In more detail")])
    assert bold == ["Use a.", "Its weak spot is melanoma."]
    assert f"sassy export {tmp_path} --model a --out model.onnx" in Page(tmp_path).text
    assert not re.search(r"Class \d", Page(tmp_path).text + findings)
