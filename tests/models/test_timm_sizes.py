"""A timm model whose weights fit one size of image gets that size."""

import json

import pytest
import timm

from sassy_ray import Grid
from sassy_ray.config.options import Options
from sassy_ray.config.request import resolve
from sassy_ray.models import timm_hub
from sassy_ray.models.backbones import Timm, feature_shape

SIZES = {  # by default, and under --image-size 64
    "cait_xxs24_384": (384, 384),
    "crossvit_9_240.in1k": (240, 240),
    "botnet26t_256": (256, 256),
    "resnet50x4_clip.openai": (288, 288),
    "volo_d3_448": (448, 448),
    "mixer_b16_224": (224, 224),
    "resnet50x4_clip_gap.openai": (224, 64),
    "vit_tiny_patch16_384": (224, 64),
}


def size_of(model, **options):
    (row,) = resolve(Grid([model]), Options(preset="own", **options)).rows.values()
    return row.training.image_size


@pytest.mark.parametrize("name", SIZES)
def test_frozen_or_fine_tuned_it_gets_a_size_that_its_weights_take(name):
    for model in (f"timm/{name}", f"frozen:timm/{name}"):
        assert (size_of(model), size_of(model, image_size=64)) == SIZES[name]


def test_its_weights_load_and_run_at_that_size_whatever_an_older_cache_remembers(empty_cache):
    name = "crossvit_tiny_240"
    memo = timm_hub._memo(f"timm/{name}")
    memo.parent.mkdir(parents=True)
    memo.write_text(json.dumps([224, "0" * 64]))
    size = timm_hub.card(f"timm/{name}").size

    class Drawn:
        def load(self):
            return timm.create_model(name).state_dict()

    assert size == 240
    assert feature_shape(Timm(name, size, Drawn()), size, name) == [288]
