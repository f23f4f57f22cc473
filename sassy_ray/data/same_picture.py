"""Decides whether two thumbnails show the same picture.

Images that only look alike, as lesions and rendered scenes do, agree in outline and differ in detail. So one
thumbnail is laid over the other, and the two must then agree in their fine detail and, nearly everywhere, in
colour. The thresholds were set by the errors that `benchmarks/copies.py` measures.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

SIDE = 64  # of a thumbnail. Every length below is in its pixels.
LARGEST_SHIFT = 8
LARGEST_STRETCH = 0.15  # along each axis, as when two copies were cropped differently
FAINTEST_DETAIL = 0.6  # in levels of gray. Compression leaves fainter marks than this.

WORTH_ALIGNING = 0.3  # the correlation of detail after the best whole shift
SAME_DETAIL = 0.7  # the correlation of detail after aligning
SAME_PLAIN_DETAIL = 0.93  # likewise, for a picture that is mostly plain, and so easier to match by chance
MOSTLY_PLAIN = 0.5  # such a picture has detail in less than this share of its area
OTHER_COLOUR = 20  # levels by which a spot must differ, in any channel, to count as changed
MOST_CHANGED = 0.03  # the area that may have changed, as by a caption, as a share of the area with detail

ALIGNING_STEPS = 6
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_GRID = np.mgrid[:SIDE, :SIDE].astype(np.float32) - (SIDE - 1) / 2  # each pixel's place, from the centre


class Match(NamedTuple):
    """How well two aligned thumbnails agree where they overlap."""

    correlation: float  # of their detail
    detailed: float  # the share of the area that has detail
    changed: float  # the share of the area whose colour differs

    @property
    def is_same_picture(self) -> bool:
        needed = SAME_PLAIN_DETAIL if self.detailed < MOSTLY_PLAIN else SAME_DETAIL
        return self.correlation >= needed and self.changed <= MOST_CHANGED * self.detailed


def blur(images: np.ndarray, sigma: float) -> np.ndarray:
    """Blur along the last two axes."""
    matrix = _blurring_matrix(sigma)
    return matrix @ images @ matrix.T


@cache
def _blurring_matrix(sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(SIDE, dtype=np.float32), sigma, axis=0, mode="nearest")


def gray(thumbnails: np.ndarray) -> np.ndarray:
    return thumbnails @ _LUMA


def detail(thumbnails: np.ndarray) -> np.ndarray:
    """Keep only fine structure, at equal strength everywhere, so that a few bold edges cannot dominate."""
    levels = gray(thumbnails)
    fine = blur(levels, 0.8) - blur(levels, 2)
    return fine / np.sqrt(blur(fine**2, 3) + FAINTEST_DETAIL**2)


def best_shifts(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For pairs of details, find the whole shift that correlates best. Return the shifts and correlations."""
    shape = (SIDE + LARGEST_SHIFT,) * 2
    spectrum = fft.rfft2(second, shape) * fft.rfft2(first, shape).conj()
    offsets = np.arange(-LARGEST_SHIFT, LARGEST_SHIFT + 1)
    products = fft.irfft2(spectrum, shape)[:, offsets[:, None], offsets].reshape(len(first), -1)
    rows, columns = np.divmod(products.argmax(axis=1), len(offsets))
    norms = np.linalg.norm(first, axis=(1, 2)) * np.linalg.norm(second, axis=(1, 2))
    return np.stack([offsets[rows], offsets[columns]], axis=1), products.max(axis=1) / (norms + 1e-6)


def compare(first: np.ndarray, second: np.ndarray, shift: np.ndarray) -> Match:
    """Lay the second thumbnail over the first, starting from this shift, and measure how they agree."""
    first_detail, second_detail = detail(np.stack([first, second]))
    may_stretch = _has_detail(first_detail).mean() >= MOSTLY_PLAIN  # or any two discs would match
    places = _align(first_detail, second_detail, shift, may_stretch)
    overlap = _is_inside(places) & _is_inside(_GRID + (SIDE - 1) / 2)
    if overlap.mean() < 0.5:
        return Match(correlation=0, detailed=0, changed=1)

    ours = first_detail[overlap]
    theirs = _sample(second_detail, places)[overlap]
    correlation = ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-6)

    our_colours = blur(np.moveaxis(first, 2, 0), 1)[:, overlap]
    their_colours = np.stack([_sample(channel, places) for channel in blur(np.moveaxis(second, 2, 0), 1)])
    changed = np.abs(our_colours - their_colours[:, overlap]).max(axis=0) > OTHER_COLOUR
    return Match(float(correlation), float(_has_detail(first_detail)[overlap].mean()), float(changed.mean()))


def _align(first: np.ndarray, second: np.ndarray, shift: np.ndarray, may_stretch: bool) -> np.ndarray:
    """Return where in the second detail each pixel of the first lies, by Lucas and Kanade's method."""
    slopes = np.stack(np.gradient(first))
    effects = np.concatenate([slopes, slopes * _GRID]) if may_stretch else slopes
    shift = shift.astype(np.float32)
    stretch = np.zeros(2, np.float32)

    def places() -> np.ndarray:
        return _GRID * (1 + stretch[:, None, None]) + shift[:, None, None] + (SIDE - 1) / 2

    for _ in range(ALIGNING_STEPS):
        overlap = _is_inside(places())
        design = effects[:, overlap]
        error = (first - _sample(second, places()))[overlap]
        step = np.linalg.lstsq(design @ design.T, design @ error, rcond=None)[0]
        shift += step[:2]
        if may_stretch:
            stretch = np.clip(stretch + step[2:], -LARGEST_STRETCH, LARGEST_STRETCH)
    return places()


def _has_detail(detail: np.ndarray) -> np.ndarray:
    return blur(detail**2, 2) > 0.3


def _is_inside(places: np.ndarray) -> np.ndarray:
    """Mark the places that are clear of the border, which blurring and padding have touched."""
    margin = 3
    return ((places >= margin) & (places <= SIDE - 1 - margin)).all(axis=0)


def _sample(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(image, places, order=1, mode="nearest")
