"""Turns a path, an array, a tensor or a PIL image into the file that stands for it."""

import io
import os
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from sassy_ray.common.errors import InputError
from sassy_ray.data.image_files import is_image

CHANNELS = (1, 3, 4)
PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


class Loaded(NamedTuple):
    """An image that a Dataset may have loaded from a file, and left as it was."""

    image: Any
    sample: Any  # a path, or a pair that starts with one


class Encoded(NamedTuple):
    """The content of an image file."""

    data: bytes
    name: str = ""  # of the file, if it is known


def holds_a_picture(cell: Any) -> bool:
    """Tell whether a cell is an image, or the path of one."""
    if isinstance(cell, str | os.PathLike):
        return is_image(os.fspath(cell))
    if isinstance(cell, Mapping):
        return "bytes" in cell
    return isinstance(cell, Loaded | Image.Image | bytes) or len(getattr(cell, "shape", ())) >= 2


def as_file(cell: Any) -> Path | Encoded:
    """Return the image's own file if it has one, and else its content. Pixels become a PNG."""
    if isinstance(cell, str | os.PathLike):
        return _existing(cell)
    if isinstance(cell, bytes):
        return Encoded(cell)
    if isinstance(cell, Mapping) and "bytes" in cell:  # as Hugging Face stores it
        return Encoded(cell["bytes"], cell.get("path") or "") if cell["bytes"] else _existing(cell["path"])

    if isinstance(cell, Loaded):
        origin = cell.sample[0] if isinstance(cell.sample, tuple | list) else cell.sample
        image = _as_image(cell.image)
    else:
        origin = getattr(cell, "filename", None)
        image = _as_image(cell)
    if isinstance(origin, str | os.PathLike) and _is_unchanged(image, Path(origin)):
        return _existing(origin)
    return Encoded(_as_png(image))


def as_array(cell: Any) -> np.ndarray:
    return cell.detach().cpu().numpy() if hasattr(cell, "detach") else np.asarray(cell)


def _existing(path: str | os.PathLike) -> Path:
    file = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (resolve would follow links)
    if not file.is_file():
        raise InputError(
            f"there is no image file at {file}. Give whole paths, or paths from the working folder."
        )
    return file


def _is_unchanged(image: Image.Image, file: Path) -> bool:
    with suppress(OSError, ValueError), Image.open(file) as stored:
        return stored.size == image.size and stored.convert(image.mode).tobytes() == image.tobytes()
    return False


def _as_png(image: Image.Image) -> bytes:
    if image.mode in ("I", "F"):
        raise InputError("a PIL image has 32-bit values, whose range is unknown. Convert it to 8 bits.")
    image = ImageOps.exif_transpose(image)
    if image.mode not in PNG_MODES:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _as_image(cell: Any) -> Image.Image:
    """Return pixels as an image. Their channels may come first or last, or be absent."""
    if isinstance(cell, Image.Image):
        return cell
    pixels = as_array(cell)
    if pixels.ndim == 3 and pixels.shape[0] in CHANNELS:
        is_tensor = hasattr(cell, "detach")
        if is_tensor or pixels.shape[2] not in CHANNELS:
            pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    has_channels = pixels.ndim == 3 and pixels.shape[2] in CHANNELS
    if not (pixels.ndim == 2 or has_channels) or pixels.size == 0 or pixels.dtype.kind not in "biuf":
        what = f"an array of shape {pixels.shape}" if pixels.ndim else reprlib.repr(cell)
        raise InputError(
            f"{what} is no image. Give each a shape of (height, width), with 1, 3 or 4 channels before or "
            "after those."
        )
    return Image.fromarray(_with_8_bits(pixels))


def _with_8_bits(pixels: np.ndarray) -> np.ndarray:
    is_fraction = pixels.dtype.kind in "bf"
    brightest = 1 if is_fraction else 255
    if not 0 <= pixels.min() <= pixels.max() <= brightest:
        raise InputError(
            f"an image has {pixels.dtype} values from {pixels.min():g} to {pixels.max():g}. Pass integers "
            "from 0 to 255, or floats from 0 to 1, and do not normalise them: each model does that itself."
        )
    if is_fraction:
        pixels = np.rint(pixels.astype(np.float32) * 255)
    return np.ascontiguousarray(pixels, np.uint8)
