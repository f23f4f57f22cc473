"""The small pictures that diagnoses store for the report."""

import io

import numpy as np
from PIL import Image

THUMBNAIL_SIZE = 128  # pixels along a side


def thumbnail(image: np.ndarray) -> bytes:
    """Encode a (size, size, 3) image in [0, 1] as a small PNG."""
    picture = Image.fromarray((image * 255).round().astype(np.uint8))
    file = io.BytesIO()
    picture.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE)).save(file, "PNG")
    return file.getvalue()


def heat_map(image: np.ndarray, attributions: np.ndarray) -> bytes:
    """Draw an image in pale gray, and in red where its attributions, from 0 to 1, are high."""
    pale = 0.35 + 0.65 * image.mean(2, keepdims=True)
    heat = 0.85 * attributions[..., None] ** 2
    red = np.array([0.85, 0.05, 0.05])
    return thumbnail((1 - heat) * pale + heat * red)
