"""From stored pixels to what the networks take."""

from torch import Tensor


def network_input(images: Tensor) -> Tensor:
    """(images, height, width, 3), uint8 or float in [0, 1] -> channels-last (images, 3, h, w) in [-1, 1]."""
    unit = images if images.is_floating_point() else images.float().div_(255)
    return unit.mul(2).sub_(1).permute(0, 3, 1, 2)
