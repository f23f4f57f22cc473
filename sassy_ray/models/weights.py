"""Check and load pre-trained weights without running pickled code.

Whatever form they come in, weights are converted once into a safetensors file in the cache, named by the
hash of its tensors. That file is what trials load and what a run records.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from sassy_ray.cache import atomic, cache_dir, file_digest
from sassy_ray.errors import InputError
from sassy_ray.models.slot_attention import SlotAttention
from sassy_ray.models.weight_files import imagenet_file, remember, slot_file
from sassy_ray.sources import TORCHVISION_RESNET, is_hub_model

State = dict[str, Tensor]

PUBLISHED_NAMES = {
    "encoder_cnn.network.": "convolutions.",
    "encoder_pos.dense.": "position.",
    "layer_norm.": "norm_cells.",
    "mlp.network.": "cell_mlp.",
    "mlp_classifier.network.": "head.",
    "slot_attention.slots_mu": "mu",
    "slot_attention.slots_log_sigma": "sigma",
    "slot_attention.project_q.": "query.",
    "slot_attention.project_k.": "key.",
    "slot_attention.project_v.": "value.",
    "slot_attention.mlp.": "slot_mlp.",
    "slot_attention.": "",
}
# From the names of the Transformers library's ResNet to torchvision's, applied in order.
TRANSFORMERS_NAMES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"^classifier\.1\.": "fc.",
    r"^(resnet\.)?embedder\.embedder\.": "layer.0.",
    r"^(resnet\.)?encoder\.stages\.(\d)\.layers\.": lambda found: f"layer{int(found[2]) + 1}.",
    r"layer\.(\d)\.convolution\.": lambda found: f"conv{int(found[1]) + 1}.",
    r"layer\.(\d)\.normalization\.": lambda found: f"bn{int(found[1]) + 1}.",
    r"shortcut\.convolution\.": "downsample.0.",
    r"shortcut\.normalization\.": "downsample.1.",
}


@dataclass(frozen=True)
class Weights:
    """Checked weights in the cache."""

    name: str  # as the user named them, without the folder
    digest: str  # SHA-256 of the tensors, so the same for any file that holds them

    @property
    def path(self) -> Path:
        return cache_dir() / "weights" / f"{self.digest}.safetensors"

    def load(self) -> State:
        return load_file(self.path)


def slot_weights(source: str) -> Weights:
    """Slot Attention weights from `published`, `bundled` or a file."""
    path = slot_file(source)
    state = _read(path, "--slot-weights")
    if "slot_attention.slots_mu" in state:
        state = {_our_name(name): tensor for name, tensor in state.items()}
        state["reinterpret_positions"] = torch.tensor(True)
    state = _fitted(state, SlotAttention, f"--slot-weights {source}", "Slot Attention")
    return _store(Path(source).name, file_digest(path), state)


def load_slot_attention(weights: Weights) -> SlotAttention:
    """Frozen Slot Attention, ready for images."""
    with torch.random.fork_rng(devices=[]):
        model = SlotAttention()
    model.load_state_dict(weights.load())
    model.convolutions.to(memory_format=torch.channels_last)
    return model.requires_grad_(False).eval()


def imagenet_weights(source: str) -> Weights | None:
    """ResNet18's weights, less the last layer, from `torchvision`, a Hugging Face model, a file or `none`."""
    from torchvision.models import resnet18

    if source == "none":
        return None
    path = imagenet_file(source)

    def body() -> torch.nn.Module:
        with torch.device("meta"):
            model = resnet18()
        model.fc = torch.nn.Identity()
        return model

    state = _read(path, "--imagenet-weights")
    state = {_torchvision_name(name): tensor for name, tensor in state.items()}
    state = {name: tensor for name, tensor in state.items() if not name.startswith("fc.")}
    # Older files lack the batch counters, which nothing reads.
    for name in [name for name in state if name.endswith("running_mean")]:
        state[name.replace("running_mean", "num_batches_tracked")] = torch.tensor(0)
    content = file_digest(path)
    name = source if is_hub_model(source) else path.name
    # The hash alone decides whether these are the paper's, so a copy fetched by hand counts too.
    if content.startswith(str(TORCHVISION_RESNET.sha256)):
        name = "torchvision"
    elif name == "torchvision":
        name = "from a file named torchvision"
    return _store(name, content, _fitted(state, body, f"--imagenet-weights {source}", "ResNet18"))


def _read(path: Path, option: str) -> State:
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        loaded = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail anywhere in either parser
        raise InputError(
            f"{option}: {path} is damaged, or holds more than plain tensors ({type(error).__name__}). "
            "Pass a safetensors file or a saved state dict."
        ) from error
    for wrapper in ("weights", "state_dict"):
        if isinstance(loaded, Mapping) and wrapper in loaded:
            loaded = loaded[wrapper]
    if not isinstance(loaded, Mapping) or not all(isinstance(t, Tensor) for t in loaded.values()):
        raise InputError(f"{option}: {path} is not a state dict of tensors.")
    return {re.sub(r"^module\.", "", str(name)): tensor for name, tensor in loaded.items()}


def _our_name(name: str) -> str:
    prefix = next((prefix for prefix in PUBLISHED_NAMES if name.startswith(prefix)), "")
    return PUBLISHED_NAMES.get(prefix, "") + name.removeprefix(prefix)


def _torchvision_name(name: str) -> str:
    for pattern, replacement in TRANSFORMERS_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _fitted(state: State, build: Callable[[], torch.nn.Module], given: str, network: str) -> State:
    """The state in the network's own dtypes, or an error that names the first misfit."""
    with torch.random.fork_rng(devices=[]):
        wanted = build().state_dict()
    misfits = [f"{name} is missing" for name in wanted if name not in state]
    for name, tensor in state.items():
        if name not in wanted:
            misfits.append(f"{name} is unexpected")
        elif tensor.shape != wanted[name].shape:
            misfits.append(f"{name} has shape {tuple(tensor.shape)}, not {tuple(wanted[name].shape)}")
        elif not tensor.isfinite().all():
            misfits.append(f"{name} holds NaN or infinite values")
    if misfits:
        more = f" (and {len(misfits) - 1} more)" if len(misfits) > 1 else ""
        raise InputError(f"{given} does not fit {network}: {misfits[0]}{more}.")
    return {name: state[name].to(like.dtype).contiguous().clone() for name, like in wanted.items()}


def _store(name: str, content: str, state: State) -> Weights:
    hasher = hashlib.sha256()
    for key in sorted(state):
        hasher.update(key.encode())
        hasher.update(state[key].numpy().tobytes())
    weights = Weights(name, hasher.hexdigest())
    if not weights.path.exists():
        with atomic(weights.path) as scratch:
            save_file(state, scratch)
    remember(content, weights.digest)
    return weights
