"""Turns what a weights option says into checked tensors in the cache.

Whatever form they come in, weights are converted once into a safetensors file named by the hash of its
tensors. That file is what trials load and what a run records. Only the conversion imports torch.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open

from sassy_ray.common.cache import atomic, cache_dir, digest, file_digest
from sassy_ray.common.errors import InputError
from sassy_ray.common.registry import Registry
from sassy_ray.common.terminal import say
from sassy_ray.data.dataset import Dataset
from sassy_ray.data.download import download, is_downloaded
from sassy_ray.data.sources import Remote

BACKBONE = "backbone"  # among a trial's weights, the key for those of a timm model or a frozen module
HUB_FILE = "model.safetensors"  # in a Hugging Face model
HUB_FOLDER = "downloads/huggingface"  # in the cache
FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")

StateDict = dict[str, Any]  # tensors by name


@dataclass(frozen=True)
class Weights:
    """Checked weights in the cache."""

    name: str  # as the user named them, without the folder
    digest: str  # SHA-256 of the tensors, so the same for any file that holds them; "none" for a random start

    @property
    def files(self) -> list[Path]:
        """Their file in the cache. A random start has none."""
        if self.digest == "none":
            return []
        return [cache_dir() / "weights" / f"{self.digest}.safetensors"]

    @property
    def is_cached(self) -> bool:
        """Whether their file is in the cache, and of its full length."""
        with suppress(OSError, SafetensorError), safe_open(self.files[0], "numpy"):
            return True
        return False

    def load(self) -> StateDict:
        """Read the tensors from the cache."""
        from safetensors.torch import load_file

        return load_file(self.files[0]) if self.files else {}


def store_tensors(name: str, tensors: Mapping[str, Any]) -> Weights:
    """Put a state dict in the cache, under the SHA-256 of its file."""
    from safetensors.torch import save

    content = save({key: value.detach().contiguous().clone() for key, value in tensors.items()})
    weights = Weights(name, hashlib.sha256(content).hexdigest())
    if not weights.is_cached:
        _write(weights.files[0], content)
    return weights


class Mirror(NamedTuple):
    """A Hugging Face model that holds the same tensors as a download, in case that is out of reach."""

    model: str
    digest: str  # that its tensors must have


@dataclass(frozen=True)
class Pretrained:
    """A network that starts from pre-trained weights, and the option that says which.

    What the option says is called the source: one of the `named`, a file, or a Hugging Face model.
    """

    network: str  # its name in messages
    setting: str  # the option's name in Python
    title: str  # stands before "weights" in the report
    label: str  # of the option's line in a dry run
    named: Mapping[str, Path | Remote | None] = field(compare=False)  # None is a random start
    # Takes a file's tensors. Returns them under the network's own names, and the network's own state dict.
    converter: Callable[[StateDict], tuple[StateDict, StateDict]] = field(compare=False)
    hub_bytes: int | None = None  # the rough size of a Hugging Face model. None if the option takes none.
    way_out: str = ""  # a sentence that is added to any refusal
    mirrors: Mapping[str, Mirror] = field(default_factory=dict, compare=False)  # of named downloads
    # A named download that is known by its file's hash: any copy gets its name, and no other file does.
    known_by_hash: str = ""

    @property
    def option(self) -> str:
        """The option's flag."""
        return "--" + self.setting.replace("_", "-")

    def notices(self, source: str, dataset: Dataset) -> list[str]:
        """List any warnings that a source suits this dataset badly."""
        return []

    def networks_in(self, model: Any) -> list[Any]:
        """List the modules of a built model that start from these weights, wherever it holds them.

        A frozen perception is not among them: its input loads its weights.
        """
        return []

    def origin(self, source: str) -> Path | Remote | str | None:
        """Return a source's file, download or Hugging Face name, or None. This touches no network."""
        if source in self.named:
            return self.named[source]
        path = Path(source).expanduser()
        if path.is_file():
            return path

        choices = list(self.named)
        if self.hub_bytes is not None:
            is_like_a_file = path.exists() or path.suffix in FILE_SUFFIXES
            if not is_like_a_file and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
                return source
            choices.append("a Hugging Face model")
        raise InputError(
            f"{self.option}: there is no file {path}. The option takes {', '.join(choices)} or a file."
        )

    def source_of(self, weights: Weights) -> str:
        """Return the source that gives a run's weights again. For a user's file, that is the cache's copy."""
        is_public = weights.name in self.named or "/" in weights.name
        if is_public or not weights.files[0].exists():
            return weights.name
        return str(weights.files[0])

    def downloads(self, source: str) -> dict[str, int]:
        """Return what `fetch` has yet to download, with its size in bytes."""
        origin = self.origin(source)
        if isinstance(origin, str) and not _cached_hub_file(origin):
            return {f"{origin} from Hugging Face": self.hub_bytes or 0}
        if isinstance(origin, Remote) and not is_downloaded(origin) and not self._cached_mirror(source):
            return {origin.url: origin.size}
        return {}

    def fetch(self, source: str) -> Weights:
        """Put a source's weights in the cache, downloading and converting them if they are not there."""
        origin = self.origin(source)
        if origin is None:
            return Weights("none", "none")
        try:
            if isinstance(origin, Remote):
                return self._downloaded(source, origin)
            if isinstance(origin, Path):
                return self._converted(origin, source)
            return self._converted(self._hub_file(origin), source)
        except InputError as error:
            raise InputError(f"{error} {self.way_out}".strip()) from error

    def _cached_mirror(self, source: str) -> Weights | None:
        """Return a mirrored source's weights if the cache has their tensors, wherever those came from."""
        if source not in self.mirrors:
            return None
        weights = Weights(source, self.mirrors[source].digest)
        return weights if weights.is_cached else None

    def _downloaded(self, source: str, remote: Remote) -> Weights:
        """Fetch a named download from its own host, or else from its mirror."""
        cached = self._cached_mirror(source)
        if cached and not is_downloaded(remote):
            return cached
        try:
            return self._converted(download(remote), source)
        except InputError as error:
            if source not in self.mirrors:
                raise
            refusal = str(error)

        mirror = self.mirrors[source]
        try:
            weights = self._converted(self._hub_file(mirror.model), mirror.model)
        except InputError as error:
            raise InputError(f"{refusal} Its copy failed too: {error}") from error
        if weights.digest != mirror.digest:
            raise InputError(f"{refusal} The copy {mirror.model} on Hugging Face holds other tensors.")
        say(f"{remote.url} is out of reach, so the same tensors come from {mirror.model} on Hugging Face.")
        return replace(weights, name=source)

    def _converted(self, path: Path, source: str) -> Weights:
        """Convert a file into the cache, unless a memo there says which tensors it holds."""
        file_hash = file_digest(path)
        name = self._name_for(source, file_hash)
        memo = cache_dir() / "weights" / f"{digest(self.network, file_hash)}.holds"
        with suppress(OSError):
            known = Weights(name, memo.read_text())
            if known.is_cached:
                return known

        from sassy_ray.models.weight_formats import convert

        tensors_hash, content = convert(path, self.network, self.converter, f"{self.option} {source}")
        weights = Weights(name, tensors_hash)
        _write(weights.files[0], content)
        _write(memo, tensors_hash.encode())
        return weights

    def _name_for(self, source: str, file_hash: str) -> str:
        """Return the name under which a run records a source's weights."""
        is_on_hub = isinstance(self.origin(source), str)
        name = source if is_on_hub else Path(source).name
        known = self.named.get(self.known_by_hash)
        if not isinstance(known, Remote):
            return name
        if known.sha256 and file_hash.startswith(known.sha256):
            return self.known_by_hash
        if name == self.known_by_hash:
            return f"from a file named {name}"
        return name

    def _hub_file(self, model: str) -> Path:
        """Return a Hugging Face model's weights file, downloading it if the cache lacks it."""
        from huggingface_hub import hf_hub_download, hf_hub_url

        try:
            if cached := _cached_hub_file(model):
                return cached
            return Path(hf_hub_download(model, HUB_FILE, cache_dir=cache_dir() / HUB_FOLDER))
        except Exception as error:  # the hub's client raises many unrelated types
            cause = " ".join(str(error.__cause__ or error).split())
            raise InputError(
                f"{self.option} {model} is not a file, and {hf_hub_url(model, HUB_FILE)} could not be "
                f"downloaded: {cause} If you have the weights, pass {self.option} FILE."
            ) from error


PRETRAINED = Registry[Pretrained]("weights option")  # by `setting`


def _cached_hub_file(model: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(model, HUB_FILE, cache_dir=cache_dir() / HUB_FOLDER)
    return Path(found) if isinstance(found, str) else None


def _write(file: Path, content: bytes) -> None:
    with atomic(file) as scratch:
        scratch.write_bytes(content)
