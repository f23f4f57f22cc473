"""ResNet18, as a whole model or as a part of one."""

from sassy_ray.models.compiler import compiler_deferred
from sassy_ray.models.fast import FAST_FORMS, FastForm
from sassy_ray.models.fast.resnet import speed_up

with compiler_deferred():
    from torchvision.models.resnet import BasicBlock, ResNet


class ResNet18(ResNet):
    """torchvision's ResNet18. Wherever a model holds one, it starts from the run's ImageNet weights.

    Parameters
    ----------
    outputs
        How many values it gives for each image: the classes, or the features for a reasoner.

    Example
    -------
    >>> import torch
    >>> ResNet18(3)(torch.zeros(2, 3, 32, 32)).shape
    torch.Size([2, 3])
    """

    def __init__(self, outputs: int) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2], num_classes=outputs)


FAST_FORMS[ResNet18] = FastForm(ResNet18, speed_up)
