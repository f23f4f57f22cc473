"""Reads weights in the forms that they are published in, without running pickled code, and checks them."""

import hashlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from sassy_ray.clevr.models.slot_attention import SlotAttention
from sassy_ray.common.errors import InputError
from sassy_ray.models.resnet import ResNet18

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


def convert(path: Path, network: str, given: str) -> tuple[str, bytes]:
    """The SHA-256 of a file's tensors in the network's own names and dtypes, and those as safetensors."""
    with torch.random.fork_rng(devices=[]):
        state, wanted = {"Slot Attention": _slot_attention, "ResNet18": _resnet}[network](_read(path, given))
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
    state = {name: state[name].to(wanted[name].dtype).contiguous().clone() for name in sorted(wanted)}
    content = b"".join(name.encode() + tensor.numpy().tobytes() for name, tensor in state.items())
    return hashlib.sha256(content).hexdigest(), save(state)


def _read(path: Path, given: str) -> State:
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        loaded = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail anywhere in either parser
        raise InputError(
            f"{given}: {path} is damaged, or holds more than plain tensors ({type(error).__name__}). "
            "Pass a safetensors file or a saved state dict."
        ) from error
    for wrapper in ("weights", "state_dict"):
        if isinstance(loaded, Mapping) and wrapper in loaded:
            loaded = loaded[wrapper]
    if not isinstance(loaded, Mapping) or not all(isinstance(t, Tensor) for t in loaded.values()):
        raise InputError(f"{given}: {path} is not a state dict of tensors.")
    return {str(name).removeprefix("module."): tensor for name, tensor in loaded.items()}


def _slot_attention(state: State) -> tuple[State, State]:
    """(the tensors under our names, those that the network wants)"""

    def ours(name: str) -> str:
        prefix = next((prefix for prefix in PUBLISHED_NAMES if name.startswith(prefix)), "")
        return PUBLISHED_NAMES.get(prefix, "") + name.removeprefix(prefix)

    if "slot_attention.slots_mu" in state:
        state = {ours(name): t for name, t in state.items()} | {"reinterpret_positions": torch.tensor(True)}
    return state, SlotAttention().state_dict()


def _resnet(state: State) -> tuple[State, State]:
    """The same, less the last layer."""
    for pattern, replacement in TRANSFORMERS_NAMES.items():
        state = {re.sub(pattern, replacement, name): tensor for name, tensor in state.items()}
    # Older files lack the batch counters, which nothing reads.
    for name in [name for name in state if name.endswith("running_mean")]:
        state[name.replace("running_mean", "num_batches_tracked")] = torch.tensor(0)
    with torch.device("meta"):
        body = ResNet18(1)
    del body.fc
    return {name: tensor for name, tensor in state.items() if not name.startswith("fc.")}, body.state_dict()
