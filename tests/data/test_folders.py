"""Folders as people have them: what is read, what is named as left out, and what is refused."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from toy_data import write_table, write_tree, write_zip

from sassy_ray import InputError
from sassy_ray.data.columns import Columns
from sassy_ray.data.preparation import identify, prepare
from sassy_ray.data.splits import Splitting
from sassy_ray.runs.lease import Lease
from sassy_ray.runs.storage import Storage

FIXTURES = Path(__file__).parents[1] / "fixtures"
BY_FOLDERS = Columns(label="folder1")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def account(dataset):
    return "\n".join(dataset.account)


def table_of(folder, pattern="*/*.png", **columns):
    """Return a row for each image. Each keyword is a function from its number and its path to a cell."""
    paths = sorted(file.relative_to(folder) for file in folder.glob(pattern))
    return [
        {"filename": str(path)} | {name: cell(number, path) for name, cell in columns.items()}
        for number, path in enumerate(paths)
    ]


@pytest.mark.parametrize(
    "names",
    [
        "training_set,,test_set",
        "seg_train/seg_train,,seg_test/seg_test",
        "train_images,valid_images,test_images",
        "train,val,test_set",
        "train,val,eval",
        "train,eval,test",
        "Training Data,dev-set,Hold-out",
        "TrainSet,valset,",
        "1_train,2_validation,3_test",
        "train2017,val2017,",
        "cars_train,,cars_test",
        "Final_Training/Images,,Final_Test/Images",
        "trainval,,test",
    ],
)
def test_split_folders_under_any_name(data, names):
    folders = dict(zip(("train", "val", "test"), names.split(","), strict=True))
    sizes = {"train": 5, "val": 3, "test": 2}
    for split, folder in folders.items():
        if folder:
            write_tree(data, f"{folder}/{{dog,horse}}/#.png", each=sizes[split])
    dataset = identify(data)
    assert dataset.class_names == ["dog", "horse"] and "Left out" not in account(dataset)
    assert dataset.source_counts == {split: 2 * sizes[split] for split in sizes if folders[split]}


@pytest.mark.parametrize(
    "classes",
    [
        "car,plane,train",
        "bullet_train,freight_train,test_tube",
        "control,test1,test2",
        "invalid,valid",
        "mask,no_mask",
    ],
)
def test_classes_that_sound_like_something_else(data, classes):
    assert identify(write_tree(data, f"{{{classes}}}/#.png")).class_names == classes.split(",")


@pytest.mark.parametrize("unlabelled", ["test", "test/test", "test/unknown", "test_images", "test/images"])
def test_a_split_without_labels_is_left_out_by_name(data, unlabelled):
    dataset = identify(write_tree(data, "train/{cat,dog}/#.png", f"{unlabelled}/#.png"))
    assert dataset.source_counts == {"train": 8} and dataset.counts["test"] == 2
    assert dataset.account == [f"Left out (images with no labels): {unlabelled.split('/')[0]}/"]


def test_a_test_split_of_one_class_is_kept(data):
    dataset = identify(write_tree(data, "train/{cat,dog}/#.png", "test/dog/#.png"))
    assert dataset.source_counts == {"train": 8, "test": 4}


def test_all_that_is_not_read_is_named(data):
    write_tree(data, "{train,val,test}/{cat,dog}/#.png", each=6)
    clean = identify(data)
    write_tree(
        data, "README.md", "train/cover.png", "val/cat/notes.txt", "test_hard/{cat,dog}/#.png", ".git/x"
    )
    shutil.copy(data / "train/cat/000.png", data / "train/cat/000_mask.png")
    os.mkfifo(data / "train/cat/p.png")
    os.mkfifo(data / "labels.csv")
    dataset = identify(data)
    assert dataset.digest == clean.digest
    assert sorted(dataset.account) == [
        "Left out (hidden, or the system's): .git/",
        "Left out (images outside the splits and class folders): test_hard/",
        "Left out (images with no labels): train/cover.png",
        "Left out (masks): train/cat/000_mask.png",
        "Left out (not a regular file): labels.csv, train/cat/p.png",
        "Left out (not images): README.md, val/cat/notes.txt",
    ]


def test_the_account_is_brief_and_never_stale(data):
    write_tree(data, "{cat,dog}/#.png")
    assert prepare(data, []).account == []
    write_tree(data, "cat/#.xml", each=50)
    assert prepare(data, []).account == [
        "Left out (not images): cat/000.xml, cat/001.xml, cat/002.xml and 47 more"
    ]


def test_images_that_a_table_does_not_list_are_named(data):
    write_tree(data, "images/#.png", "more/#.png", each=10)
    write_table(data / "rows.csv", table_of(data, "images/*", label=lambda number, _: number % 2)[:-1])
    said = account(identify(data))
    assert "Read rows.csv." in said and "Left out (images that no table lists): more/, images/009.png" in said


# Two readings


@pytest.mark.parametrize(
    "pattern",
    [
        "{art,photo}/images/{cat,dog,train}/#.png",
        "all/{art,photo}/{cat,dog,train}/#.png",
        "{train,test}/{art,photo}/{cat,dog,train}/#.png",
        "{art,photo}/{train,test}/{cat,dog,train}/#.png",
    ],
)
def test_domains_of_classes(data, pattern):
    write_tree(data, pattern)
    with pytest.raises(InputError, match="--label folder2 --group folder1"):
        identify(data)
    dataset = prepare(data, [], Columns(label="folder2", group=["folder1"]))
    assert (dataset.class_names, dataset.group_values) == (["cat", "dog", "train"], ["art", "photo"])
    assert dataset.source_counts == ({"train": 24, "test": 24} if "test" in pattern else {"train": 24})
    test = dataset.split("test")
    for name, label, group in zip(test.names, test.labels, test.attributes, strict=True):
        assert f"/{dataset.class_names[label]}/0" in name and f"{dataset.group_values[group]}/" in name
    assert identify(write_zip(data), dataset.columns).digest == dataset.digest
    assert identify(data, BY_FOLDERS).class_names == ["art", "photo"]


def test_splits_within_classes(data):
    write_tree(data, "{cat,dog}/{train,test}/#.png")
    with pytest.raises(InputError, match="If they are the classes, pass --label folder1"):
        identify(data)
    dataset = identify(data, BY_FOLDERS)
    assert dataset.class_names == ["cat", "dog"] and dataset.source_counts == {"train": 8, "test": 8}


def test_subjects_within_classes(data):
    write_tree(data, "ill/p{1,2,3,4}/#.png", "well/p{5,6,7,8}/#.png", each=2)
    with pytest.raises(InputError, match="pass --label folder1 --subject folder2"):
        identify(data)
    dataset = prepare(data, [], Columns(label="folder1", subject=["folder2"]))
    subjects = [set(dataset.split(split).subjects) for split in ("train", "val", "test")]
    assert sum(map(len, subjects)) == dataset.subject_count == 8
    assert "folder2 (p1, p2, p3 and 5 more)" in account(identify(data, BY_FOLDERS))


@pytest.mark.parametrize("other", ["unseen/{cat,dog}", "test_augmented/{cat,dog}", "more/later/dog"])
def test_a_folder_that_could_be_the_missing_split(data, other):
    write_tree(data, "{train,val}/{cat,dog}/#.png", f"{other}/#.png")
    name = other.split("/")[0]
    with pytest.raises(InputError, match=f"{name} has folders of images.*pass --label folder1"):
        identify(data)
    dataset = identify(data, BY_FOLDERS)
    assert dataset.source_counts == {"train": 8, "val": 8} and f"{name}/" in account(dataset)


@pytest.mark.parametrize(("top", "other"), [("", "augmented"), ("", "old/v1"), ("train/", "val")])
def test_a_folder_that_repeats_the_classes_is_no_class(data, top, other):
    write_tree(data, f"{top}{{cat,dog}}/#.png", f"{top}{other}/{{cat,dog}}/#.png", each=3)
    with pytest.raises(InputError, match=r"holds cat, dog, like the class folders.*pass --label folder1"):
        identify(data)
    assert identify(data, BY_FOLDERS).classes == 3


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("name", ["splits.yaml", "test.yml", "dataset.json"])
def test_a_file_that_could_give_the_splits(data, name, has_table):
    write_tree(data, "{cat,dog}/#.png", "test notes.md", "test_config.yaml")
    (data / "test.py").write_text("show('cat/001.png')")
    if has_table:
        write_table(data / "labels.csv", table_of(data, label=lambda _, path: path.parent.name))
    clean = identify(data)
    (data / name).write_text('{"test": ["cat/001.png", "dog/005.png"]}')
    with pytest.raises(InputError, match=f"{name} may give the splits.*pass --label folder1"):
        identify(data)
    assert identify(data, BY_FOLDERS).counts == clean.counts
    assert len(identify(data, splitting=Splitting(folds=2)).fold_counts) == 2


@pytest.mark.parametrize(("name", "is_read"), [("test.csv", True), ("test_predicted.csv", False)])
def test_class_folders_for_train_and_a_table_for_test(data, name, is_read):
    write_tree(data, "train/{cat,dog}/#.png", "test/#.png")
    write_table(data / name, table_of(data, "test/*", label=lambda number, _: ("cat", "dog")[number % 2]))
    if is_read:
        assert identify(data).source_counts == {"train": 8, "test": 4}
    else:
        with pytest.raises(InputError, match="no table lists the train images"):
            identify(data)


def test_a_guessed_column_does_not_merge_class_folders(data):
    write_tree(data, "{covid,healthy,pneumonia}/#.png", each=3)
    origins = table_of(data, origin=lambda _, path: "new" if path.parent.name == "covid" else "old")
    write_table(data / "metadata.csv", origins)
    with pytest.raises(InputError, match="has other classes in its column origin"):
        identify(data)
    write_table(data / "metadata.csv", table_of(data, scanner=lambda number, _: number % 2))
    assert identify(data).class_names == ["covid", "healthy", "pneumonia"]


@pytest.mark.parametrize(
    ("name", "column", "rows"),
    [
        ("to_review.csv", "reason", slice(0, 24, 2)),
        ("to_review.csv", "reason", slice(0, 24)),
        ("mistakes.csv", "label", slice(0, 12)),
        ("labels.csv", "label", slice(0, 10)),
    ],
)
def test_a_stray_table_beside_class_folders(data, name, column, rows):
    write_tree(data, "{cat,dog}/#.png", each=12)
    clean = identify(data)
    write_table(data / name, table_of(data, **{column: lambda number, _: "xy"[number // 2 % 2]})[rows])
    with pytest.raises(InputError, match=f"{name}.*Pass --label folder1 .* or --label {column}"):
        identify(data)
    by_folders = identify(data, BY_FOLDERS)
    assert by_folders.test_digest == clean.test_digest and name in account(by_folders)
    assert identify(data, Columns(label=column)).class_names == ["x", "y"]
    assert identify(data / name).class_names == ["x", "y"]


def test_a_table_that_lacks_the_test_folder(data):
    write_tree(data, "train/{cat,dog}/{a,b,c}#.png", "test/{cat,dog}/#.png")
    write_table(data / "metadata.csv", table_of(data, "train/*/*", label=lambda _, path: path.parent.name))
    with pytest.raises(InputError, match="lists 24 of the 32 images"):
        identify(data)


def test_a_table_of_predictions_is_not_taken_for_the_labels(data):
    write_tree(data, "{cat,dog}/#.png")
    write_table(data / "predicted.csv", table_of(data, label=lambda number, _: ("cat", "dog")[number % 2]))
    with pytest.raises(InputError, match="has other classes in its column label"):
        identify(data)


@pytest.mark.parametrize("table", ["north/lesions.csv", "notes/old/lesions.tsv"])
def test_folders_are_no_classes_while_a_table_among_them_is_unread(data, table):
    write_tree(data, "{north,south}/images/scan#.png", table)
    assert table.split("/")[0] in account(identify(data))
    (data / table).write_text("image_id,dx\nscan000,nv\nscan001,mel\n")
    with pytest.raises(InputError, match=f"{table} may give the images' labels"):
        identify(data)


@pytest.mark.parametrize("pattern", ["{cat,dog}/#.png", "{train,val,test}/{cat,dog}/#.png"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_metadata_beside_class_folders_gives_the_groups(data, pattern, suffix):
    write_tree(data, pattern, each=8)
    rows = table_of(
        data, "**/*.png", label=lambda _, path: path.parent.name, place=lambda number, _: number % 2
    )
    if suffix == "csv":
        write_table(data / "metadata.csv", rows)
    else:
        (data / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = identify(data)
    assert dataset.class_names == ["cat", "dog"] and dataset.group_values == ["place 0", "place 1"]


def test_a_run_that_began_on_the_outer_folders_keeps_them(data):
    write_tree(data, "{cat,dog}/{indoors,outdoors}/#.png")
    write_table(data / "to_review.csv", table_of(data, "*/*/*", reason=lambda number, _: number % 2)[:8])
    dataset = identify(data, splitting=Splitting(keeps_folders=True))
    assert dataset.class_names == ["cat", "dog"] and dataset.columns is None
    write_table(data / "to_review.csv", table_of(data, "*/*/*", label=lambda _, path: path.parts[0]))
    assert identify(data, splitting=Splitting(keeps_folders=True)).digest == dataset.digest


# Our own output


def a_run(folder):
    shutil.copytree(FIXTURES / "format1/run", folder)
    write_tree(folder, "figure5.png")


def a_run_without_its_manifest(folder):
    a_run(folder)
    (folder / "manifest.json").unlink()


def a_run_just_begun(folder):
    lease = Lease(Storage(folder))
    lease.storage.write(lease.file, b"{}")


def a_report(folder):
    write_tree(folder, "report.html", "{ranking,figure5}.png", "tables/{table3.md,splits.csv}")


def pictures(folder):
    write_tree(folder, "why.png", "replaced/0123456789ab/why.png")
    (folder / ".sassy-pictures.json").write_text('{"why.png": []}')


def a_cache(folder):
    write_tree(folder, "datasets-2/a/rows.npy", "scenes/train/#.png")


@pytest.mark.parametrize("where", ["runs/own", "pets/out", "pets/cat/out"])
@pytest.mark.parametrize(
    "write", [a_run, a_run_without_its_manifest, a_run_just_begun, a_report, pictures, a_cache]
)
def test_our_own_output_is_never_data(data, write, where):
    clean = identify(write_tree(data, "pets/{cat,dog}/#.png", each=3))
    write(data / where)
    for source in (data, write_zip(data)):
        dataset = identify(source)
        assert dataset.digest == clean.digest
        named = f"Left out (a run, a report or the cache): {where.removesuffix('/own')}/"
        assert account(dataset).replace("data/", "") == named


def test_a_report_among_the_images_and_the_cache_beside_them(data, monkeypatch):
    clean = identify(write_tree(data, "{cat,dog}/#.png"))
    a_report(data / "cat")
    monkeypatch.setenv("SASSY_CACHE_DIR", str(write_tree(data / "store", "scenes/#.png")))
    assert prepare(data, [4]).digest == prepare(data, [4]).digest == clean.digest


def test_a_run_is_refused_as_data_and_another_manifest_is_not(data, tmp_path):
    a_run(tmp_path / "run")
    with pytest.raises(InputError, match="is a run, and no dataset"):
        identify(tmp_path / "run")
    write_tree(data, "{cat,dog}/#.png")
    (data / "cat/manifest.json").write_text('{"format": 1, "files": []}')
    assert identify(data).class_names == ["cat", "dog"]


DRY_RUN = """
import sys
from sassy_ray.cli import main
from sassy_ray.models import timm_hub

def stop(name):
    sys.exit(7 if "torch" not in sys.modules else 1)

timm_hub.card = stop
main(["sweep", "--data", ".", "--dry-run"])
"""


def test_a_dry_run_prints_the_data_before_it_looks_up_a_model(data, empty_cache):
    write_tree(data, "{training_set,test_set}/{dog,horse}/#.png", "README.md")
    done = subprocess.run([sys.executable, "-c", DRY_RUN], cwd=data, capture_output=True, text=True)
    said = " ".join(done.stderr.split())
    assert done.returncode == 7 and not empty_cache.exists(), said
    assert "16 images, 2 classes from folders. class train val test dog 3 1 4 horse 3 1 4" in said
    assert "Read training_set/ as train, test_set/ as test. Left out (not images): README.md" in said
