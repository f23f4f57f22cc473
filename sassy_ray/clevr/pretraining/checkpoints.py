"""Saves a stage of pre-training, so that it can continue exactly where it stopped."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from sassy_ray.clevr.pretraining.stage import Stage
from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError
from sassy_ray.training.optimizers import load_moments, moments, under

FORMAT = 1
MODULE_PREFIX = "module/"
ADVICE = "Use another --out, or delete the .checkpoint files there to train again."


def tensors_file(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return the content of a safetensors file."""
    return save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata)


def save_checkpoint(path: Path, stage: Stage, step: int, settings: dict[str, Any]) -> None:
    """Save a stage that has done `step` steps, with the settings that it must continue with."""
    tensors = stage.state_dict(prefix=MODULE_PREFIX)
    for number, optimizer in enumerate(stage.optimizers):
        tensors |= moments(optimizer, _optimizer_prefix(number))
    header = json.dumps({"format": FORMAT, "step": step, "settings": settings})
    with atomic(path) as scratch:
        scratch.write_bytes(tensors_file(tensors, {"sassy": header}))


def saved_step(path: Path, settings: dict[str, Any]) -> int:
    """Return the steps that a checkpoint has done, or 0 if there is none. Refuse one with other settings."""
    if not path.exists():
        return 0
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["sassy"])
        if header["format"] != FORMAT:
            raise InputError(
                f"{path} has format {header['format']}, and this version reads {FORMAT}. {ADVICE}"
            )
        for name, value in settings.items():
            saved = header["settings"].get(name)
            if saved != value:
                raise InputError(f"{path} was trained with {name} {saved}, not {value}. {ADVICE}")
        return header["step"]
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a pre-training checkpoint. {ADVICE}") from error


def load_checkpoint(path: Path, stage: Stage) -> None:
    """Put a checkpoint's weights and optimiser state into a new stage."""
    tensors = load_file(path)
    stage.load_state_dict(under(MODULE_PREFIX, tensors))
    for number, optimizer in enumerate(stage.optimizers):
        load_moments(optimizer, _optimizer_prefix(number), tensors)


def _optimizer_prefix(number: int) -> str:
    """Return the start of the names of an optimiser's tensors, with `{}` for a parameter's index."""
    return f"{number}/{{}}/"
