"""Decoding and resizing images, in each format and with each kind of damage."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sassy_ray.common.errors import InputError
from sassy_ray.common.threads import in_threads
from sassy_ray.data.images import load_images


def load_image(file, size):
    return load_images([file], size)[0]


PIXELS = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


def test_real_images_equal_the_authors(reference):
    expected = np.load(reference / "slot-attention/expected.npz")
    files = [reference / "clevr-hans3-sample/test/images" / name for name in expected["names"]]
    assert np.array_equal(load_images(files, 128), expected["images"])
    assert np.array_equal(load_image(files[0], 128), expected["images"][0])


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", "jpg"), ("CMYK", "jpg"), *[("RGB", s) for s in ("webp", "bmp", "gif", "tif", "ppm")]],
)
def test_formats_keep_their_colour(tmp_path, mode, suffix):
    Image.new("RGB", (20, 10), (200, 100, 30)).convert(mode).save(tmp_path / f"a.{suffix}")
    assert np.abs(load_image(tmp_path / f"a.{suffix}", 4) - np.array([200, 100, 30])).max() <= 3


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_gray_gets_one_warning(tmp_path, capsys, scale, suffix):
    file = tmp_path / f"a.{suffix}"
    Image.fromarray(PIXELS[..., 0] * scale).save(file)
    assert np.array_equal(load_images([file] * 40, 8)[-1], PIXELS[..., [0, 0, 0]])
    assert capsys.readouterr().err.count("is gray") == 1


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(PIXELS).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(load_image(tmp_path / "a.png", 8), np.rot90(PIXELS, -1))


def test_refusals(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    Image.new("F", (4, 4)).save(tmp_path / "float.tif")
    (tmp_path / "text.png").write_text("version 1")
    causes = {"huge.png": "80 megapixels", "float.tif": "32-bit", "text.png": "damaged", "no.png": "No such"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            load_images([tmp_path / name], 8)


@given(st.sampled_from(["PNG", "JPEG"]), st.floats(0, 0.999), st.booleans())
def test_damage_is_refused_or_harmless(tmp_path_factory, kind, where, flip):
    file = tmp_path_factory.mktemp("image") / "a.img"
    buffer = io.BytesIO()
    Image.fromarray(PIXELS).save(buffer, kind)
    data = bytearray(buffer.getvalue())
    at = int(len(data) * where)
    data[at] ^= 1
    file.write_bytes(data if flip and kind == "PNG" else data[:at])  # JPEG has no checksum
    try:
        assert np.array_equal(load_image(file, 8), Image.open(buffer))
    except InputError as error:
        assert str(file) in str(error)


def test_threads_keep_order_and_read_only_a_little_ahead():
    items = iter(range(5000))
    results = in_threads(lambda n: -n, items)
    assert [next(results) for _ in range(100)] == [(n, -n) for n in range(100)]
    assert next(items) < 1000
