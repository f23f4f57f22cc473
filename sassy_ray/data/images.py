"""Decode images as a person sees them, then resize the whole frame with a bilinear filter."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from sassy_ray.common import terminal
from sassy_ray.common.errors import InputError, first_few
from sassy_ray.common.threads import in_threads
from sassy_ray.data.file_kinds import RESTORE
from sassy_ray.data.files import File, read_bytes
from sassy_ray.data.transparency import alpha_of, on_background

MAX_PIXELS = 80_000_000  # pixels in one image, before it is resized
MAX_SIZE = 4096  # the longest side that images may be resized to, in pixels
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")  # Pillow's names for the accepted formats
FAILURES_SHOWN = 5  # how many unreadable images an error names
DIM_BELOW = 2**12  # a 16-bit image whose values all lie below this is nearly black in 8 bits
GRAY_WARNING = "is gray, and others may be. A model cannot tell colours apart in a gray image."
DIM_WARNING = (
    "is blank, or nearly, after conversion to 8 bits, and others may be: "
    "it uses only the low bits of its 16. Scale such images to the full range, or save them with 8 bits."
)
TRANSPARENT_WARNING = (
    "has transparent parts, and others may have. It is put on white, or on black or gray if it would not "
    "show on white."
)

_JPEG_START = b"\xff\xd8"
_PNG_COLOR_TYPE_OFFSET = 25  # the byte of a PNG file that holds its colour type
_PNG_GRAY_WITH_ALPHA = 4  # one of those types

Picture = File | Image.Image


class _Resized(NamedTuple):
    """One image at each size that was asked for."""

    arrays: list[np.ndarray]
    warning: str | None


def load_images(files: Iterable[Picture], size: int) -> np.ndarray:
    """Decode images in parallel into one uint8 array of shape (n, size, size, 3)."""
    files = list(files)
    images = np.empty((len(files), size, size, 3), np.uint8)
    for row, (pixels,) in enumerate(stream_images(files, [size])):
        images[row] = pixels
    return images


def stream_images(files: Iterable[Picture], sizes: Sequence[int]) -> Iterator[list[np.ndarray]]:
    """Yield each image at each of `sizes`, in order, keeping only a few in memory.

    After an unreadable image it yields no more, but reads on so that one error can report them all.
    """

    def resized_or_error(file: Picture) -> _Resized | InputError:
        try:
            return _resized(file, sizes)
        except InputError as error:
            return error

    warnings_given: set[str] = set()
    failures: list[str] = []
    for file, result in in_threads(resized_or_error, files):
        if isinstance(result, InputError):
            failures.append(str(result))
        elif not failures:
            if result.warning and result.warning not in warnings_given:
                warnings_given.add(result.warning)
                name = "an image" if isinstance(file, Image.Image) else file
                terminal.warn(f"{name} {result.warning}")
            yield result.arrays

    if len(failures) == 1:
        raise InputError(failures[0])
    if failures:
        listed = first_few(failures, FAILURES_SHOWN, "\n  ")
        raise InputError(f"{len(failures):,} images cannot be read:\n  {listed}")


def _resized(file: Picture, sizes: Sequence[int]) -> _Resized:
    """Return an image as 8-bit RGB at each size, with a warning if it will be of little use to a model."""
    if isinstance(file, Image.Image):
        image = ImageOps.exif_transpose(file)
        is_gray_png = False
    else:
        data = read_bytes(file)
        image = _decode(file, data)
        # Pillow opens a 16-bit gray PNG with alpha as RGBA, so only the file's header shows that it is gray.
        is_gray_png = image.format == "PNG" and data[_PNG_COLOR_TYPE_OFFSET] == _PNG_GRAY_WITH_ALPHA

    if image.mode in ("I", "F") and not _has_16_bits(image):
        raise InputError(f"{file} has 32-bit values, whose range is unknown. Convert it to an 8-bit PNG.")
    colours = _colours(image)
    seen = on_background(colours, alpha_of(image))

    warning = None
    if _has_16_bits(image) and 0 < np.asarray(image).max() < DIM_BELOW:
        warning = DIM_WARNING
    elif seen is not colours:
        warning = TRANSPARENT_WARNING
    elif is_gray_png or image.mode in ("1", "L", "LA") or _has_16_bits(image):
        warning = GRAY_WARNING
    arrays = [np.array(seen.resize((size, size), Image.Resampling.BILINEAR)) for size in sizes]
    return _Resized(arrays, warning)


def needs_background(file: File, data: bytes) -> bool:
    """Tell whether a file's transparency changes what is seen of it. A damaged file is refused later."""
    if data.startswith(_JPEG_START):
        return False
    try:
        if not Image.open(io.BytesIO(data), formats=FORMATS).has_transparency_data:
            return False
        image = _decode(file, data)
    except MemoryError:
        raise
    except Exception:  # Pillow reports damage with many kinds of exception
        return False
    alpha = alpha_of(image)
    if alpha is None:
        return False
    colours = _colours(image)
    return on_background(colours, alpha) is not colours


def _colours(image: Image.Image) -> Image.Image:
    """Return an image's colours as 8-bit RGB, whatever its transparency hides."""
    if _has_16_bits(image):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))  # convert() would clip at 255
    if "transparency" in image.info:
        image = image.copy()
        del image.info["transparency"]
    return image.convert("RGB")


def _has_16_bits(image: Image.Image) -> bool:
    return image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM")


def _decode(file: File, data: bytes) -> Image.Image:
    """Decode a file's bytes into an upright image, or raise an InputError that names the file."""
    try:
        unverified = Image.open(io.BytesIO(data), formats=FORMATS)
        if unverified.width * unverified.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        # Decoding skips a PNG's checksums. Verifying leaves the image unusable, so it is opened again.
        unverified.verify()
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError as error:
        raise InputError(
            f"{file} is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it."
        ) from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{file} is damaged, or in none of the formats {', '.join(FORMATS)}. Restore or convert it."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders report damage with many kinds of exception
        raise InputError(f"{file} is truncated or damaged ({error}). {RESTORE}") from error
    return image
