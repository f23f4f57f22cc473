"""Pre-trained networks that turn an image into features: any of timm's, or a module of the user's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sassy_ray.common.errors import InputError
from sassy_ray.common.seeding import derive
from sassy_ray.models.compiler import compiler_deferred
from sassy_ray.models.timm_hub import PREFIX
from sassy_ray.models.weights import Weights


class Timm(nn.Module):
    """Takes images in [-1, 1] to a timm model's pooled features, through that model's own normalisation."""

    scale: Tensor
    shift: Tensor

    def __init__(self, name: str, size: int, weights: Weights | None) -> None:
        with compiler_deferred():
            import timm

        super().__init__()
        config = timm.get_pretrained_cfg(name)
        assert config
        options: dict[str, Any] = {}
        if config.fixed_input_size and size != config.input_size[-1]:
            options["img_size"] = size
        if weights:  # they are loaded by timm, which fits position embeddings to the size
            options["pretrained"] = True
            options["pretrained_cfg_overlay"] = {"state_dict": weights.load()}
        self.body = timm.create_model(name, num_classes=0, **options)

        mean = torch.tensor(config.mean).view(1, -1, 1, 1)
        std = torch.tensor(config.std).view(1, -1, 1, 1)
        self.register_buffer("scale", 0.5 / std, persistent=False)
        self.register_buffer("shift", (0.5 - mean) / std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(torch.addcmul(self.shift, images, self.scale))


def frozen(perception: str | Callable[[], nn.Module], size: int, weights: Weights | None) -> nn.Module:
    """Build a frozen backbone, which is the same for every seed.

    For a user's module, `weights` are those that it had when the run began.
    """
    module: nn.Module
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(0, "frozen"))
        if isinstance(perception, str):
            module = Timm(perception.removeprefix(PREFIX), size, weights)
        else:
            module = perception()
            if weights:
                module.load_state_dict(weights.load())
    return module.eval().requires_grad_(False)


def for_features(
    perception: str | Callable[[], nn.Module], size: int, weights: Weights | None, device: torch.device
) -> nn.Module:
    """Build a frozen backbone in its fastest form for a device. A user's module is never changed."""
    module = frozen(perception, size, weights).to(device)
    if isinstance(perception, str) and device.type == "cpu":
        from sassy_ray.models.fast.inference import speed_up  # timm takes a while to import

        speed_up(module.get_submodule("body"))
    return module


@torch.no_grad()
def feature_shape(module: nn.Module, size: int, name: str) -> list[int]:
    """Run the named model's perception on two blank images, and return the shape that it gives for one."""
    features = module.eval()(torch.zeros(2, 3, size, size))
    if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != 2:
        raise InputError(f"the perception of {name} must give one tensor, with a row for each image.")
    return list(features.shape[1:])
