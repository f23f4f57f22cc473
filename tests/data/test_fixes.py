"""Tests --fixes: how a reviewed table is read, what it does to train, and what a run keeps of it."""

import csv
import io
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planning import plan_of, undisturbed
from small_study import assert_same_numbers
from toy_data import write_dataset, write_table
from uneven_data import linear, write_uneven

from sassy_ray import Grid, InputError
from sassy_ray.analysis import captions
from sassy_ray.analysis.pooling import studies_of
from sassy_ray.analysis.side_by_side import side_by_side
from sassy_ray.cli import main as sassy
from sassy_ray.config.options import Options
from sassy_ray.data.fixes import NO_LABEL
from sassy_ray.data.fixes_file import read_fixes_file
from sassy_ray.data.fixing import with_fixes
from sassy_ray.data.preparation import prepare
from sassy_ray.data.spellings import Spellings
from sassy_ray.data.splits import Splitting
from sassy_ray.diagnosis.audit import AUDIT, table_of
from sassy_ray.diagnosis.audit_table import fixes_csv
from sassy_ray.diagnosis.finished import FinishedSweep
from sassy_ray.runs.diagnoses import write_diagnoses
from sassy_ray.sweep.opening import open_request

GRID = Grid([linear], ["none"], [0, 1, 2])
WRONG = ["0000.png", "0001.png", "0030.png"]  # whose labels the table below has swapped
HEADER = "image,label,suggested,decision,complication,fold\n"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Two classes that are easy to tell apart. Each has 20 images in train, then 5 in val and 5 in test."""
    sizes = {(0, 0): (20, 5, 5), (1, 0): (20, 5, 5)}
    file = write_uneven(tmp_path_factory.mktemp("fixes") / "data", sizes, class_gap=100, blur=4)
    rows = pd.read_csv(file)
    swapped = rows.label.map({"class0": "class1", "class1": "class0"})
    return write_table(file, rows.assign(label=swapped.where(rows.filename.isin(WRONG), rows.label)))


@pytest.fixture(scope="module")
def data(table):
    return prepare(table, [8])


@pytest.fixture(scope="module")
def folded(table):
    return prepare(table, [8], splitting=Splitting(folds=3))


def options(table, out, **more):
    return {"data": table, "out": out, "epochs": 8, "lr": 0.1, **more}


def audited(grid, **keywords):
    """Train a run, store its routine audits as a sweep does, and return their table."""
    undisturbed(grid, **keywords)
    request, run = open_request(grid, Options(**keywords))
    sweep = FinishedSweep(run.storage, run.manifest, request.rows, request.conditions, run.manifest.trials)
    results = [AUDIT.compute(sweep.open(trial)) for trial in AUDIT.routine_trials(sweep, [])]
    write_diagnoses(run.storage, results)
    return pd.read_csv(io.BytesIO(table_of(run.manifest, results)), dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def first_run(table, tmp_path_factory):
    """A run that was audited with its own labels and with spoiled ones, and its table."""
    out = tmp_path_factory.mktemp("first")
    return out, audited(Grid([linear], ["mislabel@0.2", "none"], [0, 1, 2]), **options(table, out))


def fixed(dataset, file, text=None):
    if text is not None:
        file.write_text(text)
    return with_fixes(dataset, read_fixes_file(str(file)))


def changes(dataset):
    """Return the new label of each training image that is not as the data has it."""
    train = dataset.split("train")
    labels = dataset.fixed_train_labels()
    is_changed = labels != train.labels
    return dict(zip(train.names[is_changed].tolist(), labels[is_changed].tolist(), strict=True))


def test_an_unedited_table_mends_the_real_labels_and_ignores_the_spoiled(first_run, data, tmp_path):
    _, rows = first_run
    assert rows.complication.tolist() == ["none"] * 40 + ["mislabel@0.2"] * 40
    assert rows.suggested[40:].ne("").sum() > len(WRONG)
    dataset = fixed(data, write_table(tmp_path / "fixes.csv", rows))
    assert changes(dataset) == dict(zip(WRONG, [0, 0, 1], strict=True))
    assert "3 training labels changed (3 on the audit's suggestion" in str(dataset.fixes)


def test_a_decision_overrules_the_suggestion(data, tmp_path):
    lines = [
        "0000.png,class1,class0,keep",
        "0001.png,class1,class0,Drop",
        "0002.png,class0,,class1",
        "0003.png,class0,class1,",
        "0004.png,class0,drop,",
        "0005.png,,,CLASS1",
        "0006.png,class0,,",
    ]
    dataset = fixed(data, tmp_path / "fixes.csv", HEADER + "\n".join(lines))
    dropped = dict.fromkeys(["0001.png", "0004.png"], NO_LABEL)
    assert changes(dataset) == dropped | dict.fromkeys(["0002.png", "0003.png", "0005.png"], 1)


@settings(max_examples=12, deadline=None)
@given(st.randoms(use_true_random=False), st.sampled_from(["xlsx", ",", ";", "\t"]))
def test_any_sorted_thinned_and_annotated_copy_has_the_same_effect(first_run, data, random, form):
    run, rows = first_run
    rows = rows.assign(decision=["drop", "keep", *[""] * 78])
    expected = fixed(data, write_table(run / "clean.csv", rows)).fixes.digest

    is_kept = [bool(suggested) or random.random() < 0.5 for suggested in rows.suggested]
    rows = rows[is_kept].drop(columns=random.choice(["score", "model", "caption"])).assign(Notes="seen, ok")
    rows = rows.sample(frac=1, random_state=random.randrange(99))[random.sample(list(rows), rows.shape[1])]
    rows = pd.concat([rows, rows[:2]]).rename(columns=str.title)
    if form == "xlsx":
        file = run / "saved.xlsx"
        rows.to_excel(file, index=False)
    else:
        file = write_table(run / "saved.csv", rows, sep=form, encoding="utf-8-sig", lineterminator="\r\n")
    assert fixed(data, file).fixes.digest == expected


@pytest.mark.parametrize(
    ("names", "cell", "found"),
    [
        (["=a.png", "b.png"], "'=a.png", [0]),
        (["-1", "+1"], "1", [1]),
        (["-1", "+1"], "'-1", [0]),
        (["007", "8"], "7", [0]),
        (["0", "0.50"], "0,5", [1]),
        (["0", "1"], "1.0", [1]),
        (["false", "true"], "TRUE", [1]),
        (["cat", "Cat"], "Cat", [1]),
        (["cat", "Cat"], "CAT", [0, 1]),
        (["e\u0301.png"], "\xe9.png", [0]),
        (["1", "2"], "12", []),
    ],
)
def test_a_name_is_found_as_a_spreadsheet_saves_it(names, cell, found):
    assert Spellings(names).find(cell) == found


def test_a_class_named_drop_is_a_class(table, tmp_path):
    rows = pd.read_csv(table).replace({"class0": "keep", "class1": "drop"})
    dataset = prepare(write_table(shutil.copytree(table.parent, tmp_path / "data") / table.name, rows), [8])
    text = HEADER + "0002.png,keep,drop,\n0003.png,keep,,drop image\n0031.png,drop,keep,keep image"
    assert changes(fixed(dataset, tmp_path / "fixes.csv", text)) == {"0002.png": 0, "0003.png": NO_LABEL}


EMPTIED = "\n".join(f"{number:04}.png,,,drop" for number in [0, 1, *range(31, 50)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "9999.png,class0,,", r"an image that .* lacks: row 2 \(9999.png\)"),
        (HEADER + ",class0,class1,", "no image: row 2"),
        (HEADER + "0002.png,class0,,bird", r"unknown class under decision: row 2 \(bird\)"),
        (HEADER + "0002.png,class0,bird,", "unknown class under suggested"),
        (HEADER + "0020.png,class0,,drop", "in val or test"),
        (HEADER + "0025.png,class0,,", "in val or test"),
        (HEADER + "0002.png,class1,,", "another label than"),
        (HEADER + "0002.png,nevus,melanoma,", "another label than"),
        (HEADER + "0002.png,,class1,", "another label than"),
        (HEADER + "0002.png,,,keep\n0002.png,,,drop", "2 rows with decisions that contradict"),
        (HEADER + "0002.png,class0,,\n0002.png,class0,class1,", "suggestions that contradict"),
        (HEADER + "0002.png,class1,class0,,mislabel", "has only audits of labels that"),
        (HEADER + "0002.png,class0,,,none\n0003.png,class1,,drop,mislabel", "decision under a complication"),
        (HEADER + "0002.png,class0,,,none,1", "a fold that this run does not have"),
        (HEADER + EMPTIED, "no training image of the class class1"),
        ("image,split\n0002.png,train", "needs the columns image and label"),
        ("", "needs the columns image and label"),
        ("image,label,suggested,Drop\n0002.png,class0,,yes", "a column drop, which would have no effect"),
        ("image,label,decision,decision\n0002.png,class0,,drop", "two columns named decision"),
        ("image,label,suggested,score\n0002.png,class0,class1,0.01", "earlier release"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(data, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        fixed(data, tmp_path / "fixes.csv", text)


def test_spoiled_rows_are_refused_once_nothing_marks_them(first_run, data, tmp_path):
    with pytest.raises(InputError, match="another label than"):
        fixed(data, write_table(tmp_path / "fixes.csv", first_run[1].drop(columns="complication")))


def test_a_decision_holds_in_all_folds_and_a_suggestion_in_its_own(folded, tmp_path):
    folds = [folded.fold(number) for number in (1, 2, 3)]
    trains = [set(fold.split("train").names.tolist()) for fold in folds]
    decided, suggested = sorted(trains[0] & trains[1] - set(WRONG))[:2]
    text = f"{HEADER}{decided},class0,,drop,none,1\n{suggested},class0,class1,,none,2.0"
    dataset = fixed(folded, tmp_path / "fixes.csv", text)
    found = [changes(dataset.fold(number)) for number in (1, 2, 3)]
    assert found == [{decided: NO_LABEL}, {decided: NO_LABEL, suggested: 1}, {}]

    with pytest.raises(InputError, match="may have seen the labels that a fold tests on"):
        fixed(folded, tmp_path / "fixes.csv", f"{HEADER}{suggested},class0,class1,")
    with pytest.raises(InputError, match="in val or test"):
        fixed(folded, tmp_path / "fixes.csv", f"{HEADER}{suggested},class0,class1,,none,3")


@pytest.mark.parametrize("fold", ["", "1"])
def test_a_runs_own_list_of_fixes_gives_the_same_fixes(data, folded, tmp_path, fold):
    dataset = folded if fold else data
    train = (dataset.fold(1) if fold else dataset).split("train")
    names = train.names[train.labels == 0][:4]
    rows = {"suggested": ["class1", "class1", "", ""], "decision": ["", "keep", "drop", "class1"]}
    file = write_table(tmp_path / "reviewed.csv", {"image": names, "label": "class0", "fold": fold, **rows})
    first = fixed(dataset, file)
    assert fixed(dataset, tmp_path / "fixes.csv", fixes_csv(first)).fixes.entries == first.fixes.entries


def test_every_fold_is_audited_and_mended(table, folded, tmp_path):
    rows = audited(Grid([linear], ["none"], [0]), **options(table, tmp_path / "run", folds=3))
    assert set(rows.fold) == {"1", "2", "3"}
    assert rows.image.ne(rows.image.shift()).sum() == rows.image.nunique()  # an image's rows are together
    dataset = fixed(folded, write_table(tmp_path / "fixes.csv", rows))
    for fold in map(dataset.fold, (1, 2, 3)):
        assert changes(fold).keys() == set(WRONG) & set(fold.split("train").names)


def test_images_of_one_name_are_told_apart_by_their_sources_split(tmp_path):
    folder = write_dataset(tmp_path / "data", per_class=(4, 4, 4), classes=2, size=(8, 8), scenes=False)
    plain = prepare(folder, [8])
    name = str(plain.split("train").names[0])
    text = f"image,label,decision\n{name},,drop"
    assert changes(fixed(plain, tmp_path / "fixes.csv", text)) == {name: NO_LABEL}

    pooled = prepare(folder, [8], splitting=Splitting(folds=4))
    with pytest.raises(InputError, match="several training images"):
        fixed(pooled, tmp_path / "fixes.csv", text)
    rows = audited(Grid([linear], ["none"], [0]), **options(folder, tmp_path / "run", folds=4, preset="own"))
    rows.loc[0, "decision"] = "drop"
    entries = fixed(pooled, write_table(tmp_path / "fixes.csv", rows)).fixes.entries
    dropped = {(fix.image, fix.source_split) for fix in entries if fix.new_label == NO_LABEL}
    assert dropped == {(rows.image[0], rows.source_split[0])}


def test_fixes_change_train_alone_and_keep_made_splits_and_the_cache(table, tmp_path):
    folder = shutil.copytree(table.parent, tmp_path / "data")
    unsplit = write_table(folder / table.name, pd.read_csv(table).drop(columns="split"))
    grid = Grid([linear], ["none", "blur", "shortcut"], [0])
    before = plan_of(grid, **options(unsplit, tmp_path / "before"))
    train = before.spec.chosen("train")
    decisions = ["drop", f"class{1 - train.labels[1]}"]
    file = write_table(tmp_path / "fixes.csv", {"image": train.names[:2], "label": "", "decision": decisions})
    content = file.read_bytes(), unsplit.read_bytes()
    after = plan_of(grid, **options(unsplit, tmp_path / "after", fixes=file))

    assert (file.read_bytes(), unsplit.read_bytes()) == content
    assert after.spec.dataset.files(8) == before.spec.dataset.files(8)
    assert after.spec.chosen("train").names.tolist() == train.names[1:].tolist()
    assert after.spec.chosen("train").labels.tolist() == [1 - train.labels[1], *train.labels[2:]]
    for trial, spec in after.specs.items():
        for split in "val", "test":
            assert np.array_equal(spec.chosen(split).names, before.specs[trial].chosen(split).names)
            assert np.array_equal(spec.chosen(split).labels, before.specs[trial].chosen(split).labels)
            assert spec.edits_key(split) == before.specs[trial].edits_key(split)
        # A planted mark follows the label, so its cached features must not be shared.
        is_shared = spec.edits_key("train") == before.specs[trial].edits_key("train")
        assert is_shared == (trial.complication == "blur") or not spec.chosen("train").edits


@pytest.fixture(scope="module")
def fixed_run(first_run, table, tmp_path_factory):
    """A run with the audit's suggestions, a dropped image and a kept label. Also its fixes and its table."""
    folder = tmp_path_factory.mktemp("fixed")
    rows = first_run[1].copy()
    rows.loc[[0, 39], "decision"] = ["keep", "drop"]
    file = write_table(folder / "reviewed.csv", rows)
    return folder / "run", file, audited(GRID, **options(table, folder / "run", fixes=file))


def test_a_run_keeps_its_fixes_without_the_file(fixed_run, table, tmp_path):
    whole, file, _ = fixed_run
    copy = shutil.copy(file, tmp_path)
    keywords = options(table, tmp_path / "run")
    undisturbed(Grid([linear], ["none"], [0]), **keywords, fixes=copy)
    shutil.move(copy, tmp_path / "renamed.csv")
    for again in {}, {"fixes": copy}, {"fixes": tmp_path / "renamed.csv"}:
        plan = plan_of(GRID, **keywords, **again)
        assert len(plan.spec.chosen("train")) == 39
    undisturbed(GRID, **keywords)
    assert_same_numbers(tmp_path / "run", whole)

    with pytest.raises(InputError, match="there is no file"):
        plan_of(GRID, **keywords, fixes=tmp_path / "mistyped.csv")


def test_other_fixes_are_never_mixed_into_a_run(first_run, fixed_run, table, tmp_path):
    unedited = write_table(tmp_path / "reviewed.csv", first_run[1])
    for run in first_run[0], fixed_run[0]:
        with pytest.raises(InputError, match=r"(?s)--fixes: .* -> reviewed.csv.*Choose another --out"):
            plan_of(GRID, **options(table, run, fixes=unedited))


def test_a_fixed_runs_table_carries_its_fixes_into_the_next_round(fixed_run, data, tmp_path):
    _, file, rows = fixed_run
    assert len(rows) == 40
    assert changes(fixed(data, write_table(tmp_path / "next.csv", rows))) == changes(fixed(data, file))


def test_a_report_states_the_fixes_and_gives_the_change(first_run, fixed_run):
    before, after = studies_of([first_run[0], fixed_run[0]])
    assert "Fixes" not in captions.provenance(before)
    assert "reviewed.csv, with 2 training labels changed" in captions.provenance(after)
    assert "1 training image dropped" in captions.provenance(after)
    compared = side_by_side({"Study 1": before, "Study 2": after})
    assert "differ only in their fixes" in compared.caption
    (record,) = [record for record in compared.records if record["change"] is not None]
    assert record["low"] <= record["change"] <= record["high"]


def test_the_audit_says_how_to_use_its_table_and_replaces_no_review(first_run, tmp_path, capsys):
    run = str(first_run[0])
    assert sassy(["audit", run]) == 0
    assert "--fixes reviewed.csv" in capsys.readouterr().err
    assert sassy(["audit", run, "--complication", "mislabel@0.2"]) == 0
    assert "only an audit of the data's own labels" in capsys.readouterr().err

    file = tmp_path / "review.csv"
    assert sassy(["audit", run, "--out", str(file)]) == 0
    assert [row["image"] for row in csv.DictReader(io.StringIO(file.read_text()))] == list(
        first_run[1].image[:40]
    )
    file.write_text("an afternoon's work")
    assert sassy(["audit", run, "--out", str(file)]) == 2
    assert file.read_text() == "an afternoon's work"
