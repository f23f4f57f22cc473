"""What the JSON beside an exported model says: what it takes, what it gives, and where it came from."""

from importlib.metadata import version
from typing import Any

from sassy_ray.data.transparency import BACKGROUNDS, FAINT, MOST_LOST
from sassy_ray.exporting.onnx_runtime import INPUT, OUTPUT
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.trial import Trial


def interface_of(manifest: Manifest, trial: Trial) -> dict[str, Any]:
    """Describe how to use a trial's file. The classes are in the order of its outputs."""
    size = manifest.models[trial.model].training.image_size
    return {
        "image_size": size,
        "classes": [manifest.data.class_name(label) for label in range(manifest.data.classes)],
        "input": {"name": INPUT, "shape": ["batch", 3, size, size], "dtype": "float32", "range": [0, 1]},
        "output": {"name": OUTPUT, "shape": ["batch", manifest.data.classes], "dtype": "float32"},
        "preprocessing": _preprocessing(size),
    }


def origin_of(manifest: Manifest, trial: Trial) -> dict[str, Any]:
    """Describe where a trial's file came from, with no path."""
    return {
        "run": manifest.id,
        **trial._asdict(),
        "versions": {package: version(package) for package in ("sassy-ray", "torch", "pillow")},
    }


def _preprocessing(size: int) -> list[str]:
    """Put the steps of `load_image` in words."""
    return [
        "Turn the image upright by its EXIF tag, as PIL.ImageOps.exif_transpose does.",
        "Of 16-bit values keep the high byte (value >> 8). 32-bit images are not supported.",
        "Convert to RGBA with Pillow. Gray is repeated in all three colours. Ignore any colour profile.",
        (
            f"If it is not opaque, lay it on the first of the grays {', '.join(map(str, BACKGROUNDS))} that "
            f"hides at most {MOST_LOST:.0%} of the outline, or else on the one that hides least. The outline "
            "is the pixels that are not opaque or share a side with one that is not, each weighted by its "
            f"opacity. A gray hides a pixel if all three colours differ from it by less than {FAINT}."
        ),
        (
            f"Resize the whole 8-bit RGB image to {size} x {size} with PIL.Image.Resampling.BILINEAR, which "
            "antialiases. Do not crop, pad or keep the aspect ratio."
        ),
        "Divide by 255, and put the channels first. The model does its own normalisation.",
    ]
