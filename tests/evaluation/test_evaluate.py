"""`sassy evaluate` on runs that are really trained: what it reads, leaves out, scores and stores."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from clinics import CLASSES, FROZEN, PIXELS, as_folders, scored, splits_of, trained, write_clinic
from fake_runs import Page
from PIL import Image
from small_study import with_quick_reports
from toy_data import write_dataset, write_table, write_zip

import sassy_ray
from sassy_ray import Grid, InputError
from sassy_ray.analysis.outside import OutsideComparison, outside_results
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.sections import SECTIONS
from sassy_ray.cli import main as sassy
from sassy_ray.evaluation.scoring import Scorer
from sassy_ray.inputs import features
from sassy_ray.runs.evaluations import file_of, read_evaluations
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.opening import open_run
from sassy_ray.runs.storage import Storage
from sassy_ray.study.trial import Trial

GRID = Grid([FROZEN, PIXELS], ["none"], [0])
OPTIONS = {"label": "dx", "subject": "owner", "group": "site", "epochs": 2, "batch_size": 12}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinics") / "home"
    write_clinic(folder, "h", patients=18)
    return folder


@pytest.fixture(scope="module")
def away(home):
    write_clinic(home.parent / "away", "a", seed=1)
    return home.parent / "away"


@pytest.fixture(scope="module")
def finished(home):
    return trained(GRID, data=home, out=home.parent / "run", **OPTIONS)


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def table_of(folder):
    return pd.read_csv(folder / "metadata.csv")


def with_paths(folder, table=None):
    table = table_of(folder) if table is None else table
    return table.assign(filename=[str(folder / name) for name in table.filename])


def own(run, home, split):
    splits = splits_of(run)
    table = table_of(home)
    return table[table.filename.isin(splits.image[splits.split == split])]


def stored(run):
    return {evaluation.name: evaluation for evaluation, _ in read_evaluations(Storage(run))}


def by_image(rows):
    rows = rows[rows.prediction.notna()]
    rows = rows.assign(model=rows.model.astype(str), image=[name.rpartition("/")[2] for name in rows.image])
    return rows.sort_values(["model", "seed", "fold", "image"])


def assert_gives_the_runs_answers(run, scores, rows, tolerance=1e-5):
    results = pd.read_parquet(run / "results.parquet")
    assert scores.accuracy.tolist() == results.test_acc.tolist()
    assert scores.balanced_accuracy.tolist() == results.test_balanced_acc.tolist()
    predictions = pd.read_parquet(run / "predictions.parquet")
    on_test = predictions[(predictions.split == "test") & (predictions.selection == results.selection[0])]
    expected, found = by_image(on_test), by_image(rows)
    assert found.image.tolist() == expected.image.tolist()
    assert found.label.tolist() == expected.label.tolist()
    assert np.allclose(
        np.stack(found.probabilities), np.stack(expected.probabilities), rtol=0, atol=tolerance
    )


@pytest.mark.parametrize("form", ["folders", "table", "frame", "dict", "whole"])
def test_a_runs_own_test_images_give_its_own_answers(run, home, tmp_path, form):
    test = own(run, home, "test").sample(frac=1, random_state=0)
    with_paths(home, test).to_csv(tmp_path / "test.csv", index=False)
    data = {
        "folders": as_folders(home, test, tmp_path / "folders"),
        "table": tmp_path / "test.csv",
        "frame": with_paths(home, test),
        "dict": {"test": with_paths(home, test)},
        "whole": home,
    }
    scores, rows = scored(run, data[form])
    assert_gives_the_runs_answers(run, scores, rows)
    assert set(scores.left_out) == {36 - len(test) if form == "whole" else 0}


def test_with_folds_each_trial_leaves_out_what_it_saw_itself(home, away, tmp_path):
    run = trained(Grid([FROZEN], ["none"], [0]), data=home, out=tmp_path / "run", folds=3, **OPTIONS)
    scores, rows = scored(run, home, "home")
    assert scores.fold.tolist() == [1, 2, 3]
    assert_gives_the_runs_answers(run, scores, rows)
    away_scores, _ = scored(run, away, "away")

    (study,) = studies_of([run])
    on_away, on_home = (
        OutsideComparison(study, each).results["frozen", study.base] for each in study.outside_sets
    )
    assert on_home.outside.mean == pytest.approx(on_home.on_test.mean)
    assert on_away.outside.mean == pytest.approx(away_scores.balanced_accuracy.mean())
    assert (on_away.images, on_away.outside.units) == (12, 6)

    of_one_fold = rows.image[(rows.fold == 2) & rows.left_out.isna()]
    part, _ = scored(run, with_paths(home)[table_of(home).filename.isin(of_one_fold)], "part")
    assert part.images.tolist() == [0, 12, 0] and part.accuracy.isna().tolist() == [True, False, True]
    (study,) = studies_of([run])
    assert outside_results(study, ("frozen", study.base))[2].outside.mean == scores.balanced_accuracy[1]


def test_slot_models_get_the_draws_of_their_own_test_split(slot_file, tmp_path, capsys):
    data = write_dataset(tmp_path / "toy", per_class=(2, 1, 2))
    grid = Grid(["concept_learner", "oracle_concept_learner"], ["confounder"], [0])
    options = {"preset": "smoke", "data": data, "slot_weights": slot_file, "epochs": 1}
    run = trained(grid, out=tmp_path / "run", **options)
    assert_gives_the_runs_answers(run, *scored(run, data))
    scores, rows = scored(run, data / "test")
    assert_gives_the_runs_answers(run, scores, rows)

    files = sorted((data / "test/images").iterdir())
    table = [{"filename": f"{9 - row}/{file.name}", "label": row // 2} for row, file in enumerate(files)]
    for row, file in zip(table, files, strict=True):
        (tmp_path / "backwards" / row["filename"]).parent.mkdir(parents=True)
        shutil.copy(file, tmp_path / "backwards" / row["filename"])
    write_table(tmp_path / "backwards/labels.csv", table)
    scores, backwards = scored(run, tmp_path / "backwards")
    assert scores.model.tolist() == ["concept_learner"]
    expected = np.stack(by_image(rows[rows.model == "concept_learner"]).probabilities)
    assert np.allclose(np.stack(by_image(backwards).probabilities), expected, rtol=0, atol=1e-6)
    write_table(tmp_path / "backwards/labels.csv", table[1:])
    of_a_part = np.stack(by_image(scored(run, tmp_path / "backwards")[1]).probabilities)
    assert not np.allclose(of_a_part, expected[1:], rtol=0, atol=1e-6)  # so the draws do matter
    assert "oracle_concept_learner is not scored: it perceives from true scene" in capsys.readouterr().err


def arranged(away, folder, form):
    """Lay the same images out in one of the ways that the readers know."""
    table = table_of(away)
    if form in ("folders", "zip"):
        as_folders(away, table, folder)
        return write_zip(folder) if form == "zip" else folder
    if form == "test alone":
        return as_folders(away, table, folder / "test").parent
    if form == "splits with other classes":
        as_folders(away, table[table.dx != "nv"], folder / "train")
        return as_folders(away, table[table.dx == "nv"], folder / "test").parent
    changed = {
        "only test rows": table.assign(split="test"),
        "unknown splits": table.assign(split=["external", "val"] * 6),
        "leaking splits": table.assign(split=["train", "test"] * 6),
        "folds": table.assign(fold=[0, 1, 2] * 4),
        "no group": table.drop(columns="site"),
        "empty groups": table.assign(site=[None, 1] * 6),
        "other columns": table.rename(columns={"dx": "label", "owner": "patient_id"}).drop(columns="site"),
        "capitals": table.assign(dx=table.dx.str.upper()),
        "test.csv": table,
    }
    shutil.copytree(away, folder, ignore=shutil.ignore_patterns("*.csv"))
    changed[form].to_csv(folder / (form if form == "test.csv" else "metadata.csv"), index=False)
    return folder


FORMS = [
    *("folders", "zip", "test alone", "splits with other classes", "only test rows", "unknown splits"),
    *("leaking splits", "folds", "no group", "empty groups", "other columns", "capitals", "test.csv"),
]


def test_every_form_of_the_same_images_gives_the_same_answers_from_features_computed_once(
    run, away, tmp_path, monkeypatch
):
    expected = by_image(scored(run, away)[1])
    assert len(expected) == 2 * 12 and expected.group.str.contains("site").all()
    assert expected.unit.nunique() == 6
    monkeypatch.setattr(features, "_features", None)
    for number, form in enumerate(FORMS):
        found = by_image(scored(run, arranged(away, tmp_path / f"form{number}", form))[1])
        assert found.label.tolist() == expected.label.tolist(), form
        assert np.allclose(np.stack(found.probabilities), np.stack(expected.probabilities), atol=1e-6), form


def test_a_table_at_fault_is_refused_and_never_passed_over(run, away, tmp_path):
    folders = arranged(away, tmp_path / "folders", "folders")
    write_table(folders / "metadata.csv", {"filename": [], "dx": []})
    with pytest.raises(InputError, match="no rows"):
        scored(run, folders)
    with pytest.raises(InputError, match="no table with a column of images"):
        scored(run, write_table(tmp_path / "ages.csv", {"age": [1, 2]}))
    with pytest.raises(InputError, match="an empty dx"):
        scored(run, with_paths(away).assign(dx=["", "mel"] * 6, label="nv"))
    with pytest.raises(InputError, match="is a run"):
        scored(run, run)


def test_options_take_the_place_of_the_runs(run, away):
    table = with_paths(away).assign(second_opinion="mel", split=["train", "test"] * 6)
    options = {"label": "second_opinion", "subject": "none", "split_values": ["train=dropped"]}
    scores, rows = scored(run, table, **options)
    assert set(rows.label) == {CLASSES.index("mel")} and set(scores.images) == {6}
    assert rows.subject.isna().all()


def test_classes_are_matched_by_name_and_the_missing_and_new_ones_are_named(run, tmp_path):
    table = write_clinic(tmp_path / "other", "o", patients=3, classes=("df", "nv", "mel"), seed=2)
    folders = as_folders(tmp_path / "other", table.replace("mel", "melanoma"), tmp_path / "folders")
    scores, rows = scored(run, folders, classes={"melanoma": "mel"})
    assert rows.groupby("class").label.first().fillna(-1).to_dict() == {"df": -1, "melanoma": 1, "nv": 2}
    assert rows.prediction.isna().tolist() == (rows["class"] == "df").tolist()
    assert scores[["images", "left_out", "of_new_classes"]].values.tolist() == [[4, 0, 2]] * 2
    notes = " ".join(stored(run)["set"].notes)
    assert "no such class: df (2 images)" in notes and "no image to score of bcc." in notes

    shutil.rmtree(folders / "melanoma")
    shutil.rmtree(folders / "df")
    scores, rows = scored(run, folders)
    assert set(rows.label) == {2} and scores.accuracy.equals(scores.balanced_accuracy)

    (folders / "nv").rename(folders / "naevus")
    with pytest.raises(InputError, match=r"none of the run's classes. It has naevus.*--classes naevus=bcc"):
        scored(run, folders)
    with pytest.raises(InputError, match="the run has an unknown class 'nevus'"):
        scored(run, folders, classes={"naevus": "nevus"})


@pytest.fixture
def leaking(run, home, away, tmp_path):
    """The other clinic, with pictures and patients of the run's. Also why each image must be left out."""
    folder = shutil.copytree(away, tmp_path / "leaking")
    table = table_of(folder)
    train, val, test = (own(run, home, split) for split in ("train", "val", "test"))
    shutil.copy(home / train.filename.iloc[0], folder / "a_00.png")
    near_copy = Image.open(home / val.filename.iloc[0]).resize((90, 90), Image.Resampling.BICUBIC)
    near_copy.save(folder / "a_02.png", "JPEG", quality=92)
    table.loc[4, "owner"] = train.owner.iloc[-1].upper()
    table.loc[6, "owner"] = test.owner.iloc[0]
    table.to_csv(folder / "metadata.csv", index=False)
    reasons = ["copy", "linked", "copy", "linked", "subject", *[""] * 7]
    return folder, reasons


def reasons_in(rows):
    return rows[rows.model == "frozen"].left_out.fillna("").tolist()


def test_what_train_or_val_shares_is_left_out_and_counted(run, leaking):
    folder, reasons = leaking
    scores, rows = scored(run, folder)
    assert reasons_in(rows) == reasons
    assert scores[["images", "left_out"]].values.tolist() == [[7, 5]] * 2
    assert "2 images as a copy, 1 image by subject, 2 images by a chain" in " ".join(stored(run)["set"].notes)

    _, rows = scored(run, folder, new_subjects=True)
    assert reasons_in(rows) == [reason.replace("subject", "") for reason in reasons]


def test_without_the_cache_it_refuses_and_both_remedies_work(run, home, away, leaking, tmp_path, empty_cache):
    folder, reasons = leaking
    with pytest.raises(InputError, match=r"copies cannot be left out.*--run-data.*--unchecked"):
        scored(run, folder)
    assert reasons_in(scored(run, folder, unchecked=True)[1]) == ["", "", "", "", "subject", *[""] * 7]
    assert "flatter the scores" in stored(run)["set"].warnings[0]
    changed = shutil.copytree(home, tmp_path / "changed")
    shutil.copy(away / "a_00.png", changed / "h_00.png")
    for other, error in (changed, "changed has other images"), (away, "own data, cannot be read again"):
        with pytest.raises(InputError, match=error):
            scored(run, folder, run_data=other)

    moved = shutil.copytree(home, tmp_path / "renamed")
    with Lease(Storage(run)):  # as when a cluster is still at work on it
        assert sassy(["evaluate", str(run), str(folder), "--trust-code", "--run-data", str(moved)]) == 0
    assert not stored(run)["leaking"].warnings
    assert reasons_in(scored(run, folder)[1]) == reasons  # from the cache


@pytest.mark.parametrize("form", ["folds", "folders", "zip", "frame", "splits file"])
def test_any_runs_data_can_be_given_again_from_another_path(home, tmp_path, monkeypatch, form):
    old, new = tmp_path / "old", tmp_path / "new"
    options = {"epochs": 1}
    if form in ("folders", "zip"):
        as_folders(home, table_of(home), old)
    else:
        shutil.copytree(home, old)
        options |= OPTIONS | {"folds": 3 if form == "folds" else None}
    if form == "splits file":
        splits = [split for split in ("test", "val", "train") for _ in range(12)]
        options["splits"] = write_table(
            tmp_path / "splits.csv", {"image": table_of(home).filename.tolist(), "split": splits}
        )
    data = with_paths(old) if form == "frame" else old
    run = trained(Grid([FROZEN], ["none"], [0]), data=data, out=tmp_path / "run", **options)

    old.rename(new)
    run = run.rename(tmp_path / "moved")
    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "another machine"))
    if form == "zip":
        new = write_zip(new)
    scores, rows = scored(run, home, label="dx", run_data=with_paths(new) if form == "frame" else new)
    assert_gives_the_runs_answers(run, scores, rows)


def test_subjects_that_cannot_be_compared_are_a_warning(run, away, tmp_path):
    scored(run, arranged(away, tmp_path / "folders", "folders"))
    assert "names no subjects, where the run has owner" in stored(run)["set"].warnings[0]
    (study,) = studies_of([run])
    assert "A leak cannot be ruled out" in str(*SECTIONS["outside"].summary(study))
    scored(run, arranged(away, tmp_path / "other", "other columns"))
    assert "by patient_id, and the run's by owner" in stored(run)["set"].warnings[0]
    scored(run, away)
    assert not stored(run)["set"].warnings


def test_ids_that_agree_by_chance_are_left_out_until_they_are_called_new(home, away, tmp_path):
    def numbered(folder):
        """With a second column of ids, by which the other clinic's subjects would be named."""
        table = with_paths(folder)
        return table.assign(
            lesion_id=[f"{folder.name}{row}" for row in table.index],
            patient_id=table.owner.str[1:].astype(int),
        )

    options = OPTIONS | {"subject": ["lesion_id", "patient_id"]}
    run = trained(Grid([FROZEN], ["none"], [0]), data=numbered(home), out=tmp_path / "run", **options)
    splits = splits_of(run)
    seen = set(splits.subject[splits.split != "test"].astype(int))
    outside = numbered(away).iloc[::2]
    _, rows = scored(run, outside)
    assert reasons_in(rows).count("subject") == outside.patient_id.isin(seen).sum() > 0
    assert "only by chance, evaluate with --new-subjects" in " ".join(stored(run)["set"].notes)

    all_seen = outside[outside.patient_id.isin(seen)]
    with pytest.raises(InputError, match=r"no image left to score.*--new-subjects"):
        scored(run, all_seen, "nothing")
    assert "nothing" not in stored(run)
    assert scored(run, all_seen, new_subjects=True)[0].images[0] == len(all_seen)


def test_ids_match_however_they_are_written_and_only_within_their_own_column(home, away, tmp_path):
    def numbered(folder):
        table = with_paths(folder)
        return table.assign(patient_id=table.owner.str[1:].astype(int), lesion_id=table.index[::-1])

    options = OPTIONS | {"subject": ["patient_id", "lesion_id"]}
    run = trained(Grid([FROZEN], ["none"], [0]), data=numbered(home), out=tmp_path / "run", **options)
    assert_gives_the_runs_answers(run, *scored(run, numbered(home)))

    splits = splits_of(run)
    seen, tested = (int(splits.subject[splits.split == split].iloc[0]) for split in ("train", "test"))
    for spelling in f"{seen}", f"0{seen}", f"{seen}.0", f" {seen} ":
        outside = with_paths(away)[:2].assign(patient_id=[spelling, "99"], lesion_id=[tested, 99])
        assert reasons_in(scored(run, outside)[1]) == ["subject", ""], spelling


@pytest.mark.parametrize("inside", ["mel/{}", "test/Mel/{}", "{}/mel"])
def test_the_subfolders_of_a_single_class_are_its_subjects(run, home, away, tmp_path, inside):
    patients = [own(run, home, "train").owner.iloc[0], "p1", "p2"]
    for number, name in enumerate(table_of(away).filename[:6]):
        folder = tmp_path / "clinic" / inside.format(patients[number // 2])
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(away / name, folder)
    for options in {}, {"label": "folder1", "subject": "folder2"}:
        scores, rows = scored(run, tmp_path / "clinic", **options)
        assert set(rows.label) == {CLASSES.index("mel")} and set(rows.subject) == set(patients)
        assert scores[["images", "left_out"]].values.tolist() == [[4, 2]] * 2


def test_numbered_classes_keep_their_numbers_and_are_never_confused_with_patients(home, away, tmp_path):
    numbers = {"bcc": "10", "mel": "2", "nv": "1"}
    data = with_paths(home).replace({"dx": numbers})
    run = trained(Grid([FROZEN], ["none"], [0]), data=data, out=tmp_path / "run", **OPTIONS)
    names = open_run(run).manifest.data.class_names
    table = table_of(away).replace({"dx": numbers})
    table = table[table.dx != "1"].iloc[::-1]
    as_floats = with_paths(away, table.assign(dx=table.dx.astype(float)))
    padded = as_folders(away, table.assign(dx="0" + table.dx), tmp_path / "padded")
    for data in as_floats, padded, as_folders(away, table, tmp_path / "nested/1"):
        rows = by_image(scored(run, data)[1])
        assert [names[int(label)] for label in rows.label] == table.sort_values("filename").dx.tolist()

    with pytest.raises(InputError, match=r"--label folder1 --subject folder2\..*--label folder1 alone"):
        scored(run, tmp_path / "nested")
    assert set(scored(run, tmp_path / "nested", label="folder1")[1]["class"]) == {"2", "10"}
    assert set(scored(run, tmp_path / "nested", label="folder1", subject="folder2")[1]["class"]) == {"1"}


def test_labels_from_another_column_than_the_runs_are_said_to_be(run, away, tmp_path):
    scored(run, arranged(away, tmp_path / "other", "other columns"))
    assert "Its labels are from label, and the run's from dx." in stored(run)["set"].notes


def test_the_report_follows_labels_that_were_corrected(run, away, monkeypatch):
    with_quick_reports(monkeypatch)
    table = with_paths(away)
    pages = []
    for data in table, table.assign(dx=np.roll(table.dx, 2)):
        sassy_ray.evaluate(run, data, "Away", trust_code=True)
        pages.append(Page(run).text)
    assert pages[0] != pages[1]


def test_a_name_replaces_its_set_and_a_default_name_never_replaces_other_images(run, away, tmp_path):
    table = table_of(away)
    first = as_folders(away, table[:6], tmp_path / "first/test")
    second = as_folders(away, table[6:], tmp_path / "second/test")
    for data in first, second, first:
        scored(run, data, name=None)
    for name in "../../up", "A", "a", "A":
        scored(run, first, name)
    assert set(stored(run)) == {"test", "test (2)", "../../up", "A", "a"}
    assert len({file.name.lower() for file in (run / "evaluations").iterdir()}) == 5
    for name in "", " ", "a\nb", "x" * 81:
        with pytest.raises(InputError, match="--name must be"):
            scored(run, first, name)


def test_an_interrupted_evaluation_leaves_the_earlier_one_whole(run, away, monkeypatch):
    scored(run, away)
    before = {file: file.read_bytes() for file in (run / "evaluations").iterdir()}
    rows_of = Scorer.rows_of

    def interrupted(*arguments):
        yield next(rows_of(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(Scorer, "rows_of", interrupted)
    with pytest.raises(KeyboardInterrupt):
        scored(run, with_paths(away)[:4])
    assert {file: file.read_bytes() for file in (run / "evaluations").iterdir()} == before


def test_trials_that_came_or_changed_later_are_named_and_not_shown(run, home, away, tmp_path, capsys):
    scored(run, away)
    trained(Grid([FROZEN], ["none"], [1]), data=home, out=run, **OPTIONS)
    (study,) = studies_of([run])
    old, new = (Trial("frozen", study.base, seed) for seed in (0, 1))
    assert OutsideComparison(study, study.outside_sets[0]).unscored == [new]

    shutil.copytree(run / "trials" / new.path, run / "trials" / old.path, dirs_exist_ok=True)
    (study,) = studies_of([shutil.move(run, tmp_path / "moved")])
    comparison = OutsideComparison(study, study.outside_sets[0])
    assert set(comparison.unscored) == {old, new} and list(comparison.results) == [("pixels", study.base)]

    file = tmp_path / "moved" / file_of("set")
    file.write_bytes(file.read_bytes()[:-100])
    assert not studies_of([tmp_path / "moved"])[0].outside_sets
    assert "is damaged, and is left out" in capsys.readouterr().err


def test_beside_a_sweep_it_takes_no_lease_and_leaves_the_report_to_the_sweep(run, away, capsys):
    with Lease(Storage(run)) as lease:
        frame = sassy_ray.evaluate(run, away, "Away", trust_code=True)
        assert Storage(run).files("leases") == [lease.file]
        capsys.readouterr()
        assert sassy(["evaluate", str(run), str(away), "--json", "--trust-code"]) == 0
    printed = json.loads(capsys.readouterr().out)
    contract = ["model", "complication", "seed", "fold", "accuracy", "balanced_accuracy"]
    assert list(printed[0])[:6] == list(frame)[:6] == contract
    assert [row["accuracy"] for row in printed] == frame.accuracy.tolist() and printed[0]["fold"] is None
    assert set(stored(run)) == {"Away", "away"} and not (run / "report.html").exists()


@pytest.mark.slow
def test_the_command_prints_the_comparison_and_adds_it_to_the_report(run, away, capsys):
    name = "=<script>St_Mary's & 5% |"
    assert sassy(["evaluate", str(run), str(away), "--name", name, "--trust-code"]) == 0
    assert f"On {name}, its " in " ".join(capsys.readouterr().out.split())
    assert sassy(["report", str(run)]) == 0
    page = Page(run)
    assert f"On {name}" in page.text and "How it does elsewhere" in page.text and "script" not in page.tags
    assert set(pd.read_csv(run / "tables/outside.csv")["set"]) == {f"'{name}"}
    assert r"St\_Mary" in (run / "tables/outside_classes.tex").read_text()
