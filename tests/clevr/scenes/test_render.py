"""`sassy render`: its images, masks and scene graphs, and what it leaves when it is stopped."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import least_squares

from sassy_ray.clevr.scenes import scene, studio
from sassy_ray.clevr.scenes.dataset import builtin, render_dataset, rules_of
from sassy_ray.clevr.scenes.masks import decode_mask, encode_mask
from sassy_ray.clevr.scenes.rules import CLEVR_HANS3, CLEVR_HANS7, ClassRule, Rules
from sassy_ray.cli import main
from sassy_ray.data.images import load_images
from sassy_ray.data.preparation import prepare
from sassy_ray.data.reader import read_split


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    out = tmp_path_factory.mktemp("rendered")
    assert main(["render", str(out), "--train", "9", "--val", "3", "--test", "6", "--threads", "3"]) == 0
    return out


def test_the_ordinary_reader_loads_it(rendered):
    entries = read_split(rendered, "train")
    assert [entry.label for entry in entries] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert [entry.scene["confounder_holds"] for entry in entries] == [True] * 6 + [None] * 3
    assert entries[4].name == "CLEVR_Hans_classid_1_000001.png"
    scene_file = rendered / "train/scenes/CLEVR_Hans_classid_1_000001.json"
    assert json.loads(scene_file.read_text()) == entries[4].scene


def test_masks_are_disjoint_visible_and_cover_the_colour_they_name(rendered):
    strongest = {"red": 0, "green": 1, "blue": 2}
    for entry in read_split(rendered, "train"):
        image, things = load_images([entry.file], 128)[0], entry.scene["objects"]
        masks = np.stack([decode_mask(thing["mask"]) for thing in things])
        assert masks.sum(0).max() == 1
        assert masks.sum((1, 2)).min() >= 21
        for thing, mask in zip(things, masks, strict=True):
            left, top, width, height = thing["bbox"]
            assert mask[top : top + height, left : left + width].sum() == mask.sum()
            if thing["color"] in strongest:
                assert image[mask].mean(0).argmax() == strongest[thing["color"]]


def test_images_depend_on_the_seed_but_not_on_threads_or_sizes(rendered, tmp_path):
    render_dataset(tmp_path / "one thread", 9, 3, 6, threads=1)
    render_dataset(tmp_path / "fewer", 0, 0, 2)
    render_dataset(tmp_path / "reseeded", 0, 0, 2, seed=1)
    assert contents(tmp_path / "one thread") == contents(rendered)
    images = contents(rendered / "test/images").items()
    assert contents(tmp_path / "fewer/test/images").items() < images
    assert contents(tmp_path / "reseeded/test/images").items().isdisjoint(images)
    assert len({data for name, data in contents(rendered).items() if name.endswith(".png")}) == 18


def test_a_folder_in_use_is_left_alone(tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "notes.txt", tmp_path / "notes.txt" / "below"):
        assert main(["render", str(out)]) == 2
        assert str(out) in capsys.readouterr().err
    assert contents(tmp_path) == {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    "options", ["--train -1", "--train 0 --val 0 --test 0", "--threads 0", "--rules nope"]
)
def test_bad_options_are_refused(tmp_path, options):
    assert main(["render", str(tmp_path / "out"), *options.split()]) == 2
    assert not (tmp_path / "out").exists()


def test_an_interrupted_render_leaves_no_dataset(tmp_path, monkeypatch):
    real, calls = scene.make_scene, iter(range(100))

    def interrupted(*arguments):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(scene, "make_scene", interrupted)
    assert main(["render", str(tmp_path), "--train", "3", "--val", "3", "--test", "0"]) == 130
    assert not list(tmp_path.iterdir())


def test_built_in_scenes_survive_kills_and_races_and_are_reused_without_numba(empty_cache):
    folder = builtin(3, 0, 0)
    whole = contents(folder)
    folder.rename(folder.with_suffix(".partial"))  # as a kill leaves it
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: builtin(3, 0, 0), range(3))) == {folder}
    assert contents(folder) == whole
    assert builtin(3, 0, 0, seed=1) != folder
    code = "import sys, sassy_ray.clevr.scenes.dataset as d; d.builtin(3, 0, 0); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"numba", "torch", "ray"}.isdisjoint(loaded.split())


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=60)))
def test_masks_survive_their_code(mask):
    assert np.array_equal(decode_mask(encode_mask(mask)), mask)


@given(st.floats(-3, 3), st.floats(-3, 3), st.integers(0, 2**32))
def test_a_spheres_outline_is_the_exact_one(x, y, seed):
    ball = {"shape": "sphere", "material": "rubber", "color": "red", "3d_coords": [x, y, 0.7], "rotation": 0}
    camera = studio.draw_camera(np.random.default_rng(seed))
    eye, axis, across, down = camera
    steps = (np.arange(128) + 0.5) / 128 - 0.5
    rays = axis + steps[None, :, None] * across + steps[:, None, None] * down
    misses = np.linalg.norm(np.cross(rays, ball["3d_coords"] - eye), axis=-1) / np.linalg.norm(rays, axis=-1)
    clear = abs(misses - 0.7) > 1e-3
    assert np.array_equal((studio.segment([ball], camera) == 0)[clear], (misses < 0.7)[clear])


def test_geometry_masks_and_keys_match_real_scene_files(reference):
    ours = scene.make_scene(CLEVR_HANS3, 0, True, np.random.default_rng(0))[1]
    files = sorted((reference / "scene-files").iterdir())
    assert files
    for real in (json.loads(file.read_text()) for file in files):
        things = real["objects"]

        def errors(eye, things=things):
            seen = [studio.project(studio.camera_at(eye), thing["3d_coords"]) for thing in things]
            gaps = np.multiply(seen, (480, 320, 1)) - [thing["pixel_coords"] for thing in things]
            return (gaps * (1, 1, 20)).ravel()

        fit = least_squares(errors, studio.EYE)
        assert abs(fit.fun).max() < 1
        owners = studio.segment(things, studio.camera_at(fit.x), 960)[1::3, ::2]
        for index, thing in enumerate(things):
            mask = decode_mask(thing["mask"])
            assert encode_mask(mask) == thing["mask"]
            assert (mask & (owners == index)).sum() / (mask | (owners == index)).sum() > 0.94
            assert thing.keys() == ours["objects"][0].keys()
        assert scene.relationships(np.array([t["3d_coords"] for t in things])) == real["relationships"]


def test_only_the_renderer_makes_a_dataset_rendered_and_only_its_rules_make_it_the_papers(rendered, tmp_path):
    dataset = prepare(rendered, [])
    assert dataset.rendered and dataset.benchmark == "clevr-hans3" and dataset.rules == CLEVR_HANS3.tables
    red = ClassRule.parse("large (red) cube", "large cylinder")
    render_dataset(tmp_path / "red", 9, 3, 3, rules=Rules((red, *CLEVR_HANS3.classes[1:])))
    dataset = prepare(tmp_path / "red", [])
    assert dataset.rendered and not dataset.benchmark and dataset.rules != CLEVR_HANS3.tables
    for file in (tmp_path / "red").glob("*/*.json"):  # as real scenes that say where their confounder holds
        file.write_text(json.dumps(json.loads(file.read_text()) | {"info": "photographs"}))
    assert not prepare(tmp_path / "red", []).rendered


@pytest.mark.parametrize("shape", ["cylinder", "cube", "sphere"])
def test_a_faint_grain_evens_out_the_top_of_a_metal_cylinder_and_nothing_else(shape):
    kind = {"shape": shape, "size": "large", "material": "metal", "color": "gray"}
    things = [kind | {"3d_coords": [0, 0, 0.7], "rotation": 0.3}]
    camera = studio.camera_at(studio.EYE)
    full, faint = (
        np.asarray(studio.photograph(things, camera, np.random.default_rng(0), faint_grain))
        for faint_grain in (False, True)
    )
    if shape != "cylinder":
        assert np.array_equal(full, faint)
        return
    across, down, _ = studio.project(camera, (0, 0, 1.4))
    row, column = round(down * studio.SIZE), round(across * studio.SIZE)
    top = np.s_[row - 2 : row + 3, column - 5 : column + 6]
    assert faint[top].std() < 0.75 * full[top].std()


def test_clevr_hans7s_confounders_are_judged_in_scenes_that_do_not_say(tmp_path):
    render_dataset(tmp_path, 7, 7, 21, rules=CLEVR_HANS7)
    assert rules_of(tmp_path).classes == CLEVR_HANS7.classes
    said = prepare(tmp_path, [16]).split("test").confounder_holds
    for file in tmp_path.rglob("*.json"):
        file.write_text(file.read_text().replace("confounder_holds", "note").replace("renderer_version", "v"))
    real = prepare(tmp_path, [16])
    assert not real.rendered and real.rules == CLEVR_HANS7.tables and set(said) == {-1, 0, 1}
    assert np.array_equal(real.split("test").confounder_holds, said)
