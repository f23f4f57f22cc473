"""Reads an image as `data/images.py` does, with NumPy and Pillow alone. Model cards quote the function."""

import numpy as np
from PIL import Image, ImageOps


def load_image(path: str, size: int) -> np.ndarray:
    """Read an image as the model saw its own: (3, size, size) floats in [0, 1]."""
    file = Image.open(path)
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16") or (image.mode, file.format) == ("I", "PPM"):
        values = np.asarray(image)
        opacity = np.where(values == image.info.get("transparency"), 0, 255)
        image = Image.fromarray(np.dstack([values >> 8, opacity]).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError(f"{path} has 32-bit values, whose range is unknown")

    rgba = image.convert("RGBA")
    colours, alpha = np.asarray(rgba)[..., :3], np.asarray(rgba)[..., 3]
    gray = 255
    if alpha.min() < 255:  # choose a background against which the outline shows
        clear = np.pad(alpha < 255, 1)
        beside = clear[:-2, 1:-1] | clear[2:, 1:-1] | clear[1:-1, :-2] | clear[1:-1, 2:]
        outline = alpha * (beside | (alpha < 255))
        lost = {each: outline[(abs(colours - np.int16(each)) < 64).all(2)].sum() for each in (255, 0, 128)}
        gray = min(lost, key=lambda each: max(lost[each], 0.05 * outline.sum()))
    seen = Image.new("RGB", rgba.size, (gray, gray, gray))
    seen.paste(rgba, mask=rgba)

    pixels = np.asarray(seen.resize((size, size), Image.Resampling.BILINEAR), np.float32)
    return pixels.transpose(2, 0, 1) / 255
