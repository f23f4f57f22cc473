"""An architecture, built: a perception followed by a reasoner."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sassy_ray.architectures import Architecture
from sassy_ray.models.resnet import ResNet18
from sassy_ray.models.slot_attention import WIDTH, SlotAttention, binarise
from sassy_ray.objects import SLOTS
from sassy_ray.seeding import derive, stream


class FrozenSlots(nn.Module):
    """Slot Attention, frozen and binarised. Training reads the bank instead; this serves new images."""

    noise: Tensor

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.slot_attention = SlotAttention().requires_grad_(False)
        # One draw for all images, so that an image's answer does not depend on its neighbours.
        noise = stream(seed, "slots", "predict").standard_normal((1, SLOTS, WIDTH), "float32")
        self.register_buffer("noise", torch.from_numpy(noise))

    def forward(self, images: Tensor) -> Tensor:
        return binarise(self.slot_attention(images, self.noise.expand(len(images), -1, -1)))


class Classifier(nn.Module):
    """The whole model, in plain PyTorch. Its state dict is what a run saves as a trial's weights."""

    def __init__(self, architecture: Architecture, classes: int, seed: int) -> None:
        super().__init__()
        self.perception: nn.Module
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive(seed, "initial weights"))
            self.reasoner = architecture.reasoner(classes)
            if callable(architecture.perception):
                self.perception = architecture.perception()
            else:
                self.perception = FrozenSlots(seed) if architecture.perception == "slots" else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.reasoner(self.perception(inputs))

    def trained_part(self) -> nn.Sequential:
        """All that follows the frozen perception, if there is one. It shares this model's parameters."""
        if isinstance(self.perception, FrozenSlots | nn.Identity):
            return nn.Sequential(self.reasoner)
        return nn.Sequential(self.perception, self.reasoner)

    def resnets(self) -> list[ResNet18]:
        return [module for module in self.modules() if isinstance(module, ResNet18)]

    def start_from(self, slots: Mapping[str, Tensor] | None, imagenet: Mapping[str, Tensor] | None) -> None:
        """Load the pre-trained weights that this model has a place for."""
        if slots and isinstance(self.perception, FrozenSlots):
            self.perception.slot_attention.load_state_dict(slots)
        for resnet in self.resnets() if imagenet else ():
            resnet.load_state_dict({**resnet.state_dict(), **(imagenet or {})})

    def parameter_counts(self) -> tuple[int, int]:
        """(all, trainable)"""
        parameters = list(self.parameters())
        return sum(p.numel() for p in parameters), sum(p.numel() for p in parameters if p.requires_grad)
