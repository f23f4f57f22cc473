"""From what a weights option says to checked tensors in the cache.

Whatever form they come in, weights are converted once into a safetensors file named by the hash of its
tensors. That file is what trials load and what a run records. Only the conversion imports torch.
"""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from sassy_ray.common.cache import atomic, cache_dir, digest, file_digest
from sassy_ray.common.errors import InputError
from sassy_ray.common.terminal import say
from sassy_ray.data.download import download, is_downloaded
from sassy_ray.data.sources import Remote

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
TORCHVISION_COPY = "timm/resnet18.tv_in1k"  # on Hugging Face
# The SHA-256 of the tensors that the paper used, whatever file they come in.
PAPERS_SLOTS = "31a6d56bf4c0784df8d847471c848b7a207ccbf52429bb0a676f2a7acc50afcb"
PAPERS_RESNET = "de620ffcedf6c2818d8b6575ad3b3fc89a41351a1588ef8c0d904defc28ebf8e"  # IMAGENET1K_V1
BUNDLED_SLOTS = Path(__file__).parents[1] / "clevr" / "models" / "slot_attention.safetensors"
# Their object_accuracy from `sassy perceive` on 60 real CLEVR-Hans3 test images. A reference test repeats it.
BUNDLED_REAL_SCORE = 0.924
BACKBONE = "backbone"  # among a trial's weights, those of a timm model or of a frozen module
HUB_FILE, HUB_FOLDER = "model.safetensors", "downloads/huggingface"


@dataclass(frozen=True)
class Weights:
    """Checked weights in the cache."""

    name: str  # as the user named them, without the folder
    digest: str  # SHA-256 of the tensors, so the same for any file that holds them; "none" for a random start

    @property
    def are_the_papers(self) -> bool:
        return self.digest in (PAPERS_SLOTS, PAPERS_RESNET) or self.name == "torchvision"

    @property
    def files(self) -> list[Path]:
        return [] if self.digest == "none" else [cache_dir() / "weights" / f"{self.digest}.safetensors"]

    @property
    def is_cached(self) -> bool:
        """And of its full length."""
        with suppress(OSError, SafetensorError), safe_open(self.files[0], "numpy"):
            return True
        return False

    def load(self) -> dict[str, Any]:
        from safetensors.torch import load_file

        return load_file(self.files[0]) if self.files else {}


ATTACKED = Weights(TORCHVISION_COPY, PAPERS_RESNET)  # what adversarial noise is made against


def store_tensors(name: str, tensors: Mapping[str, Any]) -> Weights:
    """Put a state dict in the cache, under the SHA-256 of its file."""
    from safetensors.torch import save

    content = save({key: value.detach().contiguous().clone() for key, value in tensors.items()})
    if not (weights := Weights(name, hashlib.sha256(content).hexdigest())).is_cached:
        with atomic(weights.files[0]) as scratch:
            scratch.write_bytes(content)
    return weights


@dataclass(frozen=True)
class Pretrained:
    """A network that starts from the weights that an option names."""

    network: str
    setting: str  # the option's name in Python
    named: Mapping[str, Path | Remote | None] = field(compare=False)  # None is a random start
    on_hub: bool = False  # whether the option also takes a Hugging Face model
    way_out: str = ""  # if a download fails
    copies: Mapping[str, str] = field(default_factory=dict, compare=False)  # of named ones, on Hugging Face

    @property
    def option(self) -> str:
        return "--" + self.setting.replace("_", "-")

    def origin(self, source: str) -> Path | Remote | str | None:
        """A file, a download, a Hugging Face model's name, or None. This touches no network."""
        if source in self.named:
            return self.named[source]
        if (path := Path(source).expanduser()).is_file():
            return path
        like_a_file = path.exists() or path.suffix in (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
        if self.on_hub and not like_a_file and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
            return source
        choices = ", ".join([*self.named, *["a Hugging Face model"] * self.on_hub])
        raise InputError(f"{self.option}: there is no file {path}. The option takes {choices} or a file.")

    def source_of(self, weights: Weights) -> str:
        """What the option must say to give a run's weights again. A file of the user's is in the cache."""
        is_public = weights.name in self.named or "/" in weights.name
        return weights.name if is_public or not weights.files[0].exists() else str(weights.files[0])

    def downloads(self, source: str) -> dict[str, int]:
        """The size of what `fetch` has yet to download, by its name."""
        if isinstance(origin := self.origin(source), str):
            return {} if _cached(origin) else {f"{origin} from Hugging Face": TORCHVISION_RESNET.size}
        if not isinstance(origin, Remote) or is_downloaded(origin) or self._has_copy(source):
            return {}
        return {origin.url: origin.size}

    def fetch(self, source: str) -> Weights:
        if (origin := self.origin(source)) is None:
            return Weights("none", "none")
        try:
            if isinstance(origin, Remote):
                return self._downloaded(source, origin)
            return self._converted(origin if isinstance(origin, Path) else _from_hub(origin), source)
        except InputError as error:
            raise InputError(f"{error} {self.way_out}".strip()) from error

    def _has_copy(self, source: str) -> bool:
        return source in self.copies and Weights(source, PAPERS_RESNET).is_cached

    def _downloaded(self, source: str, remote: Remote) -> Weights:
        """From its own host, or else from the copy, which must hold the very same tensors."""
        if self._has_copy(source) and not is_downloaded(remote):
            return Weights(source, PAPERS_RESNET)
        try:
            return self._converted(download(remote), source)
        except InputError as error:
            if source not in self.copies:
                raise
            refusal = f"{error} "
        copy = self.copies[source]
        try:
            weights = self._converted(_from_hub(copy), copy)
        except InputError as error:
            raise InputError(f"{refusal}Its copy failed too: {error}") from error
        if not weights.are_the_papers:
            raise InputError(f"{refusal}The copy {copy} on Hugging Face holds other tensors.")
        say(f"{remote.url} is out of reach, so the same tensors come from {copy} on Hugging Face.")
        return replace(weights, name=source)

    def _converted(self, path: Path, source: str) -> Weights:
        content = file_digest(path)
        name = source if isinstance(self.origin(source), str) else Path(source).name
        # The name vouches for the weights, so the file's hash alone gives it.
        if content.startswith(str(TORCHVISION_RESNET.sha256)):
            name = "torchvision"
        elif name == "torchvision":
            name = "from a file named torchvision"

        memo = cache_dir() / "weights" / f"{digest(self.network, content)}.holds"
        with suppress(OSError):
            if (known := Weights(name, memo.read_text())).is_cached:
                return known

        from sassy_ray.models.weight_formats import convert

        tensors, converted = convert(path, self.network, f"{self.option} {source}")
        for file, data in (Weights(name, tensors).files[0], converted), (memo, tensors.encode()):
            with atomic(file) as scratch:
                scratch.write_bytes(data)
        return Weights(name, tensors)


SLOT_WEIGHTS = Pretrained(
    "Slot Attention", "slot_weights", {"published": PUBLISHED_SLOTS, "bundled": BUNDLED_SLOTS}
)
IMAGENET_WEIGHTS = Pretrained(
    "ResNet18",
    "imagenet_weights",
    {"torchvision": TORCHVISION_RESNET, "none": None},
    on_hub=True,
    way_out="To do without them, pass --imagenet-weights none.",
    copies={"torchvision": TORCHVISION_COPY},
)


def _cached(model: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(model, HUB_FILE, cache_dir=cache_dir() / HUB_FOLDER)
    return Path(found) if isinstance(found, str) else None


def _from_hub(model: str) -> Path:
    from huggingface_hub import hf_hub_download, hf_hub_url

    try:
        return _cached(model) or Path(hf_hub_download(model, HUB_FILE, cache_dir=cache_dir() / HUB_FOLDER))
    except Exception as error:  # the hub's client raises many unrelated types
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(
            f"--imagenet-weights {model} is not a file, and {hf_hub_url(model, HUB_FILE)} could not be "
            f"downloaded: {cause} If you have the weights, pass --imagenet-weights FILE."
        ) from error
