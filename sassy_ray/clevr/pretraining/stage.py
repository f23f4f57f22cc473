"""One stretch of training, and the checkpoint that lets it continue exactly where it stopped."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from sassy_ray.clevr.models.slot_attention import SlotAttention
from sassy_ray.common.cache import atomic
from sassy_ray.common.errors import InputError
from sassy_ray.training.optimizers import load_moments, moments, under

FORMAT = 1


class Stage(nn.Module):
    """All that a step changes is in this module or its optimisers, and all its chance comes from `rng`."""

    name: str
    optimizers: list[Optimizer]

    def __init__(self, steps: int, device: torch.device) -> None:
        super().__init__()
        self.steps, self.device = steps, device

    def rate(self, step: int) -> float:
        raise NotImplementedError

    def learn(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Compute one batch's gradients. Returns the parts of its loss, by name."""
        raise NotImplementedError

    def result(self) -> SlotAttention:
        raise NotImplementedError

    def take_step(self, step: int, rng: np.random.Generator) -> dict[str, float]:
        self.zero_grad()
        losses = self.learn(step, rng)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self.rate(step)
            optimizer.step()
        return {name: loss.item() for name, loss in losses.items()}


def save_checkpoint(path: Path, stage: Stage, step: int, settings: dict[str, Any]) -> None:
    tensors = stage.state_dict(prefix="module/")
    for number, optimizer in enumerate(stage.optimizers):
        tensors |= moments(optimizer, f"{number}/{{}}/")
    header = json.dumps({"format": FORMAT, "step": step, "settings": settings})
    with atomic(path) as scratch:
        save_file({name: t.cpu().contiguous() for name, t in tensors.items()}, scratch, {"sassy": header})


def saved_step(path: Path, settings: dict[str, Any]) -> int:
    """The steps that a checkpoint has done, 0 if there is none, or an error if it had other settings."""
    if not path.exists():
        return 0
    way_out = "Use another --out, or delete the .checkpoint files there to train again."
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["sassy"])
        if header["format"] != FORMAT:
            raise InputError(
                f"{path} has format {header['format']}, and this version reads {FORMAT}. {way_out}"
            )
        for name, value in settings.items():
            if (before := header["settings"].get(name)) != value:
                raise InputError(f"{path} was trained with {name} {before}, not {value}. {way_out}")
        return header["step"]
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is not a pre-training checkpoint. {way_out}") from error


def load_checkpoint(path: Path, stage: Stage) -> None:
    tensors = load_file(path)
    stage.load_state_dict(under("module/", tensors))
    for number, optimizer in enumerate(stage.optimizers):
        load_moments(optimizer, f"{number}/{{}}/", tensors)
