"""An architecture, built: a perception followed by a reasoner."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sassy_ray.clevr.models.slot_attention import WIDTH, SlotAttention, binarise
from sassy_ray.clevr.scenes.objects import IMAGE_SIZE, SLOTS
from sassy_ray.common.seeding import derive, stream
from sassy_ray.models.backbones import Timm
from sassy_ray.models.resnet import ResNet18
from sassy_ray.models.timm_hub import PREFIX
from sassy_ray.models.weights import BACKBONE, IMAGENET_WEIGHTS, Weights

if TYPE_CHECKING:
    from sassy_ray.study.architectures import Architecture


class FrozenSlots(nn.Module):
    """Slot Attention, frozen. Training reads the bank instead; this serves new images."""

    noise: Tensor

    def __init__(self, seed: int, weights: Weights | None = None, is_soft: bool = False) -> None:
        super().__init__()
        self.is_soft = is_soft
        self.slot_attention = SlotAttention().requires_grad_(False)
        if weights:
            self.slot_attention.load_state_dict(weights.load())
        # One draw for all images, so that an image's answer does not depend on its neighbours.
        noise = stream(seed, "slots", "predict").standard_normal((1, SLOTS, WIDTH), "float32")
        self.register_buffer("noise", torch.from_numpy(noise))

    def forward(self, images: Tensor) -> Tensor:
        tables = self.slot_attention(images, self.noise.expand(len(images), -1, -1))
        return tables if self.is_soft else binarise(tables)


class LinearHead(nn.Linear):
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(1))


def perception_of(architecture: "Architecture", size: int, weights: Mapping[Any, Weights]) -> nn.Module:
    if architecture.timm:
        return Timm(architecture.timm.removeprefix(PREFIX), size, weights.get(BACKBONE))
    return architecture.perception() if callable(architecture.perception) else nn.Identity()


class Classifier(nn.Module):
    """The whole model, in plain PyTorch. Its state dict is what a run saves as a trial's weights."""

    def __init__(
        self,
        architecture: "Architecture",
        classes: int,
        seed: int,
        weights: Mapping[Any, Weights] = {},
        size: int = IMAGE_SIZE,
        features: Sequence[int] = (),
    ) -> None:
        """It starts from those of the pre-trained weights that it has a place for.

        It leaves out a frozen backbone, which a run stores only once. `features` is the shape that one gives.
        """
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive(seed, "initial weights"))
            self.reasoner = (architecture.reasoner or partial(LinearHead, math.prod(features)))(classes)
            frozen = architecture.input.perception(seed, weights.get(architecture.input.pretrained))
            learned = nn.Identity() if architecture.frozen else perception_of(architecture, size, weights)
        self.perception = learned if frozen is None else frozen
        self.learned = [] if isinstance(learned, nn.Identity) else [learned]
        for resnet in self.resnets() if IMAGENET_WEIGHTS in weights else ():
            resnet.load_state_dict(resnet.state_dict() | weights[IMAGENET_WEIGHTS].load())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.reasoner(self.perception(inputs))

    def trained_part(self) -> nn.Sequential:
        """All that follows the frozen perception, if there is one. It shares this model's parameters."""
        return nn.Sequential(*self.learned, self.reasoner)

    def resnets(self) -> list[ResNet18]:
        return [module for module in self.modules() if isinstance(module, ResNet18)]

    def parameter_counts(self) -> tuple[int, int]:
        """(all, trainable)"""
        parameters = list(self.parameters())
        return sum(p.numel() for p in parameters), sum(p.numel() for p in parameters if p.requires_grad)
