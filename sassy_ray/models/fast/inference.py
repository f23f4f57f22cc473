"""Faster forms of timm's ResNets and Vision Transformers, for computing frozen features on a CPU.

They give the plain networks' outputs to rounding, and no gradients. Only layers of exactly the expected class
are replaced, so every variant that timm builds stays right.
"""

from functools import cached_property
from typing import Any

import torch
from timm.layers import Mlp
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from timm.models.vision_transformer import Attention, Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from sassy_ray.models.fast.tap_products import TapProducts
from sassy_ray.models.fast.winograd import TILE, convolve, transformed_kernels


def speed_up(network: nn.Module) -> None:
    """Make a frozen timm network faster, in place, if it has a faster form."""
    if type(network) is ResNet:
        _speed_up_resnet(network)
    if type(network) is VisionTransformer and _reads_only_class_token(network):
        network.blocks[-1] = ClassTokenBlock(network.blocks[-1])


def _speed_up_resnet(resnet: ResNet) -> None:
    for module in list(resnet.modules()):
        if type(module) in (ResNet, BasicBlock, Bottleneck):
            for number in (1, 2, 3):
                _fold_batch_norm(module, f"conv{number}", f"bn{number}")
    resnet.to(memory_format=torch.channels_last)
    for name, module in list(resnet.named_modules()):
        if _is_plain_3x3(module):
            resnet.set_submodule(name, FrozenConv(module))


def _fold_batch_norm(parent: nn.Module, convolution_name: str, norm_name: str) -> None:
    """Make a batch norm part of the convolution that comes just before it."""
    convolution = getattr(parent, convolution_name, None)
    norm = getattr(parent, norm_name, None)
    if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
        setattr(parent, convolution_name, fuse_conv_bn_eval(convolution, norm))
        setattr(parent, norm_name, nn.Identity())


def _is_plain_3x3(module: nn.Module) -> bool:
    if type(module) is not nn.Conv2d or module.bias is None or module.groups != 1:
        return False
    return module.kernel_size == (3, 3) and module.stride == module.padding == module.dilation == (1, 1)


class FrozenConv(nn.Module):
    """A 3x3 convolution by Winograd's method, whose kernels are transformed only once."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.weight = plain.weight
        assert plain.bias is not None
        self.bias = plain.bias

    @cached_property
    def kernels(self) -> Tensor:
        return transformed_kernels(self.weight).contiguous()

    def forward(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[2:]
        if min(height, width) < TILE:  # most of a tile would be padding
            outputs = TapProducts.apply(maps, self.weight, (1, 1), (1, 1))
        else:
            if height % TILE or width % TILE:
                maps = F.pad(maps, (0, -width % TILE, 0, -height % TILE))
            outputs = convolve(maps, self.kernels)[:, :, :height, :width]
        return outputs + self.bias[:, None, None]


def _reads_only_class_token(vit: VisionTransformer) -> bool:
    """Tell whether the features are the class token, as a last block of the usual kind leaves it."""
    block = vit.blocks[-1]
    if vit.global_pool != "token" or vit.attn_pool is not None or type(block) is not Block:
        return False
    layers = {
        name for name, layer in block.attn.named_children() if type(layer) not in (nn.Identity, nn.Dropout)
    }
    return type(block.attn) is Attention and layers == {"qkv", "proj"} and type(block.mlp) is Mlp


class ClassTokenBlock(nn.Module):
    """A transformer's last block, which computes only the class token. The others give keys and values."""

    def __init__(self, plain: nn.Module) -> None:
        super().__init__()
        self.plain: Any = plain  # a Block of timm's

    def forward(self, tokens: Tensor) -> Tensor:
        block = self.plain
        projected = block.attn.qkv(block.norm1(tokens))
        queries, keys, values = projected.unflatten(2, (3, block.attn.num_heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(queries[:, :, :1], keys, values)
        class_token = tokens[:, :1] + block.ls1(block.attn.proj(attended.transpose(1, 2).flatten(2)))
        return class_token + block.ls2(block.mlp(block.norm2(class_token)))
