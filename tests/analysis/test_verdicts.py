"""A report's verdicts allow for the test set, compare like with like, and say what would decide the rest."""

import re
from dataclasses import replace

import numpy as np
import pytest
from fake_runs import PAPERS_WEIGHTS, Images, plan, plan_on, write_answers, write_run
from hypothesis import example, given
from hypothesis import strategies as st

from sassy_ray.analysis import canvas, costs, evidence, figures, groups, remedies, tables
from sassy_ray.analysis.advice import can_use_folds
from sassy_ray.analysis.coverage import unit_noun
from sassy_ray.analysis.findings import findings
from sassy_ray.analysis.formats import as_markdown
from sassy_ray.analysis.metric_choice import with_metric
from sassy_ray.analysis.names import distinct_names, distinct_titles
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.side_by_side import side_by_side
from sassy_ray.analysis.study import Study
from sassy_ray.analysis.verdicts import MARK_NOTE
from sassy_ray.data.columns import Columns
from sassy_ray.data.split_notes import FROM_A_FILE

SIZE = 400
IMAGES = Images(np.arange(SIZE) % 2)
LESIONS = Images(np.arange(SIZE) // 20 % 2, subjects=np.arange(SIZE) // 20)  # 20 of 20 images each
UNSPLIT = {"source_counts": {"train": 6 * SIZE}}


def wrong_on(start, stop, trial, size=SIZE):
    """Answers that are wrong on one stretch of the images, which each seed lengthens by one."""
    return ~np.isin(np.arange(size), np.arange(start, stop + trial.seed))


def study_of(folder, stretches, images=IMAGES, complications=("none",), facts=lambda trial: {}, **changes):
    """A study in which each row, or each pair of a row and a complication, is wrong on its stretch."""
    rows = list(dict.fromkeys(key if isinstance(key, str) else key[0] for key in stretches))
    manifest = plan_on(images, rows, complications, **changes)

    def is_right(trial):
        return wrong_on(*stretches.get(trial[:2]) or stretches[trial.model], trial, len(images.labels))

    return studies_of([write_answers(folder, manifest, images, is_right, facts)])[0]


def said(study):
    return " ".join(str(finding) for finding in findings(study))


def with_data(study, **facts):
    return replace(study, manifest=replace(study.manifest, data=replace(study.manifest.data, **facts)))


def column(table, name):
    return [record[name] for record in table.records]


def test_a_lead_that_every_seed_shares_but_the_test_set_cannot_carry_is_no_verdict(tmp_path):
    study = study_of(tmp_path, {"a": (0, 60), "b": (100, 174)}, data=UNSPLIT)
    first = findings(study)[0]
    assert first.point == "No model is shown to be best. a scores highest,"
    assert "over 3 seeds and 400 test images" in first.detail
    assert "More seeds alone are unlikely to decide it" in first.detail and not first.command
    assert not any(entry.bold for row in tables.table3(study).rows for entry in row)
    assert column(tables.table3(study), "highest") == [True, False]

    # The binomial interval, which the seeds' spread of 0.0025 barely widens.
    (low, high) = (column(tables.ranking(study), end)[0] for end in ("low", "high"))
    assert (high - low) / 2 == pytest.approx(1.97 * np.sqrt(0.8475 * 0.1525 / SIZE), rel=0.1)
    assert column(tables.table3(study), "low")[0] == low
    with canvas.style(study):
        assert figures.ranking(study).axes[0].lines[0].get_xdata() == pytest.approx([low, high])
        assert figures.figure5(study).axes[0].lines[1].get_ydata()[:2] == pytest.approx([low, high])


def test_a_gain_on_few_subjects_is_undecided_though_the_same_on_separate_images_helps(tmp_path):
    stretches = {"a": (0, 80), "a+gce": (0, 20)}
    separate = study_of(tmp_path / "images", stretches, Images(LESIONS.labels))
    assert re.search(
        r"Training with gce helped a\. Test accuracy rose by 0.15 \(0.1\d to 0.1\d, over", said(separate)
    )
    assert column(remedies.methods(separate), "verdict") == ["helped"]
    assert column(tables.table3(separate), "best") == [False, True]

    study = study_of(tmp_path / "lesions", stretches, LESIONS, data={"columns": Columns(subject="lesion_id")})
    assert re.search(
        r"No method is shown to help\. .* 0.15 \(−.*, over 3 seeds and 20 lesions\)", said(study)
    )
    assert column(remedies.methods(study), "verdict") == ["undecided"]
    assert re.fullmatch(r"\d+ lesions", column(remedies.methods(study), "would_decide")[0])
    for caption in (tables.table3(study).caption, groups.worst_group(study).caption):
        assert "Intervals are over 3 seeds and 20 lesions." in caption
    assert "3 seeds and 20 lesions" in figures.caption(study, "ranking")

    nouns = {"PatientID": "patient", "tcga_case_id": "case", "videoid": "video", "showcase": "subject"}
    for name, noun in nouns.items():
        assert unit_noun(with_data(study, columns=Columns(subject=name))) == noun
    assert unit_noun(with_data(study, columns=Columns(subject=["patient", "video"]))) == "subject"


def test_folds_are_advised_only_where_they_can_be_used(tmp_path):
    study = study_of(tmp_path, {"a": (0, 60), "b": (100, 182)}, data=UNSPLIT)
    study = with_data(study, counts={"train": 20 * SIZE, "val": 6, "test": SIZE})
    assert "sweep again with --folds 5 and another --out" in said(study)
    assert evidence.standings(study).rows[0][2].aside == "needs --folds 5"
    for facts in (
        {"source_counts": {"train": 20 * SIZE, "test": SIZE}},
        {"source_counts": {}},
        {"notes": [f"{FROM_A_FILE} splits.csv."]},
        {"classes": 3},
        {"subject_count": 4},
    ):
        other = with_data(study, **facts)
        assert "--folds" not in said(other) and "a test set of about" in said(other)
    settings = replace(study.manifest.settings, folds=5)
    assert not can_use_folds(replace(study, manifest=replace(study.manifest, settings=settings)))


def test_each_complication_has_its_cost_and_a_verdict_that_its_interval_does_not_seem_to_deny(tmp_path):
    stretches = {
        ("a", "none"): (0, 40),
        ("a", "noise"): (0, 120),
        ("a", "small"): (20, 76),
        ("a", "skew"): (10, 50),
        ("a", "mislabel"): (10, 52),
    }
    study = study_of(tmp_path, stretches, complications=[name for _, name in stretches])
    table = costs.table(study)
    assert column(table, "change") == pytest.approx([-0.2, -0.04, 0, -0.005])
    assert column(table, "verdict") == ["cost", "undecided", "undecided", "undecided"]
    assert column(table, "high")[1] < 0
    assert [row[2].text for row in table.rows[1:3]] == ["undecided ‡", "undecided"]
    assert MARK_NOTE in table.notes and "undecided ‡" in as_markdown(table)
    assert all(column(table, "would_decide")[1:])

    assert re.search(
        r"What each complication costs a, in test accuracy, over 3 seeds and 400 test images\. "
        r"Shown to cost: Noise \(1/3\), 0.20 \(0.1\d to 0.2\d\)\. Undecided: Small[^;]*, 0.04\d* \(0.0.*"
        r"An interval clear of 0 is not enough here, as 4 costs were tested\.",
        said(study),
    )
    assert "the most" not in said(study)


def test_rows_that_were_given_more_stand_apart_and_are_still_set_against_plain_training(tmp_path):
    stretches = {"a+dro": (0, 10), "a": (0, 100), "b": (0, 150), "b+dro": (0, 60), "c": (0, 2)}
    told = {"a+dro": "the groups of train", "b+dro": "the groups of train", "c": "the rules: a red cube"}
    study = study_of(tmp_path, stretches, told=told)
    assert [finding.point for finding in findings(study)[:4]] == [
        "Among the models given nothing extra, a is best,",
        "Among the models given the groups of train, a+dro is best,",
        "Given the rules, c scores 0.99 test accuracy (95% interval 0.98 to 1.00, over 3 seeds and 400 test "
        "images), where guessing gives 0.50.",
        "Training with dro, given the groups of train, helped a.",
    ]
    assert "The method also helped b. Test accuracy rose by 0.2" in said(study)
    assert "Besides the training labels, dro was given the groups of train." in remedies.methods(study).notes

    ranking = tables.ranking(study)
    assert list(ranking.records[0])[:5] == ["model", "metric", "score", "low", "high"]
    assert column(ranking, "model") == ["a", "b", "a+dro", "b+dro", "c"]
    assert column(ranking, "given") == ["", "", "the groups of train", "the groups of train", "the rules"]
    marked = {
        heading: [row[0].text for row in rows if any(entry.bold for entry in row)]
        for heading, rows in tables.table3(study).row_groups
    }
    assert marked == {
        "No complication": ["a"],
        "No complication, given the groups of train": ["a+dro"],
        "No complication, given the rules": [],
    }
    assert [row[0].text for row in evidence.leads(study).rows] == ["a − b", "a+dro − b+dro"]
    with canvas.style(study):
        scores, leads = figures.ranking(study).axes
    assert [text.get_text() for text in scores.texts[::3]] == [
        "Given nothing extra",
        "Given the groups of train",
        "Given the rules",
    ]
    assert len(leads.texts) == 2 and "Given the rules: c." in figures.caption(study, "figure5")


def test_a_model_that_reads_the_true_scene_graphs_stands_apart():
    manifest = plan(["a", "oracle"])
    manifest.models["oracle"] = replace(manifest.models["oracle"], perception="True scene graphs")
    assert Study([], manifest, "last", {}).tiers == {"": ["a"], "the true scene graphs": ["oracle"]}


@pytest.mark.parametrize(("in_one_group", "is_shown"), [(0.8, False), (0.1, True)])
def test_a_worst_group_is_named_only_if_noise_would_not_put_it_so_low(tmp_path, in_one_group, is_shown):
    images = Images(np.arange(500) % 2, places=np.arange(500) // 50)  # 20 groups of 25
    truth = np.where((images.labels == 1) & (images.places == 3), in_one_group, 0.8)
    is_right = np.random.default_rng(0).random(500) < truth
    manifest = plan_on(images, ["a"], data={"group_values": [f"place {number}" for number in range(10)]})
    (study,) = studies_of([write_answers(tmp_path, manifest, images, lambda trial: is_right)])
    (record,) = groups.worst_group(study).records
    assert record["test_worst_group_acc_mean"] < 0.7
    assert ("A weak spot of a is Class 1, place 3:" in said(study)) == is_shown
    assert ("No group is shown to be a weak spot." in said(study)) != is_shown
    assert (record["high"] > 0.8) != is_shown


@pytest.mark.parametrize("metric", ["balanced-accuracy", "f1", "auroc"])
def test_a_class_of_one_image_gives_no_verdict_anywhere(tmp_path, metric):
    images = Images(np.append(2, IMAGES.labels))
    study = study_of(tmp_path, {"a": (0, 2), "a+gce": (1, 4)}, images, metric=metric)
    assert findings(study)[0].point == "No model is shown to be best. a+gce scores highest,"
    assert column(remedies.methods(study), "change")[0] > 0.1
    assert column(remedies.methods(study), "verdict") == ["undecided"]
    assert column(tables.table3(study), "best") == [False, False]


@pytest.mark.parametrize("idle", [3, 1])
def test_a_first_model_with_no_mistake_is_reported_as_weighting_no_image_up(tmp_path, idle):
    def facts(trial):
        return {"upweighted_images": 0 if trial.seed < idle else 7} if trial.model == "a+jtt" else {}

    study = study_of(tmp_path, {"a": (0, 40), "a+jtt": (0, 40)}, facts=facts)
    assert f"No image was weighted up by a+jtt, in {idle} of 3 trials." in said(study)
    assert ("shown to help" in said(study)) == (idle < 3)
    assert column(remedies.methods(study), "verdict") == ["undecided" if idle < 3 else "no image weighted up"]


def test_a_change_between_runs_has_an_interval_over_their_shared_test_set(tmp_path):
    data = {"test_digest": "t" * 64}
    first = study_of(tmp_path / "first", {"a": (0, 60)}, data=data)
    second = study_of(tmp_path / "second", {"a": (100, 150)}, data=data, precision="bfloat16")
    table = side_by_side({"A": first, "B": second})
    record = table.records[1]
    assert record["low"] < 0 < record["change"] == pytest.approx(0.025)
    assert "over 3 seeds and 400 test images" in table.caption


@pytest.mark.parametrize(("accuracy", "images", "is_shown"), [(0.7, 600, True), (0.95, 24, False)])
def test_the_shortcuts_drop_is_stated_only_where_it_is_shown(tmp_path, accuracy, images, is_shown):
    manifest = plan(["a", "b"], ["confounder"], range(3), counts=(30, 6, images))
    (study,) = studies_of([write_run(tmp_path, manifest, lambda trial: accuracy)])
    assert ("Every model does worse where the shortcut is broken" in said(study)) == is_shown
    assert ("accuracy falls by" in said(study)) == is_shown
    assert ("the fall in accuracy is undecided" in said(study)) != is_shown


ALIKE = [
    "drawn art",
    "drawn\nart",
    "drawn  art",
    "drawn art ",
    "drawn\u200b art",
    "drawn\xa0art",
    "Drawn Art",
]


@pytest.mark.parametrize("kind", ["group_values", "class_names"])
def test_groups_and_classes_whose_names_look_alike_stay_apart(tmp_path, kind):
    numbers = np.arange(140) // 20
    images = Images(numbers) if kind == "class_names" else Images(np.arange(140) % 2, places=numbers)
    study = study_of(tmp_path, {"a": (20, 38)}, images, data={kind: ALIKE})
    headings = groups.by_group(study).header[2:]
    assert len({" ".join(heading.split()) for heading in headings}) == len(
        set(zip(images.labels, numbers, strict=True))
    )
    assert re.search(r"A weak spot of a is (Class \d, )?'drawn\\nart':", said(study))
    assert not study.planting_groups


@given(st.lists(st.text("aA \n\t\u200b\xa0\x1be\u0301é", max_size=4), unique=True, max_size=6))
@example(ALIKE)
def test_no_two_names_read_the_same(names):
    for titles in (distinct_names(names), distinct_titles({name: name for name in names}).values()):
        assert len({" ".join(title.split()) for title in titles}) == len(names)


def test_the_findings_say_which_method_helped_where_and_which_hurt(tmp_path):
    stretches = {"a": (0, 100), "a+gce": (0, 100), ("a+gce", "mislabel"): (0, 20), "a+jtt": (0, 180)}
    text = said(study_of(tmp_path, stretches, complications=["none", "mislabel"]))
    assert "Training with gce helped a under Mislabel (1/3). Test accuracy rose by 0.20" in text
    assert "No method is shown to help in the base condition. Shown to hurt: a+jtt" in text


def test_a_gain_comes_with_its_price_in_accuracy_and_says_if_it_only_reaches_chance(tmp_path):
    images = Images((np.arange(SIZE) >= 100).astype(int))
    stretches = {"a": (0, 90), "a+gce": (50, 250)}
    text = said(study_of(tmp_path, stretches, images, metric="worst-group"))
    assert re.search(r"rose by 0.4\d \(.*\), but accuracy fell by 0.2\d \(0.* no better than chance\.", text)


def test_a_finding_on_cells_with_unequal_seeds_gives_their_range(tmp_path):
    study = study_of(tmp_path, {"a": (0, 40)}, complications=["none", "noise", "small"])
    finished = {trial: result for trial, result in study.results.items() if trial[1:3] != ("small", 2)}
    assert (
        "over 2 to 3 seeds and 400 test images" in costs.finding(replace(study, results=finished), "a").detail
    )


def test_guessing_among_many_classes_does_not_read_as_zero(tmp_path):
    study = study_of(tmp_path, {"a": (0, 40)}, Images(np.arange(250)))
    assert "where guessing gives 0.004" in said(study)
    assert "Guessing gives 0.004." in figures.caption(study, "ranking")


def test_a_small_class_that_is_lowest_by_luck_hides_no_weak_spot_in_a_large_one(tmp_path):
    images = Images(np.repeat([0, 1, 2], [10, 200, 400]))
    is_right = np.concatenate([np.arange(size) < right for right, size in [(6, 10), (130, 200), (360, 400)]])
    (study,) = studies_of([write_answers(tmp_path, plan_on(images, ["a"]), images, lambda trial: is_right)])
    assert "A weak spot of a is Class 1: its accuracy is 0.65 on those 200 test images" in said(study)
    assert "a scored lower still on Class 0, but that gap is undecided." in said(study)


@pytest.mark.parametrize(
    ("standardise", "losses", "is_said"),
    [(False, [0.9, 0.8], True), (False, [0.8, 0.9], False), (True, [0.9, 0.8], False)],
)
def test_a_head_on_raw_features_that_was_still_learning_says_so(tmp_path, standardise, losses, is_said):
    study = study_of(tmp_path, {"a": (0, 40)})
    info = study.manifest.models["a"]
    training = replace(info.training, standardise=standardise)
    study.manifest.models["a"] = replace(
        info, backbone=PAPERS_WEIGHTS["imagenet_weights"], reasoner="Linear head", training=training
    )
    for result in study.results.values():
        result.history["val_loss"] = np.array(losses)
    assert ("still falling at the last epoch" in said(study)) == is_said


def test_a_complication_with_groups_of_its_own_has_a_cost_only_by_another_metric(tmp_path):
    study = study_of(tmp_path, {"a": (0, 40)}, complications=["none", "small"], metric="worst-group")
    for trial, result in study.results.items():
        if trial.complication == "small":
            result.groups["Class 0, marked"] = result.groups.pop("Class 0")
    study = replace(study)  # which forgets what it has worked out
    assert not costs.table(study).rows and "only by `sassy report --metric accuracy`" in said(study)
    assert costs.table(with_metric(study, "accuracy")).rows


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_with_a_faulty_first_version_of_an_algorithm_says_so(version):
    manifest = plan_on(IMAGES, ["a", "a+dfr@share=0.5"], ["long_tail"])
    manifest.models["a+dfr@share=0.5"] = replace(
        manifest.models["a+dfr@share=0.5"], algorithm_version=version
    )
    parts = manifest.complications["long_tail"].parts
    parts[0] = replace(parts[0], algorithm_version=version)
    notes = " ".join(tables.table3(Study([], manifest, "last", {})).warnings)
    assert ("dfr refitted" in notes) == ("long_tail thinned" in notes) == (version == 1)
