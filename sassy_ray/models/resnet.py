"""ResNet18 in its three roles: the whole model, a perception and a reasoner."""

from torch import Tensor
from torchvision.models.resnet import BasicBlock, ResNet

from sassy_ray.clevr.scenes.objects import FEATURES, SLOTS


class ResNet18(ResNet):
    """Images to `outputs` values. Wherever a model holds one, it starts from the run's ImageNet weights."""

    def __init__(self, outputs: int) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2], num_classes=outputs)


class PerceptualResNet18(ResNet18):
    """Images to raw tables, (batch, 10, 19)."""

    def __init__(self) -> None:
        super().__init__(SLOTS * FEATURES)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images).view(-1, SLOTS, FEATURES)


class ReasoningResNet18(ResNet18):
    """Tables to logits, reading three copies of each table as a 10x19 colour image."""

    def forward(self, tables: Tensor) -> Tensor:
        return super().forward(tables[:, None].expand(-1, 3, -1, -1))
