"""The fast forms of frozen timm models against the plain ones."""

from copy import deepcopy

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from planning import CPU, plan_of
from torch import nn
from torch.testing import assert_close

from sassy_ray.inputs.features import CPU_BATCH, StoredFeatures
from sassy_ray.inputs.pixels import StoredImages, network_input
from sassy_ray.models.backbones import for_features, frozen
from sassy_ray.models.fast.inference import ClassTokenBlock, FrozenConv, speed_up

RESNET = {"layers": (1, 1, 1, 1), "channels": (64, 16, 16, 16)}
VIT = {"img_size": 56, "embed_dim": 24, "depth": 2, "num_heads": 3}

# A model of each kind, made small, with whether it has a fast layer.
KINDS = [
    ("resnet18", RESNET, True),
    ("resnet50", RESNET, True),
    ("resnet18d", RESNET, True),  # a deep stem
    ("resnetblur18", RESNET, True),
    ("seresnet18", RESNET, True),
    ("resnet18", RESNET | {"output_stride": 8}, True),  # dilated
    ("resnext50_32x4d", RESNET, False),  # grouped
    ("resnet50_gn", {"layers": (1, 1, 1, 1), "channels": (32, 32, 32, 32)}, False),
    ("vit_small_patch14_dinov2", VIT, True),
    ("vit_small_patch14_reg4_dinov2", VIT, True),
    ("vit_base_patch16_clip_224", VIT, True),
    ("vit_small_patch14_dinov2", VIT | {"global_pool": "avg"}, False),
    ("vit_small_patch14_dinov2", VIT | {"qk_norm": True}, False),
    ("vit_base_patch16_siglip_224", VIT, False),  # pooled by attention
    ("deit_tiny_distilled_patch16_224", VIT, False),  # reads two tokens
]


def as_if_trained(name, options):
    """Build a model in which no norm or scale is still the identity or zero, which would hide a fault."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=0, **options).eval().requires_grad_(False)
    for key, values in model.state_dict().items():
        if values.ndim == 1:
            values.uniform_(0.5, 1.5) if key.endswith(("weight", "var", "gamma")) else values.normal_(0, 0.2)
        elif "qkv" in key:
            values.normal_(0, 0.2)
    return model


def images(size):
    return network_input(torch.rand(CPU_BATCH, size, size, 3))


@pytest.mark.parametrize(("name", "options", "is_fast"), KINDS)
def test_every_kind_of_model_gives_its_plain_features(name, options, is_fast):
    plain = as_if_trained(name, options)
    fast = deepcopy(plain)
    speed_up(fast)
    batch = images(56)
    assert any(isinstance(layer, FrozenConv | ClassTokenBlock) for layer in fast.modules()) == is_fast
    expected = plain(batch)
    assert_close(fast(batch), expected, rtol=0, atol=1e-5 * float(expected.abs().max()))


@given(height=st.integers(1, 13), width=st.integers(1, 13))
def test_a_frozen_convolution_takes_maps_of_any_size(height, width):
    torch.manual_seed(0)
    plain = nn.Conv2d(3, 5, 3, padding=1).double().requires_grad_(False)
    maps = torch.randn(2, 3, height, width).double()
    assert_close(FrozenConv(plain)(maps), plain(maps))


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("resnet18", RESNET, 56),
        ("resnet18", RESNET, 96),  # where Winograd's method takes seven images, and then one
        ("vit_small_patch14_dinov2", VIT, 56),
    ],
)
def test_an_images_bits_do_not_depend_on_its_batch(name, options, size):
    fast = as_if_trained(name, options)
    speed_up(fast)
    batch = images(size)
    together = fast(batch)
    for position in range(CPU_BATCH):
        among_others = images(size)
        among_others[-1 - position] = batch[position]
        assert torch.equal(fast(among_others)[-1 - position], together[position])


def test_a_users_module_is_left_as_it_is():
    def build():
        return nn.ModuleDict({"body": timm.create_model("resnet18", **RESNET)})

    assert repr(for_features(build, 32, None, CPU)) == repr(frozen(build, 32, None))


@pytest.mark.parametrize("which", [0, 1])
def test_stored_features_are_those_of_the_plain_model_that_predicts(tiny_timm, photos, tmp_path, which):
    options = {"data": photos, "complications": ["noise"], "seeds": [0], "image_size": 32}
    spec = plan_of(models=[f"frozen:{tiny_timm[which]}"], out=tmp_path / "run", **options).spec
    stored = StoredFeatures(spec, "train", CPU)
    every = torch.arange(len(stored))
    plain = frozen(tiny_timm[which], 32, spec.backbone)
    assert_close(stored.inputs(every), plain(StoredImages(spec, "train", CPU).inputs(every)))
