"""Reads weights in the forms that they are published in, without running pickled code, and checks them."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from sassy_ray.common.errors import InputError

Tensors = dict[str, Tensor]


def convert(
    path: Path, network: str, converter: Callable[[Tensors], tuple[Tensors, Tensors]], given: str
) -> tuple[str, bytes]:
    """Give a file's tensors the network's own names and dtypes. Return their SHA-256 and safetensors file.

    `converter` is as in `Pretrained`, and `given` is the option as the user typed it, for messages.
    """
    with torch.random.fork_rng(devices=[]):
        tensors, wanted = converter(_read(path, given))
    if misfits := _misfits(tensors, wanted):
        more = f" (and {len(misfits) - 1} more)" if len(misfits) > 1 else ""
        raise InputError(f"{given} does not fit {network}: {misfits[0]}{more}.")

    tensors = {name: tensors[name].to(wanted[name].dtype).contiguous().clone() for name in sorted(wanted)}
    content = b"".join(name.encode() + tensor.numpy().tobytes() for name, tensor in tensors.items())
    return hashlib.sha256(content).hexdigest(), save(tensors)


def _read(path: Path, given: str) -> Tensors:
    """Read a safetensors file or a saved state dict, and take off the usual wrappers and prefix."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"  # its JSON header follows an 8-byte length
        loaded = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # a damaged file can fail anywhere in either parser
        raise InputError(
            f"{given}: {path} is damaged, or holds more than plain tensors ({type(error).__name__}). "
            "Pass a safetensors file or a saved state dict."
        ) from error
    for wrapper in ("weights", "state_dict"):
        if isinstance(loaded, Mapping) and wrapper in loaded:
            loaded = loaded[wrapper]
    if not isinstance(loaded, Mapping) or not all(isinstance(value, Tensor) for value in loaded.values()):
        raise InputError(f"{given}: {path} is not a state dict of tensors.")
    return {str(name).removeprefix("module."): tensor for name, tensor in loaded.items()}


def _misfits(tensors: Tensors, wanted: Tensors) -> list[str]:
    """List each way in which the tensors cannot stand for the wanted ones."""
    misfits = [f"{name} is missing" for name in wanted if name not in tensors]
    for name, tensor in tensors.items():
        if name not in wanted:
            misfits.append(f"{name} is unexpected")
        elif tensor.shape != wanted[name].shape:
            misfits.append(f"{name} has shape {tuple(tensor.shape)}, not {tuple(wanted[name].shape)}")
        elif not tensor.isfinite().all():
            misfits.append(f"{name} holds NaN or infinite values")
    return misfits
