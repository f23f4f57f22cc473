"""A ResNet with less arithmetic: cheaper convolutions, and none of the weights that only meet padding."""

import torch
from torch import Tensor, nn

from sassy_ray.models.compiler import compiler_deferred
from sassy_ray.models.fast.convolution import FastConv
from sassy_ray.models.fast.tap_products import Shape

with compiler_deferred():
    from torchvision.models import ResNet


def speed_up(resnet: ResNet) -> None:
    """Make a ResNet faster, in place. It takes the same inputs as before, and keeps its state dict."""
    for name, module in list(resnet.named_modules()):
        if isinstance(module, nn.Conv2d) and module is not resnet.conv1:
            resnet.set_submodule(name, FastConv(module))
    # The two commute, and pooling first leaves the ReLU a quarter of the network's largest map.
    resnet.maxpool = nn.Sequential(resnet.maxpool, resnet.relu)
    resnet.relu = nn.Identity()
    resnet.to(memory_format=torch.channels_last)


@torch.no_grad()
def prune(resnet: ResNet, input_shape: Shape) -> None:
    """After `speed_up`, drop the taps that an input of this shape never meets. It then takes no other shape.

    Their gradient is zero, and without weight decay Adam never moves them.
    """

    def prune_for_input(convolution: FastConv, inputs: tuple[Tensor, ...]) -> None:
        convolution.prune(inputs[0].shape[2:])

    convolutions = [module for module in resnet.modules() if isinstance(module, FastConv)]
    hooks = [convolution.register_forward_pre_hook(prune_for_input) for convolution in convolutions]
    was_training = resnet.training
    resnet.eval()
    resnet(resnet.fc.weight.new_zeros(1, *input_shape))  # shows each convolution the size of its maps
    resnet.train(was_training)
    for hook in hooks:
        hook.remove()
    resnet.to(memory_format=torch.channels_last)
