"""Near copies are joined, and images that only look alike are not."""

import numpy as np
import pytest
from near_copies import ALTERATIONS, read_images, thumbnail
from PIL import Image, ImageDraw
from scipy import ndimage

from sassy_ray.data import neighbours
from sassy_ray.data.copies import find_copies

SIZE = 160


def as_image(pixels):
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def photograph(rng):
    """Texture at every scale, as in a photograph."""
    layers = (ndimage.gaussian_filter(rng.normal(size=(SIZE, SIZE)), scale) * scale for scale in (2, 5, 15))
    return as_image(rng.uniform(90, 160, 3) + 60 * sum(layers)[..., None])


def cell(rng, noise):
    """A disc with a nucleus, always in the middle and always in the same colours."""
    y, x = np.mgrid[:SIZE, :SIZE] / SIZE - 0.5 - rng.normal(0, 0.02, (2, 1, 1))
    pixels = np.full((SIZE, SIZE, 3), (235.0, 215, 220))
    pixels[np.hypot(x * rng.uniform(0.9, 1.1), y) < rng.uniform(0.25, 0.35)] = (200, 140, 180)
    pixels[np.hypot(x - rng.normal(0, 0.03), y) < rng.uniform(0.08, 0.13)] = (90, 40, 130)
    return as_image(pixels + rng.normal(0, noise, pixels.shape))


def clusters_of(images):
    return find_copies(np.stack([thumbnail(image) for image in images])).tolist()


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_an_altered_copy_joins_its_original_and_no_other(alteration):
    rng = np.random.default_rng(0)
    originals = [photograph(rng) for _ in range(6)]
    assert clusters_of(originals + [ALTERATIONS[alteration](image) for image in originals]) == [*range(6)] * 2


@pytest.mark.parametrize("noise", [0, 4, 12])
def test_cells_that_look_alike_stay_apart_while_their_copies_join(noise):
    rng = np.random.default_rng(0)
    cells = [cell(rng, noise) for _ in range(30)]
    copies = [ALTERATIONS[name](cells[0]) for name in ("JPEG, quality 75", "half the size")]
    assert clusters_of(cells + copies) == [*range(30), 0, 0]


@pytest.mark.parametrize("side", [7, 20])
def test_other_objects_before_one_background_stay_apart(side):
    background = photograph(np.random.default_rng(0))
    scenes = [background.copy() for _ in range(4)]
    for number, scene in enumerate(scenes):
        left = 20 + 30 * number
        ImageDraw.Draw(scene).rectangle((left, 60, left + side, 60 + side), "red")
    assert clusters_of(scenes) == [0, 1, 2, 3]


def test_close_copies_do_not_hide_further_ones():
    rng = np.random.default_rng(0)
    versions = []
    for original in (photograph(rng) for _ in range(3)):
        for image in (original, ALTERATIONS["shifted by 2%"](original)):
            versions += [image, *(ALTERATIONS[name](image) for name in list(ALTERATIONS)[:5])]
    assert clusters_of(versions) == [0] * 12 + [12] * 12 + [24] * 12


def test_more_copies_than_neighbours_are_one_cluster():
    rng = np.random.default_rng(0)
    pixels = np.asarray(photograph(rng))
    assert set(clusters_of([as_image(pixels + rng.normal(0, 2, pixels.shape)) for _ in range(20)])) == {0}


@pytest.mark.parametrize(
    ("colours", "expected"), [(["red"], [0]), (["red", "blue", "red", "black"], [0, 1, 0, 3])]
)
def test_blank_images_join_only_their_equals(colours, expected):
    assert clusters_of([Image.new("RGB", (8, 8), colour) for colour in colours]) == expected


def test_the_forest_finds_the_close_neighbours_that_a_full_search_does(monkeypatch):
    rng = np.random.default_rng(0)
    vectors = np.tile(rng.normal(size=(500, 40)), (2, 1)) + rng.normal(0, 0.2, (1000, 40))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    exact, _ = neighbours.nearest_neighbours(vectors, 3)
    monkeypatch.setattr(neighbours, "LEAF", 64)
    found, _ = neighbours.nearest_neighbours(vectors, 3)
    assert found[:, 0].tolist() == exact[:, 0].tolist() == [*range(500, 1000), *range(500)]
    assert all(len(set(row)) == 3 for row in found.tolist())


def test_no_real_clevr_scenes_are_joined(reference):
    images = [image.convert("RGB") for image in read_images(reference / "clevr-hans3-sample")]
    assert clusters_of(images) == [*range(180)]
