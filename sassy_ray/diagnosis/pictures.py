"""The small pictures that diagnoses store for the report."""

import io

import numpy as np
from PIL import Image, ImageFilter

THUMBNAIL_SIZE = 128  # pixels along a side
OUTLINED = 0.5  # of a map's peak
OUTLINE_COLOUR = (0, 0.65, 1)  # a blue that shows on white, on gray and on skin
DIMMED = 0.4  # of its brightness, where a map is 0


def thumbnail(image: np.ndarray) -> bytes:
    """Encode a (size, size, 3) image in [0, 1] as a small PNG."""
    file = io.BytesIO()
    _small(image).save(file, "PNG")
    return file.getvalue()


def with_map(image: np.ndarray, weights: np.ndarray) -> bytes:
    """Lay a coarse map of weights from 0 to 1 over an image, as a small PNG.

    The image keeps its colours where they are high, inside an outline. Elsewhere it fades to dark gray.
    """
    colours = np.asarray(_small(image)) / 255
    fine = enlarged(weights, THUMBNAIL_SIZE)
    lit = (fine[..., None] / OUTLINED).clip(max=1)
    picture = lit * colours + (1 - lit) * DIMMED * colours.mean(2, keepdims=True)

    is_inside = fine >= OUTLINED
    is_near = np.asarray(Image.fromarray(is_inside).filter(ImageFilter.MaxFilter(3)))
    picture[is_near & ~is_inside] = OUTLINE_COLOUR
    return thumbnail(picture)


def enlarged(weights: np.ndarray, size: int) -> np.ndarray:
    """Smoothly enlarge a map of weights from 0 to 1, to (size, size). Its peak stays 1."""
    picture = Image.fromarray(weights.astype(np.float32)).resize((size, size), Image.Resampling.BICUBIC)
    fine = np.asarray(picture, float).clip(min=0)
    return fine / fine.max() if fine.any() else fine


def _small(image: np.ndarray) -> Image.Image:
    return Image.fromarray((image * 255).round().astype(np.uint8)).resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
