"""What a slice can be described by: the columns of a table, and plain properties of an image."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

MEASURED_SIDE = 64  # about this many rows and columns of an image are measured


class Wording(NamedTuple):
    """The words for a property, and for images that have little or much of it."""

    measure: str
    low: str
    high: str


class Trait(NamedTuple):
    """One thing that is known of every image."""

    name: str
    values: np.ndarray  # text for a category, and floats for a number. Empty or NaN where it is unknown.
    wording: Wording | None = None  # a column has none

    @property
    def is_number(self) -> bool:
        return self.values.dtype.kind == "f"


OF_PIXELS = (
    Wording("brightness", "darker", "brighter"),
    Wording("contrast", "flatter", "more contrasty"),
    Wording("saturation", "grayer", "more colourful"),
    Wording("red less blue", "bluer", "redder"),
    Wording("green less magenta", "more purple", "greener"),
    Wording("sharpness", "blurrier", "sharper"),
)
SIZE = Wording("longer side in pixels", "smaller", "larger")
SHAPE = Wording("width over height", "taller", "wider")


def pixel_traits(images: Iterable[np.ndarray]) -> list[Trait]:
    """Measure (size, size, 3) images in [0, 1]."""
    measured = np.array([_measure(image) for image in images], float)
    return [Trait(each.measure, values, each) for each, values in zip(OF_PIXELS, measured.T, strict=True)]


def size_traits(widths: np.ndarray, heights: np.ndarray) -> list[Trait]:
    """Describe the images' files, as they were before any resizing."""
    return [
        Trait(SIZE.measure, np.maximum(widths, heights).astype(float), SIZE),
        Trait(SHAPE.measure, widths / heights, SHAPE),
    ]


def column_traits(columns: Mapping[str, np.ndarray]) -> list[Trait]:
    """Describe the images by a table's columns."""
    return [Trait(name, values) for name, values in columns.items()]


def _measure(image: np.ndarray) -> tuple[float, ...]:
    """Return an image's properties, in the order of OF_PIXELS."""
    step = max(1, len(image) // MEASURED_SIDE)
    red, green, blue = np.moveaxis(image[::step, ::step], 2, 0).copy()
    gray = 0.299 * red + 0.587 * green + 0.114 * blue
    contrast = gray.std()
    saturation = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    # The steps between neighbouring pixels, which blur flattens more than it does the contrast.
    across = np.abs(np.diff(image[::step, :, 1], axis=1))
    down = np.abs(np.diff(image[:, ::step, 1], axis=0))
    sharpness = (across.sum() + down.sum()) / max(1, across.size + down.size) / (contrast + 0.01)
    return (
        gray.mean(),
        contrast,
        saturation.mean(),
        (red - blue).mean(),
        (green - (red + blue) / 2).mean(),
        sharpness,
    )
