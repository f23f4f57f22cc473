"""Datasets that are laid out in folders: what is read, what is refused, and what the cache keeps."""

import json
import os
import pickle
import resource
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from listed import is_remembered
from PIL import Image
from toy_data import write_dataset, write_zip

from sassy_ray.clevr.scenes.objects import scene_table
from sassy_ray.clevr.scenes.rules import confounder_flag
from sassy_ray.common.cache import require_room
from sassy_ray.common.errors import InputError
from sassy_ray.data import caching, files
from sassy_ray.data.image_store import FOLDER
from sassy_ray.data.images import load_images
from sassy_ray.data.layout import SPLITS
from sassy_ray.data.preparation import prepare
from sassy_ray.data.reader import read_split

FIRST = "CLEVR_Hans_classid_0_000000.png"
LAST = "CLEVR_Hans_classid_2_000000.png"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("original") / "toy", per_class=(2, 1, 1), size=(12, 8))


@pytest.fixture
def toy(original, tmp_path, empty_cache):
    return shutil.copytree(original, tmp_path / "toy")


def merged(folder, split="train"):
    return folder / split / f"CLEVR_HANS_scenes_{split}.json"


def scenes_of(folder, split="train"):
    scenes = json.loads(merged(folder, split).read_text())["scenes"]
    return sorted(scenes, key=lambda scene: scene["image_filename"])


def edit_scenes(folder, edit, split="train"):
    scenes = scenes_of(folder, split)
    edit(scenes)
    merged(folder, split).write_text(json.dumps({"scenes": scenes}))


def remove(folder, *patterns):
    for pattern in patterns:
        for file in list(folder.glob(pattern)):
            file.unlink()


def move_images(folder, target, pattern="*/images/*.png"):
    """Move each image to `target(label, index)`, relative to its images folder."""
    for file in list(folder.glob(pattern)):
        label, index = map(int, file.stem.split("_")[-2:])
        os.renames(file, file.parent / target(label, index).replace("*", file.name))


def cache_files(cache):
    return sorted(path.name for path in cache.rglob("*") if path.is_file() and path.name != ".lock")


def test_rows_and_pixels(toy):
    dataset = prepare(toy, [8, 5])
    assert (dataset.name, dataset.classes, dataset.rendered) == ("toy", 3, False)
    assert dataset.counts == {"train": 6, "val": 3, "test": 3} and dataset.archive_sha256 is None
    for split in SPLITS:
        scenes = scenes_of(toy, split)
        rows = dataset.split(split)
        assert rows.names.tolist() == [scene["image_filename"] for scene in scenes]
        assert rows.labels.tolist() == [scene["class_id"] for scene in scenes]
        assert np.array_equal(rows.tables, [scene_table(scene) for scene in scenes])
        assert (rows.labels.dtype, rows.tables.dtype, rows.confounder_holds.dtype) == ("i8", "f4", "i1")
        for size in (8, 5):
            images = dataset.images(split, size)
            assert images.shape == (len(scenes), size, size, 3) and images.dtype == np.uint8
            assert np.array_equal(images, load_images([toy / split / "images" / n for n in rows.names], size))
    assert dataset.split("train").confounder_holds.tolist() == [1, 1, 1, 1, -1, -1]


@pytest.mark.parametrize("which", [2, -1, slice(1, 4), np.array([5, 0, 0]), np.arange(6) % 2 == 0])
def test_images_are_indexed_like_an_array(toy, which):
    images = prepare(toy, [4]).images("train", 4)
    assert np.array_equal(images[which], np.stack(list(images))[which])


def test_the_cached_images_cannot_be_written_to(toy):
    images = prepare(toy, [4]).images("train", 4)
    with pytest.raises(ValueError, match="read-only"):
        images[0][:] = 0


def test_the_real_sample(reference, empty_cache):
    dataset = prepare(reference / "clevr-hans3-sample", [128])
    expected = np.load(reference / "slot-attention/expected.npz")
    test = dataset.split("test")
    rows = [test.names.tolist().index(name) for name in expected["names"]]
    assert np.array_equal(dataset.images("test", 128)[rows], expected["images"])
    assert all(np.bincount(dataset.split(split).labels).tolist() == [20] * 3 for split in SPLITS)
    assert test.tables[..., 0].sum() == 358 and dataset.split("train").tables is None
    flags = [confounder_flag(scene, False) for scene in scenes_of(reference / "clevr-hans3-sample", "test")]
    assert test.confounder_holds.tolist() == [-1 if flag is None else flag for flag in flags]


@pytest.mark.parametrize("other", ["test", "Training"])
def test_another_splits_scenes_file_is_refused(toy, other):
    shutil.copy(merged(toy, "test"), toy / "val" / f"CLEVR_HANS_scenes_{other}.json")
    with pytest.raises(InputError, match=f"scenes_{other}.json is named for the t.* split but lies in val"):
        prepare(toy, [])


def test_flags_of_other_rules_are_unknown_unless_the_scenes_give_them(toy, capsys):
    edit_scenes(toy, lambda scenes: scenes[-1].update(objects=[]))
    assert prepare(toy, []).split("train").confounder_holds.tolist() == [-1] * 6
    assert "but for 1 scene, such as CLEVR_Hans_classid_2_000001.png" in capsys.readouterr().err
    flags = [False, True, True, False, None, None]
    edit_scenes(
        toy, lambda scenes: [s.update(confounder_holds=f) for s, f in zip(scenes, flags, strict=True)]
    )
    dataset = prepare(toy, [])
    assert not dataset.rendered and dataset.split("train").confounder_holds.tolist() == [0, 1, 1, 0, -1, -1]


# Variants that are the same dataset. Each changes the folder, and may return another source.


def litter(toy):
    for name in ("._" + FIRST, "Thumbs.db", ".DS_Store", "__MACOSX/x.png", ".ipynb_checkpoints/x.png"):
        for folder in (toy, toy / "train", toy / "train/images"):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(b"\0\5")
    (toy / "train" / f"._{merged(toy).name}").write_bytes(b"\0\5")


def enclosed(toy):
    os.renames(toy, toy.parent / "outer/inner/toy")
    (toy.parent / "outer/__MACOSX/train").mkdir(parents=True)
    return toy.parent / "outer"


def windows_json(toy):
    merged(toy).write_text(merged(toy).read_text(), "utf-8-sig", newline="\r\n")


def upper_case(toy):
    for file in list(toy.rglob("*.*")):
        file.rename(file.with_suffix(file.suffix.upper()))


def windows_zip(toy):
    with zipfile.ZipFile(toy.parent / "windows.ZIP", "w") as archive:
        for file in toy.rglob("*.*"):
            archive.writestr(str(file.relative_to(toy)).replace("/", "\\"), file.read_bytes())
    return toy.parent / "windows.ZIP"


def zip_with_litter(toy):
    litter(toy)
    return write_zip(toy)


def read_only(toy):
    for path in (toy, *toy.rglob("*")):
        path.chmod(0o555)


def scene_files_too(toy):
    for split in SPLITS:
        (toy / split / "scenes").mkdir()
        for scene in scenes_of(toy, split):
            file = toy / split / "scenes" / scene["image_filename"].replace(".png", ".json")
            file.write_text(json.dumps(scene | {"info": "text"}, sort_keys=True), "utf-8-sig")


def scene_files_only(toy):
    scene_files_too(toy)
    remove(toy, "*/*.json")


def linked(toy):
    (toy / "train/images").symlink_to((toy / "train/images").rename(toy.parent / "elsewhere"))


BENIGN = {
    "zip": write_zip,
    "zip with litter": zip_with_litter,
    "valid": lambda toy: os.renames(toy / "val", toy / "valid"),
    "Validation": lambda toy: os.renames(toy / "val", toy / "Validation"),
    "spaces and accents": lambda toy: toy.rename(toy.parent / "données [à] moi"),
    "zip with accents": lambda toy: write_zip(toy.rename(toy.parent / "données à moi"), "é è"),
    "numbered folders": lambda toy: move_images(toy, lambda c, _: f"{c}/*"),
    "prefixed folders": lambda toy: move_images(toy, lambda c, _: f"../class_{c}/*"),
    "named folders": lambda toy: move_images(toy, lambda c, _: f"{'zya'[c]}/*"),
    "an extra level": lambda toy: move_images(toy, lambda c, _: "all/*"),
    "no class_id": lambda toy: edit_scenes(toy, lambda scenes: [s.pop("class_id") for s in scenes]),
}
BENIGN |= {f.__name__: f for f in (litter, enclosed, windows_json, upper_case, windows_zip, read_only)}
BENIGN |= {f.__name__: f for f in (scene_files_too, scene_files_only, linked)}


@pytest.mark.parametrize("variant", BENIGN)
def test_benign_variants_give_the_clean_result(toy, tmp_path, monkeypatch, capsys, variant):
    clean = prepare(toy, [4])
    expected = [file.read_bytes() for file in clean.files(4)]
    source = BENIGN[variant](toy) or toy
    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "second cache"))
    before = sorted(source.rglob("*"))
    dataset = prepare(source, [4])
    assert dataset.digest == clean.digest
    assert [file.read_bytes() for file in dataset.files(4)] == expected
    assert sorted(source.rglob("*")) == before and "warning" not in capsys.readouterr().err


# Labels


@pytest.mark.parametrize(
    ("folders", "order"), [(["0", "1", "2"], [0, 1, 2]), (["dog", "été", "cat"], [2, 0, 1])]
)
def test_plain_class_folders(toy, folders, order):
    pixels = prepare(toy, [4]).images("val", 4)
    remove(toy, "*/*.json")
    move_images(toy, lambda c, n: f"../{folders[c]}/{n}.png")
    for source in (toy, write_zip(toy)):
        dataset = prepare(source, [4])
        val = dataset.split("val")
        assert val.names.tolist() == [f"{folders[c]}/0.png" for c in order]
        assert val.labels.tolist() == [0, 1, 2]
        assert val.tables is None and val.confounder_holds.tolist() == [-1] * 3
        assert np.array_equal(dataset.images("val", 4), pixels[order])


def test_train_numbers_the_named_classes(toy, capsys):
    remove(toy, "*/*.json")
    move_images(toy, lambda c, n: f"../{'abc'[c]}/{n}.png")
    shutil.rmtree(toy / "val/a")
    assert [entry.label for entry in read_split(toy, "val")] == [1, 2]
    assert prepare(toy, []).classes == 3 and "val has no image of class a" in capsys.readouterr().err
    shutil.rmtree(toy / "train/b")
    with pytest.raises(InputError, match="class folder b, and train has none"):
        prepare(toy, [])


@pytest.mark.parametrize("per_image", [False, True])
def test_labels_from_scenes_alone(toy, per_image):
    def anonymous(scenes):
        for scene in scenes:
            scene["image_filename"] = f"{9 - scene['class_id']}{scene['image_index']}.png"

    move_images(toy, lambda c, n: f"{9 - c}{n}.png", "val/images/*")
    edit_scenes(toy, anonymous, "val")
    if per_image:
        scene_files_only(toy)
    assert [(e.name, e.label) for e in read_split(toy, "val")] == [
        ("90.png", 0),
        ("80.png", 1),
        ("70.png", 2),
    ]


def test_the_number_of_classes_comes_from_the_data(tmp_path):
    folder = write_dataset(tmp_path / "toy", (1, 1, 1), classes=11, size=(4, 4), scenes=False)
    dataset = prepare(folder, [])
    assert dataset.classes == 11 and dataset.split("test").labels.tolist() == list(range(11))


def test_the_original_clevr_layout(toy, tmp_path):
    scenes = scenes_of(toy)
    clevr = tmp_path / "CLEVR_v1.0"
    for index, scene in enumerate(scenes):
        name = f"CLEVR_train_{index:06d}.png"
        os.renames(toy / "train/images" / scene["image_filename"], clevr / "images/train" / name)
        scene["image_filename"] = name
        del scene["class_id"]
    (clevr / "scenes").mkdir()
    (clevr / "scenes/CLEVR_train_scenes.json").write_text(json.dumps({"info": {}, "scenes": scenes[::-1]}))
    (clevr / "scenes/CLEVR_val_scenes.json").write_text("not read")
    for source in (clevr, write_zip(clevr)):
        entries = pickle.loads(pickle.dumps(read_split(source, "train", labelled=False)))
        assert [(entry.label, entry.scene) for entry in entries] == [(None, scene) for scene in scenes]
        assert load_images([entry.file for entry in entries], 4).shape == (6, 4, 4, 3)


def test_converted_images_keep_their_scenes(toy, capsys):
    clean = prepare(toy, [4]).split("train")
    for file, mode in zip(sorted(toy.glob("train/images/*")), ["RGB", "L"] * 3, strict=True):
        Image.open(file).convert(mode).save(file.with_suffix(".JPG"))
        file.unlink()
    assert np.array_equal(prepare(toy, [4, 6]).split("train").tables, clean.tables)
    assert capsys.readouterr().err.count("is gray") == 1


def test_doubtful_scenes_get_a_warning(toy, capsys):
    edit_scenes(toy, lambda scenes: scenes.pop(0))
    scene_files_too(toy)
    edit_scenes(toy, lambda scenes: scenes[0]["objects"].pop(), "val")
    dataset = prepare(toy, [])
    assert dataset.counts["train"] == 6 and dataset.split("train").tables is None
    assert np.array_equal(dataset.split("val").tables[0], scene_table(scenes_of(toy, "val")[0]))
    warnings = capsys.readouterr().err
    assert f"no scene file lists {toy}/train/images/{FIRST}" in warnings and "differs from" in warnings


# Bad input


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    return file


def first_scene(**changes):
    return lambda toy: edit_scenes(toy, lambda scenes: scenes[0].update(changes))


def first_object(changes):
    return lambda toy: edit_scenes(toy, lambda scenes: scenes[0]["objects"][0].update(changes))


def zip_with(name):
    def spoil(toy):
        path = write_zip(toy)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(name, b"x")
        return path

    return spoil


def scene_file_says(toy, text):
    scene_files_too(toy)
    (toy / "train/scenes" / FIRST).with_suffix(".json").write_text(text)


BAD = {  # what the message must say, and what leads to it
    "there is no dataset at": shutil.rmtree,
    "has no train, val or test folder": lambda toy: (shutil.rmtree(toy), toy.mkdir()),
    "toy has no train split": lambda toy: shutil.rmtree(toy / "train"),
    "test/images has no images": lambda toy: remove(toy, "test/images/*"),
    "valid could both be the val folder": lambda toy: (toy / "valid").mkdir(),
    "several datasets": lambda toy: [os.renames(toy / s, toy / s.upper()[::-1] / s) for s in SPLITS],
    f"has no {FIRST}, which .*scenes_val.json lists": lambda toy: remove(toy, f"val/images/{FIRST}"),
    f"has no {LAST}, which .*000.json": lambda toy: (scene_files_only(toy), remove(toy, f"val/*/{LAST}")),
    f"{LAST} is truncated": lambda toy: cut(toy / "test/images" / LAST),
    "read .*gone.png: No such file": lambda toy: (toy / "val/images/gone.png").symlink_to("nowhere"),
    "circular link": lambda toy: (toy / "val/images/loop").symlink_to("."),
    "share a name": lambda toy: (toy / "val/images" / FIRST).with_suffix(".PNG").touch(),
    "scenes_val.json is not valid JSON": lambda toy: cut(merged(toy, "val")),
    "000000.json is not valid JSON": lambda toy: scene_file_says(toy, "{"),
    "train has no image of class 1": lambda toy: remove(toy, "train/*.json", "train/*/*_1_*"),
    "train has no image of class 2": lambda toy: remove(toy, "train/*.json", "train/*/*_2_*"),
    "two classes or more": lambda toy: remove(toy, "*/*.json", "*/*/*_[12]_*"),
    f"{FIRST} disagree: its file name says class 0 and .*train.json says class 1": first_scene(class_id=1),
    "000000.json says class 2": lambda toy: scene_file_says(toy, '{"class_id": 2}'),
    "its folder, 1, says class 1": lambda toy: move_images(toy, lambda c, _: f"{c + 1}/*"),
    "the folders in .* disagree": lambda toy: move_images(toy, lambda c, n: f"{'abc'[c]}{n}/*"),
    "its folder, b, says class 1": lambda toy: (
        move_images(toy, lambda c, _: f"{'bac'[c]}/*", "val/images/*"),
        move_images(toy, lambda c, _: f"{'abc'[c]}/*"),
    ),
    "photo.png has no label": lambda toy: (toy / "val/images/photo.png").touch(),
    "gives the class -1": first_scene(class_id=-1),
    "gives the class True": first_scene(class_id=True),
    "no image_filename": first_scene(image_filename=None),
    f"lists {FIRST} twice": lambda toy: edit_scenes(toy, lambda scenes: scenes.append(scenes[0])),
    "lacks 'right'": first_scene(directions={}),
    "'pink' is not a CLEVR color": first_object({"color": "pink"}),
    "a list of three numbers": first_object({"3d_coords": ["0", "0", "0"]}),
    "not a finite number": first_object({"3d_coords": [0, 0, float("nan")]}),
}
BAD_ARCHIVES = {
    "is not a zip archive, or is cut short": lambda toy: cut(write_zip(toy)),
    "escape.png, a path outside": zip_with("../escape.png"),
    "absolute.png, a path outside": zip_with("/absolute.png"),
    f"{FIRST} twice": zip_with(f"./toy/val/images/{FIRST}"),
}


@pytest.mark.parametrize("message", [*BAD, *BAD_ARCHIVES])
def test_bad_input_is_refused_and_leaves_nothing(toy, empty_cache, message):
    spoilt = (BAD | BAD_ARCHIVES)[message](toy)
    with pytest.raises(InputError, match=message):
        prepare(spoilt if message in BAD_ARCHIVES else toy, [4])
    assert cache_files(empty_cache) == []


@pytest.mark.parametrize("limit", ["MAX_ARCHIVE_BYTES", "MAX_ARCHIVE_FILES", "MAX_FILE_BYTES"])
def test_limits(toy, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 10)
    with pytest.raises(InputError, match=r"dataset\.zip.* the limit"):
        prepare(write_zip(toy), [4])


@given(st.integers(0, 999))
def test_a_damaged_zip_is_refused_or_harmless(original, seed):
    archive = write_zip(original)
    rng = np.random.default_rng(seed)
    data = bytearray(archive.read_bytes())
    start = data.index(b"PK\1\2") if seed % 2 else 0  # half of the time, the damage is in the index
    data[rng.integers(start, len(data))] ^= 1 << rng.integers(8)
    archive.write_bytes(data)
    try:
        dataset = prepare(archive, [4])
    except InputError as error:
        assert archive.name in str(error)
    else:
        clean = prepare(original, [4])
        assert dataset.digest == clean.digest


# The cache


def repaint(toy):
    """Swap two images' bytes, and hide it as well as a user can."""
    one = toy / "val/images" / FIRST
    other = toy / "test/images" / FIRST
    for file, data in ((one, other.read_bytes()), (other, one.read_bytes())):
        stat = file.stat()
        file.write_bytes(data)
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize(
    "edit", [repaint, first_object({"color": "red"}), lambda toy: remove(toy, "val/*.json")]
)
def test_no_edit_is_missed(toy, edit):
    before = prepare(toy, [4])
    edit(toy)
    assert not is_remembered(toy)
    assert prepare(toy, [4]).digest != before.digest


def test_a_label_is_part_of_the_digest(toy):
    os.renames(toy / "train/images" / FIRST, toy / "train/images/x.png")
    first_scene(image_filename="x.png")(toy)
    before = prepare(toy, [])
    edit_scenes(toy, lambda scenes: scenes[-1].update(class_id=1))
    after = prepare(toy, [])
    assert after.digest != before.digest and after.split("train").labels.tolist() == [0, 1, 1, 1, 2, 2]


def test_work_is_done_once(toy, empty_cache, capsys):
    assert not is_remembered(toy) and not empty_cache.exists()
    dataset = prepare(toy, [4])
    capsys.readouterr()
    assert is_remembered(toy) and prepare(toy, [4]) == dataset and capsys.readouterr().err == ""
    written = [file.stat().st_ino for file in dataset.files(4)]
    assert prepare(toy.rename(toy.parent / "moved"), [4, 6]).digest == dataset.digest
    assert [file.stat().st_ino for file in dataset.files(4)] == written


@pytest.mark.parametrize("damage", [cut, os.remove])
@pytest.mark.parametrize("name", ["rows.npy", "splits.npz", "4.npy"])
def test_a_damaged_cache_file_is_made_again(toy, name, damage):
    whole = {file: file.read_bytes() for file in prepare(toy, [4]).files(4)}
    damage(next(file for file in whole if file.name == name))
    assert {file: file.read_bytes() for file in prepare(toy, [4]).files(4)} == whole


@pytest.mark.parametrize("damage", [cut, os.remove])
def test_the_index_is_read_once_and_never_outlives_its_file(toy, damage):
    dataset = prepare(toy, [4])
    assert dataset.index() is dataset.index()
    with pytest.raises(ValueError, match="read-only"):
        dataset.split("train").indices[0] = 1
    damage(dataset.index_file)
    with pytest.raises(InputError, match="missing or damaged"):
        dataset.index()


@pytest.mark.parametrize("damage", [cut, os.remove])
def test_the_rows_never_outlive_their_file(toy, damage):
    dataset = prepare(toy, [4])
    labels = dataset.split("train").labels
    damage(dataset.rows_file)
    with pytest.raises(InputError, match="missing or damaged"):
        dataset.split("train")
    assert prepare(toy, [4]).split("train").labels.tolist() == labels.tolist()


def test_another_node_needs_only_the_files(toy, tmp_path, empty_cache, monkeypatch):
    dataset = prepare(toy, [4])
    sent = pickle.dumps(dataset)
    pixels = np.array(dataset.images("val", 4))
    assert os.fsencode(tmp_path) not in sent and len(dataset.files(None)) == 2
    for file in dataset.files(4):
        os.renames(file, tmp_path / "node" / file.relative_to(empty_cache))
    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "node"))
    shutil.rmtree(toy)
    assert np.array_equal(pickle.loads(sent).images("val", 4), pixels)
    assert pickle.loads(sent).split("val").labels.tolist() == [0, 1, 2]


def test_concurrent_callers_decode_once(toy, capsys):
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: prepare(toy, [4]), range(3)))) == 1
    said = capsys.readouterr().err
    assert said.count("Preparing") == said.count("Looking for near copies") == 1


def test_an_edit_during_preparation_is_not_cached(toy, empty_cache, monkeypatch):
    stream_images = caching.stream_images

    def disturbed(*arguments):
        repaint(toy)
        return stream_images(*arguments)

    monkeypatch.setattr(caching, "stream_images", disturbed)
    with pytest.raises(InputError, match="changed while it was being read"):
        prepare(toy, [4])
    assert cache_files(empty_cache) == []


def test_a_disk_that_fills_up(toy, empty_cache):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with pytest.raises(InputError, match=f"{empty_cache}.*SASSY_CACHE_DIR"):
            prepare(toy, [800])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert cache_files(empty_cache) == [] and not is_remembered(toy)


def test_too_little_room_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match=f"{tmp_path} needs .* MB free.*SASSY_CACHE_DIR"):
        require_room(tmp_path, shutil.disk_usage(tmp_path).total + 1)


KILLED = """
import os, sys
from sassy_ray.data.preparation import prepare

assert not {"pandas", "torch", "ray"} & set(sys.modules)
renames = int(sys.argv[2])

def count(event, _):
    global renames
    if event == "os.rename":
        if renames == 0:
            os.kill(os.getpid(), 9)
        renames -= 1

sys.addaudithook(count)
prepare(sys.argv[1], [4])
"""


@pytest.mark.parametrize("renames", [0, 2, 3])
def test_a_kill_leaves_no_false_entry(toy, empty_cache, tmp_path, monkeypatch, renames):
    assert subprocess.run([sys.executable, "-c", KILLED, toy, str(renames)]).returncode == -9
    assert not is_remembered(toy) and any("partial" in name for name in cache_files(empty_cache))
    resumed = [file.read_bytes() for file in prepare(toy, [4]).files(4)]
    assert not any("partial" in name for name in cache_files(empty_cache))
    monkeypatch.setenv("SASSY_CACHE_DIR", str(tmp_path / "undisturbed"))
    assert resumed == [file.read_bytes() for file in prepare(toy, [4]).files(4)]


def test_old_partial_files_of_other_datasets_are_removed(toy, empty_cache):
    folder = empty_cache / FOLDER / "other"
    folder.mkdir(parents=True)
    for name in (".old.partial.npy", ".new.partial.npy"):
        (folder / name).touch()
    os.utime(folder / ".old.partial.npy", (0, 0))
    prepare(toy, [])
    assert cache_files(folder) == [".new.partial.npy"]
