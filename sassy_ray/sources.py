"""Where the datasets and pre-trained weights come from."""

import re
from dataclasses import dataclass
from pathlib import Path

from sassy_ray.cache import cache_dir
from sassy_ray.errors import InputError


@dataclass(frozen=True)
class Remote:
    """A file that is downloaded on first use."""

    url: str
    sha256: str | None  # the hash, or its first digits where only those are published; None if unknown
    size: int  # bytes, roughly, for plans
    option: str  # the option that takes a local copy instead


_TUDATALIB = "https://tudatalib.ulb.tu-darmstadt.de/bitstream/handle/tudatalib"
DATASETS = {
    "clevr-hans3": Remote(f"{_TUDATALIB}/2611/CLEVR-Hans3.zip", None, 2_400_000_000, "--data"),
    "clevr-hans7": Remote(f"{_TUDATALIB}/2618/CLEVR-Hans7.zip", None, 5_500_000_000, "--data"),
}
PUBLISHED_COUNTS = {"clevr-hans3": (9000, 2250, 2250), "clevr-hans7": (21000, 5250, 5250)}
PUBLISHED_SLOTS = Remote(
    "https://raw.githubusercontent.com/ml-research/NeSyConceptLearner/"
    "66dddba1e879359dcefd6685ca3e405c17369c8d/src/logs/slot-attention-clevr-state-3_final",
    "cb465e0f165179a3744a017fd434b13be5d3b2324ddbd36818988349358d29ef",
    1_532_464,
    "--slot-weights",
)
TORCHVISION_RESNET = Remote(
    "https://download.pytorch.org/models/resnet18-f37072fd.pth", "f37072fd", 47_000_000, "--imagenet-weights"
)
HUB_FILE = "model.safetensors"
BUNDLED_SLOTS = Path(__file__).parent / "models" / "slot_attention.safetensors"
# Their object_accuracy from `sassy perceive` on 60 real CLEVR-Hans3 test images. A reference test repeats it.
BUNDLED_REAL_SCORE = 0.924


def is_hub_model(source: str) -> bool:
    """Whether `source` names a Hugging Face model, such as `timm/resnet18.a1_in1k`, and not a file."""
    looks_like_file = Path(source).suffix in (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not (looks_like_file or Path(source).exists())


def local_slots(source: str) -> Path | None:
    """The file that --slot-weights names, or None if it names a download."""
    if source in ("published", "bundled"):
        return BUNDLED_SLOTS if source == "bundled" else None
    return _file(source, "--slot-weights", "published, bundled or a file")


def local_resnet(source: str) -> Path | None:
    """The file that --imagenet-weights names, or None if it names a download or a random start."""
    if source in ("torchvision", "none") or is_hub_model(source):
        return None
    return _file(source, "--imagenet-weights", "torchvision, a Hugging Face model, a file or none")


def _file(source: str, option: str, choices: str) -> Path:
    if not (path := Path(source).expanduser()).is_file():
        raise InputError(f"{option}: there is no file {path}. The option takes {choices}.")
    return path


def hub_folder() -> Path:
    return cache_dir() / "downloads" / "huggingface"


def cached_hub_file(model: str) -> Path | None:
    """A Hugging Face model's weights, if they have been downloaded. This touches no network."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(model, HUB_FILE, cache_dir=hub_folder())
    return Path(found) if isinstance(found, str) else None
