"""ResNet18 in two of the paper's roles: a perception that gives object tables, and a reasoner about them."""

from torch import Tensor

from sassy_ray.clevr.scenes.objects import FEATURES, SLOTS
from sassy_ray.models.fast import FAST_FORMS, FastForm
from sassy_ray.models.fast.resnet import prune, speed_up
from sassy_ray.models.resnet import ResNet18


class PerceptualResNet18(ResNet18):
    """Takes images to raw tables, (batch, 10, 19)."""

    report_title = "ResNet18"

    def __init__(self) -> None:
        super().__init__(SLOTS * FEATURES)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images).view(-1, SLOTS, FEATURES)


class ReasoningResNet18(ResNet18):
    """Takes tables to logits, reading three copies of each table as a 10x19 colour image."""

    report_title = "ResNet18"

    def forward(self, tables: Tensor) -> Tensor:
        return super().forward(tables[:, None].expand(-1, 3, -1, -1))


def _prune_for_tables(resnet: ReasoningResNet18) -> None:
    """Drop the three quarters of the weights that a table never meets. The maps are 3x5, 2x3, 1x2 and 1x1."""
    prune(resnet, (SLOTS, FEATURES))


FAST_FORMS[PerceptualResNet18] = FastForm(lambda outputs: PerceptualResNet18(), speed_up)
FAST_FORMS[ReasoningResNet18] = FastForm(ReasoningResNet18, speed_up, specialise=_prune_for_tables)
