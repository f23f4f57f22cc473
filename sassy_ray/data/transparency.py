"""Puts an image that has transparent parts on a background against which it shows."""

import numpy as np
from PIL import Image

BACKGROUNDS = (255, 0, 128)  # white, black and gray, in the order of preference
FAINT = 64  # a colour is hard to see on a background from which no channel differs by this much
MOST_LOST = 0.05  # the share of a drawing's outline that may be hard to see


def alpha_of(image: Image.Image) -> np.ndarray | None:
    """Return each pixel's opacity from 0 to 255, or None if the image is opaque."""
    if not image.has_transparency_data:
        return None
    if image.mode.startswith("I"):  # 16 bits of gray, of which one value is transparent
        alpha = np.where(np.asarray(image) == image.info["transparency"], 0, 255).astype(np.uint8)
    else:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
    return None if alpha.min() == 255 else alpha


def on_background(colours: Image.Image, alpha: np.ndarray | None) -> Image.Image:
    """Blend RGB colours with a background. Return `colours` itself if that changes nothing."""
    if alpha is None:
        return colours
    seen = Image.new("RGB", colours.size, (_background_for(np.asarray(colours), alpha),) * 3)
    seen.paste(colours, mask=Image.fromarray(alpha))
    return colours if seen.tobytes() == colours.tobytes() else seen


def _background_for(colours: np.ndarray, alpha: np.ndarray) -> int:
    """Return the first background against which nearly all of the outline shows, or else the best."""
    outline = _outline(alpha)
    outline_colours = colours[outline].astype(np.int16)
    opacity = alpha[outline].astype(np.int64)
    lost = {}
    for background in BACKGROUNDS:
        is_faint = (np.abs(outline_colours - background) < FAINT).all(axis=1)
        lost[background] = opacity[is_faint].sum()
        if lost[background] <= MOST_LOST * opacity.sum():
            return background
    return min(lost, key=lost.__getitem__)


def _outline(alpha: np.ndarray) -> np.ndarray:
    """Mark the visible pixels through or beside which the background is seen."""
    is_open = np.pad(alpha < 255, 1)
    is_beside = is_open[:-2, 1:-1] | is_open[2:, 1:-1] | is_open[1:-1, :-2] | is_open[1:-1, 2:]
    return (alpha > 0) & (is_open[1:-1, 1:-1] | is_beside)
