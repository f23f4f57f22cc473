"""Saves and restores a running trial. The last two checkpoints are kept, each named with its checksum."""

import json
import zlib
from collections.abc import Callable, Mapping

import safetensors.torch
import torch
from torch import Tensor

from sassy_ray.runs.records import CHECKPOINT, checkpoints, trial_file
from sassy_ray.runs.storage import Storage
from sassy_ray.training.loop import Trainer

KEPT = 2


def tensor_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    """Return tensors as a safetensors file, whatever their device and layout, and even if they are tied."""
    copies = {}
    for name, tensor in tensors.items():
        copies[name] = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return safetensors.torch.save(copies)


def save(storage: Storage, trainer: Trainer) -> None:
    """Write a checkpoint of the trainer as it is now, and delete the oldest."""
    trial = trainer.spec.trial
    history = torch.frombuffer(bytearray(json.dumps(trainer.history).encode()), dtype=torch.uint8)
    content = tensor_bytes(trainer.state() | {"history": history})
    name = f"checkpoint-{trainer.epochs_done:05}-{_crc(content)}.safetensors"
    storage.write(trial_file(trial, name), content)
    for old in checkpoints(storage, trial)[KEPT:]:
        storage.delete(old)


def restore(storage: Storage, trainer: Trainer, warn: Callable[[str], None]) -> None:
    """Continue from the newest sound checkpoint, if there is one. Warn of a damaged one, and delete it."""
    trial = trainer.spec.trial
    for name in checkpoints(storage, trial):
        content = storage.read(name) or b""
        if _crc(content) == CHECKPOINT.sub(r"\g<crc>", name):
            state = safetensors.torch.load(content)
            history = json.loads(state.pop("history").numpy().tobytes())
            trainer.restore(state, history)
            return
        warn(
            f"{storage}/{name} is damaged, so {trial} goes back to the checkpoint before it, or to its start."
        )
        storage.delete(name)


def _crc(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"
