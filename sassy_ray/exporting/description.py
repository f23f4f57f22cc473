"""The JSON beside an exported model: what it takes, what it gives, and where it came from."""

import hashlib
from importlib.metadata import version
from typing import Any

from sassy_ray.data.transparency import BACKGROUNDS, FAINT, MOST_LOST
from sassy_ray.exporting.onnx_runtime import INPUT, OUTPUT
from sassy_ray.runs.manifest import Manifest
from sassy_ray.study.trial import Trial


def interface_of(manifest: Manifest, trial: Trial) -> dict[str, Any]:
    """Return a trial's image size, and its classes in the order of its outputs."""
    return {
        "image_size": manifest.models[trial.model].training.image_size,
        "classes": [manifest.data.class_name(label) for label in range(manifest.data.classes)],
    }


def description_of(manifest: Manifest, trial: Trial, name: str, content: bytes) -> dict[str, Any]:
    """Describe a trial's file, which has this name and content. It holds no path."""
    interface = interface_of(manifest, trial)
    size = interface["image_size"]
    return {
        **interface,
        "input": {"name": INPUT, "shape": ["batch", 3, size, size], "dtype": "float32", "range": [0, 1]},
        "output": {"name": OUTPUT, "shape": ["batch", manifest.data.classes], "dtype": "float32"},
        "preprocessing": _preprocessing(size),
        "file": name,
        "sha256": hashlib.sha256(content).hexdigest(),
        "run": manifest.id,
        **trial._asdict(),
        "versions": {package: version(package) for package in ("sassy-ray", "torch", "pillow")},
    }


def _preprocessing(size: int) -> dict[str, str]:
    """Put the steps of `load_image` in words, in their order."""
    return {
        "orientation": "Turn the image upright by its EXIF tag, as PIL.ImageOps.exif_transpose does.",
        "bit_depth": "Of 16-bit values keep the high byte (value >> 8). 32-bit images are not supported.",
        "mode": "Convert to RGB with Pillow. Gray is repeated in all channels. Ignore any colour profile.",
        "transparency": (
            f"Blend with the first of the grays {', '.join(map(str, BACKGROUNDS))} that hides at most "
            f"{MOST_LOST:.0%} of the outline, or else with the one that hides least. The outline is the "
            "pixels that are not opaque or share a side with one that is not, each weighted by its opacity. "
            f"A gray hides a pixel if all three channels differ from it by less than {FAINT}."
        ),
        "resize": (
            f"Resize the whole 8-bit image to {size} x {size} with PIL.Image.Resampling.BILINEAR, which "
            "antialiases. Do not crop, pad or keep the aspect ratio."
        ),
        "scale": "Divide by 255, and put the channels first. The model does its own normalisation.",
    }
