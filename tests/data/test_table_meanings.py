"""Splits, labels and paths in any wording are read as meant, or refused with the option that tells."""

import re
import shlex

import pandas as pd
import pytest
from listed import Listed, expected, twelve_rows, write_files, write_lines
from toy_data import write_table

from sassy_ray import InputError
from sassy_ray.data.columns import UNKNOWN_GROUP, Columns
from sassy_ray.data.local_data import LocalData
from sassy_ray.data.splits import Splitting


@pytest.fixture
def rows(tmp_path):
    return twelve_rows(tmp_path)


def reworded(rows, name, *words):
    """Return the rows with their splits in another column, as these words for train, val and test."""
    column = rows.split.map(dict(zip(("train", "val", "test"), words, strict=True)))
    return rows.drop(columns="split").assign(**{name: column})


def assert_read(path, rows, **options):
    listed = Listed(path, **options)
    assert listed.rows == expected(rows)
    return listed


def assert_read_again(path, listed):
    """Check that the columns that a run stores read the same rows, as they must for it to continue."""
    assert Listed(path, **vars(listed.columns)).rows == listed.rows


@pytest.mark.parametrize(
    "column",
    [
        ("phase", "train", "eval", "test"),
        ("Usage", "Training", "PublicTest", "PrivateTest"),
        ("Use", "Training set", "Validation set", "Hold-out set"),
        ("data set", "TRAIN", "dev", "testing"),
        ("origin", "train_images", "val_images", "eval"),
    ],
)
def test_splits_under_any_name_and_in_any_words(tmp_path, rows, column):
    write_table(tmp_path / "t.csv", reworded(rows, *column).rename(columns={"label": "animal"}))
    assert_read(tmp_path, rows)


@pytest.mark.parametrize(
    ("flags", "others"),
    [
        ({"is_valid": "val"}, "train"),
        ({"isTest": "test"}, "train"),
        ({"is_training_image": "train"}, "test"),
        ({"in_val": "val", "in_test": "test"}, "train"),
        ({"train": "train", "val": "val", "test": "test"}, None),
    ],
)
def test_flags_give_splits(tmp_path, rows, flags, others):
    columns = {name: rows.split.eq(split) for name, split in flags.items()}
    write_table(tmp_path / "t.csv", rows.drop(columns="split").assign(**columns))
    assert_read(tmp_path, rows.assign(split=rows.split.where(rows.split.isin(flags.values()), others)))


@pytest.mark.parametrize(
    "column",
    [
        ("fold", 0, 1, 2),
        ("cv_group", "a", "b", "c"),
        ("phase", 1, 2, 3),
        ("part", "tr", "va", "te"),
        ("conjunto", "entrenamiento", "validación", "prueba"),
        ("cohort", "internal", "tuning", "external test"),
        ("split", 3, 2, 1),
        ("split", "fit", "tune", "report"),
        ("stage", "train", "", "test"),
        ("which", "train", "test1", "test2"),
    ],
)
def test_a_column_that_may_hold_splits_is_refused_until_an_option_tells(tmp_path, rows, column):
    name, _, val, test = column
    write_table(tmp_path / "t.csv", reworded(rows, *column))
    with pytest.raises(InputError, match=f"column {name}.*--split-values .*--split-column none"):
        Listed(tmp_path)
    values = [f"{test}=test", f"{val or 'empty'}=val", "other=train"]
    assert_read(tmp_path, rows, split_column=name, split_values=values)


@pytest.mark.parametrize(
    "column",
    [
        ("phase", "arterial", "venous", "late"),
        ("usage", "Casual", "Formal", "Sports"),
        ("stage", "I", "II", "III"),
        ("stage", 1, 2, 3),
        ("scanner", "GE", "TR-100", "Siemens"),
        ("country", "US", "TR", "DE"),
    ],
)
def test_other_columns_are_named_as_unused(tmp_path, rows, column):
    write_table(tmp_path / "t.csv", reworded(rows, *column))
    assert column[0] in assert_read(tmp_path, rows.assign(split="train")).account


@pytest.mark.parametrize("splitting", [Splitting(folds=2), Splitting(is_continued=True)])
def test_a_column_of_folds_is_no_matter_where_other_splits_are_used(tmp_path, rows, splitting):
    write_table(tmp_path / "t.csv", reworded(rows, "fold", 0, 1, 2))
    assert "Not used (no option names it): fold" in LocalData(tmp_path, Columns(), splitting).account


def test_a_flag_that_most_rows_have_may_mean_a_valid_image(tmp_path, rows):
    write_table(tmp_path / "t.csv", reworded(rows, "is_valid", 1, 0, 1))
    with pytest.raises(InputError, match="column is_valid may hold splits"):
        Listed(tmp_path)


def test_rows_may_be_dropped_by_their_split(tmp_path, rows):
    write_table(tmp_path / "t.csv", rows.replace("val", "extra"))
    listed = assert_read(tmp_path, rows[rows.split != "val"], split_values="extra=dropped")
    assert "Left out 2 rows of t.csv in no split" in listed.notes


LINES = {
    "names": lambda rows: rows.filename.str[7:],
    "no extensions": lambda rows: rows.filename.str[7:-4],
    "from Windows": lambda rows: "C:\\my data\\" + rows.filename.str.replace("/", "\\"),
    "with labels": lambda rows: rows.filename + " 1",
    "under a header": lambda rows: ["filename", *rows.filename],
    "patients": lambda rows: "P" + rows.index.astype(str),
}


@pytest.mark.parametrize(
    ("lines", "form", "encoding"),
    [
        ("names", "{}_list.txt", "utf-8"),
        ("names", "{}.csv", "utf-8-sig"),
        ("no extensions", "ImageSets/Main/{}.txt", "utf-8"),
        ("from Windows", "splits/{}.txt", "utf-16"),
        ("with labels", "{}.txt", "utf-8"),
        ("under a header", "{}_files.csv", "utf-8"),
        ("under a header", "{}.txt", "utf-8"),
        ("patients", "{}_patients.txt", "utf-8"),
    ],
)
def test_lists_give_a_table_its_splits(tmp_path, rows, lines, form, encoding):
    table = write_table(
        tmp_path / "t.csv", rows.drop(columns="split").assign(patient=LINES["patients"](rows))
    )
    for split, some in rows.groupby("split"):
        write_lines(tmp_path / form.format(split), LINES[lines](some), "\r\n", encoding)
    assert_read(table, rows)
    (tmp_path / form.format("train")).unlink()
    assert_read(tmp_path, rows)


def test_lists_under_other_names_are_refused_until_an_option_tells(tmp_path, rows):
    table = write_table(tmp_path / "t.csv", rows.drop(columns="split"))
    write_lines(tmp_path / "learn.txt", rows.filename[:8])
    write_lines(tmp_path / "unseen.txt", rows.filename[8:])
    with pytest.raises(
        InputError, match="--split-values learn=train unseen=test, or pass --split-column none"
    ):
        Listed(tmp_path)
    listed = assert_read(table, rows.replace("val", "train"), split_values=["learn=train", "unseen=test"])
    assert_read_again(table, listed)
    assert "learn.txt" in assert_read(tmp_path, rows.assign(split="train"), split_column="none").account


def test_lists_that_do_not_fit_are_refused(tmp_path, rows):
    write_table(tmp_path / "t.csv", rows.drop(columns="split"))
    write_lines(tmp_path / "test.txt", rows.filename[8:].str.replace("png", "dcm"))
    with pytest.raises(InputError, match=r"test\.txt seems to give splits.*--split-column none"):
        Listed(tmp_path)
    write_lines(tmp_path / "test.txt", rows.filename[8:])
    write_lines(tmp_path / "trainval.txt", rows.filename[:9])
    with pytest.raises(InputError, match=r"1 row with an image that test\.txt shares with another list"):
        Listed(tmp_path)
    write_lines(tmp_path / "trainval.txt", rows.filename[1:8])
    write_lines(tmp_path / "val1.txt", rows.filename[6:8])
    write_lines(tmp_path / "val2.txt", rows.filename[4:6])
    with pytest.raises(InputError, match=r"several lists for val: val1\.txt, val2\.txt.*--table"):
        Listed(tmp_path)
    listed = assert_read(tmp_path, rows[1:], table=["trainval.txt", "val1.txt", "test.txt"])
    assert "Left out 1 row of t.csv in no split: images/p00.png" in listed.notes


@pytest.mark.parametrize(
    "prefix",
    [
        "Set-v1/images/",
        "../input/set/images/",
        "/data/upload/1/",
        "D:\\scans\\",
        "s3://bucket/raw/",
        "upload/",
    ],
)
def test_paths_from_elsewhere(tmp_path, prefix):
    rows = twelve_rows(tmp_path / "sub").assign(path=lambda rows: prefix + rows.filename.str[7:])
    write_table(tmp_path / "t.csv", rows.drop(columns="filename"))
    assert_read(tmp_path, rows)


@pytest.mark.parametrize("prefix", ["", "old/", "/home/old/"])
@pytest.mark.parametrize(("own", "other"), [("cat", "dog"), ("test", "train")])
def test_a_missing_file_is_not_replaced_by_one_of_its_name(tmp_path, prefix, own, other):
    write_files(tmp_path, [f"all/{own}/1.png", f"all/{other}/2.png", f"all/{other}/3.png"])
    names = [f"{prefix}{own}/1.png", f"{prefix}{own}/2.png", f"{prefix}{other}/3.png"]
    table = write_table(tmp_path / "t.csv", {"filename": names, "label": ["a", "a", "b"]})
    with pytest.raises(InputError, match=r"1 row with no such file: row 3.*--skip-incomplete"):
        Listed(table)
    assert set(Listed(table, skip_incomplete=True).rows) == {f"all/{own}/1.png", f"all/{other}/3.png"}


def test_the_images_are_in_the_column_that_names_files(tmp_path, rows):
    urls = {"url": "https://example.org/" + rows.index.astype(str) + ".jpg", "url_alphanum": "httpsx.jpg"}
    write_table(
        tmp_path / "t.csv", rows.drop(columns="filename").assign(md5hash=rows.filename.str[7:-4], **urls)
    )
    assert assert_read(tmp_path, rows).columns.image_column == "md5hash"


def test_the_image_folder_tells_copies_apart(tmp_path, rows):
    write_files(tmp_path, "small/" + rows.filename.str[7:])
    write_table(tmp_path / "t.csv", rows.assign(filename=rows.filename.str[7:]))
    with pytest.raises(InputError, match=r"several files of that name.*--image-folder"):
        Listed(tmp_path)
    assert_read(tmp_path, rows, image_folder="images")
    (tmp_path / "work").mkdir()
    assert_read((tmp_path / "t.csv").rename(tmp_path / "work/t.csv"), rows, image_folder="../images")


@pytest.mark.parametrize("other", ["test_hard", "test_ood_v2", "old_test"])
def test_the_plainest_name_is_the_split_and_the_other_is_named(tmp_path, rows, other):
    for name, some in ("train", rows[:6]), (other, rows[6:8]), ("test", rows[8:]):
        write_table(tmp_path / f"{name}.csv", some.drop(columns="split"))
    assert f"{other}.csv" in assert_read(tmp_path, rows[rows.split != "val"]).account
    assert_read(tmp_path, rows[:8].replace("val", "test"), table=["train.csv", f"{other}.csv"])
    assert_read(tmp_path / "train.csv", rows[:6])


@pytest.mark.parametrize("form", ["{}.csv", "cars_{}/"])
def test_eval_is_val_beside_test(tmp_path, rows, form):
    homes = rows.split.replace("val", "eval").map(form.format)
    if form.endswith("/"):
        rows["filename"] = homes + rows.filename.str[7:]
        write_files(tmp_path / "more", rows.filename)
        write_table(tmp_path / "more/t.csv", rows.drop(columns="split"))
        assert_read(tmp_path / "more/t.csv", rows)
    else:
        for name, some in rows.groupby(homes):
            write_table(tmp_path / name, some.drop(columns="split"))
        assert_read(tmp_path, rows)


@pytest.mark.parametrize("column", [("phase", "train", "eval", "eval"), ("is_train", 1, 0, 0)])
def test_what_train_holds_out_is_val_beside_a_table_for_test(tmp_path, rows, column):
    write_table(tmp_path / "train.csv", reworded(rows, *column)[:8])
    write_table(tmp_path / "test.csv", rows[8:].drop(columns="split"))
    assert_read_again(tmp_path, assert_read(tmp_path, rows))


@pytest.mark.parametrize("name", ["splits.json", "test_list.mat"])
def test_splits_in_a_format_that_is_not_read_are_refused(tmp_path, rows, name):
    write_table(tmp_path / "t.csv", rows.drop(columns="split"))
    write_files(tmp_path, [name])
    with pytest.raises(InputError, match=f"{name} may give the splits"):
        Listed(tmp_path)
    write_table(tmp_path / "splits.csv", rows.drop(columns="label"))
    assert_read(tmp_path, rows)


def test_a_table_that_is_named_takes_no_splits_from_another_version_of_it(tmp_path, rows):
    write_table(tmp_path / "old.csv", rows)
    assert_read(write_table(tmp_path / "new.csv", rows.drop(columns="split")), rows.assign(split="train"))
    write_table(tmp_path / "info.csv", rows.drop(columns="label")[::-1])
    assert_read(tmp_path / "new.csv", rows)


@pytest.mark.parametrize("marks", [(0, 1), (0.0, 1.0), (False, True), ("", 1), ("0E+00", "1.0e+00")])
@pytest.mark.parametrize("classes", [("cat", "Big dog"), ("person", "train")])
def test_a_column_for_each_class(tmp_path, rows, marks, classes):
    rows["label"] = classes * 6
    columns = {name: [marks[label == name] for label in rows.label] for name in classes}
    write_table(tmp_path / "t.csv", rows.drop(columns="label").assign(**columns))
    assert not assert_read(tmp_path, rows).columns.has_subjects


def test_the_classes_may_be_letters(tmp_path, rows):
    rows["label"] = list("AWXY") * 3
    write_table(tmp_path / "t.csv", rows.drop(columns="label").join(pd.get_dummies(rows.label)))
    listed = assert_read(tmp_path, rows)
    assert not listed.columns.has_groups
    assert_read_again(tmp_path, listed)


def test_columns_for_classes_that_are_unclear_are_refused(tmp_path, rows):
    table = rows.drop(columns="label").assign(cat=[1, 0] * 6, dog=[0, 1] * 6)
    write_table(tmp_path / "t.csv", table.assign(age=rows.index))
    with pytest.raises(InputError, match=r"any of cat\+dog, age\. Choose with --label"):
        Listed(tmp_path)
    assert_read(tmp_path, rows, label="cat+dog")
    for cat, fault in ([1] + [1, 1] + [0, 1] * 4 + [0], "several classes"), ([0, 0] + [1, 0] * 5, "no class"):
        write_table(tmp_path / "t.csv", table.assign(cat=cat))
        with pytest.raises(InputError, match=f"1 row with a 1 for {fault}.* one finding.*--label cat"):
            Listed(tmp_path)
        assert Listed(tmp_path, label="cat").listing.class_names == ["0", "1"]


@pytest.mark.parametrize("form", ["{}|{}", "{}; {}", "{},{}", "{} {}", "['{}', '{}']"])
def test_several_findings_in_a_cell_are_refused_with_a_remedy_that_works(tmp_path, rows, form):
    alone = "['{}']" if "[" in form else "{}"
    cells = [form.format("Mass", "Edema"), alone.format("Mass"), alone.format("Edema")] * 4
    write_table(tmp_path / "t.csv", rows.assign(label=cells))
    with pytest.raises(InputError, match="lists several findings") as refusal:
        Listed(tmp_path)
    (finding,) = shlex.split(re.search(r"--finding (.*?)\. ", str(refusal.value))[1])
    assert_read(tmp_path, rows.assign(label=["Mass", "Mass", "no Mass"] * 4), finding=finding)
    assert_read(tmp_path, rows.assign(label=cells), cells="text")


@pytest.mark.parametrize(
    "classes", [("fox", "red fox", "red deer"), ("tench, Tinca", "a, b", "c"), ("1", "5", "1,5")]
)
def test_a_class_may_have_several_words(tmp_path, rows, classes):
    rows["label"] = classes * 4
    write_table(tmp_path / "t.csv", rows)
    assert_read(tmp_path, rows)


@pytest.mark.parametrize(("column", "slip"), [("label", "Cat"), ("place", "cat.")])
def test_values_that_differ_only_in_case_are_refused(tmp_path, rows, column, slip):
    rows["place"] = "cat"
    write_table(tmp_path / "t.csv", rows.assign(**{column: rows[column].mask(rows.index == 0, slip)}))
    with pytest.raises(InputError, match="differ only in case"):
        Listed(tmp_path)
    assert assert_read(tmp_path, rows, cells="loose").listing.group_values == ["place cat"]
    apart = Listed(tmp_path, cells="text").listing
    assert len(apart.class_names) + len(apart.group_values) == 4


def test_a_labelled_table_beside_train_may_be_the_test_split(tmp_path, rows):
    write_table(tmp_path / "train.csv", rows[:6].drop(columns="split"))
    write_table(tmp_path / "unseen.csv", rows[8:].drop(columns="split"))
    with pytest.raises(InputError, match="pass --split-values unseen=test"):
        Listed(tmp_path)
    assert_read(tmp_path, rows[rows.split != "val"], split_values="unseen=test")
    assert_read(tmp_path, rows[:6], split_column="none")


def test_a_test_split_without_labels_is_left_out(tmp_path, rows):
    write_table(tmp_path / "t.csv", rows.assign(label=rows.label.mask(rows.split == "test", "")))
    assert "4 rows of t.csv in a split that has no labels" in assert_read(tmp_path, rows[:8]).notes


@pytest.mark.parametrize("is_one_table", [True, False])
def test_groups_may_be_known_for_val_and_test_only(tmp_path, rows, is_one_table):
    rows["place"] = [""] * 6 + ["in", "out", "in", "in", "out", "out"]
    if is_one_table:
        write_table(tmp_path / "t.csv", rows)
    else:
        for split, some in rows.groupby("split"):
            write_table(
                tmp_path / f"{split}.csv", some.drop(columns=["split"] + ["place"] * (split == "train"))
            )
    listing = assert_read(tmp_path, rows).listing
    assert listing.group_values == ["place in", "place out", UNKNOWN_GROUP]
    assert [image.group for image in listing] == [2] * 6 + [0, 1, 0, 0, 1, 1]


@pytest.mark.parametrize("name", ["metadata.jsonl", "metadata.xlsx"])
def test_a_table_without_labels_adds_to_class_folders(tmp_path, rows, name):
    rows["filename"] = rows.label + rows.filename.str[6:]
    write_files(tmp_path / "pets", rows.filename)
    table = rows.drop(columns="label").assign(group=["a", "a", "b"] * 4)
    if name.endswith("xlsx"):
        table.to_excel(tmp_path / "pets" / name, index=False)
    else:
        table.to_json(tmp_path / "pets" / name, orient="records", lines=True)
    assert assert_read(tmp_path / "pets", rows).listing.group_values == ["group a", "group b"]
