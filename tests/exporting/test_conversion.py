"""Networks that are slow to train are converted with their initial weights."""

import numpy as np
import pytest
import torch
from torch import nn

from sassy_ray.exporting.conversion import ImagesToProbabilities, as_onnx, as_pt2, run_pt2
from sassy_ray.exporting.onnx_runtime import run_onnx
from sassy_ray.study.architectures import MODELS
from sassy_ray.training.classifier import Classifier

pytestmark = pytest.mark.slow


def assert_the_file_agrees(network, size, convert, run):
    model = ImagesToProbabilities(network).eval().requires_grad_(False)
    images = torch.rand(4, 3, size, size, generator=torch.manual_seed(0))
    answers = run(convert(model, size), np.split(images.numpy(), [1]))
    assert np.ptp(model(images).numpy(), axis=0).max() > 1e-5, "the answers must depend on the image"
    assert np.concatenate(answers) == pytest.approx(model(images).numpy(), abs=1e-6)


@pytest.mark.parametrize("name", ["pure_resnet18", "perceptual_resnet18"])
def test_the_papers_image_resnets(name):
    assert_the_file_agrees(Classifier(MODELS[name], 3, seed=0, size=32), 32, as_pt2, run_pt2)


def test_pytorchs_own_transformer_layer():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 8, batch_first=True)
    assert_the_file_agrees(nn.Sequential(nn.Flatten(2), layer, nn.Flatten()), 4, as_onnx, run_onnx)
    assert torch.backends.mha.get_fastpath_enabled()
