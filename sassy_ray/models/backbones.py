"""Pre-trained networks that turn an image into features: any of timm's, or a module of the user's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sassy_ray.common.errors import InputError
from sassy_ray.common.isolation import apart
from sassy_ray.common.seeding import derive
from sassy_ray.models.weights import Weights


class Timm(nn.Module):
    """Images in [-1, 1] to pooled features, through the model's own normalisation."""

    scale: Tensor
    shift: Tensor

    def __init__(self, name: str, size: int, weights: Weights | None) -> None:
        import timm

        super().__init__()
        card = timm.get_pretrained_cfg(name)
        assert card
        options: dict[str, Any] = (
            {"img_size": size} if card.fixed_input_size and size != card.input_size[-1] else {}
        )
        if weights:  # through timm, which fits position embeddings to the size
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": weights.load()}}
        self.body = timm.create_model(name, num_classes=0, **options)
        mean, spread = (torch.tensor(each).view(1, -1, 1, 1) for each in (card.mean, card.std))
        self.register_buffer("scale", 0.5 / spread, persistent=False)
        self.register_buffer("shift", (0.5 - mean) / spread, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(torch.addcmul(self.shift, images, self.scale))


def frozen(perception: str | Callable[[], nn.Module], size: int, weights: Weights | None) -> nn.Module:
    """It is the same for every seed. A user's module takes the weights that it had when the run began."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(0, "frozen"))
        module = (
            Timm(perception.removeprefix("timm/"), size, weights)
            if isinstance(perception, str)
            else perception()
        )
    if weights and not isinstance(perception, str):
        module.load_state_dict(weights.load())
    return module.eval().requires_grad_(False)


def feature_shape(module: nn.Module, size: int, name: str) -> list[int]:
    @torch.no_grad()
    def measure() -> list[int]:
        torch.set_num_threads(1)  # a fork has lost the others
        features = module.eval()(torch.zeros(2, 3, size, size))
        return list(features.shape) if isinstance(features, Tensor) else []

    if len(shape := apart(measure)) < 2 or shape[0] != 2:
        raise InputError(f"the perception of {name} must give one tensor, with a row for each image.")
    return shape[1:]
