"""The function in a model card reads every kind of image exactly as a sweep does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from sassy_ray.data.images import load_images
from sassy_ray.exporting.load_image import load_image

SIZE = 9


def assert_read_alike(path):
    ours = load_images([path], SIZE)[0].transpose(2, 0, 1).astype(np.float32) / 255
    theirs = load_image(path, SIZE)
    assert theirs.dtype == np.float32 and np.array_equal(theirs, ours)


def noise(channels=4, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (14, 23, channels), np.uint8)


@pytest.mark.parametrize(
    ("mode", "suffix", "options"),
    [
        *((mode, "png", {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        *((mode, "jpg", {}) for mode in ("L", "RGB", "CMYK")),
        *(("RGBA", suffix, {}) for suffix in ("webp", "tif", "gif", "bmp")),
        ("P", "png", {"transparency": 3}),
        ("L", "png", {"transparency": 120}),
        ("RGB", "png", {"transparency": tuple(noise()[0, 0, :3].tolist())}),
    ],
)
def test_every_mode_and_format(tmp_path, mode, suffix, options):
    Image.fromarray(noise()).convert(mode).save(path := tmp_path / f"image.{suffix}", **options)
    assert_read_alike(path)


def test_a_photograph_far_larger_than_the_model_takes(tmp_path):
    Image.fromarray(noise(3)).resize((1600, 1200)).save(path := tmp_path / "image.jpg")
    assert_read_alike(path)


@pytest.mark.parametrize(
    ("name", "options"), [("a.png", {}), ("a.tif", {}), ("a.pgm", {}), ("a.png", {"transparency": 257})]
)
def test_16_bits(tmp_path, name, options):
    values = np.random.default_rng(0).integers(0, 2**16, (14, 23), np.uint16)
    values[:4] = 257
    Image.fromarray(values).save(tmp_path / name, **options)
    assert_read_alike(tmp_path / name)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation(tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(noise(3)).save(path := tmp_path / "image.jpg", exif=exif)
    assert_read_alike(path)


@given(
    inks=st.lists(st.sampled_from([0, 63, 64, 128, 191, 192, 255]), min_size=1, max_size=4),
    opacities=st.lists(st.sampled_from([0, 9, 200, 255]), min_size=1, max_size=4),
    seed=st.integers(0, 99),
)
def test_any_drawing_gets_the_same_background(tmp_path_factory, inks, opacities, seed):
    rng = np.random.default_rng(seed)
    gray = rng.choice(inks, (14, 23), p=rng.dirichlet(np.ones(len(inks))))
    pixels = np.dstack([gray, rng.choice(opacities, gray.shape)]).astype(np.uint8)
    Image.fromarray(pixels).save(path := tmp_path_factory.mktemp("drawing") / "image.png")
    assert_read_alike(path)


@pytest.mark.parametrize("kind", [np.int32, np.float32])
def test_32_bits_are_refused(tmp_path, kind):
    Image.fromarray(np.zeros((4, 4), kind)).save(path := tmp_path / "image.tif")
    with pytest.raises(ValueError, match="32-bit"):
        load_image(path, SIZE)
