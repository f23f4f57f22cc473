"""What a person sees in a transparent image is what the model gets, and nothing older is taken for it."""

import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from planning import plan_of
from small_study import colours

from sassy_ray import Grid, InputError
from sassy_ray.data import checksums, images, memo
from sassy_ray.data.images import load_images
from sassy_ray.data.preparation import prepare
from sassy_ray.runs.gathering import write_results

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
INK = np.eye(8, dtype=bool)
BYTES = st.integers(0, 255)


def drawing(colour, ink=INK):
    """Every pixel has one colour, so the drawing is in the transparency alone."""
    pixels = np.full((8, 8, 4), (*colour, 0), np.uint8)
    pixels[ink, 3] = 255
    return Image.fromarray(pixels)


def with_palette(gray):
    image = Image.fromarray(INK.astype(np.uint8))
    image.putpalette([gray] * 6)
    image.info["transparency"] = 0
    return image


def with_a_transparent_value(gray, dtype):
    scale = np.iinfo(dtype).max // 255
    image = Image.fromarray(np.where(INK, gray * scale, (gray ^ 1) * scale).astype(dtype))
    image.info["transparency"] = (gray ^ 1) * scale
    return image


FORMS = {
    "RGBA.png": lambda gray: drawing([gray] * 3),
    "RGBA.tif": lambda gray: drawing([gray] * 3),
    "RGBA.webp": lambda gray: drawing([gray] * 3),
    "LA.png": lambda gray: drawing([gray] * 3).convert("LA"),
    "palette.png": with_palette,
    "palette.gif": with_palette,
    "key.png": lambda gray: with_a_transparent_value(gray, np.uint8),
    "16 bits.png": lambda gray: with_a_transparent_value(gray, np.uint16),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(("gray", "ground"), [(0, 255), (128, 255), (255, 0)])
def test_a_drawing_is_as_on_paper(tmp_path, name, gray, ground):
    image = FORMS[name](gray)
    image.save(tmp_path / name, lossless=True, optimize=False, **image.info)
    expected = np.dstack([np.where(INK, gray, ground)] * 3)
    assert np.array_equal(load_images([tmp_path / name, image], 8), [expected, expected])


@given(st.tuples(BYTES, BYTES, BYTES), st.tuples(BYTES, BYTES, BYTES))
def test_strokes_of_any_two_colours_show(one, other):
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[1] = (*one, 255)
    pixels[5] = (*other, 255)
    seen = load_images([Image.fromarray(pixels)], 8)[0].astype(int)
    assert tuple(seen[1, 0]) == one and tuple(seen[5, 0]) == other
    assert np.abs(seen[[1, 5]] - seen[3]).max(axis=2).min() >= 64


def test_hidden_colours_stay_hidden():
    nothing = Image.fromarray(np.dstack([PIXELS, np.zeros((8, 8), np.uint8)]))
    assert (load_images([nothing], 8) == 255).all()


@pytest.mark.parametrize("is_opaque", [True, False])
def test_an_image_that_looks_like_its_colours_keeps_its_pixels_and_checksum(tmp_path, is_opaque):
    pixels = PIXELS // 2
    pixels[~INK] = 255
    file = tmp_path / "a.png"
    Image.fromarray(np.dstack([pixels, np.where(INK | is_opaque, 255, 0).astype(np.uint8)])).save(file)
    expected = Image.fromarray(pixels).resize((5, 5), Image.Resampling.BILINEAR)
    assert np.array_equal(load_images([file], 5)[0], expected)
    assert checksums.checksum_of(file).value == hashlib.sha256(file.read_bytes()).digest()


def test_nothing_made_from_the_colours_alone_is_used_again(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for number in range(12):
        file = tmp_path / "data" / ("train", "val", "test")[number % 3] / "ab"[number % 2] / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        drawing((0, 0, 0), rng.random((8, 8)) < 0.5).save(file)
    grid = Grid([colours], ["none"], [0])
    options = {"preset": "smoke", "data": tmp_path / "data", "keep_leaks": True, "image_size": 8}

    with monkeypatch.context() as earlier:
        earlier.setattr(images, "alpha_of", lambda image: None)
        earlier.setattr(memo, "VERSION", 0)
        plan = plan_of(grid, out=tmp_path / "run", **options)
        write_results(plan.storage, plan.manifest)
    before = plan.manifest.data
    after = prepare(tmp_path / "data", [8])
    assert before.images("test", 8)[:].max() == 0 and after.images("test", 8)[:].max() == 255
    assert after.digest != before.digest and after.index().store.key != before.index().store.key

    with pytest.raises(InputError, match=r"12 images with transparent parts.*Choose another --out"):
        plan_of(grid, out=tmp_path / "run", **options)
    assert plan_of(grid, out=tmp_path / "other", **options).manifest.data.transparent_count == 12
