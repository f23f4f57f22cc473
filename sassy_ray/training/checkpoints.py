"""A running trial's checkpoints. The last two are kept, and each has its checksum in its name."""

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
    """Tensors as a safetensors file, whatever their device and layout and whether or not they are tied."""
    copies = {name: torch.empty(t.shape, dtype=t.dtype).copy_(t.detach()) for name, t in tensors.items()}
    return safetensors.torch.save(copies)


def save(storage: Storage, trainer: Trainer) -> None:
    trial = trainer.spec.trial
    history = torch.frombuffer(bytearray(json.dumps(trainer.history).encode()), dtype=torch.uint8)
    content = tensor_bytes(trainer.state() | {"history": history})
    name = f"checkpoint-{trainer.epochs_done:05}-{zlib.crc32(content):08x}.safetensors"
    storage.write(trial_file(trial, name), content)
    for old in checkpoints(storage, trial)[KEPT:]:
        storage.delete(old)


def restore(storage: Storage, trainer: Trainer, warn: Callable[[str], None]) -> None:
    """Continue from the newest sound checkpoint, if there is one."""
    for name in checkpoints(storage, trial := trainer.spec.trial):
        content = storage.read(name) or b""
        if f"{zlib.crc32(content):08x}" == CHECKPOINT.sub(r"\g<crc>", name):
            state = safetensors.torch.load(content)
            history = json.loads(state.pop("history").numpy().tobytes())
            trainer.restore(state, history)
            return
        warn(
            f"{storage}/{name} is damaged, so {trial} goes back to the checkpoint before it, or to its start."
        )
        storage.delete(name)
