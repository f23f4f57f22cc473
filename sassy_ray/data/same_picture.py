"""Decides whether two thumbnails show the same picture.

Images that only look alike, as lesions and rendered scenes do, agree in outline and differ in detail. So one
thumbnail is laid over the other, and the two must then agree in their fine detail and, nearly everywhere, in
colour. The thresholds were set by the errors that `benchmarks/near_copies.py` measures.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

SIDE = 64  # of a thumbnail. Every length below is in its pixels.
LARGEST_SHIFT = 8
LARGEST_STRETCH = 0.15  # along each axis, as when two copies were cropped differently
FAINT_DETAIL = 0.6  # in levels of gray. Compression leaves fainter marks than this.
FAINTEST_GRAIN = 0.1  # likewise. Rounding leaves fainter marks than this.
MARGIN = 4  # at the border, which blurring and padding have touched
ALIGNING_STEPS = 6

# Correlations of detail.
WORTH_ALIGNING = 0.3  # after the best whole shift
WORTH_MEASURING = 0.55  # after aligning, by a quick estimate
SAME_DETAIL = 0.65  # after aligning. Neighbouring frames of a video reach about this.
SURELY_SAME_DETAIL = 0.98

# Differences at one spot, in levels of 255.
OTHER_OBJECT = 80  # in some channel. A thin caption or marker is blurred to less.
BOLD_CHANGE = 40  # in some channel
SLIGHT_CHANGE = 20  # in some channel, or half of it in gray

# Shares of the area.
MOST_CHANGED_BOLDLY = 0.01  # enough for a caption or a marker
MOST_CHANGED_SLIGHTLY = 0.002  # less than one small object
MOST_UNLIKE_GRAIN = 0.08
FLAT = 0.6  # of a picture in flat colours, at least this much is perfectly even

FEW_EDGES = 4.1  # that any line across a simple shape meets, in units of its whole contrast
SHARED_TEXTURE = 0.22  # look-alike cells reach 0.1, and neighbouring frames of an ultrasound video 0.33

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CENTRE = (SIDE - 1) / 2
_PIXELS = np.mgrid[:SIDE, :SIDE].astype(np.float32)  # each pixel's row and column


class Match(NamedTuple):
    """How well two aligned thumbnails agree. The last three are shares of the area where they overlap."""

    correlation: float  # of their detail
    shared_texture: float  # the mean product of their detail between the edges, which is 0 for noise
    largest_change: float  # at any spot, in levels
    unlike_grain: float  # where both have grain, and it is unrelated
    changed_boldly: float
    changed_slightly: float

    @property
    def is_same_picture(self) -> bool:
        """Texture does not agree by chance. A few outlines may, so more is asked of a plain picture."""
        if self.correlation < SAME_DETAIL or self.largest_change > OTHER_OBJECT:
            return False
        if self.shared_texture >= SHARED_TEXTURE or self.correlation >= SURELY_SAME_DETAIL:
            return self.changed_boldly <= MOST_CHANGED_BOLDLY
        return self.changed_slightly <= MOST_CHANGED_SLIGHTLY and self.unlike_grain <= MOST_UNLIKE_GRAIN


NO_MATCH = Match(
    correlation=0, shared_texture=0, largest_change=255, unlike_grain=1, changed_boldly=1, changed_slightly=1
)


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
    fine = _fine_structure(gray(thumbnails))
    return fine / np.sqrt(blur(fine**2, 3) + FAINT_DETAIL**2)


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
    first_detail = detail(first)
    second_detail = detail(second)
    if _is_simple_shape(first) and _is_simple_shape(second):
        places = _PIXELS  # moved and stretched, any disc would match any other
    else:
        places = _align(first_detail, second_detail, shift)
    overlap = _is_inside(places) & _is_inside(_PIXELS)
    if overlap.mean() < 0.5:
        return NO_MATCH
    ours = first_detail[overlap]
    if _correlation(ours, _sample(second_detail, places, order=1)[overlap]) < WORTH_MEASURING:
        return NO_MATCH

    moved = np.stack([_sample(channel, places, order=3) for channel in _channels(second)], axis=2)
    moved[~overlap] = first[~overlap]  # so that no border shows in one of the two
    theirs = detail(moved)[overlap]
    strength, agreement = _local_agreement(first, moved)
    colour_change = np.abs(blur(_channels(first - moved), 1)).max(axis=0)
    gray_change = np.abs(blur(gray(first - moved), 1))
    return Match(
        correlation=_correlation(ours, theirs),
        shared_texture=float((ours * theirs)[_faintest_third(first, overlap)].mean()),
        largest_change=float(colour_change[overlap].max()),
        unlike_grain=_share((strength > FAINTEST_GRAIN) & (agreement < 0.25), overlap),
        changed_boldly=_share(colour_change > BOLD_CHANGE, overlap),
        changed_slightly=_share(np.maximum(colour_change, 2 * gray_change) > SLIGHT_CHANGE, overlap),
    )


def _is_simple_shape(thumbnail: np.ndarray) -> bool:
    """Tell whether a picture is a shape or two in flat colours, as no photograph is."""
    levels = gray(thumbnail)
    unevenness = ndimage.maximum_filter(levels, 3) - ndimage.minimum_filter(levels, 3)
    if (unevenness < 0.5).mean() < FLAT:
        return False
    rise_and_fall = max(np.abs(np.diff(levels, axis=axis)).sum(axis=axis).max() for axis in (0, 1))
    return bool(rise_and_fall <= FEW_EDGES * np.ptp(levels))


def _align(first: np.ndarray, second: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Return where in the second detail each pixel of the first lies, by Lucas and Kanade's method."""
    from_centre = _PIXELS - _CENTRE
    slopes = np.stack(np.gradient(first))
    effects = np.concatenate([slopes, slopes * from_centre])  # of shifting and of stretching, on each axis
    shift = shift.astype(np.float32)
    stretch = np.zeros(2, np.float32)
    places = _PIXELS + shift[:, None, None]
    for _ in range(ALIGNING_STEPS):
        overlap = _is_inside(places) & _is_inside(_PIXELS)
        design = effects[:, overlap]
        error = (first - _sample(second, places, order=1))[overlap]
        step = np.linalg.lstsq(design @ design.T, design @ error, rcond=None)[0]
        shift += step[:2]
        stretch = np.clip(stretch + step[2:], -LARGEST_STRETCH, LARGEST_STRETCH)
        places = _PIXELS + shift[:, None, None] + stretch[:, None, None] * from_centre
    return places


def _local_agreement(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return around each pixel the strength of the fainter one's grain, and the two's correlation."""
    ours = _grain(gray(first))
    theirs = _grain(gray(second))
    our_strength = np.sqrt(blur(ours**2, 1.5))
    their_strength = np.sqrt(blur(theirs**2, 1.5))
    correlation = blur(ours * theirs, 1.5) / (our_strength * their_strength + 1e-6)
    return np.minimum(our_strength, their_strength), correlation


def _faintest_third(thumbnail: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Mark, among the pixels of the overlap, those that are furthest from any bold edge."""
    strength = blur(_fine_structure(gray(thumbnail)) ** 2, 3)[overlap]
    return strength <= np.quantile(strength, 1 / 3)


def _fine_structure(levels: np.ndarray) -> np.ndarray:
    return blur(levels, 0.8) - blur(levels, 2)


def _grain(levels: np.ndarray) -> np.ndarray:
    """Keep the very finest structure, which a bold edge does not spread far."""
    return blur(levels, 0.6) - blur(levels, 1)


def _channels(thumbnail: np.ndarray) -> np.ndarray:
    return np.moveaxis(thumbnail, 2, 0).astype(np.float32)


def _is_inside(places: np.ndarray) -> np.ndarray:
    rows, columns = (places >= MARGIN) & (places <= SIDE - 1 - MARGIN)
    return rows & columns


def _sample(image: np.ndarray, places: np.ndarray, order: int) -> np.ndarray:
    return ndimage.map_coordinates(image, places, order=order, mode="mirror")


def _correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(ours @ theirs / (np.linalg.norm(ours) * np.linalg.norm(theirs) + 1e-6))


def _share(marked: np.ndarray, overlap: np.ndarray) -> float:
    return float(marked[overlap].mean())
